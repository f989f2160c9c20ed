"""Writing pixels into Zarr arrays that exist already, from this process or from others."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tiler.errors import SinkError
from tiler.files import sync
from tiler.geometry import AXES, Box, Size
from tiler.io.array_sink import assign, index_of
from tiler.io.chunking import constant_pixel
from tiler.io.labelling import with_bands
from tiler.io.protocols import Plane
from tiler.io.urls import explained
from tiler.io.zarr_settling import settling
from tiler.io.zarr_source import local_folder


@dataclass
class ZarrPixels:
    """A Sink that neither creates nor publishes. It can be pickled, unless its store is in memory."""

    location: str
    array: Any
    chunks: Size
    band_axis: int | None  # None without channels
    valid: Any = None
    is_blank: bool = False  # the array reads as its fill value wherever it has not been written
    is_ours: Callable[[], bool] | None = None  # asked before each write, where another run may take the output over
    unsynced: list[tuple[Box, Plane]] | None = None  # listed only where `sync` will be called
    efficient_columns: int = field(default=1, init=False)
    resident_bytes: int = field(default=0, init=False)
    scratch_bytes: int = field(default=0, init=False)
    notes: tuple[str, ...] = field(default=(), init=False)

    def open(self) -> None:
        """There is nothing to create."""

    def commit(self) -> None:
        """Whoever created the arrays publishes them."""

    def abort(self) -> None:
        """Nothing here is ours to remove."""

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        pixels, index = pixels.astype(self.array.dtype, copy=False), index_of(box, plane)
        with explained(self.location) as name, settling():
            if self.is_ours and not self.is_ours():
                raise SinkError(f"This run no longer holds {name}: another has taken it over. Let that one finish.")
            if not (self.is_blank and constant_pixel(pixels) == self._fill_pixel):
                stored = pixels if self.band_axis in (None, len(index)) else np.moveaxis(pixels, 2, 0)
                assign(self.array, self._per_axis(index, slice(None)), stored, f"{box} of {name}")
            if self.valid is not None and (valid is None or valid.any()):
                assign(self.valid, index, np.ones(box.shape, bool) if valid is None else valid, f"{box} of {name}")
        if self.unsynced is not None:
            self.unsynced.append((box, plane))

    def sync(self) -> None:
        """Makes what has been written durable. An object store has done so by the time that a write returns."""
        unsynced, paths = self.unsynced or [], set[Path]()
        for box, plane in (unsynced.pop() for _ in range(len(unsynced))):
            places = product(*(range(box[a].start // self.chunks[a], -(-box[a].stop // self.chunks[a])) for a in AXES))
            for place in places:
                paths |= _chunk_and_folders(self.array, self._per_axis((*plane, *place), 0))
                paths |= _chunk_and_folders(self.valid, (*plane, *place)) if self.valid is not None else set()
        with explained(self.location):
            for path in sorted(paths, reverse=True):
                with suppress(FileNotFoundError):  # a chunk of fill values is not stored
                    sync(path)

    @property
    def _fill_pixel(self) -> bytes:
        channels = 1 if self.band_axis is None else self.array.shape[self.band_axis]
        return np.full(channels, self.array.fill_value, self.array.dtype).tobytes()

    def _per_axis(self, others: tuple[Any, ...], band: Any) -> tuple[Any, ...]:
        return others if self.band_axis is None else with_bands(others, (band,), self.band_axis)


@runtime_checkable
class SharedSink(Protocol):
    """An output that other machines can write."""

    def shared(self) -> ZarrPixels:
        """For them, once it is open. Its `is_ours` is False where it is out of reach, and once this run has ended."""


def _chunk_and_folders(array: Any, place: tuple[int, ...]) -> set[Path]:
    folder, chunk = local_folder(array), Path(array.metadata.encode_chunk_key(place))
    return {folder / path for path in (chunk, *chunk.parents)} if folder else set()
