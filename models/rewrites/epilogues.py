"""Moves bias, BatchNorm, activations and residual sums into the layer that makes their input."""

from collections import Counter
from dataclasses import replace

from tiler.models.epilogue import Epilogue
from tiler.models.graph import Graph, Node
from tiler.models.operations import Pointwise


def fuse_epilogues(graph: Graph) -> Graph:
    uses = graph.uses()
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        fusions = (_fused(node, nodes[source], epilogue, uses) for source, epilogue in _as_epilogues(node, nodes))
        nodes[node.name] = next(filter(None, fusions), node)
    return graph.with_nodes(nodes.values())


def _as_epilogues(node: Node, nodes: dict[str, Node]) -> list[tuple[str, Epilogue]]:
    """The ways to write the node as an epilogue on one of its inputs."""
    if not isinstance(node.operation, Pointwise):
        return []
    if node.operation.function == "identity":
        return [(node.inputs[0], node.epilogue)]
    if node.operation.function == "add" and all(nodes[name].channels == node.channels for name in node.inputs):
        sums = [(a, Epilogue(residual=b).then(node.epilogue)) for a, b in (node.inputs, node.inputs[::-1])]
        return [(source, epilogue) for source, epilogue in sums if epilogue]
    return []


def _fused(node: Node, producer: Node, epilogue: Epilogue, uses: Counter[str]) -> Node | None:
    runs_a_kernel = producer.operation.runs_a_kernel
    same_shape = producer.channels == node.channels and (producer.size is None) == (node.size is None)
    both = producer.epilogue.then(epilogue) if runs_a_kernel and same_shape and uses[producer.name] == 1 else None
    return replace(producer, name=node.name, epilogue=both) if both else None
