"""Sources over the caller's own objects: ndarrays, mapped or not, and anything that can be sliced like one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import Box
from tiler.io.layout import Layout, spatial_chunks
from tiler.io.mapped import FileMapping, efficient_blocks


def copy_bands(pixels: np.ndarray, out: np.ndarray, bands: Sequence[int] | None) -> None:
    out[...] = pixels if bands is None else pixels[:, :, list(bands)]


class ArraySource:
    """An ndarray in memory."""

    blocks = None

    def __init__(self, array: np.ndarray, layout: Layout) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._pixels = layout.as_raster(np.asarray(array))

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        copy_bands(self._pixels[box.slices], out, bands)


class MappedSource:
    """An np.memmap or a view of one, whose pages are dropped as they are read."""

    def __init__(self, array: np.ndarray, layout: Layout, mapping: FileMapping) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._pixels = layout.as_raster(np.asarray(array))
        self._mapping = mapping
        self.blocks = efficient_blocks(self._pixels)

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if self._mapping.truncated:
            raise SourceError(f"{self._mapping.path} has been truncated since it was opened. Restore the file.")
        window = self._pixels[box.slices]
        wanted = None if bands is None else np.asarray(bands)
        for piece in self._mapping.pieces(window):
            if wanted is None:
                out[piece] = window[piece]
            else:
                rows, columns, held = piece
                places = np.flatnonzero((held.start <= wanted) & (wanted < held.stop))
                out[rows, columns, places] = window[rows, columns, wanted[places]]


class SliceableSource:
    """Any object with `.shape`, `.dtype` and slicing. Only slices of it are ever converted to arrays."""

    def __init__(self, array: Any, layout: Layout, name: str) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self.blocks = spatial_chunks(getattr(array, "chunks", None), layout.axes)
        self._array, self._layout, self._name = array, layout, name

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        first, stop = (0, self.shape[2]) if bands is None else (min(bands), max(bands) + 1)
        try:
            stored = self._fetch(self._layout.stored(*box.slices, slice(first, stop)))
        except Exception as error:  # the object is the caller's, and may raise anything
            raise SourceError(
                f"Cannot read {box} of {self._name}: {type(error).__name__}: {error}. Check that it is intact."
            ) from error
        if stored.shape != (expected := self._layout.stored(*box.shape, stop - first)):
            raise SourceError(
                f"Slicing {self._name} at {box} gave shape {stored.shape}, not {expected}. It must slice as NumPy does."
            )
        copy_bands(self._layout.as_raster(stored), out, None if bands is None else [band - first for band in bands])

    def _fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(self._array[index])
