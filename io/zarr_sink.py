"""Writing Zarr: a new group at a path, or the caller's own array."""

import os
from dataclasses import replace
from functools import partial as bound
from pathlib import Path
from typing import Any

import numpy as np

from tiler.files import sync_tree
from tiler.geometry import Box
from tiler.io.array_sink import ArraySink, assign, index_of
from tiler.io.chunking import ZARR_POOL_BYTES
from tiler.io.objects import FolderObjects, begins_with
from tiler.io.path_sink import PathOptions, PathSink
from tiler.io.protocols import OutputSpec, Plane
from tiler.io.zarr_group import MARK, ZarrGroup
from tiler.io.zarr_pixels import ZarrPixels
from tiler.io.zarr_settling import settling

_SHARED = "shared-with"  # a file in the partial folder, by which a run's workers know it


class ZarrArraySink(ArraySink):
    """The caller's Zarr array. What is stored as one object, a shard or else a chunk, must have one writer."""

    resident_bytes = ZARR_POOL_BYTES

    def __init__(self, array: Any, spec: OutputSpec) -> None:
        super().__init__(array, spec)
        self.chunks = (array.shards or array.chunks)[len(spec.further_axes) :][:2]

    @settling()
    def _store(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        assign(self._array, index_of(box, plane), pixels, f"{box} of {self._array.store_path}")

    @property
    def store(self) -> Any:
        return self._array.store

    def shared(self) -> ZarrPixels:
        band_axis = self._array.ndim - 1 if len(self._spec.shape) > 2 else None
        is_there = bound(_is_stored, self._array)
        return ZarrPixels(str(self._array.store_path), self._array, self.chunks, band_axis, is_ours=is_there)


class ZarrSink(PathSink):
    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions, group: ZarrGroup) -> None:
        super().__init__(path, spec, options)
        self._group, self.chunks, self.resident_bytes = group, group.chunks, group.resident_bytes
        self._pixels: Any = None
        self._is_shared = False

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        self._pixels.write(box, pixels, valid, plane)

    def shared(self) -> ZarrPixels:
        objects, token = FolderObjects(self._folder.path), os.urandom(16).hex().encode()
        with self._explained():
            objects.put({_SHARED: token})
        self._is_shared = True
        return replace(self._pixels, is_ours=bound(begins_with, objects, _SHARED, token), unsynced=[])

    def _create(self, partial: Path) -> None:
        self._pixels = self._group.create(partial)

    def _reopen(self, partial: Path) -> None:
        (self._folder.path / _SHARED).unlink(missing_ok=True)
        _remove_unfinished(partial)
        self._pixels = self._group.reopen(partial)

    def _sync(self) -> None:
        if self._pixels.unsynced is None:
            self._pixels.unsynced = []
            sync_tree(self._partial)
        self._pixels.sync()

    def _finish(self, partial: Path) -> None:
        if self._is_shared:  # a worker may have been killed
            self._stop_sharing()
            _remove_unfinished(partial)
        self._group.finish()

    def _close(self) -> None:
        self._pixels = None
        self._stop_sharing()

    def _stop_sharing(self) -> None:
        if self._is_shared:
            self._is_shared = False
            (self._folder.path / _SHARED).unlink(missing_ok=True)

    def _open_options(self) -> dict[str, Any]:
        return {"axes": self._group.axes}

    def _may_replace(self, existing: Path) -> bool:
        import zarr

        try:
            return MARK in zarr.open_group(existing, mode="r").attrs
        except Exception:  # whatever zarr cannot open as a group, we did not write
            return False


def _remove_unfinished(folder: Path) -> None:
    for unfinished in list(folder.rglob("*.partial")):  # zarr writes each object under such a name first
        unfinished.unlink(missing_ok=True)


def _is_stored(array: Any) -> bool:
    import zarr

    try:
        stored = zarr.open_array(array.store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format)
    except FileNotFoundError:
        return False
    return (stored.shape, stored.dtype, stored.chunks) == (array.shape, array.dtype, array.chunks)
