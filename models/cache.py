"""The per-user cache of compiled kernels and imported models.

An entry is one file, renamed into place, whose name ends in the checksum of its bytes. A damaged one is a miss.
"""

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from tiler.errors import OptionError

MAX_BYTES = 4 << 30
_READ_BYTES = 1 << 18


def folder() -> Path:
    return _prepared(os.environ.get("TILER_CACHE_DIR") or platformdirs.user_cache_dir("halo-tiler"))


@cache
def _prepared(location: str) -> Path:
    path = Path(location, "entries")
    with contextlib.suppress(OSError):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(path, os.W_OK):
        path = Path(tempfile.mkdtemp(prefix="tiler-cache-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    if os.name == "posix" and (path.stat().st_uid != os.geteuid() or path.stat().st_mode & 0o022):
        raise OptionError(
            f"The cache holds machine code, and another user may write to {path}. "
            "Set TILER_CACHE_DIR to a folder of your own."
        )
    return path


def key(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def source_digest(*patterns: str) -> str:
    """Changes with any of the files under tiler/models that the patterns match."""
    paths = sorted(path for pattern in patterns for path in Path(__file__).parent.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def find(key: str) -> Path | None:
    names = os.listdir(folder())  # noqa: PTH208 - a Path for each of thousands of entries takes too long
    for path in [folder() / name for name in names if name.startswith(f"{key}-")]:
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming
            if path.name == f"{key}-{_checksum(path)}":
                os.utime(path)
                return path
            path.unlink()
    return None


def store(key: str, chunks: Iterable[Any]) -> Path:
    descriptor, name = tempfile.mkstemp(dir=folder(), prefix="partial-")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(chunks)
        _trim(sparing=partial)
        return partial.replace(folder() / f"{key}-{_checksum(partial)}")
    except OSError as error:
        raise OptionError(f"Cannot write to the cache in {folder()}: {error}. Set TILER_CACHE_DIR.") from error
    finally:
        partial.unlink(missing_ok=True)


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_READ_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _trim(sparing: Path) -> None:
    """Removes the least recently used entries until the rest fit."""
    with contextlib.suppress(OSError):
        entries = sorted(((path.stat(), path) for path in folder().iterdir()), key=lambda entry: entry[0].st_mtime)
        excess = sum(status.st_size for status, _ in entries) - MAX_BYTES
        for status, path in entries:
            if excess > 0 and path != sparing:
                path.unlink()
                excess -= status.st_size
