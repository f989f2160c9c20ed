"""`NAME.partial`: the folder in which an output is built. It also holds the run's lock and its journal."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO

from tiler.errors import SinkError
from tiler.files import sync

_LOCK, _JOURNAL, _OUTPUT = "tiler.lock", "journal.json", "output"
_SCRATCH_LINK = "scratch-folder"  # a file that holds its path
_SIDECARS = "sidecars"  # a file that lists the new ones, while they are being published
_NAME_IN_SCRATCH = 50  # characters, so that the folder's name is never too long


class PartialFolder:
    def __init__(self, target: Path, scratch: Path | None) -> None:
        """Nothing is touched until `claim`."""
        self.path = target.with_name(f"{target.name}.partial")
        self.output = self.path / _OUTPUT  # all that is in it gets published
        self.replaced = self.path / "output.replaced"  # where the old output waits while the new one takes its place
        self._target, self._scratch_parent = target, scratch
        self._lock: IO[bytes] | None = None

    @property
    def is_claimed(self) -> bool:
        return self._lock is not None

    def require_ours(self) -> None:
        with suppress(FileNotFoundError):
            names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else {self.path.lstat()}
            if self.path.is_symlink() or (names and _LOCK not in names):
                raise SinkError(
                    f"{self.path} is in the way, and tiler did not write it. Move it, or choose another name."
                )

    def claim(self) -> None:
        """The system drops the lock when its process ends, however that happens."""
        import fcntl

        while not self.is_claimed:
            self.require_ours()
            with suppress(FileNotFoundError):  # a run that is just ending removes the folder
                self.path.mkdir(exist_ok=True)
                file = (self.path / _LOCK).open("ab", buffering=0)
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.path.samestat(os.fstat(file.fileno()), (self.path / _LOCK).stat()):
                        self._lock = file
                except BlockingIOError:
                    raise SinkError(
                        f"Another run is writing {self._target}. Wait for it, stop it, or choose another name."
                    ) from None
                finally:
                    if not self.is_claimed:
                        file.close()
            self._target.parent.stat()  # if that is what has gone, there is nothing to wait for

    def journal(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / _JOURNAL).read_bytes()
        return None

    def record(self, journal: bytes) -> None:
        new = self.path / f"{_JOURNAL}.new"
        new.write_bytes(journal)
        sync(new)
        new.replace(self.path / _JOURNAL)
        sync(self.path)

    def begin_publishing(self, sidecars: list[Path]) -> None:
        self.replaced.mkdir(exist_ok=True)
        (self.path / _SIDECARS).write_bytes(b"/".join(os.fsencode(sidecar.name) for sidecar in sidecars))

    def undo_publishing(self) -> None:
        """Puts both versions back where they were, if a run was killed while the name stood empty."""
        target, listed = self._target, self.path / _SIDECARS
        if not listed.exists() or not (self.output / target.name).exists() or target.exists():
            return
        for name in filter(None, os.fsdecode(listed.read_bytes()).split("/")):
            if not (self.output / name).exists() and target.with_name(name).is_file():
                target.with_name(name).rename(self.output / name)
        for old in sorted(self.replaced.glob("*"), key=lambda path: path.name == target.name):
            old.rename(target.with_name(old.name))
        listed.unlink()

    def scratch(self) -> Path:
        """A folder that lasts as long as this one. It stays where it was first made, whatever a later run asks."""
        if not (folder := self._linked_scratch()):
            parent, name = self._scratch_parent, self._target.name[:_NAME_IN_SCRATCH]
            folder = parent / f"{name}.{os.urandom(8).hex()}.scratch" if parent else self.path / "scratch"
            if parent:
                (self.path / _SCRATCH_LINK).write_bytes(os.fsencode(folder))
        folder.mkdir(exist_ok=True)
        return folder

    @property
    def folders(self) -> list[Path]:
        """This one, and any scratch folder that it has elsewhere."""
        with suppress(OSError):
            if (scratch := self._linked_scratch()) and scratch.parent != self.path:
                return [self.path, scratch]
        return [self.path]

    def clear(self) -> None:
        """The journal goes first, since it vouches for the rest."""
        with suppress(FileNotFoundError):
            (self.path / _JOURNAL).unlink()
            sync(self.path)
        for entry in filter(None, [self._linked_scratch(), *self.path.iterdir()]):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != _LOCK:
                entry.unlink(missing_ok=True)

    def release(self, keeps_work: bool) -> None:
        import fcntl

        lock, self._lock = self._lock, None
        if lock is None:
            return
        with suppress(OSError):  # the error that led here matters more
            with lock:
                try:
                    if keeps_work and self.journal():
                        return
                    self.clear()
                    (self.path / _LOCK).unlink()
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # closing leaves it held by any process forked since
            self.path.rmdir()  # NFS keeps a deleted file in its folder until it is closed

    def _linked_scratch(self) -> Path | None:
        if (self.path / "scratch").is_dir():
            return self.path / "scratch"
        with suppress(FileNotFoundError):
            folder = Path(os.fsdecode((self.path / _SCRATCH_LINK).read_bytes()))
            if re.fullmatch(r".+\.[0-9a-f]{16}\.scratch", folder.name, re.DOTALL) and folder.parent.is_dir():
                return folder
        return None
