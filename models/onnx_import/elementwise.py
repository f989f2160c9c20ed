"""Activations and broadcast arithmetic."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import onnx

from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.folding import converted
from tiler.models.onnx_import.values import CHANNELS, Axis, Refusal, Symbolic, Tensor, channel_axis

_FUNCTIONS = (
    "Abs",
    "Ceil",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Mish",
    "Reciprocal",
    "Round",
    "Sign",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Tanh",
)
_ARITHMETIC = {
    "Add": "add",
    "Sum": "add",
    "Mean": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Max": "max",
    "Min": "min",
}
_COMPARISONS = {"Equal": "equal", "Less": "less", "LessOrEqual": "less_or_equal", "And": "min", "Or": "max"}
_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}


@rule(*_FUNCTIONS)
def function(call: Call) -> Tensor:
    return call.function(call.operator.lower(), call.x)


@rule("Identity", "Dropout", on_integers=True)
def identity(call: Call) -> Tensor:
    if call.constant(2, False):
        raise Refusal("it was exported in training mode")
    return call.x


@rule("Cast", "CastLike", on_integers=True)
def cast(call: Call) -> Any:
    x = call.inputs[0]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(call.get("to")) if call.operator == "Cast" else call.inputs[1].dtype
    if not isinstance(x, Tensor):
        return converted(x, dtype)
    if dtype.kind not in "iub" and dtype.name not in ("float16", "float32", "float64"):
        raise Refusal(f"it casts to {dtype}")
    if dtype.kind == "b":
        x = call.function("nonzero", x)
    elif dtype.kind != "f" and x.dtype.kind == "f":
        x = replace(call.function("truncate", x), returns="values")
    elif dtype.kind != "f" and not np.can_cast(x.dtype, dtype) and x.returns != "labels":
        raise Refusal(f"it narrows {x.dtype} to {dtype}")
    return replace(x, dtype=dtype)


@rule("Neg")
def negative(call: Call) -> Tensor:
    return call.epilogue(call.x, gain=-1.0)


@rule("Relu")
def relu(call: Call) -> Tensor:
    return call.epilogue(call.x, activation="clamp")


@rule("Clip")
def clip(call: Call) -> Tensor:
    low, high = call.constant(1, call.get("min", -np.inf)), call.constant(2, call.get("max", np.inf))
    return call.epilogue(call.x, activation="clamp", low=np.asarray(low).item(), high=np.asarray(high).item())


@rule("LeakyRelu", "PRelu")
def leaky_relu(call: Call) -> Tensor:
    slope = call.x.per_channel(call.constant(1, np.array(call.get("alpha", 0.01))))
    return call.epilogue(call.x, activation="leaky", low=slope)


@rule("Sigmoid")
def sigmoid(call: Call) -> Tensor:
    return replace(call.epilogue(call.x, activation="sigmoid"), returns="probabilities")


@rule("HardSigmoid")
def hard_sigmoid(call: Call) -> Tensor:
    return call.epilogue(call.x, gain=call.get("alpha", 0.2), bias=call.get("beta", 0.5), activation="clamp", high=1.0)


@rule("HardSwish")
def hard_swish(call: Call) -> Tensor:
    return call.epilogue(call.x, activation="hardswish")


@rule("Swish")
def swish(call: Call) -> Tensor:
    alpha = call.get("alpha", 1.0)
    return call.epilogue(call.x, gain=alpha, activation="silu", scale=1 / alpha)


@rule("Gelu")
def gelu(call: Call) -> Tensor:
    is_tanh = call.get("approximate") == "tanh"
    return call.function("gelu_tanh", call.x) if is_tanh else call.epilogue(call.x, activation="gelu")


@rule("Elu", "Selu")
def elu(call: Call) -> Tensor:
    alpha, gamma = (1.6732632423543772, 1.0507009873554805) if call.operator == "Selu" else (1.0, 1.0)
    return call.function("elu", call.x, call.vector(call.get("alpha", alpha)), gain=call.get("gamma", gamma))


@rule("Celu")
def celu(call: Call) -> Tensor:
    alpha = call.get("alpha", 1.0)
    return call.function("elu", call.epilogue(call.x, gain=1 / alpha), call.vector(1.0), gain=alpha)


@rule("ThresholdedRelu")
def thresholded_relu(call: Call) -> Tensor:
    return call.function("threshold", call.x, call.vector(call.get("alpha", 1.0)))


@rule(*_ARITHMETIC)
def arithmetic(call: Call) -> Tensor:
    operands = (
        sorted(call.inputs, key=lambda value: not isinstance(value, Tensor)) if len(call.inputs) > 2 else call.inputs
    )
    result = reduce(lambda a, b: _binary(call, _ARITHMETIC[call.operator], a, b), operands)
    return call.epilogue(result, gain=1 / len(operands)) if call.operator == "Mean" else result


@rule("Pow")
def power(call: Call) -> Tensor:
    x, exponent = call.inputs
    match float(exponent.item()) if isinstance(exponent, np.ndarray) and exponent.shape in ((), (1,)) else None:
        case 2:
            return call.function("multiply", x, x)
        case 3:
            return call.function("multiply", call.function("multiply", x, x), x)
        case 0.5:
            return call.function("sqrt", x)
        case -0.5:
            return call.function("reciprocal", call.function("sqrt", x))
    return _broadcast(call, "power", x, exponent)


@rule(*_COMPARISONS, *_MIRRORED, on_integers=True)
def compare(call: Call) -> Tensor:
    operands = call.inputs[::-1] if call.operator in _MIRRORED else call.inputs
    result = _broadcast(call, _COMPARISONS[_MIRRORED.get(call.operator, call.operator)], *operands)
    return replace(result, dtype=np.dtype(bool), returns="labels")


@rule("Not", on_integers=True)
def logical_not(call: Call) -> Tensor:
    return replace(call.epilogue(call.x, gain=-1.0, bias=1.0), returns="labels")


@rule("Where", on_integers=True)
def where(call: Call) -> Tensor:
    return replace(_broadcast(call, "where", *call.inputs), dtype=call.inputs[1].dtype)


def _binary(call: Call, function: str, a: Any, b: Any) -> Tensor:
    """With a constant, most of these are an epilogue."""
    x, constant = (a, b) if isinstance(a, Tensor) else (b, a)
    if isinstance(constant, np.ndarray) and constant.ndim <= x.rank and (x.channels > 1 or constant.size == 1):
        values = x.per_channel(constant)
        match function if np.isfinite(values).all() else None:
            case "add":
                return call.epilogue(x, bias=values)
            case "subtract":
                return call.epilogue(x, bias=-values) if x is a else call.epilogue(x, gain=-1.0, bias=values)
            case "multiply":
                return call.epilogue(x, gain=values)
            case "divide" if x is a and np.all(values) and not call.builder.has_steps:
                return call.epilogue(x, gain=1 / values)
            case "max":
                return call.epilogue(x, activation="clamp", low=values)
            case "min":
                return call.epilogue(x, activation="clamp", low=-np.inf, high=values)
    return _broadcast(call, function, a, b)


def _broadcast(call: Call, function: str, *given: Any) -> Tensor:
    operands = [call.size_as_scalar(operand) if isinstance(operand, Symbolic) else operand for operand in given]
    rank = max(operand.rank if isinstance(operand, Tensor) else operand.ndim for operand in operands)
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    axes = _common_axes([((),) * (rank - tensor.rank) + tensor.axes for tensor in tensors])
    widest = replace(max(tensors, key=lambda tensor: tensor.channels), axes=axes)
    for constant in (operand for operand in operands if isinstance(operand, np.ndarray)):
        if widest.channels == 1 and constant.size > 1 and constant.size in constant.shape:
            axis = constant.shape.index(constant.size) - constant.ndim
            if not widest.axes[axis]:  # the constant brings the channels
                widest = replace(call.vector(constant.ravel()), axes=axes).with_axis(axis, channel_axis(constant.size))
    inputs = [value if isinstance(value, Tensor) else call.vector(widest.per_channel(value)) for value in operands]
    if any(tensor.channels not in (1, widest.channels) for tensor in inputs):
        raise Refusal("its inputs' channels do not broadcast")
    return replace(call.function(function, *inputs), axes=widest.axes, dtype=tensors[0].dtype)


def _common_axes(layouts: list[tuple[Axis, ...]]) -> tuple[Axis, ...]:
    common = tuple(max(axes, key=len) for axes in zip(*layouts, strict=True))
    factors = [factor for axis in common for factor in axis]
    differs = any(axis not in ((), shared) for layout in layouts for axis, shared in zip(layout, common, strict=True))
    channel_factors = {
        tuple(f for axis in layout for f in axis if f.dimension == CHANNELS) for layout in [*layouts, common]
    }
    if differs or len(set(factors)) < len(factors) or len(channel_factors - {()}) > 1:
        raise Refusal("its inputs are laid out differently")
    return common
