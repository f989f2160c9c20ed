"""Large scenes in each format and layout, written by that format's own library."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROWS_AT_ONCE = 128
DTYPE = np.dtype(np.int16)
Shape = tuple[int, int, int]


class Layout(NamedTuple):
    file: str
    bands: int
    write: Callable[[Path, Shape], None]
    library: str

    def shape(self, scene_bytes: int) -> Shape:
        side = math.ceil(math.sqrt(scene_bytes / self.bands / DTYPE.itemsize))
        return side, side, self.bands


def rows_of(shape: Shape, step: int) -> Iterator[tuple[int, np.ndarray]]:
    """Slopes with six bits of noise, which deflate halves, as it does real scenes."""
    height, width, bands = shape
    pattern = np.random.default_rng(0).integers(0, 64, (step, width, bands), DTYPE)
    pattern += (np.arange(width)[:, None] // 8 + 100 * np.arange(bands)).astype(DTYPE)
    for top in range(0, height, step):
        yield top, pattern[: height - top] + DTYPE.type(top // 8)


def _write_with_rasterio(path: Path, shape: Shape, **profile: Any) -> None:
    import rasterio

    height, width, bands = shape
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}
    with rasterio.open(path, "w", height=height, width=width, count=bands, dtype=DTYPE, **place, **profile) as file:
        for top, pixels in rows_of(
            shape, profile.get("blockysize", ROWS_AT_ONCE) if profile.get("tiled") else ROWS_AT_ONCE
        ):
            file.write(pixels.transpose(2, 0, 1), window=((top, top + len(pixels)), (0, width)))


def _write_zarr(path: Path, shape: Shape, side: int) -> None:
    import zarr

    array = zarr.create_array(path, shape=shape, dtype=DTYPE, chunks=(side, side, shape[2]))
    for top, pixels in rows_of(shape, side):
        array[top : top + len(pixels)] = pixels


def _envi(interleave: str) -> Layout:
    return Layout("scene.img", 224, partial(_write_with_rasterio, driver="ENVI", interleave=interleave), "rasterio")


def _geotiff(**blocks: Any) -> Layout:
    write = partial(
        _write_with_rasterio, driver="GTiff", compress="deflate", zlevel=1, num_threads="all_cpus", **blocks
    )
    return Layout("scene.tif", 8, write, "rasterio")


LAYOUTS = {
    "envi-bsq": _envi("bsq"),
    "envi-bil": _envi("bil"),
    "envi-bip": _envi("bip"),
    "tiff-strips": _geotiff(blockysize=1),
    "tiff-tiles": _geotiff(tiled=True, blockxsize=512, blockysize=512),
    "zarr-small": Layout("scene.zarr", 8, partial(_write_zarr, side=64), "zarr"),
    "zarr-large": Layout("scene.zarr", 8, partial(_write_zarr, side=2048), "zarr"),
}
