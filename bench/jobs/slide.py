"""ResNet-18 on the 224 px patches of a pyramidal JPEG TIFF that a thumbnail mask keeps."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch

import tiler
from bench.jobs import Run
from bench.modules import ResNet18

PATCH, PATCHES, BATCH = 224, 64, 8
THUMBNAIL_PIXELS_PER_PATCH = 7
MEAN, STD = 128, 64


def write(folder: Path, scale: float) -> None:
    side = round(PATCHES * scale) * PATCH
    stain = np.random.default_rng(0).integers(0, 200, (side // 16, side // 16, 3), np.uint8)
    pixels = stain.repeat(16, 0).repeat(16, 1)
    options: dict[str, Any] = {"tile": (256, 256), "compression": "jpeg", "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(folder / "slide.tif") as file:
        file.write(pixels, subifds=1, resolution=(20000, 20000), **options)
        file.write(pixels[::4, ::4], subfiletype=1, resolution=(5000, 5000), **options)
    across = np.linspace(-1, 1, side // PATCH * THUMBNAIL_PIXELS_PER_PATCH)
    np.save(folder / "tissue.npy", np.hypot(across[:, None], across) < 0.5)


def _with_tiler(folder: Path) -> Run:
    model = tiler.load(ResNet18().eval(), patch=PATCH, step=PATCH)
    options: Any = {"mask": folder / "tissue.npy", "mean": MEAN, "std": STD, "overwrite": True}
    tiler.plan(model, folder / "slide.tif", **options)  # exports the module, which is part of loading it
    return lambda: tiler.run(model, folder / "slide.tif", folder / "out.zarr", **options)


def _with_script(folder: Path) -> Run:
    module = ResNet18().eval()

    def run() -> np.ndarray:
        pixels, middle = tifffile.imread(folder / "slide.tif"), THUMBNAIL_PIXELS_PER_PATCH // 2
        kept = np.load(folder / "tissue.npy")[middle::THUMBNAIL_PIXELS_PER_PATCH, middle::THUMBNAIL_PIXELS_PER_PATCH]
        patches = pixels.reshape(len(kept), PATCH, -1, PATCH, 3).transpose(0, 2, 4, 1, 3)[kept]
        result = np.full((*kept.shape, module.fc.out_features), np.nan, np.float32)
        with torch.no_grad():
            batches = torch.from_numpy(patches).split(BATCH)
            result[kept] = torch.cat([module((batch.float() - MEAN) / STD) for batch in batches]).numpy()
        return result

    return run


WAYS = {"tiler": _with_tiler, "PyTorch": _with_script}
