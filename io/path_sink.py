"""What every output at a path shares: it is built in a partial folder, and moved into place when complete."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tiler.errors import OutputExistsError, SinkError
from tiler.files import sync, sync_tree
from tiler.io.opening import open_raster
from tiler.io.partial import PartialFolder
from tiler.io.protocols import OutputSpec
from tiler.io.raster import Raster
from tiler.io.sidecars import beside, world_file


@dataclass(frozen=True)
class PathOptions:
    overwrite: bool = False
    scratch: Path | None = None  # the output's folder by default


class DiskUse(NamedTuple):
    folder: Path
    least: int
    most: int  # roughly, if nothing compresses
    held: tuple[Path, ...] = ()  # what these folders hold already is either part of it, or is removed first


class PathSink(ABC):
    """A format adds `chunks`, `write`, and the hooks below."""

    efficient_columns = 1
    resident_bytes = scratch_bytes = 0
    notes: tuple[str, ...] = ()

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        self.path, self.spec, self._options = path, spec, options
        self._target = path.resolve()  # through a link, as a plain write would go
        self._folder = PartialFolder(self._target, options.scratch)
        self._partial, self.partial_name = self._folder.output / self._target.name, str(self._folder.path)
        self._is_finished = self._is_published = False
        self._sidecars: list[Path] = []
        self._set_aside_elsewhere: list[Path] = []
        folder = self._target.parent
        if not folder.is_dir():
            raise SinkError(f"Cannot write {path}: the folder {folder} does not exist. Create it first.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise SinkError(f"Cannot write {path}: the folder {folder} is not writable. Choose another.")
        self._check_existing()
        self._folder.require_ours()
        if options.scratch and any(map(options.scratch.resolve().is_relative_to, (self._target, self._folder.path))):
            raise SinkError(f"scratch={options.scratch} would be removed in writing {path}. Choose another folder.")

    @abstractmethod
    def _create(self, partial: Path) -> None:
        """Make the empty output. Whatever else is put in its folder is published with it."""

    @abstractmethod
    def _reopen(self, partial: Path) -> None:
        """Take up what `_create` made, and `_finish` may have. OSError if some of it has gone."""

    @abstractmethod
    def _sync(self) -> None:
        """Make what has been written so far durable."""

    def _finish(self, partial: Path) -> None:  # noqa: B027
        """Complete the output, once every pixel has been written."""

    @abstractmethod
    def _close(self) -> None:
        """Let go of the partial output and any scratch. It may not have been created, or be closed already."""

    def _may_replace(self, existing: Path) -> bool:
        """Whether `overwrite=True` may delete this."""
        return existing.is_file()

    def _stale_sidecars(self, path: Path) -> list[Path]:
        """What lies beside `path` now, and would be taken to describe the new output."""
        return []

    def _open_options(self) -> dict[str, Any]:
        """What `tiler.open` could not be sure of."""
        return {}

    @property
    def replaced(self) -> list[Path]:
        """All that exists and that `commit` would remove."""
        names = dict.fromkeys([self._target, self._link or self._target])
        sidecars = [sidecar for name in names for sidecar in self._stale_sidecars(name)]
        return [self._target] * self._target.exists() + list(dict.fromkeys(sidecars))

    @property
    def disk(self) -> DiskUse:
        """A format that does not compress says so."""
        return DiskUse(self._target.parent, 0, self.spec.nbytes, tuple(self._folder.folders))

    def claim(self) -> None:
        if self._folder.is_claimed:
            return
        with self._explained():
            self._folder.claim()
            self._folder.undo_publishing()
        with self._aborting():
            self._check_existing()

    def journal(self) -> bytes | None:
        with self._explained():
            return self._folder.journal()

    def open(self) -> None:
        self.claim()
        with self._aborting():
            self._close()
            self._folder.clear()
            self._folder.output.mkdir()
            self._create(self._partial)

    def reopen(self) -> bool:
        self.claim()
        with self._aborting(), suppress(FileNotFoundError, EOFError):
            self._reopen(self._partial)
            return True
        return False

    def record(self, journal: bytes) -> None:
        with self._explained():
            if self._folder.journal() is None:
                sync_tree(self._folder.output)
                sync(self._target.parent)
            self._sync()
            self._folder.record(journal)

    def lasting_scratch(self) -> Path:
        with self._explained():
            return self._folder.scratch()

    def finish(self) -> None:
        if self._is_finished:
            return
        with self._aborting():
            self._finish(self._partial)
            self._close()
            sync_tree(self._folder.output)
            self._check_existing()  # again: a run is long
        self._is_finished = True

    def publish(self, undo: ExitStack, is_alone: bool = False) -> None:
        """Only renames. `undo` takes them back, unless the output `is_alone` and one rename does it all."""
        with self._explained():
            self._check_existing()
            self._publish(undo, is_alone)
        self._is_published = True

    def commit(self) -> Raster:
        self.finish()
        with self._aborting():
            if not self._is_published:
                with ExitStack() as undo:
                    self.publish(undo, is_alone=True)
                    undo.pop_all()
            self._link_sidecars()
            sync(self._target.parent)
        self._folder.release(keeps_work=False)
        return open_raster(self.path, **self._open_options())

    def abort(self) -> None:
        with suppress(OSError):  # the error that led here matters more
            self._close()
        self._folder.release(keeps_work=True)

    @contextmanager
    def _aborting(self) -> Iterator[None]:
        try:
            with self._explained():
                yield
        except BaseException:
            self.abort()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> SinkError:
        folders = "its folder and of scratch" if self.scratch_bytes and self._options.scratch else "its folder"
        return SinkError(
            f"Cannot write {self.path}: {error.strerror or error}. Check the free space and permissions of {folders}."
        )

    def _check_existing(self) -> None:
        if not self._target.exists():
            return
        if not self._may_replace(self._target):
            raise SinkError(f"{self.path} exists, and tiler did not write it. Remove it, or choose another name.")
        if not self._options.overwrite:
            raise OutputExistsError(f"{self.path} exists. Pass overwrite=True, or choose another name.")

    def _publish(self, undo: ExitStack, is_alone: bool) -> None:
        """The old output leaves first and the new one comes last, so neither is seen with the other's sidecars."""
        old = self.replaced
        self._sidecars = sidecars = [path for path in self._folder.output.iterdir() if path != self._partial]
        if is_alone and not sidecars and old in ([], [self._target]) and not self._target.is_dir():
            self._partial.replace(self._target)
            return
        self._folder.begin_publishing(sidecars)
        aside = {path: self._set_aside(path) for path in old}
        new = {path: self._target.with_name(path.name) for path in (*sidecars, self._partial)}
        for source, destination in (aside | new).items():
            source.rename(destination)
            undo.callback(destination.rename, source)

    def _link_sidecars(self) -> None:
        """Readers look for them beside the name that they are given."""
        for path in self._set_aside_elsewhere:
            path.unlink()
        if self._link:
            for sidecar in self._sidecars:
                ending = sidecar.name.removeprefix(self._target.name)
                link = world_file(self._link) if sidecar == world_file(self._partial) else beside(self._link, ending)
                link.unlink(missing_ok=True)
                link.symlink_to(self._target.with_name(sidecar.name))

    @property
    def _link(self) -> Path | None:
        return self.path.parent.resolve() / self.path.name if self.path.is_symlink() else None

    def _set_aside(self, old: Path) -> Path:
        """In the partial folder, so that a killed run leaves nothing else. A link's sidecar may be on another disk."""
        if old.parent == self._target.parent:
            return self._folder.replaced / old.name
        self._set_aside_elsewhere.append(old.with_name(f"{os.urandom(4).hex()}.replaced"))
        return self._set_aside_elsewhere[-1]
