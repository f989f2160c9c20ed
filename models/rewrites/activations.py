"""Finds SiLU, GELU and HardSwish where an exporter wrote them out as products.

Exporters group the factors in many ways, so a candidate is recognised by its values, not by its shape.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tiler.models.epilogue import Epilogue
from tiler.models.graph import Graph, Node
from tiler.models.operations import Pointwise

_MAX_NODES = 8
_MAGNITUDES = np.concatenate([np.linspace(0.01, 8, 800), np.geomspace(8, 1e38, 40)])
_POINTS = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
_erf = np.vectorize(math.erf)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {"identity": np.positive, "multiply": np.multiply, "erf": _erf}
_ACTIVATIONS: dict[str, Callable[[np.ndarray, Epilogue], np.ndarray]] = {
    "none": lambda x, _: x,
    "clamp": lambda x, epilogue: np.clip(x, epilogue.low, epilogue.high),
    "sigmoid": lambda x, _: _sigmoid(x),
}
_GATES = {
    "silu": _sigmoid(_POINTS),
    "gelu": (1 + _erf(_POINTS / math.sqrt(2))) / 2,
    "hardswish": np.clip(_POINTS / 6 + 0.5, 0, 1),
}


def recognise_activations(graph: Graph) -> Graph:
    nodes = graph.by_name()
    order = {name: index for index, name in enumerate(nodes)}

    def recognised(node: Node) -> Node:
        if not (isinstance(node.operation, Pointwise) and node.operation.function == "multiply"):
            return node
        frontier, steps = {node.name}, list[Node]()
        while len(frontier) > 1 or not steps:
            step = nodes[max(frontier, key=order.__getitem__)]
            if len(steps) == _MAX_NODES or not _is_simple(step):
                return node
            frontier = frontier - {step.name} | set(step.inputs)
            steps.append(step)
        (root,) = frontier
        epilogue = _matching_epilogue(root, steps[::-1])
        return replace(node, operation=Pointwise(), inputs=(root,), epilogue=epilogue) if epilogue else node

    return graph.with_nodes(map(recognised, graph.nodes))


def _is_simple(node: Node) -> bool:
    """Whether it treats all channels alike, with functions that are evaluated here."""
    operation, epilogue = node.operation, node.epilogue
    known = isinstance(operation, Pointwise) and operation.function in _FUNCTIONS
    scalars = all(np.ndim(constant) == 0 for constant in epilogue.constants)
    return known and scalars and epilogue.activation in _ACTIVATIONS and not epilogue.residual


def _matching_epilogue(root: str, steps: list[Node]) -> Epilogue | None:
    values = {root: _POINTS}
    with np.errstate(all="ignore"):
        for node in steps:
            assert isinstance(node.operation, Pointwise)
            epilogue = node.epilogue
            x = _FUNCTIONS[node.operation.function](*(values[name] for name in node.inputs))
            x = _ACTIVATIONS[epilogue.activation](x * epilogue.gain + epilogue.bias, epilogue)
            values[node.name] = x * epilogue.scale + epilogue.shift
        gate = values[steps[-1].name] / _POINTS
        for name, expected in _GATES.items():
            if np.allclose(gate / gate[-1], expected, rtol=0, atol=2e-7):
                return Epilogue(activation=name, scale=float(gate[-1]))
    return None
