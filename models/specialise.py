"""A graph at one image size: real tensor sizes, and what each part of a tensor depends on."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, is_dataclass, replace
from fractions import Fraction
from typing import Any

from tiler.errors import GeometryError
from tiler.geometry import AXES, AXIS_NAMES, Size, Span
from tiler.models.axis_maps import SAME_PIXEL, AxisMap
from tiler.models.formula import Evaluator, Formula
from tiler.models.graph import Graph, Node
from tiler.models.operations import Conv, Pad

MAX_PADDING = 1024


@dataclass(frozen=True)
class Trace:
    """Along one axis, what is needed of each tensor."""

    computed: dict[str, Span]
    addressed: dict[str, Span]  # with the padding past the tensor's ends that its readers touch


class SizedGraph:
    def __init__(self, graph: Graph, size: Size) -> None:
        evaluate = Evaluator(size)
        self.size = size
        self.outputs = graph.outputs
        self.nodes: dict[str, Node] = {}
        self.sizes: dict[str, Size] = {}
        self._maps: dict[str, list[AxisMap]] = {}
        for node in graph.nodes:
            rows, columns = map(evaluate, node.size or (1, 1))
            self.sizes[node.name] = rows, columns
            inputs = tuple(map(self._unpadded, node.inputs)) if isinstance(node.operation, Conv) else node.inputs
            node = replace(node, operation=_with_numbers(node.operation, evaluate), inputs=inputs)
            self.nodes[node.name] = node
            source = self.sizes[(node.inputs or [node.name])[0]]
            self._maps[node.name] = [node.operation.axis_map(a, source[a], (rows, columns)[a]) for a in AXES]
        self.image = self.nodes[graph.image.name]
        self.strides = [self._strides(axis) for axis in AXES]

    def axis_map(self, node: Node, axis: int) -> AxisMap:
        return self._maps[node.name][axis]

    def reads(self, node: Node, axis: int) -> list[tuple[str, AxisMap]]:
        """Each operand of the node, with how the node depends on it."""
        reads = [(name, self.axis_map(node, axis)) for name in node.inputs]
        return [*reads, (node.epilogue.residual, SAME_PIXEL)] if node.epilogue.residual else reads

    def alignment(self, axis: int) -> int:
        """The least shift of the image that shifts every map by whole pixels."""
        return math.lcm(*(stride.numerator for stride in self.strides[axis].values()))

    def is_vector(self, name: str) -> bool:
        return self.nodes[name].size is None

    def trace(self, axis: int, wanted: Mapping[str, Span], given: Collection[str] = ()) -> Trace:
        """What the wanted spans need, back to the tensors that are given."""
        addressed, computed = dict(wanted), {}
        for name, node in reversed(self.nodes.items()):
            if name not in addressed:
                continue
            computed[name] = span = _clipped(addressed[name], self.sizes[name][axis])
            for operand, axis_map in [] if name in given else self.reads(node, axis):
                needed = Span(0, 1) if self.is_vector(operand) else Span(*map(int, axis_map.needs(*span)))
                needed = needed.hull(_clipped(needed, self.sizes[operand][axis]))
                addressed[operand] = needed.hull(addressed.get(operand, needed))
        return Trace(dict(reversed(computed.items())), addressed)

    def _unpadded(self, name: str) -> str:
        """U-Nets pad to a skip connection's size, which mostly adds nothing and would only cost a copy."""
        node = self.nodes[name]
        pad = node.operation
        if not (isinstance(pad, Pad) and pad.runs_a_kernel and node.epilogue.is_identity):
            return name
        adds_nothing = (pad.pads, pad.strides, self.sizes[name]) == ((0, 0), (1, 1), self.sizes[node.inputs[0]])
        return node.inputs[0] if adds_nothing else name

    def _strides(self, axis: int) -> dict[str, Fraction]:
        """Image pixels per pixel of each map."""
        strides = {self.image.name: Fraction(1)}
        for name, node in self.nodes.items():
            source = next((name for name in node.inputs if name in strides), None)
            if source and node.size:
                strides[name] = strides[source] * self.axis_map(node, axis).step
        return strides


def _clipped(span: Span, size: int) -> Span:
    """Never empty, so that a window which lies wholly in the padding is no special case."""
    start = min(max(span.start, 0), size - 1)
    return Span(start, max(min(span.stop, size), start + 1))


def _with_numbers(value: Any, evaluate: Evaluator) -> Any:
    if isinstance(value, Formula):
        return evaluate(value)
    if isinstance(value, tuple):
        return tuple(_with_numbers(item, evaluate) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return type(value)(**{name: _with_numbers(item, evaluate) for name, item in vars(value).items()})
    return value


def next_size_taken(graph: Graph, size: Size) -> Size:
    """The smallest size, no less than `size`, at which the graph's tensors fit together."""
    taken = list(size)
    for axis in AXES:
        fault = _size_fault(graph, axis, size)
        while _size_fault(graph, axis, (taken[0], taken[1])):
            taken[axis] += 1
            if taken[axis] > size[axis] + MAX_PADDING:
                raise GeometryError(
                    f"The model takes no image of {size[axis]} to {taken[axis] - 1} {AXIS_NAMES[axis]}: {fault}. "
                    "Export it with dynamic height and width."
                )
    return taken[0], taken[1]


def _size_fault(graph: Graph, axis: int, size: Size) -> str | None:
    evaluate = Evaluator(size)
    for node in graph.nodes:
        if node.size and evaluate(node.size[axis]) < 1:
            return f"{node.label} would be empty"
    for rule in graph.requirements:
        if rule.axis == axis and evaluate(rule.left) != evaluate(rule.right):
            return f"{rule.label} needs {evaluate(rule.left)} to equal {evaluate(rule.right)}"
    return None
