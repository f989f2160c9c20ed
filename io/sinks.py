"""From the caller's `out` to a Sink."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.io.array_sink import ArraySink, MappedSink, MemorySink, SliceableSink, check_array
from tiler.io.mapped import FileMapping
from tiler.io.npy_sink import NpySink
from tiler.io.overlap import check_array_apart, check_path_apart
from tiler.io.protocols import OutputSpec, Sink
from tiler.io.raster import Raster
from tiler.io.zarr_sink import ZarrArraySink, ZarrSink
from tiler.io.zarr_source import is_zarr

PATH_SINKS: dict[str, Callable[..., Sink]] = {".npy": NpySink, ".zarr": ZarrSink}


def make_sink(out: Any, spec: OutputSpec, *, overwrite: bool, source: Raster) -> Sink:
    """Check that `out`, which is None, a writable array or a path, can take the output. Nothing is created yet."""
    if out is None:
        return MemorySink(spec)
    if isinstance(out, str | os.PathLike):
        return _path_sink(os.fsdecode(out), spec, overwrite, source)
    check_array(out, spec)
    check_array_apart(out, source)
    if mapping := FileMapping.behind(out):
        return MappedSink(out, mapping)
    if isinstance(out, np.ndarray):
        return ArraySink(out)
    return ZarrArraySink(out) if is_zarr(out) else SliceableSink(out)


def _path_sink(location: str, spec: OutputSpec, overwrite: bool, source: Raster) -> Sink:
    if "://" in location:
        raise SinkError(f"{location} is a URL, and only local paths are written. Pass an open zarr array as out.")
    path = Path(location).expanduser().absolute()
    sink_type = PATH_SINKS.get(path.suffix.lower())
    if sink_type is None:
        raise SinkError(f"{path} names no format that tiler writes. End it in {' or '.join(PATH_SINKS)}.")
    try:
        check_path_apart(path, source)
        return sink_type(path, spec, overwrite=overwrite)
    except OSError as error:
        raise SinkError(f"Cannot write {path}: {error.strerror}. Check the path and its permissions.") from error
