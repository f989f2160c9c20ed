"""Nodes that do not touch pixels: constants are evaluated, and arithmetic on shapes becomes formulas."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from tiler.models.formula import apply
from tiler.models.onnx_import.builder import Call
from tiler.models.onnx_import.declared_sizes import require_plausible_result
from tiler.models.onnx_import.values import Refusal, Symbolic, as_objects, known

MAX_CONSTANT_SIZE = 1 << 26
_SHAPE_INPUT = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1}
_MOVING = {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_ARITHMETIC = {
    "Abs",
    "Add",
    "Ceil",
    "Div",
    "Equal",
    "Floor",
    "Greater",
    "Less",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Neg",
    "Sub",
    "Where",
}


def fold(node: onnx.NodeProto, call: Call) -> list[Any]:
    if "Random" in call.operator or call.operator in ("Bernoulli", "Multinomial"):
        raise Refusal("it is random")
    if not any(isinstance(value, Symbolic) for value in call.inputs):
        return _evaluate(node, call, call.inputs)
    if call.operator in _MOVING:
        return _move(node, call)
    return [_compute(call)]


def _evaluate(node: onnx.NodeProto, call: Call, inputs: list[Any]) -> list[np.ndarray]:
    if call.operator == "Constant" and "value" in call.attributes:
        return [call.get("value")]
    feeds = {f"input{index}": value for index, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    single = onnx.helper.make_node(node.op_type, names, node.output)
    single.attribute.extend(node.attribute)
    require_plausible_result(call.label, single, feeds, call.opset)
    if call.operator in _SHAPE_INPUT and math.prod(inputs[_SHAPE_INPUT[call.operator]].tolist()) > MAX_CONSTANT_SIZE:
        raise Refusal(f"it makes a constant of more than {MAX_CONSTANT_SIZE:,} values")
    sources, results = (list(map(onnx.helper.make_empty_tensor_value_info, names)) for names in (feeds, node.output))
    try:
        graph = onnx.helper.make_graph([single], "fold", sources, results)
        # The reference lacks older versions of quantisation, which the later ones only extend.
        opset = max(call.opset, 19) if call.operator in ("DequantizeLinear", "QuantizeLinear") else call.opset
        evaluator = ReferenceEvaluator(graph, opsets={"": opset})
        return list(map(np.asarray, evaluator.run(None, feeds)))
    except (NotImplementedError, RuntimeError) as error:
        raise Refusal("its constant result cannot be worked out") from error


def _move(node: onnx.NodeProto, call: Call) -> list[Any]:
    """Runs the node on the positions of its data, and looks the results up."""
    data = call.inputs if call.operator == "Concat" else call.inputs[:1]
    pool: list[Any] = []
    positions = []
    for array in map(as_objects, data):
        positions.append(np.arange(len(pool), len(pool) + array.size).reshape(array.shape))
        pool += array.ravel().tolist()
    controls = [call.constant(index) for index in range(len(data), len(call.inputs))]
    return [
        known(np.array(pool, object)[moved], data[0].dtype) for moved in _evaluate(node, call, positions + controls)
    ]


def _compute(call: Call) -> np.ndarray | Symbolic:
    operands, dtype = list(map(as_objects, call.inputs)), call.inputs[-1].dtype
    if call.operator == "Shape":
        return np.array(operands[0].shape, np.int64)
    if call.operator == "ReduceProd" and operands[0].ndim == 1 and not call.get("noop_with_empty_axes"):
        return known(np.prod(operands[0], keepdims=bool(call.get("keepdims", 1))), call.inputs[0].dtype)
    if call.operator in ("Cast", "CastLike"):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call.get("to")) if call.operator == "Cast" else dtype
        return converted(call.inputs[0], dtype)
    if call.operator in ("Max", "Min"):
        result = reduce(partial(_each, call.operator.lower()), operands)
    elif call.operator in _ARITHMETIC:
        result = _each(call.operator.lower(), *operands)
        dtype = np.dtype(bool) if call.operator in ("Equal", "Greater", "Less") else dtype
    else:
        raise Refusal("it depends on the image's size in a way that is not followed")
    return known(_each("float32", result) if dtype == np.float32 else result, dtype)


def converted(value: np.ndarray | Symbolic, dtype: np.dtype[Any]) -> np.ndarray | Symbolic:
    if not isinstance(value, Symbolic):
        return value.astype(dtype)
    return known(
        _each("float32" if dtype == np.float32 else "float" if dtype.kind == "f" else "int", value.values), dtype
    )


def _each(name: str, *operands: Any) -> Any:
    return np.frompyfunc(partial(apply, name), len(operands), 1)(*operands)
