"""Recognising the objects of other libraries, without importing those."""

import sys
from collections.abc import Iterator
from typing import Any


def is_instance(node: object, module: str, *classes: str) -> bool:
    """Nobody holds one until its module has been imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(node, tuple(getattr(loaded, name, ()) for name in classes))


def holders(array: Any) -> Iterator[Any]:
    """What keeps its pixels, behind the wrappers of xarray and dask. Nothing is loaded."""
    if is_instance(array, "xarray", "DataArray"):
        yield from holders(array.variable._data)
    elif is_instance(array, "xarray.backends.zarr", "ZarrArrayWrapper"):
        yield array.get_array()
    elif is_instance(array, "xarray.core.indexing", "ExplicitlyIndexed", "ImplicitToExplicitIndexingAdapter"):
        yield from holders(array.array) if hasattr(array, "array") else [array]
    elif is_instance(array, "dask.array", "Array"):
        for name, layer in array.dask.layers.items():
            if name.startswith("original-"):  # what dask.array.from_array was given
                yield from holders(layer.get(name))
    elif array is not None:
        yield array
