"""Refusing an output that would overwrite the input."""

from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.io.mapped import FileMapping
from tiler.io.raster import Raster
from tiler.io.zarr_source import is_zarr, local_folder

MAX_WORK = 100_000  # np.shares_memory is exact, but exponential at worst


def check_path_apart(out: Path, source: Raster) -> None:
    for file in source.files:
        is_inside, contains = _is_within(out, file), _is_within(file, out)
        if is_inside or contains:
            relation = "is" if is_inside and contains else "lies inside" if is_inside else "contains"
            raise SinkError(f"The output {out} {relation} the input {file}. Write it somewhere else.")


def check_array_apart(out: Any, source: Raster) -> None:
    if _shares_pixels(out, source.origin):
        raise SinkError("out shares memory with the input, whose halos it would overwrite. Pass a separate array.")
    if is_zarr(out):
        path = local_folder(out)
    elif mapping := FileMapping.behind(out):
        other = FileMapping.behind(source.origin)
        path = None if other and other.buffer is mapping.buffer else mapping.path  # addresses have settled that
    else:
        path = None
    if path:
        check_path_apart(path, source)


def _shares_pixels(out: Any, origin: Any) -> bool:
    if isinstance(out, np.ndarray) and isinstance(origin, np.ndarray):
        try:
            return np.shares_memory(out, origin, max_work=MAX_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if is_zarr(out) and is_zarr(origin):
        return out.store is origin.store and out.path == origin.path
    return out is origin


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity and not by name, so that links and file systems that ignore case are seen through."""
    inner = inner.resolve()
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
