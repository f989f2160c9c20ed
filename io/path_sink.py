"""What every output at a path shares: it is built under a partial name, and renamed when complete."""

import os
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from tiler.errors import SinkError
from tiler.io.opening import open_raster
from tiler.io.protocols import OutputSpec
from tiler.io.raster import Raster


class PathSink(ABC):
    """A format adds `chunks`, `write`, and the hooks below."""

    efficient_columns = 1
    resident_bytes = scratch_bytes = 0

    def __init__(self, path: Path, spec: OutputSpec, *, overwrite: bool) -> None:
        self.path, self.spec = path, spec
        self._overwrite = overwrite
        self._target = path.resolve()  # through a link, as a plain write would go
        self._partial = self._sibling("partial")
        folder = self._target.parent
        if not folder.is_dir():
            raise SinkError(f"Cannot write {path}: the folder {folder} does not exist. Create it first.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise SinkError(f"Cannot write {path}: the folder {folder} is not writable. Choose another.")
        self._check_existing()

    @abstractmethod
    def _create(self, partial: Path) -> None:
        """Make the empty output."""

    @abstractmethod
    def _close(self) -> None:
        """Let go of the partial output. It may not have been created, or be closed already."""

    @abstractmethod
    def _may_replace(self, existing: Path) -> bool:
        """Whether `overwrite=True` may delete this."""

    def open(self) -> None:
        try:
            self._create(self._partial)
        except OSError as error:
            self.abort()
            raise self._failure(error) from error

    def commit(self) -> Raster:
        try:
            self._close()
            self._check_existing()  # again: a run is long
            if self._target.is_dir():
                self._replace_folder()
            else:
                self._partial.replace(self._target)
        except OSError as error:
            raise self._failure(error) from error
        return open_raster(self.path)

    def abort(self) -> None:
        with suppress(OSError):  # the error that led here matters more
            self._close()
        with suppress(OSError):
            if self._partial.is_dir():
                shutil.rmtree(self._partial)
            else:
                self._partial.unlink()

    def _failure(self, error: OSError) -> SinkError:
        cause = error.strerror or error
        return SinkError(f"Cannot write {self.path}: {cause}. Check the free space and permissions of its folder.")

    def _check_existing(self) -> None:
        if not self._target.exists():
            return
        if not self._may_replace(self._target):
            raise SinkError(f"{self.path} exists, and tiler did not write it. Remove it, or choose another name.")
        if not self._overwrite:
            raise SinkError(f"{self.path} exists. Pass overwrite=True, or choose another name.")

    def _replace_folder(self) -> None:
        """A rename cannot replace a folder, so the old one steps aside, whole, until the new one is in place."""
        old = self._target.rename(self._sibling("replaced"))
        try:
            self._partial.rename(self._target)
        except BaseException:
            old.rename(self._target)
            raise
        shutil.rmtree(old, ignore_errors=True)

    def _sibling(self, suffix: str) -> Path:
        """A name of our own, which no other run on the same output shares."""
        return self._target.with_name(f"{self._target.name}.{os.urandom(4).hex()}.{suffix}")
