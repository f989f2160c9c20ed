"""Refusing sizes that no real model declares. A ModelError is final: no other executor is tried."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx

from tiler import limits
from tiler.errors import ModelError

_IN_PIXELS = ("kernel_shape", "strides", "dilations", "pads", "output_padding", "blocksize")
_MOST_CONTROLS = 64  # values in an input that says a shape


def require_at_most(label: str, count: Any, what: str, limit: int) -> None:
    """`count` may be a formula, which follows the image."""
    if isinstance(count, int | float) and abs(count) > limit:
        raise ModelError(
            f"The model has {count:,.0f} {what} at {label}, and the limit is {limit:,}. "
            "Check that it is intact, or export it again."
        )


def checked_channels(label: str, count: Any) -> Any:
    require_at_most(label, count, "channels", limits.CHANNELS)
    return count


def require_plausible_attributes(label: str, operator: str, attributes: Mapping[str, Any]) -> None:
    for name in _IN_PIXELS:
        for value in np.ravel(attributes.get(name, ())).tolist():
            require_at_most(label, value, f"pixels as {name}", limits.REACH)
    for value in attributes.get("strides", ()) if operator == "ConvTranspose" else ():
        require_at_most(label, value, "pixels as strides", limits.TRANSPOSED_STRIDE)


def require_plausible_result(label: str, node: onnx.NodeProto, feeds: Mapping[str, np.ndarray], opset: int) -> None:
    """Before a node of constants is evaluated."""
    results = {}
    errors = onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
    with suppress(*errors):  # evaluating it says what is wrong
        types = {
            name: onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        }
        small = {name: onnx.numpy_helper.from_array(v) for name, v in feeds.items() if v.size <= _MOST_CONTROLS}
        results = onnx.shape_inference.infer_node_outputs(onnx.defs.get_schema(node.op_type, opset), node, types, small)
    largest_input = max((value.size for value in feeds.values()), default=0)  # which the file really holds
    for result in results.values():
        size = math.prod(length.dim_value for length in result.tensor_type.shape.dim)
        require_at_most(label, size, "values in one constant", max(limits.CONSTANT_VALUES, largest_input))


def require_few_nodes(model: onnx.ModelProto) -> None:
    """Counted before functions are written out, since each may call the next twice."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    @cache
    def of_function(key: tuple[str, str, str]) -> int:
        return count(functions[key].node) if key in functions else 1

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(
            of_function((node.domain, node.op_type, node.overload)) + sum(count(one.g.node) for one in node.attribute)
            for node in nodes
        )

    try:
        total = count(model.graph.node) if functions else len(model.graph.node)
    except RecursionError:
        raise ModelError("The model's functions call each other without end. Export it again.") from None
    if total > limits.NODES:
        raise ModelError(f"The model has {total:,} nodes, and the limit is {limits.NODES:,}. Simplify or split it.")
