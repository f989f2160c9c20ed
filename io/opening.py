"""`tiler.open`: from whatever the caller has to a Raster."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.io.array_source import ArraySource, MappedSource, SliceableSource
from tiler.io.layout import find_layout
from tiler.io.mapped import FileMapping
from tiler.io.npy_source import open_npy
from tiler.io.raster import OpenOptions, Raster
from tiler.io.zarr_source import is_zarr, is_zarr_folder, open_zarr, open_zarr_path

OPENERS: dict[str, Callable[[Path, OpenOptions], Raster]] = {".npy": open_npy, ".zarr": open_zarr_path}


def open_raster(source: Any, *, axes: str | None = None, variable: str | None = None) -> Raster:
    """Open an array, anything sliceable with `.shape` and `.dtype`, or a path, without reading pixels.

    >>> tiler.open("cube.npy", axes="BHW").shape
    (145, 145, 200)

    `axes` is the stored order of rows (H), columns (W) and bands (B or C). It defaults to what the data's dimension
    names say, and else to HWB. `variable` names an array in a Zarr group.
    """
    options = OpenOptions(axes, variable)
    if isinstance(source, Raster):
        if options == OpenOptions():
            return source
        source = source if source.origin is None else source.origin
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fsdecode(source), options)
    if is_zarr(source):
        return open_zarr(source, options)
    if not all(hasattr(source, attribute) for attribute in ("shape", "dtype", "__getitem__")):
        raise SourceError(
            f"Cannot read pixels from a {type(source).__name__}. "
            "Pass a path, an array, or an object with .shape, .dtype and slicing."
        )
    return _open_array(source, options)


def _open_path(location: str, options: OpenOptions) -> Raster:
    if "://" in location:
        raise SourceError(f"{location} is a URL, and only local paths are read. Pass the open zarr array, or a copy.")
    path = Path(location).expanduser().absolute()
    try:
        path.stat()
        opener = open_zarr_path if is_zarr_folder(path) else OPENERS.get(path.suffix.lower())
        if opener is None:
            raise SourceError(f"{path} is in no format that tiler reads. Pass {' or '.join(OPENERS)}, or an array.")
        return opener(path, options)
    except OSError as error:
        raise SourceError(f"Cannot open {path}: {error.strerror}. Check the path and its permissions.") from error


def _open_array(array: Any, options: OpenOptions) -> Raster:
    name = f"the {type(array).__name__}"
    options.refuse_variable(name)
    dimensions = getattr(array, "dims", None)  # xarray's
    layout = find_layout(
        name, array.shape, array.dtype, options.axes, dimensions if isinstance(dimensions, tuple) else None
    )
    if not isinstance(array, np.ndarray):
        return Raster(SliceableSource(array, layout, name), origin=array)
    if np.any(getattr(array, "mask", False)):  # not np.ma.is_masked: importing np.ma takes milliseconds
        raise SourceError("The array has masked values, which would be read as data. Pass array.filled(value).")
    if mapping := FileMapping.behind(array):
        return Raster(MappedSource(array, layout, mapping), origin=array, path=mapping.path)
    return Raster(ArraySource(array, layout), origin=array)
