"""MONAI's sliding windows, around ONNX Runtime. They overlap by the halo on each side, and are blended."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.inferers import sliding_window_inference

from bench.contenders import Stats, Timed, onnxruntime
from bench.contenders.window_loop import Stopwatch, WindowLoop


def prepare(model: str, **options: Any) -> Timed:
    loop = replace(WindowLoop(**options), window_per_thread=False)
    timed = Stopwatch(onnxruntime.load(model, loop.threads))

    def predict(window: Any) -> Any:
        return torch.from_numpy(timed(window.permute(0, 2, 3, 1).float().contiguous().numpy())).permute(0, 3, 1, 2)

    def run() -> Stats:
        scene = torch.from_numpy(np.load(loop.source).astype(np.float32, copy=False)).permute(2, 0, 1)[None]
        window = [min(core + 2 * loop.halo, side) for core, side in zip(loop.core, scene.shape[2:], strict=True)]
        result = sliding_window_inference(
            scene, window, 1, predict, [2 * loop.halo / side for side in window], "gaussian"
        )
        np.save(loop.out, result[0].permute(1, 2, 0).contiguous().numpy())
        return loop.stats(timed)

    return run
