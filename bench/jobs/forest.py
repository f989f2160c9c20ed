"""A random forest of 100 trees on a 1 GB ENVI cube of 224 bands: Indian Pines, repeated, with noise."""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from sklearn.ensemble import RandomForestClassifier

import tiler
from bench.jobs import Run
from tiler.demo.indian_pines import UNLABELLED, cube_path, ground_truth

SIDE, BANDS = 1495, 224


def _pines() -> np.ndarray:
    cube = np.load(cube_path())
    return cube.take(np.arange(BANDS), axis=2, mode="wrap").astype(np.int16)


def write(folder: Path, scale: float) -> None:
    side, pines, random = round(SIDE * scale), _pines(), np.random.default_rng(0)
    profile = {"driver": "ENVI", "interleave": "bil", "height": side, "width": side, "count": BANDS, "dtype": "int16"}
    with rasterio.open(folder / "cube.img", "w", transform=rasterio.Affine.scale(20, -20), **profile) as file:
        for top in range(0, side, len(pines)):
            rows = pines[: side - top].take(np.arange(side), axis=1, mode="wrap")
            rows += random.integers(-20, 20, rows.shape, np.int16)
            file.write(rows.transpose(2, 0, 1), window=((top, top + len(rows)), (0, side)))


def _forest() -> Any:
    truth = ground_truth()
    labelled = (truth != UNLABELLED) & (np.random.default_rng(0).random(truth.shape) < 0.3)
    return RandomForestClassifier(n_jobs=-1, random_state=0).fit(_pines()[labelled], truth[labelled])


def _with_tiler(folder: Path) -> Run:
    model = tiler.load(_forest())
    return lambda: tiler.run(model, folder / "cube.hdr", folder / "out.tif", output="labels", overwrite=True)


def _with_script(folder: Path) -> Run:
    forest = _forest()

    def run() -> np.ndarray:
        with rasterio.open(folder / "cube.img") as file:
            cube = file.read()
        blocks = (cube[:, top : top + 32].reshape(BANDS, -1).T for top in range(0, cube.shape[1], 32))
        return np.concatenate([forest.predict(block) for block in blocks]).reshape(cube.shape[1:])

    return run


WAYS = {"tiler": _with_tiler, "scikit-learn": _with_script}
