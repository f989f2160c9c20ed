"""What tells one raster from another, without reading its pixels."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tiler.digests import UNKNOWN
from tiler.io.foreign import is_instance
from tiler.io.mapped import FileMapping
from tiler.io.raster import Raster
from tiler.io.recipe import stamp_of
from tiler.io.urls import without_secrets
from tiler.io.zarr_source import is_zarr, local_folder

_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")  # as fsspec's stores have them
_LISTED_AT_ONCE = 20_000  # objects
_TIMEOUT = 30  # seconds


def identity_of(raster: Raster) -> Any:
    """Plain values for `digest_of`, with UNKNOWN for what cannot be told."""
    if (recipe := raster.recipe) is None:
        return UNKNOWN
    if raster.parts:
        return [(choice, identity_of(part)) for choice, (part, _) in zip(recipe.source, raster.parts, strict=True)]
    files = zip(raster.files, recipe.stamps, strict=True)
    return {
        "origin": _of_origin(recipe.source, raster),
        "files": [(os.path.realpath(file), then, stamp_of(file)) for file, then in files if not file.is_dir()],
        "zarr": [_of_zarr(node) for node in raster.zarr_nodes],
        "options": _of_options(dict(recipe.options), raster),
        "plane": recipe.plane,
        "pixels": (raster.shape, raster.dtype.name),
    }


def per_band(values: Any) -> Any:
    """One value for every band is the same as that value alone."""
    listed = np.asarray(values, object).ravel().tolist()
    return listed[0] if listed and all(one == listed[0] for one in listed) else listed


def _of_options(options: dict[str, Any], raster: Raster) -> dict[str, Any]:
    options |= {name: per_band(options.get(name)) for name in ("nodata", "scale", "offset", "resampling")}
    options["axes"] = raster.stored_axes or options.get("axes")
    options["variable"] = options.get("variable", "").strip("/") or None
    if "resolution" not in options:  # which would choose the level
        options["level"] = options.get("level") or None
    return {name: value for name, value in options.items() if value is not None}


def _of_origin(source: Any, raster: Raster) -> Any:
    """What the raster's files and Zarr arrays leave open."""
    if isinstance(source, Path) or is_zarr(source):
        return None
    if isinstance(source, str):
        return None if raster.zarr_nodes else _of_url(source)
    if isinstance(source, tuple):  # of band files, in which one may come twice
        return [os.path.realpath(one) if isinstance(one, Path) else _of_url(one) for one in source]
    if is_instance(source, "h5py", "Dataset") and not (source.is_virtual or source.external):
        return source.name if source.file.mode == "r" and raster.files else UNKNOWN
    if (mapping := FileMapping.behind(source)) and mapping.is_read_only and raster.files:
        return mapping.offset_of(source), source.shape, source.strides, source.dtype.str
    return UNKNOWN


def _of_url(url: str) -> Any:
    import http.client
    import urllib.request

    name = without_secrets(url)
    if not url.startswith(("http://", "https://")):
        return name  # a Zarr array, whose objects are listed
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})  # a signed URL does not allow HEAD
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            tag, modified, size = map(response.headers.get, ("ETag", "Last-Modified", "Content-Range"))
    except (OSError, ValueError, http.client.HTTPException):
        return name, UNKNOWN
    # A date does not tell apart the files that one path serves for different queries.
    return (name, tag, size) if tag else (url, modified, size) if modified else (name, UNKNOWN)


def _of_zarr(node: Any) -> Any:
    attributes = dict(node.attrs)
    if is_instance(node, "zarr", "Group"):  # which may gain other arrays, such as the output
        return attributes
    if folder := local_folder(node):
        return attributes, os.path.realpath(folder), _in_any_order(_files_in(str(folder), ""))
    store, path = node.store, f"{getattr(node.store, 'path', '')}/{node.path}".rstrip("/")
    if not hasattr(store, "fs") or "http" in store.fs.protocol:  # in memory, or with no list of its chunks
        return attributes, without_secrets(path), UNKNOWN
    try:
        return attributes, path, _in_any_order(_objects_in(store.fs, path, node.nchunks))
    except (OSError, LookupError, NotImplementedError):
        return attributes, path, UNKNOWN


def _in_any_order(entries: Iterable[str]) -> int:
    """A sum of hashes, so that a million entries are neither held nor sorted."""
    return sum(int.from_bytes(hashlib.sha256(os.fsencode(entry)).digest()[:16]) for entry in entries)


def _files_in(folder: str, prefix: str) -> Iterator[str]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    yield from _files_in(entry.path, f"{prefix}{entry.name}/")
                elif entry.name != ".DS_Store":  # which a look at the folder leaves on a Mac
                    yield f"{prefix}{entry.name} {stamp_of(entry)}"
    except OSError:  # whoever reads a chunk there reports it
        yield prefix


def _objects_in(store: Any, path: str, expected: float) -> Iterator[str]:
    """LookupError if the store gives an object no version."""
    from zarr.core.sync import sync

    store.invalidate_cache()
    if expected <= _LISTED_AT_ONCE:
        entries = list(sync(store._find(path, detail=True)).values())
    else:
        entries = sync(store._ls(path, detail=True))
    folders = [entry["name"] for entry in entries if entry["type"] == "directory" and entry["name"] != path]
    for entry in (entry for entry in entries if entry["type"] != "directory"):
        versions = [entry[key] for key in _VERSION_KEYS if entry.get(key)]
        yield f"{entry['name']} {entry['size']} {versions[0]}"
    for folder in folders:
        yield from _objects_in(store, folder, expected / len(folders))
