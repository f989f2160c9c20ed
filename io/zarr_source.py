"""Opening Zarr arrays and groups, of format 2 or 3, on disk or at a URL."""

import base64
import math
import struct
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.io.cf_georeferencing import inherited
from tiler.io.chunking import ZARR_POOL_BYTES
from tiler.io.declared_sizes import require_plausible_blocks
from tiler.io.foreign import is_instance
from tiler.io.labelled import choose_variable, intact, open_labelled
from tiler.io.layout import find_layout
from tiler.io.ome_source import Multiscale
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.urls import without_secrets
from tiler.io.variables import Variable

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def is_zarr(node: object) -> bool:
    return is_instance(node, "zarr", "Array", "Group")


def is_zarr_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in METADATA_FILES)


def local_folder(node: Any) -> Path | None:
    from zarr.storage import LocalStore

    return (node.store.root / node.path).absolute() if isinstance(node.store, LocalStore) else None


def open_zarr_path(path: Path, options: OpenOptions) -> Raster:
    import zarr

    if not is_zarr_folder(path):
        raise SourceError(f"{path} is not a Zarr store. Pass the folder that holds {' or '.join(METADATA_FILES)}.")
    with intact(str(path)):
        node = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array) and is_zarr_folder(path.parent):  # the group holds its coordinates
            node = zarr.open_array(path.parent, path=path.name, mode="r", zarr_format=node.metadata.zarr_format)
    return open_zarr(node, options)


def open_zarr_url(url: str, options: OpenOptions) -> Raster:
    import zarr

    fsspec = import_extra("fsspec", "remote")
    root, separator, inner = url.partition(".zarr/")  # from its root, so that an array's group can be reached
    with intact(without_secrets(url)):
        try:
            fsspec.get_filesystem_class(url.partition("://")[0])
        except ImportError as error:
            raise SourceError(f"Cannot open {without_secrets(url)}: {error}. Install that with pip.") from error
        node = zarr.open(root + separator.rstrip("/"), path=inner, mode="r")
        parent, _, leaf = url.rstrip("/").rpartition("/")
        if isinstance(node, zarr.Array) and ".zarr" not in url and "://" in parent:  # a group may have any name
            with suppress(FileNotFoundError, PermissionError):
                node = zarr.open_group(parent, mode="r", zarr_format=node.metadata.zarr_format)[leaf]
    return open_zarr(node, options, without_secrets(url))


def open_zarr(node: Any, options: OpenOptions, name: str | None = None) -> Raster:
    import zarr

    name = name or str(local_folder(node) or node.store_path)
    with intact(name):
        if isinstance(node, zarr.Array):
            options.refuse_variable(name)
            return _open_array(name, node, _parent(node), options)
        if options.variable is None and Multiscale.all_of(node):
            return _open_image(name, node, options)
        path = _choose(name, node, options)
        chosen, name = node[path], f"{name}/{path}"
        if isinstance(chosen, zarr.Group):
            return _open_image(name, chosen, options)
        folder = path.rpartition("/")[0]
        return _open_array(name, chosen, node[folder] if folder else node, options)


class _CheckedArray:
    """A crash can leave a shard of no bytes, which zarr reads as fill values."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self._array, self._folder = array, local_folder(array) if array.shards else None

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        self._check_shards(index)
        return self._array[index]

    def read_direct(self, out: np.ndarray, index: tuple[slice | int, ...]) -> None:
        """As h5py's."""
        from zarr.buffer.cpu import NDBuffer

        self._check_shards(index)
        self._array.get_basic_selection(index, out=NDBuffer.from_numpy_array(out))

    def _check_shards(self, index: tuple[slice | int, ...]) -> None:
        if self._folder:
            touched = map(_shards_along, index, self.shape, self._array.shards)
            for position in product(*touched):
                shard = self._folder / self._array.metadata.encode_chunk_key(position)
                if shard.is_file() and not shard.stat().st_size:
                    raise EOFError(f"the shard {shard} is empty")


def _shards_along(item: slice | int, size: int, shard: int) -> range:
    start, stop = item.indices(size)[:2] if isinstance(item, slice) else (item, item + 1)
    return range(start // shard, -(-stop // shard))


def _variable(array: Any) -> Variable:
    attributes = dict(array.attrs)
    listed = attributes.pop("_ARRAY_DIMENSIONS", None)
    dimensions = getattr(array.metadata, "dimension_names", None) or listed or attributes.get("spatial:dimensions")
    fill = array.fill_value
    if isinstance(text := attributes.get("_FillValue"), str) and text.endswith("="):  # xarray's floats, in Zarr 3
        (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(text))
    # xarray and GDAL keep nodata in Zarr 2's fill value, but 0 is also what zarr puts there unasked.
    is_number = isinstance(fill, int | float | np.integer | np.floating)
    if is_number and (math.isnan(fill) or (fill and listed and array.metadata.zarr_format == 2)):
        attributes.setdefault("_FillValue", fill)
    names = tuple(dimensions) if dimensions and len(dimensions) == array.ndim else ()
    return Variable(_CheckedArray(array), names, attributes)


def _parent(array: Any) -> Any:
    import zarr

    if not array.path:
        return None
    try:
        path = array.path.rpartition("/")[0]
        return zarr.open_group(array.store, path=path, mode="r", zarr_format=array.metadata.zarr_format)
    except FileNotFoundError:
        return None


def _choose(name: str, group: Any, options: OpenOptions) -> str:
    import zarr

    if path := (options.variable or "").strip("/"):  # without listing, which many servers cannot do
        chosen = group.get(path)
        if isinstance(chosen, zarr.Array) or (chosen is not None and Multiscale.all_of(chosen)):
            return path
    members = dict(group.members(max_depth=None))
    images = {path: "(OME-Zarr)" for path in sorted(members) if Multiscale.all_of(members[path])}
    levels = tuple(f"{image}/" for image in images)
    arrays = {
        path: _variable(node)
        for path, node in members.items()
        if isinstance(node, zarr.Array) and not path.startswith(levels)
    }
    if not members and local_folder(group) is None:
        raise SourceError(f"{name} lists no arrays. If its server cannot list folders, name one with variable=.")
    return choose_variable(name, arrays, options, images)


def _open_image(name: str, group: Any, options: OpenOptions) -> Raster:
    """The first multiscale image is the default, as the OME-Zarr specification has it."""
    path = Multiscale.all_of(group)[0].path_of(name, options)
    return _open_array(f"{name}/{path}", group[path], group, replace(options, level=None), path)


def _open_array(name: str, array: Any, group: Any, options: OpenOptions, path: str | None = None) -> Raster:
    import zarr

    require_plausible_blocks(name, array.chunks, array.dtype.itemsize, array.shards)
    arrays = [array]

    def find(key: str) -> Variable | None:
        node = None if group is None else group.get(key)
        if not isinstance(node, zarr.Array):
            return None
        arrays.append(node)
        return _variable(node)

    path, variable = path or array.basename, _variable(array)
    variable = replace(variable, attributes={**inherited({} if group is None else group.attrs), **variable.attributes})
    image = next((image for image in Multiscale.all_of(group) if path in image.paths), None)
    if image and options.level is not None:
        raise SourceError(f"{name} is one level already. Omit level=, or pass the image's folder.")
    if image:
        variable = replace(variable, dimensions=image.dimensions)
        options = replace(options, axes=options.axes or image.letters)
    raster = open_labelled(name, variable, find, options, origin=array, path=local_folder(array))
    nodes = (*{one.path: one for one in arrays}.values(), *([] if group is None else [group]))
    raster = replace(raster, files=tuple(dict.fromkeys(filter(None, map(local_folder, arrays)))), zarr_nodes=nodes)
    raster.bytes_per_reader += ZARR_POOL_BYTES
    return image.placed(raster, path, find_layout(name, array.shape, array.dtype, options.axes)) if image else raster
