"""A model as a small typed graph, free of any image size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tiler.models.epilogue import Epilogue
from tiler.models.formula import Extent
from tiler.models.operations import Operation


@dataclass(frozen=True, eq=False)
class Node:
    """An operation, and the one tensor that it makes."""

    name: str
    label: str  # what the model's author calls it
    operation: Operation
    inputs: tuple[str, ...]
    channels: int
    size: tuple[Any, Any] | None  # None for a vector: one value per channel, which broadcasts over any map
    epilogue: Epilogue = field(default_factory=Epilogue)

    @property
    def operands(self) -> tuple[str, ...]:
        """Every tensor that it reads."""
        return (*self.inputs, self.epilogue.residual) if self.epilogue.residual else self.inputs


@dataclass(frozen=True)
class Output:
    name: str
    node: str
    has_channel_axis: bool = True
    dtype: str = "float32"
    returns: str = "logits"
    layout: str = ""  # of the model's own output; "1" is a further axis of length 1


@dataclass(frozen=True, eq=False)
class Requirement:
    """The model takes only image sizes at which these two are equal."""

    axis: int
    left: Extent
    right: Extent
    label: str


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]  # the image first, and each after its operands
    outputs: tuple[Output, ...]
    requirements: tuple[Requirement, ...] = ()
    declared_size: tuple[int, int] | None = None  # the height and width that the file fixes

    @property
    def image(self) -> Node:
        return self.nodes[0]

    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def uses(self) -> Counter[str]:
        reads = (name for node in self.nodes for name in node.operands)
        return Counter([*reads, *(output.node for output in self.outputs)])

    def with_heads_named(self, names: Iterable[str]) -> Graph:
        """Or as they are, if there are no names."""
        renamed = tuple(replace(output, name=name) for output, name in zip(self.outputs, names, strict=False))
        return replace(self, outputs=renamed or self.outputs)

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        """This graph made of other nodes, less those that no output needs."""
        kept = []
        needed = {self.image.name, *(output.node for output in self.outputs)}
        for node in reversed(list(nodes)):
            if node.name in needed:
                needed.update(node.operands)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))
