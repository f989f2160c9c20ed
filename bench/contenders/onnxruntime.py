"""ONNX Runtime in a window loop."""

from typing import Any

import onnxruntime

from bench.contenders import Timed
from bench.contenders.window_loop import Infer, WindowLoop


def prepare(model: str, **options: Any) -> Timed:
    loop = WindowLoop(**options)
    infer = load(model, loop.engine_threads)
    return lambda: loop.run(infer)


def load(model: str, threads: int) -> Infer:
    """One session, which several threads may call at once."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda window: session.run(None, {name: window})[0]
