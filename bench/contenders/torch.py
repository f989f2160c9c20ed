"""PyTorch in a window loop, channels-last and with BatchNorm folded by freezing."""

from typing import Any

import numpy as np
import torch

from bench.contenders import Timed
from bench.contenders.window_loop import WindowLoop
from bench.modules import make_module


def prepare(model: str, **options: Any) -> Timed:
    """`model` is a name in `bench.modules`."""
    loop = WindowLoop(**options)
    torch.set_num_threads(loop.engine_threads)
    module = make_module(model).to(memory_format=torch.channels_last)
    with torch.no_grad():
        frozen = torch.jit.freeze(torch.jit.trace(module, torch.zeros(1, 160, 192, 3).permute(0, 3, 1, 2)))

    def infer(window: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return frozen(torch.from_numpy(window).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()

    return lambda: loop.run(infer)
