"""A tiled GeoTIFF with all of its metadata and none of its tiles, as GDAL makes it."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from tiler.extras import import_extra
from tiler.geometry import Size, round_up
from tiler.io.colours import colour_table
from tiler.io.georeferencing import Georeferencing
from tiler.io.protocols import FORMAT_VERSION, OutputSpec
from tiler.io.pyramids import micrometres

CLASSIC_TIFF_BYTES = 2**32 - (64 << 20)  # less the header and the tile index
WORST_EXPANSION = 1.01  # of data that does not compress


@contextmanager
def quiet_rasterio() -> Iterator[ModuleType]:
    """An output need not be georeferenced, so that is nothing to warn of."""
    rasterio = import_extra("rasterio", "geo")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def padded_bytes(spec: OutputSpec, tile: Size) -> int:
    """The most that the tiles and their mask can take."""
    area = round_up(spec.shape[0], tile[0]) * round_up(spec.shape[1], tile[1])
    return int(area * (spec.pixel_bytes + spec.has_mask / 8) * WORST_EXPANSION)


def predictor_for(spec: OutputSpec) -> int:
    """Differences between neighbours compress better than values do, except between labels."""
    return 3 if np.dtype(spec.dtype).kind == "f" else 1 if spec.is_labels else 2


def tiff_header(spec: OutputSpec, tile: Size, compression: str, tags: dict[str, str] | None = None) -> bytes:
    dtype = np.dtype(spec.dtype)
    profile: dict[str, Any] = {
        "driver": "GTiff",
        "height": spec.shape[0],
        "width": spec.shape[1],
        "count": spec.channels,
        "dtype": dtype,
        "nodata": spec.nodata,
        "tiled": True,
        "blockysize": tile[0],
        "blockxsize": tile[1],
        "interleave": "pixel",
        "compress": compression,
        "predictor": predictor_for(spec),
        "bigtiff": "yes" if padded_bytes(spec, tile) > CLASSIC_TIFF_BYTES else "no",
        "sparse_ok": True,
        "photometric": "palette" if colour_table(spec) else "minisblack",  # by default, a fourth band is alpha
    }
    if dtype == np.bool_:
        profile["dtype"] = "uint8"
    elif dtype == np.float16:  # which GDAL presents as float32
        profile |= {"dtype": "float32", "nbits": 16}
    with quiet_rasterio() as rasterio, rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as file:
        with file.open(**profile) as dataset:
            dataset.update_tags(TILER_FORMAT_VERSION=FORMAT_VERSION, **tags or {})
            _describe_bands(dataset, spec)
            _place(rasterio, dataset, spec.georeferencing or Georeferencing())
            if spec.has_mask:  # the only way to have rasterio create it; an empty tile is not stored
                dataset.write_mask(np.zeros((1, 1), bool), window=((0, 1), (0, 1)))
        return bytes(file.getbuffer())


def holds_crs(header: bytes, where: Georeferencing) -> bool:
    """GeoTIFF cannot express every CRS."""
    with quiet_rasterio() as rasterio, rasterio.MemoryFile(header) as file, file.open(driver="GTiff") as dataset:
        wanted, stored = (where.gcps_crs, dataset.gcps[1]) if where.gcps else (where.crs, dataset.crs)
        return not wanted or rasterio.CRS.from_wkt(wanted) == stored


def _describe_bands(dataset: Any, spec: OutputSpec) -> None:
    if table := colour_table(spec):
        dataset.write_colormap(1, table)
    if spec.classes:
        dataset.update_tags(1, **{f"CLASS_{label.value}": label.name for label in spec.classes})
    if spec.channel_names:
        dataset.descriptions = spec.channel_names
    if spec.scale_and_offset:
        dataset.scales, dataset.offsets = ((value,) * spec.channels for value in spec.scale_and_offset)


def _place(rasterio: ModuleType, dataset: Any, where: Georeferencing) -> None:
    if where.gcps and not where.transform:
        points = [rasterio.control.GroundControlPoint(*point) for point in where.gcps]
        dataset.gcps = points, rasterio.CRS.from_wkt(where.gcps_crs) if where.gcps_crs else rasterio.CRS()
    elif where.crs:
        dataset.crs = rasterio.CRS.from_wkt(where.crs)
    if where.transform:
        dataset.transform = rasterio.Affine(*where.transform)
    if where.rpcs:
        dataset.rpcs = rasterio.rpc.RPC(**where.rpcs)
    if where.units:
        dataset.update_tags(TRANSFORM_UNITS=where.units)
    if where.transform and (unit := micrometres(where)):  # slide viewers read only these: pixels per centimetre
        a, b, _, d, e, _ = where.transform
        across, down = 1e4 / unit / math.hypot(a, d), 1e4 / unit / math.hypot(b, e)
        dataset.update_tags(TIFFTAG_XRESOLUTION=across, TIFFTAG_YRESOLUTION=down, TIFFTAG_RESOLUTIONUNIT=3)
