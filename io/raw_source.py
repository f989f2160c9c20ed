"""Uncompressed pixels at an offset in a file, whichever header described them."""

import math
import os
import weakref
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from tiler.errors import SourceError
from tiler.files import can_read_rows, read_rows
from tiler.geometry import Box, Span
from tiler.io.array_source import MappedSource, copy_bands
from tiler.io.layout import Layout
from tiler.io.mapped import FileMapping
from tiler.io.protocols import Source

SCRATCH_BYTES = 1 << 20
CALL_BYTES = 4096  # copying this much costs about what a system call does


def open_raw(file: IO[bytes], offset: int, layout: Layout, stored_dtype: np.dtype[Any]) -> Source:
    """The C-order array that starts at `offset`. The caller may close `file` afterwards."""
    needed, size = offset + math.prod(layout.shape) * stored_dtype.itemsize, os.fstat(file.fileno()).st_size
    if size < needed:
        raise SourceError(
            f"{file.name} is truncated: its header describes {needed:,} bytes, but it has {size:,}. "
            "Copy or write it again."
        )
    axes = layout.axes.replace("B", "") if layout.shape[2] == 1 else layout.axes
    if axes in ("HW", "HWB") and can_read_rows():
        return InterleavedSource(file, offset, layout, stored_dtype)
    array = np.memmap(file, stored_dtype, "r", offset, layout.stored(*layout.shape))
    mapping = FileMapping.behind(array)
    assert mapping is not None
    return MappedSource(array, layout, mapping)


class InterleavedSource:
    """An HxWxB file. Its rows go from the page cache straight into the caller's buffer, and nothing is mapped."""

    blocks = None

    def __init__(self, file: IO[bytes], offset: int, layout: Layout, stored_dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._name, self._offset, self._stored_dtype = file.name, offset, stored_dtype
        self._pixel_bytes = self.shape[2] * stored_dtype.itemsize
        self._row_bytes = self.shape[1] * self._pixel_bytes
        self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd)

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        # Where a whole row is cheaper than a call, one call reads all the rows and the unwanted columns with them.
        columns = Span(0, self.shape[1]) if self._row_bytes <= CALL_BYTES else box.columns
        if columns == box.columns and bands is None and out.dtype == self._stored_dtype and out[0].flags.c_contiguous:
            self._fill(out, box.rows.start, columns.start)
            return
        step = min(max(SCRATCH_BYTES // (columns.size * self._pixel_bytes), 1), len(out))
        scratch = np.empty((step, columns.size, self.shape[2]), self._stored_dtype)
        kept = box.columns.shifted(-columns.start).slice
        for first in range(0, len(out), step):
            part = out[first : first + step]
            self._fill(scratch[: len(part)], box.rows.start + first, columns.start)
            copy_bands(scratch[: len(part), kept], part, bands)

    def _fill(self, rows: np.ndarray, row: int, column: int) -> None:
        start = self._offset + row * self._row_bytes + column * self._pixel_bytes
        try:
            read_rows(self._fd, rows, start, self._row_bytes)
        except EOFError as error:
            raise SourceError(f"{self._name} has been truncated since it was opened: {error}. Restore it.") from error
        except OSError as error:
            raise SourceError(f"Cannot read {self._name} from row {row}: {error}. Check the disk.") from error
