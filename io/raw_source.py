"""Uncompressed pixels at an offset in a file, whichever header described them."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from tiler.errors import SourceError
from tiler.files import can_read_rows, read_rows
from tiler.geometry import Box, Span
from tiler.io.array_source import MappedSource
from tiler.io.copying import copy_bands, spaced_planes
from tiler.io.layout import Layout
from tiler.io.mapped import FileMapping
from tiler.io.protocols import Source

SCRATCH_BYTES = 1 << 20
PLANAR_SCRATCH_BYTES = 2 << 20  # larger, because each band of it costs a call
MANY_BANDS = 16  # each costs a call for every row of a narrow box
CALL_BYTES = 4096  # copying this much costs about what a system call does


class RawFile:
    """A descriptor of our own, which stays open for as long as anything reads from it."""

    def __init__(self, file: IO[bytes], name: str | None = None) -> None:
        self.name, self.fd = name or file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd)

    def read_rows(self, rows: np.ndarray, start: int, step: int) -> None:
        try:
            read_rows(self.fd, rows, start, step)
        except EOFError as error:
            raise SourceError(f"{self.name} has been truncated since it was opened: {error}. Restore it.") from error
        except OSError as error:
            raise SourceError(f"Cannot read {self.name} from byte {start:,}: {error}. Check the disk.") from error


@dataclass(frozen=True)
class RawArray:
    """An array of any number of axes that lies in a file."""

    file: RawFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]

    @classmethod
    def packed(
        cls, file: RawFile, offset: int, shape: Sequence[int], dtype: np.dtype[Any], fortran_order: bool = False
    ) -> RawArray:
        """With no gaps."""
        if fortran_order:
            return cls.packed(file, offset, shape[::-1], dtype).transpose()
        strides = tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
        return cls(file, offset, tuple(shape), dtype, strides)

    def transpose(self) -> RawArray:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._mapped()[index])

    def source(self, layout: Layout) -> Source:
        self._check_size()
        by_axis = dict(zip(layout.axes, self.strides, strict=True))
        start = self.offset + sum(
            index * self.strides[at] for index, at in zip(layout.plane, layout.further, strict=True)
        )
        bands, item = layout.shape[2], self.dtype.itemsize
        if can_read_rows() and by_axis["W"] == bands * item and (bands == 1 or by_axis["B"] == item):
            return InterleavedSource(self, layout, start, by_axis["H"])
        if can_read_rows() and by_axis["W"] == item:
            return PlanarSource(self, layout, start, by_axis["H"], by_axis["B"])
        array = self._mapped()
        mapping = FileMapping.behind(array)
        assert mapping is not None
        return MappedSource(array, layout, mapping, self.file.name)

    def _check_size(self) -> None:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        needed, size = self.offset + last + self.dtype.itemsize, os.fstat(self.file.fd).st_size
        if size < needed:
            raise SourceError(
                f"{self.file.name} is truncated: its header describes {needed:,} bytes, but it has {size:,}. "
                "Copy or write it again."
            )

    def _mapped(self) -> np.ndarray:
        self._check_size()
        with os.fdopen(self.file.fd, "rb", closefd=False) as file:
            return np.ndarray(self.shape, self.dtype, np.memmap(file, np.uint8, "r"), self.offset, self.strides)


class InterleavedSource:
    """An HxWxB file. Its rows go from the page cache straight into the caller's buffer, and nothing is mapped."""

    blocks = None

    def __init__(self, array: RawArray, layout: Layout, start: int, row_stride: int) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._file, self._stored_dtype, self._start, self._row_stride = array.file, array.dtype, start, row_stride
        self._pixel_bytes = self.shape[2] * array.dtype.itemsize

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        # Where a whole row is cheaper than a call, one call reads all the rows and the unwanted columns with them.
        columns = Span(0, self.shape[1]) if self._row_stride <= CALL_BYTES else box.columns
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
        self._file.read_rows(rows, self._start + row * self._row_stride + column * self._pixel_bytes, self._row_stride)


class PlanarSource:
    """A file whose bands lie apart, by plane (BSQ) or by row (BIL). A few rows at a time are read and interleaved."""

    blocks = None

    def __init__(self, array: RawArray, layout: Layout, start: int, row_stride: int, band_stride: int) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._file, self._stored_dtype, self._start = array.file, array.dtype, start
        self._row_stride, self._band_stride = row_stride, band_stride
        self.efficient_columns = CALL_BYTES // array.dtype.itemsize if self.shape[2] >= MANY_BANDS else 1

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        item = self._stored_dtype.itemsize
        columns = Span(0, self.shape[1]) if (self.shape[1] - box.columns.size) * item <= CALL_BYTES else box.columns
        step = min(max(PLANAR_SCRATCH_BYTES // (columns.size * out.shape[2] * item), 1), len(out))
        if self._row_stride < self._band_stride:
            planes = spaced_planes(out.shape[2], step, columns.size, self._stored_dtype)
        else:
            planes = np.empty((step, out.shape[2], columns.size), self._stored_dtype).transpose(1, 0, 2)
        kept, runs = box.columns.shifted(-columns.start).slice, _runs(range(self.shape[2]) if bands is None else bands)
        for first in range(0, len(out), step):
            part = out[first : first + step]
            start = self._start + (box.rows.start + first) * self._row_stride + columns.start * item
            for places, band in runs:
                self._fill(planes[places.slice, : len(part)], start + band * self._band_stride)
            copy_bands(planes[:, : len(part), kept].transpose(1, 2, 0), part)

    def _fill(self, planes: np.ndarray, start: int) -> None:
        """Neighbouring bands x rows x columns."""
        bands, rows, _ = planes.shape
        if planes[0, 0].nbytes == self._row_stride:
            self._file.read_rows(planes, start, self._band_stride)
        elif planes[0, 0].nbytes == self._band_stride:
            self._file.read_rows(planes.transpose(1, 0, 2), start, self._row_stride)
        elif bands < rows:
            for band in range(bands):
                self._file.read_rows(planes[band], start + band * self._band_stride, self._row_stride)
        else:
            for row in range(rows):
                self._file.read_rows(planes[:, row], start + row * self._row_stride, self._band_stride)


def _runs(bands: Sequence[int]) -> list[tuple[Span, int]]:
    """The places in `bands` of each run of neighbours, and its first band."""
    starts = [at for at in range(len(bands)) if at == 0 or bands[at] != bands[at - 1] + 1]
    return [(Span(start, stop), bands[start]) for start, stop in zip(starts, [*starts[1:], len(bands)], strict=True)]
