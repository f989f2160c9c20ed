"""From the caller's `out` to a Sink."""

import os
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.io.array_sink import ArraySink, MappedSink, MemorySink, SliceableSink, check_array
from tiler.io.mapped import FileMapping
from tiler.io.npy_sink import NpySink
from tiler.io.overlap import check_array_apart, check_path_apart
from tiler.io.path_sink import PathOptions
from tiler.io.protocols import OutputSpec, Sink
from tiler.io.raster import Raster
from tiler.io.zarr_source import is_zarr

_GEOTIFF, _ZARR = "geotiff_sink:GeoTiffSink", "zarr_sink:ZarrSink"
PATH_SINKS: dict[str, Any] = {
    ".npy": NpySink,
    ".zarr": _ZARR,
    **dict.fromkeys((".tif", ".tiff"), _GEOTIFF),
    ".png": "picture_sink:PngSink",
    **dict.fromkeys((".jpg", ".jpeg"), "picture_sink:JpegSink"),
}


def _sink_class(sink: str | type) -> Any:
    """One that is given as "module:class" is imported on first use."""
    return pkgutil.resolve_name(f"tiler.io.{sink}") if isinstance(sink, str) else sink


def make_sink(
    out: Any, spec: OutputSpec, *, overwrite: bool, source: Raster, cog: bool = False, scratch: Path | None = None
) -> Sink:
    """Check that `out`, which is None, a writable array or a path, can take the output. Nothing is created yet.

    `cog` bears only on a GeoTIFF.
    """
    if out is None and source.is_data_array:
        return _sink_class("data_array_sink:DataArraySink")(spec, source.origin.dims)
    if out is None:
        return MemorySink(spec)
    if isinstance(out, str | os.PathLike):
        return _path_sink(os.fsdecode(out), spec, source, cog, PathOptions(overwrite, scratch and scratch.absolute()))
    check_array(out, spec)
    check_array_apart(out, source)
    if mapping := FileMapping.behind(out):
        return MappedSink(out, spec, mapping)
    if isinstance(out, np.ndarray):
        return ArraySink(out, spec)
    return _sink_class("zarr_sink:ZarrArraySink")(out, spec) if is_zarr(out) else SliceableSink(out, spec)


def is_geotiff(out: Any) -> bool:
    return isinstance(out, str | os.PathLike) and PATH_SINKS.get(Path(out).suffix.lower()) == _GEOTIFF


def _path_sink(location: str, spec: OutputSpec, source: Raster, cog: bool, options: PathOptions) -> Sink:
    if "://" in location:
        raise SinkError(f"{location} is a URL, and only local paths are written. Pass an open zarr array as out.")
    path = Path(location).expanduser().absolute()
    sink_type = PATH_SINKS.get(path.suffix.lower())
    if sink_type is None:
        raise SinkError(f"{path} names no format that tiler writes. End it in one of {', '.join(PATH_SINKS)}.")
    if sink_type == _GEOTIFF and cog:
        sink_type = "geotiff_sink:CogSink"
    is_from_ome = spec.georeferencing and spec.georeferencing.is_ome
    if sink_type == _ZARR and (is_from_ome or path.name.lower().endswith(".ome.zarr")):
        sink_type = "ome_sink:OmeZarrSink"
    try:
        check_path_apart(path, source)
        sink = _sink_class(sink_type)(path, spec, options)
        for replaced in sink.replaced:
            check_path_apart(replaced, source)
        return sink
    except OSError as error:
        raise SinkError(f"Cannot write {path}: {error.strerror}. Check the path and its permissions.") from error
