"""Moving rows between arrays and files at given offsets, from any number of threads, with few system calls."""

import ctypes
import errno
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np

from tiler.geometry import Span

MAX_BUFFERS = 1024  # IOV_MAX on Linux, macOS and the BSDs

Transfer = Callable[[int, Any, int], int]  # the signature of os.preadv and os.pwritev

_UNSUPPORTED = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)  # by this file system
_seek_lock = threading.Lock()
_SYNC_FILE_RANGE = getattr(ctypes.CDLL(None), "sync_file_range", None)  # only Linux has it
_SYNC_FILE_RANGE_WRITE = 2


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell does: `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def can_read_rows() -> bool:
    return hasattr(os, "preadv")


def read_rows(fd: int, rows: np.ndarray, start: int, step: int) -> None:
    """Fill each `rows[i]`, which is contiguous, from the offset `start + i * step`. EOFError if the file ends."""
    _transfer_rows(os.preadv, fd, rows, start, step)


def write_rows(fd: int, rows: np.ndarray, start: int, step: int) -> None:
    """Store each `rows[i]`, which is contiguous, at the offset `start + i * step`."""
    _transfer_rows(getattr(os, "pwritev", _seek_and_write), fd, rows, start, step)


def reserve(file: IO[bytes], extent: Span) -> None:
    """Allocate disk for `extent` where the file system can, so that a full disk is an OSError now."""
    if extent.size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), extent.start, extent.size)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


def sync(path: Path) -> None:
    """Returns once the file's bytes, or the folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def start_syncing(fd: int, extent: Span) -> None:
    """Sends those bytes to the disk without waiting, so that `sync` has less left. Any error is for it to report."""
    if _SYNC_FILE_RANGE:
        _SYNC_FILE_RANGE(fd, ctypes.c_int64(extent.start), ctypes.c_int64(extent.size), _SYNC_FILE_RANGE_WRITE)


def sync_tree(folder: Path) -> None:
    for parent, _, names in os.walk(folder, topdown=False):
        for name in (*names, "."):
            with suppress(FileNotFoundError):  # another thread's temporary file
                sync(Path(parent, name))


def _transfer_rows(transfer: Transfer, fd: int, rows: np.ndarray, start: int, step: int) -> None:
    offsets = range(start, start + len(rows) * step, step)
    if rows.nbytes != len(rows) * step:
        moved = sum(map(transfer, repeat(fd), zip(rows), offsets))  # no bytecode runs per row
    elif rows.flags.c_contiguous:
        moved = transfer(fd, (rows,), start)
    else:
        firsts = range(0, len(rows), MAX_BUFFERS)
        moved = sum(transfer(fd, list(rows[first : first + MAX_BUFFERS]), offsets[first]) for first in firsts)
    if moved != rows.nbytes:  # some call was short, which is rare enough to start again
        for row, offset in zip(rows, offsets, strict=True):
            _transfer_fully(transfer, fd, row.reshape(-1).view(np.uint8), offset)


def _transfer_fully(transfer: Transfer, fd: int, data: np.ndarray, offset: int) -> None:
    while data.size:
        moved = transfer(fd, (data,), offset)
        if not moved:
            raise EOFError(f"it has no byte {offset:,}")
        data, offset = data[moved:], offset + moved


def _seek_and_write(fd: int, buffers: Any, offset: int) -> int:
    """os.pwritev for platforms that lack it."""
    with _seek_lock:
        os.lseek(fd, offset, os.SEEK_SET)
        return sum(os.write(fd, buffer) for buffer in buffers)
