"""Lets a convolution do the work of the copies around it."""

from dataclasses import replace

import numpy as np

from tiler.models.graph import Graph, Node
from tiler.models.operations import Concat, Conv, Pad, SelectChannels


def absorb_zero_padding(graph: Graph) -> Graph:
    nodes = graph.by_name()

    def absorbed(node: Node) -> Node:
        conv = node.operation
        if not isinstance(conv, Conv) or conv.transposed:
            return node
        producer = nodes[node.inputs[0]]
        pad = producer.operation
        adds_zeros = isinstance(pad, Pad) and pad.only_grows and (pad.mode, pad.value) == ("constant", 0)
        if not (isinstance(pad, Pad) and adds_zeros and producer.epilogue.is_identity):
            return node
        rows, columns = (replace(taps, pad=taps.pad + extra) for taps, extra in zip(conv.taps, pad.pads, strict=True))
        return replace(node, operation=replace(conv, taps=(rows, columns)), inputs=producer.inputs)

    return graph.with_nodes(map(absorbed, graph.nodes))


def absorb_concats(graph: Graph) -> Graph:
    """A convolution reads the parts where they are, so that a long skip connection delays only its own part."""
    nodes = graph.by_name()

    def parts(name: str) -> list[str]:
        node = nodes[name]
        joins_maps = isinstance(node.operation, Concat) and all(nodes[operand].size for operand in node.inputs)
        if joins_maps and node.epilogue.is_identity:
            return [part for operand in node.inputs for part in parts(operand)]
        return [name]

    def absorbed(node: Node) -> Node:
        if isinstance(node.operation, Conv) and node.operation.groups == 1:
            return replace(node, inputs=tuple(parts(node.inputs[0])))
        return node

    return graph.with_nodes(map(absorbed, graph.nodes))


def absorb_channel_selections(graph: Graph) -> Graph:
    """Selects a convolution's filters instead of its results."""
    nodes, uses = graph.by_name(), graph.uses()

    def absorbed(node: Node) -> Node:
        if not isinstance(node.operation, SelectChannels) or not node.epilogue.is_identity:
            return node
        producer, indices = nodes[node.inputs[0]], node.operation.indices
        conv = producer.operation
        if not isinstance(conv, Conv) or conv.groups > 1 or uses[producer.name] > 1 or producer.epilogue.residual:
            return node
        selected = replace(conv, weights=conv.weights[indices])
        return replace(node, operation=selected, inputs=producer.inputs, epilogue=producer.epilogue.select(indices))

    return graph.with_nodes(map(absorbed, graph.nodes))


def absorb_channel_permutations(graph: Graph) -> Graph:
    """Reorders a convolution's weights instead of its input."""
    nodes = graph.by_name()

    def absorbed(node: Node) -> Node:
        conv = node.operation
        while isinstance(conv, Conv) and conv.groups == 1 and _is_permutation(nodes[node.inputs[0]], nodes):
            producer = nodes[node.inputs[0]]
            assert isinstance(producer.operation, SelectChannels)
            conv = replace(conv, weights=conv.weights[:, np.argsort(producer.operation.indices)])
            node = replace(node, operation=conv, inputs=producer.inputs)
        return node

    return graph.with_nodes(map(absorbed, graph.nodes))


def _is_permutation(node: Node, nodes: dict[str, Node]) -> bool:
    if not isinstance(node.operation, SelectChannels) or not node.epilogue.is_identity:
        return False
    return np.array_equal(np.sort(node.operation.indices), np.arange(nodes[node.inputs[0]].channels))
