"""A patch classifier after PCA on Indian Pines: through tiler, and in hand-written batched loops."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import PCA

import tiler
from bench.contenders import onnxruntime
from bench.jobs import Run
from bench.modules import HybridSN
from tiler.demo.indian_pines import cube_path
from tiler.machine import usable_cpus

COMPONENTS = 30
BATCHES = (8, 32, 128)  # each loop uses its fastest
Infer = Callable[[np.ndarray], np.ndarray]


class PatchJob:
    def __init__(self, patch: int, padding: int) -> None:
        self._patch, self._padding = patch, padding
        self.ways = {"tiler": self._with_tiler, "PyTorch": self._with_torch, "ONNX Runtime": self._with_onnxruntime}

    def write(self, folder: Path, scale: float) -> None:
        cube = np.load(cube_path())
        side = round(len(cube) * scale)
        np.save(folder / "cube.npy", np.ascontiguousarray(cube[:side, :side]))
        example, batch = (torch.zeros(2, 1, COMPONENTS, self._patch, self._patch),), {0: torch.export.Dim.DYNAMIC}
        options: dict[str, Any] = {"dynamic_shapes": (batch,), "external_data": False, "verbose": False}
        torch.onnx.export(self._module(), example, folder / "net.onnx", **options)

    def _module(self) -> Any:
        torch.manual_seed(0)
        return HybridSN(COMPONENTS, self._patch, padding=self._padding).eval()

    def _with_tiler(self, folder: Path) -> Run:
        model, pca = tiler.load(folder / "net.onnx", patch=self._patch), _fitted_pca()
        return lambda: tiler.run(model, folder / "cube.npy", preprocess=pca, progress=False)

    def _with_torch(self, folder: Path) -> Run:
        module = self._module()
        return self._loop(torch.no_grad()(lambda batch: module(torch.from_numpy(batch)).numpy()), folder)

    def _with_onnxruntime(self, folder: Path) -> Run:
        return self._loop(onnxruntime.load(str(folder / "net.onnx"), usable_cpus()), folder)

    def _loop(self, infer: Infer, folder: Path) -> Run:
        pca, patch = _fitted_pca(), self._patch
        batch = min(BATCHES, key=partial(self._trial_seconds, infer))

        def run() -> np.ndarray:
            cube = np.load(folder / "cube.npy")
            rows, columns, bands = cube.shape
            reduced = pca.transform(cube.reshape(-1, bands).astype(np.float64)).astype(np.float32)
            padded = np.pad(reduced.T.reshape(-1, rows, columns), [(0, 0), *[(patch // 2, patch // 2)] * 2])
            patches = np.lib.stride_tricks.sliding_window_view(padded, (patch, patch), (1, 2)).transpose(1, 2, 0, 3, 4)
            places = np.array_split(np.arange(rows * columns), range(batch, rows * columns, batch))
            results = [infer(patches[np.divmod(some, columns)][:, None]) for some in places]
            return np.concatenate(results).reshape(rows, columns, -1)

        return run

    def _trial_seconds(self, infer: Infer, batch: int) -> float:
        patches = np.ones((batch, 1, COMPONENTS, self._patch, self._patch), np.float32)
        infer(patches)
        start = time.perf_counter()
        for _ in range(max(BATCHES) // batch):
            infer(patches)
        return time.perf_counter() - start


def _fitted_pca() -> Any:
    cube = np.load(cube_path())
    return PCA(COMPONENTS, whiten=True, svd_solver="covariance_eigh").fit(cube.reshape(-1, cube.shape[2]).astype(float))
