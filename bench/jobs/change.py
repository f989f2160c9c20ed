"""A Siamese change detector on two GeoTIFFs."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch
from torch import Tensor, nn

import tiler
from bench.jobs import Run
from bench.jobs.geotiffs import write_geotiff
from bench.modules import Module

SIDE, BANDS = 3072, 4
DATES = ("before", "after")


class Siamese(Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.fine = nn.Sequential(nn.Conv2d(BANDS, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU())
        self.coarse = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1))
        self.up = nn.ConvTranspose2d(32, 16, 2, 2)
        self.head = nn.Sequential(nn.Conv2d(32, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 2, 1))

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        first, second = self.fine(before), self.fine(after)
        deep = self.up((self.coarse(first) - self.coarse(second)).abs())
        return self.head(torch.cat([(first - second).abs(), deep], 1))


def write(folder: Path, scale: float) -> None:
    for seed, date in enumerate(DATES):
        write_geotiff(folder / f"{date}.tif", round(SIDE * scale), BANDS, 10, seed)


def _with_tiler(folder: Path) -> Run:
    model, dates = tiler.load(Siamese().eval()), {date: folder / f"{date}.tif" for date in DATES}
    options: Any = {"mean": 2000, "std": 1000, "overwrite": True}
    tiler.plan(model, dates, **options)  # exports the module, which is part of loading it
    return lambda: tiler.run(model, dates, folder / "out.tif", **options)


def _with_script(folder: Path) -> Run:
    module = Siamese().eval()

    def normalised(date: str) -> Tensor:
        with rasterio.open(folder / f"{date}.tif") as file:
            return (torch.from_numpy(file.read(out_dtype=np.float32))[None] - 2000) / 1000

    return torch.no_grad()(lambda: module(*map(normalised, DATES))[0].permute(1, 2, 0).numpy())


WAYS = {"tiler": _with_tiler, "PyTorch": _with_script}
