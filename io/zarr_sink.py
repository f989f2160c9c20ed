"""Writing Zarr: a new array at a path, or the caller's own."""

from pathlib import Path
from typing import Any

import numpy as np

from tiler.geometry import AXES, Box, Size, round_up
from tiler.io.array_sink import ArraySink, assign
from tiler.io.path_sink import PathSink
from tiler.io.protocols import OutputSpec

MARK = "tiler"  # the attribute by which we know an array for ours
FORMAT_VERSION = 1
CHUNK_BYTES = 1 << 20
CHUNK_SIDES = (512, 256, 128, 64, 32, 16)


class ZarrArraySink(ArraySink):
    """The caller's Zarr array. What is stored as one object, a shard or else a chunk, must have one writer."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.chunks = (array.shards or array.chunks)[:2]

    def write(self, box: Box, pixels: np.ndarray) -> None:
        assign(self._array, box, pixels, str(self._array.store_path))


class ZarrSink(PathSink):
    """A Zarr 3 array, with every band of a pixel in one chunk."""

    def __init__(self, path: Path, spec: OutputSpec, *, overwrite: bool) -> None:
        super().__init__(path, spec, overwrite=overwrite)
        self.chunks = _choose_chunks(spec)
        self._array: Any = None

    def write(self, box: Box, pixels: np.ndarray) -> None:
        assign(self._array, box, pixels, str(self.path))

    def _create(self, partial: Path) -> None:
        import zarr

        shape = tuple(map(int, self.spec.shape))
        self._array = zarr.create_array(
            partial,
            shape=shape,
            dtype=self.spec.dtype,
            chunks=(*self.chunks, *shape[2:]),
            dimension_names=("y", "x", "band")[: len(shape)],
            attributes={MARK: {"format_version": FORMAT_VERSION}},
            zarr_format=3,
        )

    def _close(self) -> None:
        self._array = None

    def _may_replace(self, existing: Path) -> bool:
        import zarr

        try:
            return MARK in zarr.open_array(existing, mode="r").attrs
        except Exception:  # whatever zarr cannot open as an array, we did not write
            return False


def _choose_chunks(spec: OutputSpec) -> Size:
    side = next((side for side in CHUNK_SIDES if side * side * spec.pixel_bytes <= CHUNK_BYTES), CHUNK_SIDES[-1])
    rows, columns = (int(round_up(min(side, spec.shape[axis]), spec.grid[axis])) for axis in AXES)
    return rows, columns
