"""Seeded GeoTIFFs with texture."""

from pathlib import Path

import numpy as np
import rasterio


def write_geotiff(path: Path, side: int, bands: int, metres: int, seed: int) -> None:
    rows, columns = np.ogrid[:side, :side]
    waves = 2000 + 1500 * np.sin(rows * metres / 900 + seed) * np.cos(columns * metres / 1300)
    pixels = (waves + np.random.default_rng(seed).integers(0, 300, (bands, side, side))).astype(np.uint16)
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(metres, 0, 500000, 0, -metres, 4000000)}
    profile = {"height": side, "width": side, "count": bands, "dtype": "uint16", "tiled": True, "compress": "deflate"}
    with rasterio.open(path, "w", driver="GTiff", **place, **profile) as file:
        file.write(pixels)
