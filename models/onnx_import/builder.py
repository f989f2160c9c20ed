"""Collects our nodes, and gives each rule its ONNX node in a convenient form."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiler.geometry import Size
from tiler.models.epilogue import Epilogue
from tiler.models.formula import Evaluator, Extent
from tiler.models.graph import Node, Requirement
from tiler.models.onnx_import.declared_sizes import checked_channels
from tiler.models.onnx_import.values import Refusal, Symbolic, Tensor, as_objects, channel_axis
from tiler.models.operations import Constant, Operation, Pointwise

# Stand-ins for a dynamic height and width: multiples of every usual stride, and all different.
_PROBES = [(23040 * 7, 23040 * 11), (23040 * 13, 23040 * 17)]


class Builder:
    def __init__(self, declared: tuple[int | None, int | None], has_steps: bool) -> None:
        self.has_steps = has_steps  # whether the graph rounds or compares, so that a last bit can change a result
        self.is_patch = False  # whether the graph is only ever to be taken at the declared size
        self.nodes: list[Node] = []
        self.images: dict[Tensor, list[Tensor]] = {}  # of each batch that has been taken apart
        self.requirements: list[Requirement] = []
        self.declared = declared  # the height and width that the file fixes
        sizes: list[Size] = [(declared[0] or rows, declared[1] or columns) for rows, columns in _PROBES]
        self.probes = [Evaluator(size) for size in sizes]
        self.large_probes = [Evaluator(size) for size in _PROBES]  # whatever size the file declares
        self.size_bound: dict[int, str] = {}  # by axis, a node with a constant that was worked out for that size


@dataclass
class Call:
    """One ONNX node, with the values of its inputs."""

    builder: Builder
    operator: str
    label: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 0
    output_count: int = 1

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, choices: Collection[str], default: str) -> str:
        value = self.get(attribute) or default
        if value not in choices:
            raise Refusal(f"its {attribute} is {value!r}")
        return value

    def optional(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def x(self) -> Tensor:
        if not isinstance(self.inputs[0], Tensor):
            raise Refusal("its first input is not computed from the image")
        return self.inputs[0]

    def constant(self, index: int, default: Any = None) -> Any:
        value = self.optional(index)
        if isinstance(value, Tensor | Symbolic):
            raise Refusal(f"its input {index} depends on the image, and must be a constant")
        return default if value is None else value

    def numbers(self, index: int, attribute: str = "") -> list[Any]:
        """Numbers and formulas from that input or, in older opsets, that attribute. Empty if absent."""
        value = self.optional(index)
        if isinstance(value, Tensor):
            raise Refusal(f"its input {index} depends on the image's pixels")
        return list(self.get(attribute, [])) if value is None else as_objects(value).ravel().tolist()

    def probe(self, value: Extent) -> Any:
        """Its value at the declared size, or at a large one."""
        return self.builder.probes[0](value)

    def rely_on_declared_size(self, axis: int) -> None:
        """This node's constant is carried over to other sizes, which holds only where every map rounds alike."""
        self.builder.size_bound.setdefault(axis, self.label)

    def earlier_size(self, axis: int, length: int) -> Extent | None:
        """That of the latest map which has this length at the declared size."""
        sizes = (node.size[axis] for node in reversed(self.builder.nodes) if node.size and self.builder.declared[axis])
        size = next((size for size in sizes if self.probe(size) == length), None)
        if size is not None:
            self.rely_on_declared_size(axis)
        return size

    def require(self, axis: int, left: Extent, right: Extent) -> None:
        if left is not right:
            self.builder.requirements.append(Requirement(axis, left, right, self.label))

    def node(self, operation: Operation, inputs: Sequence[Tensor], channels: int, size: Any, **epilogue: Any) -> Node:
        names = tuple(tensor.node.name for tensor in inputs)
        node = Node(f"t{len(self.builder.nodes)}", self.label, operation, names, channels, size, Epilogue(**epilogue))
        checked_channels(self.label, channels)
        if channels < 1 or any(np.shape(values) not in ((), (channels,)) for values in node.epilogue.constants):
            raise ValueError(f"its weights do not fit {channels} channels")
        self.builder.nodes.append(node)
        return node

    def pixelwise(
        self,
        operation: Operation,
        inputs: Sequence[Tensor],
        channels: int = 0,
        axis: int | None = None,
        **epilogue: Any,
    ) -> Tensor:
        """A tensor on its inputs' common grid, laid out like the first. `axis` is to hold its `channels`."""
        size = next((tensor.size for tensor in inputs if tensor.node.size), None)
        common = size or next((tensor.size for tensor in inputs if tensor.size), None)
        for other in (tensor.size for tensor in inputs if tensor.size):
            for dimension, length in enumerate(common or ()):
                self.require(dimension, length, other[dimension])
        node = self.node(operation, inputs, channels or max(tensor.channels for tensor in inputs), size, **epilogue)
        result = Tensor(node, inputs[0].axes, common, inputs[0].dtype)
        return result if axis is None else result.with_axis(axis, channel_axis(node.channels))

    def resampled(
        self, operation: Operation, x: Tensor, size: Sequence[Extent], channels: int = 0, **epilogue: Any
    ) -> Tensor:
        """A tensor on a new grid."""
        if x.node.size is None:
            raise Refusal("its input is constant over the image")
        node = self.node(operation, [x], channels or x.channels, (size[0], size[1]), **epilogue)
        return replace(x, node=node, size=node.size)

    def function(self, name: str, *inputs: Tensor, **epilogue: Any) -> Tensor:
        return self.pixelwise(Pointwise(name), inputs, **epilogue)

    def epilogue(self, x: Tensor, **epilogue: Any) -> Tensor:
        return self.function("identity", x, **epilogue)

    def vector(self, values: float | np.ndarray) -> Tensor:
        array = np.atleast_1d(values).astype(np.float32)
        return Tensor(self.node(Constant(array), [], len(array), None), (channel_axis(len(array)),), None, array.dtype)

    def size_as_scalar(self, number: Symbolic) -> Tensor:
        if number.values.size != 1:
            raise Refusal("it mixes several of the image's sizes into its pixels")
        node = self.node(Constant(number.values.item(), is_of_size=True), [], 1, None)
        return Tensor(node, ((),) * number.values.ndim, None, number.dtype)


Rule = Callable[[Call], Any]
RULES: dict[str, Rule] = {}


def rule(*operators: str, on_integers: bool = False) -> Callable[[Rule], Rule]:
    """Declares how operators are imported. We compute in float32, so arithmetic on integers is refused."""

    def register(function: Rule) -> Rule:
        def checked(call: Call) -> Any:
            if any(isinstance(value, Tensor) and value.dtype.kind in "iub" for value in call.inputs):
                raise Refusal("it does arithmetic on integers")
            return function(call)

        RULES.update(dict.fromkeys(operators, function if on_integers else checked))
        return function

    return register
