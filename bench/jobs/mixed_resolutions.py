"""Four 10 m and two 20 m band files through the ukis-csmask U-Net."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.warp import reproject

import tiler
from bench.contenders import onnxruntime
from bench.jobs import Run
from bench.jobs.geotiffs import write_geotiff
from bench.networks import NHWC, adapt_for_peers, csmask_unet
from tiler.machine import usable_cpus

SIDE = 2048
METRES = {"B02": 10, "B03": 10, "B04": 10, "B08": 10, "B11": 20, "B12": 20}


def write(folder: Path, scale: float) -> None:
    for seed, (band, metres) in enumerate(METRES.items()):
        write_geotiff(folder / f"{band}.tif", round(SIDE * scale) * 10 // metres, 1, metres, seed)


def _with_tiler(folder: Path) -> Run:
    model, files = tiler.load(csmask_unet(folder)), [folder / f"{band}.tif" for band in METRES]
    out = folder / "out.tif"
    return lambda: tiler.run(
        model, files, out, resolution=10, resampling="bilinear", mean=2000, std=1000, overwrite=True
    )


def _with_script(folder: Path) -> Run:
    infer = onnxruntime.load(str(adapt_for_peers(csmask_unet(folder), NHWC, folder)), usable_cpus())

    def run() -> np.ndarray:
        with rasterio.open(folder / "B02.tif") as first:
            stack = np.empty((len(METRES), *first.shape), np.uint16)
            grid = {"dst_transform": first.transform, "dst_crs": first.crs}
        for band, plane in zip(METRES, stack, strict=True):
            with rasterio.open(folder / f"{band}.tif") as file:
                reproject(rasterio.band(file, 1), plane, resampling=rasterio.enums.Resampling.bilinear, **grid)
        return infer((stack.transpose(1, 2, 0).astype(np.float32, "C")[None] - 2000) / 1000)[0]

    return run


WAYS = {"tiler": _with_tiler, "ONNX Runtime": _with_script}
