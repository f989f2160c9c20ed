"""One pass of a format's own library, in whole blocks: read every band, and write the first three."""

from typing import Any

import rasterio
import zarr

from bench.contenders import Stats, Timed

KEPT_BANDS = 3
TILE = 256


def prepare(library: str, source: str, out: str) -> Timed:
    return lambda: {"rasterio": _with_rasterio, "zarr": _with_zarr}[library](source, out)


def _with_rasterio(source: str, out: str) -> Stats:
    """The output has the options that tiler gives its own."""
    with rasterio.open(source) as scene:
        profile = {name: scene.profile[name] for name in ("height", "width", "dtype", "crs", "transform")}
        profile |= {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "compress": "deflate", "zlevel": 1}
        step = max(scene.block_shapes[0][0], TILE)
        with rasterio.open(out, "w", driver="GTiff", count=KEPT_BANDS, predictor=2, **profile) as result:
            for top in range(0, scene.height, step):
                window = (top, min(top + step, scene.height)), (0, scene.width)
                result.write(scene.read(window=window)[:KEPT_BANDS], window=window)
    return {}


def _with_zarr(source: str, out: str) -> Stats:
    scene: Any = zarr.open_array(source, mode="r")
    shape, step = (*scene.shape[:2], KEPT_BANDS), max(scene.chunks[0], 2 * TILE)
    result = zarr.create_array(out, shape=shape, dtype=scene.dtype, chunks=(2 * TILE, 2 * TILE, KEPT_BANDS))
    for top in range(0, shape[0], step):
        result[top : top + step] = scene[top : top + step][..., :KEPT_BANDS]
    return {}
