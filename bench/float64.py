"""An ONNX model in float64, to tell whose error a difference is. ONNX Runtime has no float64 convolution."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

_NARROW_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def _convolved(function: Any, x: Any, weights: Any, bias: Any, attributes: dict[str, Any]) -> tuple[np.ndarray]:
    pads = attributes.get("pads") or [0] * 4
    if pads[:2] != pads[2:] or attributes["auto_pad"].startswith("SAME"):
        raise NotImplementedError("uneven padding")
    tensors = (None if array is None else torch.tensor(array) for array in (x, weights, bias))
    geometry = {"stride": attributes["strides"] or 1, "padding": pads[:2], "dilation": attributes["dilations"] or 1}
    return (function(*tensors, groups=attributes["group"], **geometry).numpy(),)


# The evaluator's own versions of these are loops in Python. It finds an override by its class name.
class Conv(OpRun):
    def _run(self, x: Any, weights: Any, bias: Any = None, **attributes: Any) -> Any:
        return _convolved(torch.conv2d, x, weights, bias, attributes)


class ConvTranspose(OpRun):
    def _run(self, x: Any, weights: Any, bias: Any = None, **attributes: Any) -> Any:
        return _convolved(torch.conv_transpose2d, x, weights, bias, attributes)


class BatchNormalization(OpRun):
    def _run(self, x: Any, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float, **_: Any) -> Any:
        tensors = map(torch.tensor, (x, mean, variance, scale, bias))
        return (torch.nn.functional.batch_norm(*tensors, eps=float(epsilon)).numpy(),)


class Resize(OpRun):
    def _run(self, x: Any, roi: Any, scales: Any, **attributes: Any) -> Any:
        if attributes["mode"] != "nearest" or (scales % 1).any():
            raise NotImplementedError("resizing other than by repeating pixels")
        return (x.repeat(int(scales[2]), axis=2).repeat(int(scales[3]), axis=3),)


def run_in_float64(path: Path, batch: np.ndarray) -> np.ndarray:
    model = onnx.load(path)
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        for attribute in node.attribute:
            tensors.append(attribute.t)
            if (node.op_type, attribute.name) == ("Cast", "to") and attribute.i in _NARROW_FLOATS:
                attribute.i = onnx.TensorProto.DOUBLE
    for tensor in tensors:
        if tensor.data_type in _NARROW_FLOATS:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    evaluator = ReferenceEvaluator(model, new_ops=[BatchNormalization, Conv, ConvTranspose, Resize])
    results: Any = evaluator.run(None, {model.graph.input[0].name: batch.astype(np.float64)})
    return results[0]
