"""From the caller's `out` to a Sink."""

import os
import pkgutil
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from tiler.errors import SinkError
from tiler.files import expanded
from tiler.io.array_sink import ArraySink, MappedSink, MemorySink, SliceableSink, check_array
from tiler.io.foreign import is_instance
from tiler.io.mapped import FileMapping
from tiler.io.npy_sink import NpySink
from tiler.io.overlap import check_array_apart, check_path_apart
from tiler.io.path_sink import PathOptions
from tiler.io.protocols import OutputSpec, Sink
from tiler.io.raster import Raster
from tiler.io.urls import without_secrets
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
    """Check that `out`, which is None, a writable array, a path or a URL, can take the output. Nothing is created yet.

    `cog` bears only on a GeoTIFF.
    """
    if out is None and source.is_data_array:
        return _sink_class("data_array_sink:DataArraySink")(spec, source.origin.dims)
    if out is None:
        return MemorySink(spec)
    if is_instance(out, "tiler.io.zarr_pixels", "ZarrPixels"):  # on a Dask worker
        return out
    if is_url(out):
        return _url_sink(out.rstrip("/"), spec)
    if isinstance(out, str | os.PathLike):
        return _path_sink(local_path(out), spec, source, cog, PathOptions(overwrite, scratch and scratch.absolute()))
    check_array(out, spec)
    check_array_apart(out, source)
    if mapping := FileMapping.behind(out):
        return MappedSink(out, spec, mapping)
    if isinstance(out, np.ndarray):
        return ArraySink(out, spec)
    return _sink_class("zarr_sink:ZarrArraySink")(out, spec) if is_zarr(out) else SliceableSink(out, spec)


def is_geotiff(out: Any) -> bool:
    return isinstance(out, str | os.PathLike) and PATH_SINKS.get(Path(out).suffix.lower()) == _GEOTIFF


def is_url(out: Any) -> bool:
    return isinstance(out, str) and "://" in out and not out.startswith("file://")


def local_path(out: str | os.PathLike[str]) -> Path:
    text = os.fsdecode(out)
    return expanded(unquote(urlsplit(text).path) if text.startswith("file://") else text).absolute()


def _zarr_group(location: str, spec: OutputSpec) -> Any:
    is_from_ome = spec.georeferencing and spec.georeferencing.is_ome
    is_ome = is_from_ome or without_secrets(location).lower().endswith(".ome.zarr")
    return _sink_class("ome_group:OmeGroup" if is_ome else "zarr_group:ZarrGroup")(location, spec)


def _url_sink(url: str, spec: OutputSpec) -> Sink:
    if not without_secrets(url).lower().endswith(".zarr"):
        raise SinkError(f"{without_secrets(url)} is a URL, and only Zarr is written to one. End it in .zarr.")
    return _sink_class("url_sink:UrlSink")(url, _zarr_group(url, spec))


def _path_sink(path: Path, spec: OutputSpec, source: Raster, cog: bool, options: PathOptions) -> Sink:
    sink_type = PATH_SINKS.get(path.suffix.lower())
    if sink_type is None:
        raise SinkError(f"{path} names no format that tiler writes. End it in one of {', '.join(PATH_SINKS)}.")
    if sink_type == _GEOTIFF and cog:
        sink_type = "geotiff_sink:CogSink"
    group = [_zarr_group(str(path), spec)] if sink_type == _ZARR else []
    try:
        check_path_apart(path, source)
        sink = _sink_class(sink_type)(path, spec, options, *group)
        for removed in (*sink.replaced, *sink.disk.held):
            check_path_apart(removed, source)
        return sink
    except OSError as error:
        raise SinkError(f"Cannot write {path}: {error.strerror}. Check the path and its permissions.") from error
