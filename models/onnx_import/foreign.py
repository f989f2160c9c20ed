"""Rules that give only geometry, for graphs that another framework runs. Their graphs must never be lowered."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiler.models.onnx_import.builder import Call, Rule
from tiler.models.onnx_import.importer import RULES
from tiler.models.onnx_import.sliding import convolved
from tiler.models.onnx_import.values import Refusal, Tensor

_FLOAT = np.dtype(np.float32)
_TRIGONOMETRY = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan")
# Operators that read the same pixels as a native one.
_READS_LIKE = {
    **dict.fromkeys((*_TRIGONOMETRY, "BitwiseNot", "Shrink"), "Abs"),
    **dict.fromkeys(("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod", "PRelu"), "Max"),
    **dict.fromkeys(("ReduceLogSum", "ReduceLogSumExp", "ReduceProd"), "ReduceSum"),
    **dict.fromkeys(("IsInf", "IsNaN"), "Not"),
    "GlobalLpPool": "GlobalMaxPool",
    "Hardmax": "Softmax",
    "LpPool": "AveragePool",
    "Xor": "And",
}


def _like(operator: str) -> Rule:
    return lambda call: RULES[operator](replace(call, operator=operator))


def _along_channels(call: Call, axis: int) -> Tensor:
    call.x.require_channels(axis)
    return call.epilogue(call.x)


def _cast(call: Call) -> Any:
    return call.x if isinstance(call.inputs[0], Tensor) else RULES[call.operator](call)


def _argmax(call: Call) -> Any:
    return RULES[call.operator](replace(call, attributes=call.attributes | {"select_last_index": 0}))


def _quantise(call: Call) -> Tensor:
    if call.constant(1).size > 1:
        call.x.require_channels(call.get("axis", 1))
    return call.x


def _quantise_by_range(call: Call) -> list[Tensor]:
    """Its scale and zero point are statistics of the whole image."""
    everything = replace(call, operator="ReduceMax", inputs=[call.x], attributes={"keepdims": 0})
    scale = RULES["ReduceMax"](everything)
    return [call.function("divide", call.x, scale), scale, scale]


def _product(call: Call, matrix: int) -> Any:
    return RULES["MatMul"](replace(call, inputs=[call.x, call.inputs[matrix]]))


def _on_any_dtype(rule: Rule) -> Rule:
    """Native rules refuse integers for want of kernels, but geometry does not depend on dtype."""

    def as_floats(call: Call) -> Any:
        inputs = [replace(value, dtype=_FLOAT) if isinstance(value, Tensor) else value for value in call.inputs]
        return rule(replace(call, inputs=inputs))

    return as_floats


def _of_first_input(rule: Rule) -> Rule:
    """The rule looks at no other tensor, so what another depends on would be missed."""

    def checked(call: Call) -> Any:
        if any(isinstance(value, Tensor) and value.size for value in call.inputs[1:]):
            raise Refusal("its parameters vary over the image")
        return rule(call)

    return checked


_OF_ONE_MAP: dict[str, Rule] = {
    "ConvInteger": lambda call: convolved(call, call.constant(1), 0.0),
    "CumSum": lambda call: _along_channels(call, call.constant(1).item()),
    "DequantizeLinear": _quantise,
    "DynamicQuantizeLinear": _quantise_by_range,
    "LRN": lambda call: _along_channels(call, 1),
    "LpNormalization": lambda call: _along_channels(call, call.get("axis", -1)),
    "MatMulInteger": lambda call: _product(call, 1),
    "QLinearConv": lambda call: convolved(call, call.constant(3), 0.0),
    "QLinearMatMul": lambda call: _product(call, 3),
    "QuantizeLinear": _quantise,
}
_FOREIGN: dict[str, Rule] = {
    **{operator: _like(native) for operator, native in _READS_LIKE.items()},
    **{operator: _of_first_input(rule) for operator, rule in _OF_ONE_MAP.items()},
    **dict.fromkeys(("ArgMax", "ArgMin"), _argmax),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
}
GEOMETRY_RULES = {operator: _on_any_dtype(rule) for operator, rule in (RULES | _FOREIGN).items()}
