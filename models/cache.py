"""The per-user cache of compiled kernels and imported models.

An entry is one file, renamed into place, whose name ends in the checksum of its bytes. A damaged one is a miss.
Another process may delete an entry at any moment, so callers pass a function that opens it, and never keep its path.
"""

import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from tiler.errors import OptionError

T = TypeVar("T")
MAX_BYTES = 4 << 30
_READ_BYTES = 1 << 18
_PARTIAL = "partial-"
_ABANDONED_AFTER = 3600  # seconds, since a partial entry was last written to
_MOST_UNSTORED = 16
_unstored: dict[tuple[Path | None, str], Any] = {}  # the latest entries that the cache could not take, opened


def folder() -> Path | None:
    """None for a user who has no home."""
    if chosen := os.environ.get("TILER_CACHE_DIR"):
        return Path(chosen, "entries").absolute()
    with suppress(RuntimeError):
        usual = platformdirs.user_cache_path("halo-tiler") / "entries"
        return usual if usual.is_absolute() else None
    return None


def paths() -> list[Path]:
    entries = folder()
    return list(entries.iterdir()) if entries and entries.is_dir() else []


def key(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def source_digest(*patterns: str) -> str:
    """Changes with any of the files under tiler/models that the patterns match."""
    paths = sorted(path for pattern in patterns for path in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def find(key: str, opened: Callable[[Path], T]) -> T | None:
    if (unstored := _unstored.get((entries := folder(), key))) is not None or entries is None:
        return unstored
    with suppress(OSError):
        names = [name for name in os.listdir(entries) if name.startswith(f"{key}-")]  # noqa: PTH208 - Paths are slow
        for path in [entries / name for name in names if _is_trusted(entries)]:
            if path.name == f"{key}-{_checksum(path)}":
                with suppress(OSError):  # it may be read-only
                    os.utime(path)
                return opened(path)
            path.unlink()
    return None


def store(key: str, chunks: Sequence[Any], opened: Callable[[Path], T]) -> T:
    """Where the cache is read-only or full, the entry lasts only as long as this process."""
    if entries := folder():
        with suppress(OSError):
            entries.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_trusted(entries):
                return _stored(entries, key, chunks, opened)
    try:
        with tempfile.TemporaryDirectory(prefix="tiler-cache-") as temporary:
            _unstored[entries, key] = entry = _stored(Path(temporary), key, chunks, opened)
    except OSError as error:
        raise OptionError(
            f"Cannot use the cache in {entries or 'the home folder'}, or the temporary folder: {error}. "
            "Set TILER_CACHE_DIR to a folder that has room, and may hold programs."
        ) from error
    for oldest in list(_unstored)[:-_MOST_UNSTORED]:
        _unstored.pop(oldest, None)
    return entry


def _is_trusted(entries: Path) -> bool:
    """It holds machine code. An administrator may have filled it, as in a container's image."""
    status = entries.stat()
    if os.name != "posix" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022):
        return True
    if os.access(entries, os.W_OK):
        raise OptionError(
            f"The cache holds machine code, and another user may write to {entries}. "
            "Set TILER_CACHE_DIR to a folder of your own."
        )
    return False


def _stored(entries: Path, key: str, chunks: Sequence[Any], opened: Callable[[Path], T]) -> T:
    descriptor, name = tempfile.mkstemp(dir=entries, prefix=_PARTIAL)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(chunks)
        entry = opened(partial)  # under a name that no other process trims
        _trim(entries)
        partial.replace(entries / f"{key}-{_checksum(partial)}")
        return entry
    finally:
        partial.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_READ_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _trim(entries: Path) -> None:
    """Removes what killed processes left, and the least recently used entries until the rest fit."""
    with suppress(OSError):
        found = sorted(((path.stat(), path) for path in entries.iterdir()), key=lambda entry: entry[0].st_mtime)
        excess = sum(status.st_size for status, _ in found) - MAX_BYTES
        for status, path in found:
            if status.st_mtime < time.time() - _ABANDONED_AFTER if path.name.startswith(_PARTIAL) else excess > 0:
                path.unlink(missing_ok=True)
                excess -= status.st_size
