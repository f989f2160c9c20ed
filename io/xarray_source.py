"""Opening an xarray.DataArray, or one in a Dataset. Its values are taken as it holds them."""

import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiler.io.cf_values import MISSING, PACKING
from tiler.io.foreign import holders, is_instance
from tiler.io.gdal_handles import bounded_cache
from tiler.io.labelled import choose_variable, open_labelled
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.variables import Variable

GDAL_CACHE_BYTES = 16 << 20  # under rioxarray, which would else fill 5% of RAM with blocks that are read once


def is_xarray(node: object) -> bool:
    return is_instance(node, "xarray", "DataArray", "Dataset")


def open_xarray(node: Any, options: OpenOptions) -> Raster:
    beside: dict[str, Variable] = {}  # by default, xarray leaves a grid mapping among the data variables
    if is_instance(node, "xarray", "Dataset"):
        arrays = {str(key): each for key, each in node.data_vars.items()}
        beside = {key: _variable(each) for key, each in arrays.items()}
        node = arrays[choose_variable("The Dataset", beside, options)]
    else:
        options.refuse_variable("the DataArray")
    encoding, coordinates = node.encoding, {str(key): _variable(each) for key, each in node.coords.items()}
    mappings = [key for key, each in coordinates.items() if "crs_wkt" in each.attributes]  # they outlive the encoding
    mapping = encoding.get("grid_mapping") or (mappings[0] if len(mappings) == 1 else None)
    attributes = {"grid_mapping": mapping, **node.attrs, "coordinates": list(coordinates)}
    if node.dtype.kind == "f" and any(encoding.get(key) is not None for key in MISSING):  # xarray has masked it
        attributes.setdefault("_FillValue", math.nan)
    is_unpacked = any(encoding.get(key, neutral) != neutral for key, neutral in zip(PACKING, (1, 0), strict=True))
    path = Path(str(encoding.get("source", ""))).absolute()
    cache_bytes = GDAL_CACHE_BYTES * any(
        is_instance(each, "rioxarray._io", "RasterioArrayWrapper") for each in holders(node)
    )
    raster = open_labelled(
        "the DataArray" if node.name is None else f"the DataArray {node.name!r}",
        Variable(_Values(node, cache_bytes), tuple(map(str, node.dims)), attributes),
        (beside | coordinates).get,
        options,
        bands_last=True,
        origin=node,
        path=path if path.is_file() else None,
        is_data_array=True,
        notes=("xarray has applied the scale and offset that the file declares.",) * is_unpacked,
    )
    return replace(raster, bytes_per_reader=raster.bytes_per_reader + cache_bytes)


class _Values:
    """Slices skip the coordinates, which a DataArray would slice too."""

    def __init__(self, array: Any, gdal_cache_bytes: int = 0) -> None:
        self._gdal_cache_bytes = gdal_cache_bytes
        self._variable, self.shape, self.dtype = array.variable, array.shape, array.dtype
        in_file = array.encoding.get("preferred_chunks") or {}
        is_chunked = bool(in_file) and set(array.dims) <= set(in_file)
        self.chunks = array.chunks or (tuple(in_file[name] for name in array.dims) if is_chunked else None)

    def __getitem__(self, index: tuple[slice | int, ...]) -> Any:
        with bounded_cache(self._gdal_cache_bytes) if self._gdal_cache_bytes else nullcontext():
            return self._variable[index].values


def _variable(array: Any) -> Variable:
    return Variable(_Values(array), tuple(map(str, array.dims)), array.attrs)
