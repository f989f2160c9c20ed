"""Copying to and from an np.memmap without leaving its pages resident."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiler.files import reserve
from tiler.geometry import Size, Span, round_up

PIECE_BYTES = 4 << 20  # of address space, between two drops
FAULT_BYTES = 2 << 20  # one fault may map its neighbours too, as far as the ends of its page table


class FileMapping:
    """The mapped file behind an array."""

    def __init__(self, root: np.memmap, buffer: mmap.mmap) -> None:
        self.buffer = buffer
        self.path = Path(root.filename) if root.filename else None
        self.shared = root.mode != "c"  # in mode c, the caller's edits exist only in the resident pages
        self.is_read_only = root.mode == "r"
        self._addresses = Span(*byte_bounds(np.frombuffer(buffer, np.uint8)))
        self._file_start = byte_bounds(root)[0] - root.offset  # where the file's first byte would be mapped

    @classmethod
    def behind(cls, array: object) -> FileMapping | None:
        """Follows `.base`, because a view may be a plain ndarray and a copy may be an np.memmap with no file."""
        if not isinstance(array, np.ndarray):
            return None
        view: object = array
        while (base := getattr(view, "base", None)) is not None:
            if isinstance(view, np.memmap) and isinstance(base, mmap.mmap):
                return cls(view, base)
            view = base
        return None

    @property
    def truncated(self) -> bool:
        """Whether the file has shrunk since it was mapped. Touching what is gone would be a bus error."""
        return self.buffer.size() < self._addresses.stop - self._file_start

    def offset_of(self, view: np.ndarray) -> int:
        """Where its first element lies in the file."""
        return view.ctypes.data - self._file_start

    def pieces(self, view: np.ndarray) -> Iterator[tuple[slice, ...]]:
        """Indices that cover `view`. The pages of each are dropped once the caller has used it."""
        for index in _cut(tuple(Span(0, size) for size in view.shape), view.strides):
            yield index
            self._drop(view[index])

    def reserve(self, view: np.ndarray) -> None:
        """Allocate the disk under `view`: a mapped write into a hole on a full disk is a bus error."""
        if self.shared and self.path and self.path.is_file():
            wanted = Span(*byte_bounds(view)).shifted(-self._file_start)
            with self.path.open("r+b") as file:
                reserve(file, wanted.intersect(Span(0, self.path.stat().st_size)))

    def _drop(self, view: np.ndarray) -> None:
        if self.shared and hasattr(mmap, "MADV_DONTNEED"):
            low, high = byte_bounds(view)
            pages = Span(low - low % FAULT_BYTES, round_up(high, FAULT_BYTES)).intersect(self._addresses)
            self.buffer.madvise(mmap.MADV_DONTNEED, pages.start - self._addresses.start, pages.size)


def efficient_blocks(view: np.ndarray) -> Size | None:
    """The smallest box of a mapped HxW(xB) array that is worth its page faults; None if its rows are in one piece."""
    row_stride, column_stride, *band_stride = (
        abs(stride) if size > 1 else 0 for stride, size in zip(view.strides, view.shape, strict=True)
    )
    if 0 < row_stride < column_stride:
        return 128, 16
    if band_stride and 0 < column_stride < band_stride[0]:
        return 32, 128
    return None


def _cut(spans: tuple[Span, ...], strides: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Cut along the slowest axis until each piece lies within PIECE_BYTES."""
    extents = [(span.size - 1) * abs(stride) for span, stride in zip(spans, strides, strict=True)]
    if sum(extents) <= PIECE_BYTES:
        yield tuple(span.slice for span in spans)
        return
    axis = extents.index(max(extents))
    room = max(PIECE_BYTES - (sum(extents) - extents[axis]), 0)
    for part in spans[axis].cut(room // abs(strides[axis]) + 1, spans[axis].start):
        yield from _cut((*spans[:axis], part, *spans[axis + 1 :]), strides)
