"""OpenVINO in a window loop."""

import sys
import threading
from typing import Any

import numpy as np

from bench.contenders import Timed
from bench.contenders.window_loop import Infer, WindowLoop

# Where openvino-telemetry is installed, importing openvino sends a usage event. This makes it look absent.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402


def prepare(model: str, **options: Any) -> Timed:
    loop = WindowLoop(**options)
    # Its first tensor from NumPy can deadlock if two threads make one at once.
    openvino.Tensor(np.zeros(1, np.float32), shared_memory=True)
    # One compiled model for each shape of window is up to a tenth faster than one for any shape.
    by_shape = {shape: load(model, loop, shape) for shape in loop.window_shapes()}
    return lambda: loop.run(lambda window: by_shape[window.shape](window))


def load(model: str, loop: WindowLoop, shape: tuple[int, ...]) -> Infer:
    """Each thread of the loop gets a request of its own."""
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
        "INFERENCE_NUM_THREADS": loop.threads,
        "NUM_STREAMS": loop.workers,
    }
    compiled = core.compile_model(network, "CPU", settings)
    idle = [compiled.create_infer_request() for _ in range(loop.workers)]
    this_thread = threading.local()

    def infer(window: np.ndarray) -> np.ndarray:
        if not hasattr(this_thread, "request"):
            this_thread.request = idle.pop()
        return this_thread.request.infer(window, share_inputs=True, share_outputs=True)[0]

    return infer
