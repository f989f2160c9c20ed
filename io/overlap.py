"""Refusing an output that would overwrite the input."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.io.foreign import holders, is_instance
from tiler.io.mapped import FileMapping
from tiler.io.raster import Raster
from tiler.io.zarr_source import is_zarr, local_folder

MAX_WORK = 100_000  # np.shares_memory is exact, but exponential at worst


def check_path_apart(out: Path, source: Raster) -> None:
    for part, _ in source.parts:
        check_path_apart(out, part)
    for file in (*source.files, *filter(None, map(_path_of, holders(source.origin)))):
        is_inside, contains = _is_within(out, file), _is_within(file, out)
        if is_inside or contains:
            relation = "is" if is_inside and contains else "lies inside" if is_inside else "contains"
            raise SinkError(f"The output {out} {relation} the input {file}. Write it somewhere else.")


def check_array_apart(out: Any, source: Raster) -> None:
    for part, _ in source.parts:
        check_array_apart(out, part)
    targets, origins = list(holders(out)), list(holders(source.origin))
    if any(_shares_pixels(*pair) for pair in product(targets, origins)):
        raise SinkError("out shares memory with the input, whose halos it would overwrite. Pass a separate array.")
    for target in targets:
        if (path := _path_of(target)) and not any(_may_share_a_file(target, origin) for origin in origins):
            check_path_apart(path, source)


def _path_of(holder: Any) -> Path | None:
    if is_zarr(holder):
        url = _url_of(holder) or ""
        return Path(url.removeprefix("file://")) if url.startswith("file://") else local_folder(holder)
    if _is_dataset(holder):
        return Path(holder.file.filename)
    mapping = FileMapping.behind(holder)
    return mapping.path if mapping else None


def _url_of(array: Any) -> str | None:
    store = array.store
    return store.fs.unstrip_protocol(f"{store.path}/{array.path}").rstrip("/") if hasattr(store, "fs") else None


def _shares_pixels(out: Any, origin: Any) -> bool:
    if isinstance(out, np.ndarray) and isinstance(origin, np.ndarray):
        try:
            return np.shares_memory(out, origin, max_work=MAX_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if is_zarr(out) and is_zarr(origin):
        is_at_one_url = _url_of(out) is not None and _url_of(out) == _url_of(origin)
        return is_at_one_url or (out.store is origin.store and out.path == origin.path)
    return out == origin if _is_dataset(out) and _is_dataset(origin) else out is origin


def _may_share_a_file(out: Any, origin: Any) -> bool:
    """Whether `_shares_pixels` tells them apart even within one file."""
    ours, theirs = FileMapping.behind(out), FileMapping.behind(origin)
    return ours.buffer is theirs.buffer if ours and theirs else _is_dataset(out) and _is_dataset(origin)


def _is_dataset(array: Any) -> bool:
    return is_instance(array, "h5py", "Dataset")


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity and not by name, so that links and file systems that ignore case are seen through."""
    inner = inner.resolve()
    return outer.exists() and any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
