"""Walks an ONNX graph, and applies each node's rule."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from tiler.errors import ModelError, NotAMapError, NotLocalError, TilerError, UnsupportedError
from tiler.models.formula import IMAGE_SIZE, apply
from tiler.models.graph import Graph, Output, Requirement
from tiler.models.onnx_import import batches, elementwise, reductions, reshaping, resizing, slicing, sliding  # noqa: F401
from tiler.models.onnx_import.builder import RULES, Builder, Call, Rule
from tiler.models.onnx_import.declared_sizes import require_few_nodes, require_plausible_attributes
from tiler.models.onnx_import.folding import fold
from tiler.models.onnx_import.signature import ImageInput, image_input
from tiler.models.onnx_import.values import (
    COLUMNS,
    ROWS,
    Axis,
    Factor,
    NotLocal,
    Parts,
    Refusal,
    Symbolic,
    Tensor,
    channel_axis,
)
from tiler.models.operations import Input
from tiler.models.reach import at_large_size

_STEPS = ("Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Sign")
_STANDARD_DOMAINS = ("", "ai.onnx")
_SPATIAL_AXES: dict[str, Axis] = {"H": (Factor(ROWS),), "W": (Factor(COLUMNS),)}


def import_graph(model: onnx.ModelProto, layout: str | None = None, rules: Mapping[str, Rule] = RULES) -> Graph:
    """Without a `layout`, each that the input's shape allows is tried."""
    model = inlined(model)
    image = image_input(model)
    if layout and len(layout) != len(image.lengths):
        raise ModelError(
            f"layout={layout!r} does not fit the model's input, which has {len(image.lengths)} axes. Omit it."
        )
    failures = []
    for candidate in [layout] if layout else image.layouts:
        attempt = Import(model, image, candidate, rules)
        try:
            return attempt.run()
        except TilerError as error:
            failures.append((attempt.progress, error))
    raise max(failures, key=lambda failure: failure[0])[1]


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    require_few_nodes(model)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


class Import:
    def __init__(self, model: onnx.ModelProto, image: ImageInput, layout: str, rules: Mapping[str, Rule]) -> None:
        self._graph, self._image, self._layout, self._rules = model.graph, image, layout, rules
        self._opset = max(
            (entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=0
        )
        has_steps = any(map(_is_step, model.graph.node))
        self._builder = Builder((image.length(layout, "H"), image.length(layout, "W")), has_steps)
        self._values: dict[str, Any] = {"": None}
        self.progress = 0

    def run(self) -> Graph:
        try:
            self._values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in self._graph.initializer}
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(
                f"The model's weights are damaged or truncated: {error}. Copy or export it again."
            ) from error
        self._values[self._image.name] = self._input()
        for index, node in _needed_nodes(self._graph):
            self._convert(node, f"{node.op_type} node {node.name!r}" if node.name else f"{node.op_type} node {index}")
            self.progress += 1
        outputs = tuple(self._output(output.name) for output in self._graph.output)
        rows, columns = self._builder.declared
        declared = (rows, columns) if rows and columns else None
        graph = Graph(tuple(self._builder.nodes), outputs, tuple(self._builder.requirements), declared)
        graph = graph.with_nodes(graph.nodes)
        return replace(graph, requirements=(*graph.requirements, *self._like_the_declared_size(graph)))

    def _like_the_declared_size(self, graph: Graph) -> Iterator[Requirement]:
        for axis, label in self._builder.size_bound.items():
            period = at_large_size(graph).alignment(axis)
            declared = self._builder.probes[0](IMAGE_SIZE[axis])
            yield Requirement(axis, apply("mod", IMAGE_SIZE[axis], period), declared % period, label)

    def _input(self) -> Tensor:
        channels = self._image.length(self._layout, "C") or self._first_conv_channels()
        if self._image.dtype.kind in "iu" and self._image.dtype.itemsize > 2:
            raise UnsupportedError(f"The model's input is {self._image.dtype}, which float32 cannot hold.")
        node = Call(self._builder, "", "the input", []).node(Input(self._layout), [], channels, IMAGE_SIZE)
        axes = tuple(
            channel_axis(channels) if letter == "C" else _SPATIAL_AXES.get(letter, ()) for letter in self._layout
        )
        return Tensor(node, axes, IMAGE_SIZE, self._image.dtype)

    def _first_conv_channels(self) -> int:
        for node in self._graph.node:
            if node.op_type == "Conv" and node.input[0] == self._image.name and node.input[1] in self._values:
                with contextlib.suppress(IndexError, TypeError, ValueError):  # the node's rule says what is wrong
                    return max(self._values[node.input[1]].shape[1] * _attributes(node).get("group", 1), 1)
                return 1
        raise UnsupportedError("The model does not say how many bands it takes.")

    def _convert(self, node: onnx.NodeProto, label: str) -> None:
        try:
            inputs = [self._values[name] for name in node.input]
            call = Call(self._builder, node.op_type, label, inputs, _attributes(node), self._opset, len(node.output))
            require_plausible_attributes(label, node.op_type, call.attributes)
            results = self._results(node, call)
        except NotLocal as reason:
            raise NotLocalError(f"{label} cannot be tiled exactly: {reason}.") from None
        except Refusal as reason:
            raise UnsupportedError(f"{label} is not run natively: {reason}.") from None
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise ModelError(f"The model is malformed at {label}: {error!r}. Export it again.") from error
        for index, name in enumerate(node.output):
            if name:
                self._values[name] = (
                    results[index] if index < len(results) else Refusal(f"output {index} of {label} is not computed")
                )

    def _results(self, node: onnx.NodeProto, call: Call) -> list[Any]:
        for value in call.inputs:
            if isinstance(value, Refusal):
                raise value
        if node.domain not in _STANDARD_DOMAINS or any(entry.HasField("g") for entry in node.attribute):
            raise Refusal("it is a custom operator, or holds a graph of its own")
        if not any(isinstance(value, Tensor | Parts) for value in call.inputs):
            is_map = call.operator in ("ConstantOfShape", "Expand") and isinstance(call.inputs[-1], Symbolic)
            return [resizing.constant_map(call)] if is_map else fold(node, call)
        if call.operator not in self._rules:
            raise Refusal("there is no kernel for it")
        result = batches.applied(self._rules[call.operator], call)
        return result if isinstance(result, list) else [result]

    def _output(self, name: str) -> Output:
        x = self._values.get(name)
        if isinstance(x, Refusal):
            raise UnsupportedError(f"The output {name!r} is not made natively: {x}.")
        if not isinstance(x, Tensor) or x.node.size is None:
            raise NotAMapError(
                f"The output {name!r} is not a map. For a classifier of patches, pass their size as patch=."
            )
        spatial = [axis for index, axis in enumerate(x.axes) if x.is_spatial(index)]
        others = [axis for index, axis in enumerate(x.axes) if axis and not x.is_spatial(index)]
        if spatial != list(_SPATIAL_AXES.values()) or others not in ([], [channel_axis(x.channels)]):
            raise NotLocalError(f"The output {name!r} is not laid out as rows, columns and channels.")
        if isinstance(x.node.operation, Input):
            x = Call(self._builder, "", f"the output {name!r}", []).epilogue(x)
        has_channel_axis = x.channels > 1 or x.rank > 2 + ("N" in self._layout)
        dtype = np.dtype(np.float32) if x.dtype.kind == "f" else x.dtype
        letters = {axis: letter for letter, axis in _SPATIAL_AXES.items()} | {(): "1"}
        layout = "".join(letters.get(axis, "C") for axis in x.axes).replace("1", "N", "N" in self._layout)
        return Output(name, x.node.name, has_channel_axis, dtype.name, x.returns, layout)


def _is_step(node: onnx.NodeProto) -> bool:
    floats = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    return node.op_type in _STEPS or (
        node.op_type == "Cast" and not any(to.i in floats for to in node.attribute if to.name == "to")
    )


def _needed_nodes(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    needed, nodes = {output.name for output in graph.output}, []
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append((index, node))
    return nodes[::-1]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}
