"""Sources over the caller's own objects: ndarrays, mapped or not, and anything that can be sliced like one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import Box
from tiler.io import series
from tiler.io.copying import copy_bands
from tiler.io.layout import Layout, spatial_chunks
from tiler.io.mapped import FileMapping, efficient_blocks
from tiler.io.protocols import Source
from tiler.io.urls import without_secrets


def source_over(array: Any, layout: Layout, name: str) -> Source:
    if not isinstance(array, np.ndarray):
        return SliceableSource(array, layout, name)
    if mapping := FileMapping.behind(array):
        return MappedSource(array, layout, mapping, str(mapping.path or name))
    return ArraySource(array, layout)


def has_masked_values(array: Any) -> bool:
    return bool(np.any(getattr(array, "mask", False)))  # not np.ma.is_masked: importing np.ma takes milliseconds


class ArraySource:
    """An ndarray in memory."""

    blocks = None

    def __init__(self, array: np.ndarray, layout: Layout) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._pixels = layout.plane_of(array)

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        copy_bands(self._pixels[box.slices], out, bands)


class MappedSource:
    """An np.memmap or a view of one, whose pages are dropped as they are read."""

    def __init__(self, array: np.ndarray, layout: Layout, mapping: FileMapping, name: str) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._pixels = layout.plane_of(array)
        self._mapping, self._name = mapping, name
        self.blocks = efficient_blocks(self._pixels)

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if self._mapping.truncated:
            raise SourceError(f"{self._name} has been truncated since it was opened. Restore the file.")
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
        self._reads_direct = layout.axes == "HWB" and hasattr(type(array), "read_direct")

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        first, stop = (0, self.shape[2]) if bands is None else (min(bands), max(bands) + 1)
        key = self._layout.key(*box.slices, slice(first, stop))
        try:
            if self._reads_direct and bands is None and out.dtype == self._array.dtype and out.flags.c_contiguous:
                self._array.read_direct(out, key)  # saves a copy, which for a large chunk is also fresh memory
                return
            sliced = series.sliced(self._array, key, self._layout.further)
            stored = np.asarray(sliced)
        except Exception as error:  # the object is the caller's, and may raise anything
            raise SourceError(
                f"Cannot read {box} of {self._name}: {type(error).__name__}: {without_secrets(str(error))}. "
                "Check that it is intact."
            ) from error
        if stored.shape != (expected := self._layout.stored(*box.shape, stop - first)):
            raise SourceError(
                f"Slicing {self._name} at {box} gave shape {stored.shape}, not {expected}. It must slice as NumPy does."
            )
        if isinstance(sliced, np.ndarray) and has_masked_values(sliced):
            raise SourceError(
                f"Slicing {self._name} at {box} gave masked values, which would be read as data. "
                "Pass its file, or turn its masking off and pass nodata=."
            )
        copy_bands(self._layout.as_raster(stored), out, None if bands is None else [band - first for band in bands])
