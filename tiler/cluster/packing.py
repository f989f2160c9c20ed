"""A job as bytes, from which a worker loads the model and opens the sources for itself."""

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiler.errors import ClusterError, TilerError
from tiler.extras import import_extra
from tiler.io.foreign import holders, is_instance
from tiler.io.mapped import FileMapping
from tiler.io.opening import open_raster
from tiler.io.raster import Raster
from tiler.io.recipe import Recipe
from tiler.io.zarr_source import is_zarr
from tiler.models.executor import Model
from tiler.models.loading import load_as
from tiler.models.onnx_file import OnnxFile
from tiler.models.request import LoadOptions
from tiler.options import OpenOptions, Options
from tiler.several_inputs import Rasters
from tiler.work import Work

_SPENT = {*LoadOptions.__annotations__, *OpenOptions.__annotations__} - {"halo"}  # the model and the rasters hold them
_FOR_THE_CLIENT = {*_SPENT, "client", "scratch", "cog", "progress", "mask"}
_DESCRIPTION_BYTES = 1 << 20  # a source that takes more, and half as much as its pixels, holds them
_ELSEWHERE = "Workers open it for themselves, so write it to a .npy or .zarr that they can reach, and pass that."


class Job(NamedTuple):
    """Each part is pickled alone, so that a failure names it."""

    model: bytes
    sources: dict[str | None, bytes]
    options: bytes
    outline: str


def packed(model: Model, rasters: Rasters, options: Options, work: Work) -> Job:
    own = {name: value for name, value in options.items() if name not in _FOR_THE_CLIENT}
    own |= {"mask": work.mask.raster} if work.mask else {}
    return Job(
        _sendable(model, "The model", "Pass an ONNX file, or a model that cloudpickle can copy."),
        {name: _packed_source(raster) for name, raster in rasters.items()},
        _sendable(own, "preprocess=, mask= or another option", "Pass a path, or what cloudpickle can copy."),
        outline_of(work),
    )


def outline_of(work: Work) -> str:
    """What the client and a worker must agree on, each having worked it out for itself."""
    sizes = [path.stat().st_size for raster in work.rasters for path in raster.files if path.is_file()]
    heads = [f"{head.shape} {head.dtype} with {head.geometry}" for head in work.heads]
    source, passes = work.source, len(work.executor.passes)
    return f"{source.shape} {source.dtype} in files of {sizes} bytes, to {', '.join(heads)} in {passes} passes"


def dumps(value: Any) -> bytes:
    def reducer_override(pickler: Any, one: Any) -> Any:
        return _reduced(one) or base.reducer_override(pickler, one)

    base, file = import_extra("cloudpickle", "dask").Pickler, io.BytesIO()
    type("Pickler", (base,), {"reducer_override": reducer_override})(file).dump(value)
    return file.getvalue()


def _sendable(value: Any, name: str, advice: str) -> bytes:
    try:
        return dumps(value)
    except TilerError:
        raise
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise ClusterError(f"{name} cannot be sent to workers: {error}. {advice}") from error


def _packed_source(raster: Raster) -> bytes:
    if not any(map(_is_in_memory, holders(raster.origin))):
        data = _sendable(raster, "The source", _ELSEWHERE)
        if len(data) < max(_DESCRIPTION_BYTES, math.prod(raster.shape) * raster.dtype.itemsize // 2):
            return data
    raise ClusterError(f"The source is in this process's memory. {_ELSEWHERE}")


def _is_in_memory(holder: Any) -> bool:
    if is_zarr(holder):
        return is_instance(holder.store, "zarr.storage", "MemoryStore")
    return isinstance(holder, np.ndarray) and not _shared_mapping(holder)


def _shared_mapping(array: Any) -> FileMapping | None:
    mapping = FileMapping.behind(array)
    return mapping if mapping and mapping.shared and mapping.path and mapping.path.is_file() else None


def _reduced(value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """How to make it again, in place of what it holds."""
    if isinstance(value, Model) and value.adapter:
        return load_as, (value.adapter.model, value.adapter.request)
    if isinstance(value, OnnxFile):
        return OnnxFile, (value.standalone(),)
    if isinstance(value, Raster) and value.recipe and not value.parts:
        return _opened, (value.recipe._replace(source=_MappedFile.behind(value.recipe.source)),)
    if is_instance(value, "zarr.storage", "LocalStore"):
        return _local_store, (type(value), value.root.absolute(), value.read_only)
    return None


def _opened(recipe: Recipe) -> Raster:
    raster = open_raster(recipe.source, **recipe.options)
    return raster.plane(recipe.plane) if recipe.plane else raster


def _local_store(kind: type, root: Path, read_only: bool) -> Any:
    return kind(root, read_only=read_only)


class _MappedFile(NamedTuple):
    """Stands for a source that is mapped. Any other mapped array, such as a model's weights, is copied."""

    array: np.ndarray
    mapping: FileMapping

    @classmethod
    def behind(cls, source: Any) -> Any:
        mapping = _shared_mapping(source)
        return cls(source, mapping) if mapping else source

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        array, mapping = self
        return _mapped, (mapping.path, array.shape, array.dtype, mapping.offset_of(array), array.strides)


def _mapped(path: Path, shape: Any, dtype: Any, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
