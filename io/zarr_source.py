"""Opening Zarr arrays and groups, of format 2 or 3."""

import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import Span
from tiler.io.array_source import SliceableSource
from tiler.io.layout import find_layout
from tiler.io.raster import OpenOptions, Raster

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(node: object) -> bool:
    """Whether `node` is a Zarr array or group. Nobody holds one until zarr has been imported."""
    zarr = sys.modules.get("zarr")
    return zarr is not None and isinstance(node, zarr.Array | zarr.Group)


def is_zarr_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in METADATA_FILES)


def local_folder(node: Any) -> Path | None:
    from zarr.storage import LocalStore

    return (node.store.root / node.path).absolute() if isinstance(node.store, LocalStore) else None


def open_zarr_path(path: Path, options: OpenOptions) -> Raster:
    import zarr

    if not is_zarr_folder(path):
        raise SourceError(f"{path} is not a Zarr store. Pass the folder that holds {' or '.join(METADATA_FILES)}.")
    try:
        node = zarr.open(path, mode="r")
    except Exception as error:  # bad metadata surfaces as almost any built-in error
        raise SourceError(f"Cannot open {path} as Zarr: {error!r}. Repair its metadata, or write it again.") from error
    return open_zarr(node, options)


def open_zarr(node: Any, options: OpenOptions) -> Raster:
    import zarr

    if isinstance(node, zarr.Group):
        array = _choose_array(node, options.variable)
    else:
        options.refuse_variable(_name(node))
        array = node
    dimensions = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    layout = find_layout(_name(array), array.shape, array.dtype, options.axes, dimensions)
    return Raster(ZarrSource(array, layout, _name(array)), origin=array, path=local_folder(array))


class ZarrSource(SliceableSource):
    """Its blocks are chunks, also inside shards, since zarr decodes only the chunks that a slice touches."""

    def _fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        if self._array.shards and (folder := local_folder(self._array)):
            self._refuse_empty_shards(folder, index)
        return super()._fetch(index)

    def _refuse_empty_shards(self, folder: Path, index: tuple[slice, ...]) -> None:
        """A crash can leave a shard of no bytes, which zarr reads as fill values."""
        touched = (
            [part.start // size for part in Span(axis.start, axis.stop).cut(size)]
            for axis, size in zip(index, self._array.shards, strict=True)
        )
        for position in product(*touched):
            shard = folder / self._array.metadata.encode_chunk_key(position)
            if shard.is_file() and not shard.stat().st_size:
                raise EOFError(f"the shard {shard} is empty")


def _name(node: Any) -> str:
    return str(local_folder(node) or node.store_path)


def _choose_array(group: Any, variable: str | None) -> Any:
    import zarr

    try:
        if variable is not None and isinstance(chosen := group.get(variable), zarr.Array):
            return chosen
        members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    except Exception as error:
        raise SourceError(f"Cannot look into {_name(group)}: {error!r}. Check variable= and its metadata.") from error
    rasters = {name: node for name, node in members if isinstance(node, zarr.Array) and node.ndim >= 2}
    if not rasters:
        raise SourceError(f"{_name(group)} holds no array of two or more dimensions. Pass a store that does.")
    if variable is None and len(rasters) == 1:
        return next(iter(rasters.values()))
    problem = "holds several rasters" if variable is None else f"has no array {variable!r}"
    choices = ", ".join(f"{name!r} {node.shape}" for name, node in rasters.items())
    raise SourceError(f"{_name(group)} {problem}. Pass variable= with one of: {choices}.")
