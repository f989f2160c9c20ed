"""From a graph to what the cache holds: a layer for each node, still free of any image size."""

from dataclasses import dataclass, replace

import numpy as np

from tiler.geometry import AXES, AxisGeometry, Geometry, Span, round_up
from tiler.models.epilogue import Epilogue
from tiler.models.graph import Graph, Node
from tiler.models.native.conv_layers import Arithmetic, lower_conv
from tiler.models.native.doubling import may_double
from tiler.models.native.layer import Layer, activation_code
from tiler.models.native.pixel_layers import AcrossChannelsLayer, PointwiseLayer
from tiler.models.native.sampling_layers import SamplingLayer
from tiler.models.native.target import Target
from tiler.models.native.winograd_schemes import EXACT_PATCH, FAST_PATCH
from tiler.models.operations import AcrossChannels, Conv, Pad, Pointwise
from tiler.models.reach import LARGE_SIDE, at_large_size, derive_geometry
from tiler.models.rewrites import optimise


@dataclass(frozen=True, eq=False)
class Lowered:
    graph: Graph
    geometries: dict[str, Geometry]  # by output
    layers: dict[str, Layer]  # by node, for those that run a kernel


def lower(graph: Graph, target: Target, quality: str = "lossless") -> Lowered:
    graph = optimise(graph)
    nodes, origins, with_bands = graph.by_name(), _origins(graph), _holding_bands(graph)
    is_high, layers = quality == "high", {}
    for name, node in nodes.items():
        row, column = origins.get(name, (0, 0))
        if not is_high and any(may_double(nodes[operand]) for operand in node.inputs):
            row, column = round_up(row, 2), column - column % 2  # so that patches lie on pairs of copies
        arithmetic = Arithmetic(FAST_PATCH if is_high else EXACT_PATCH, is_high and with_bands.isdisjoint(node.inputs))
        if layer := _layer(node, nodes, column, target, arithmetic):
            layers[name] = replace(layer, row_origin=row, activation=activation_code(node.epilogue))
    return Lowered(graph.with_nodes(map(_without_packed_arrays, graph.nodes)), derive_geometry(graph), layers)


def _holding_bands(graph: Graph) -> set[str]:
    """The tensors in which a band of the image may stand alone, as no dense convolution has mixed it with others."""
    names = {graph.image.name}
    for node in graph.nodes:
        mixes = isinstance(node.operation, Conv) and node.operation.groups == 1
        if node.epilogue.residual in names or (names.intersection(node.inputs) and not mixes):
            names.add(node.name)
    return names


def _origins(graph: Graph) -> dict[str, tuple[int, int]]:
    """For a core at round numbers: how many rows past its own it needs of each tensor, and from which column."""
    sized = at_large_size(graph)

    def needed(axis: int) -> tuple[Span, dict[str, Span]]:
        core = Span(0, sized.alignment(axis)).shifted(round_up(LARGE_SIDE // 2, sized.alignment(axis)))
        heads = {out.node: AxisGeometry(stride=sized.strides[axis][out.node]).outputs(core) for out in graph.outputs}
        return core, sized.trace(axis, heads, set(filter(sized.is_vector, sized.nodes))).computed

    (core, rows), (_, columns) = map(needed, AXES)
    own_ends = {name: int(core.stop / sized.strides[0].get(name, 1)) for name in rows}
    return {name: (rows[name].stop - own_ends[name], columns[name].start) for name in rows}


def _layer(
    node: Node, nodes: dict[str, Node], first_column: int, target: Target, arithmetic: Arithmetic
) -> Layer | None:
    if not node.operation.runs_a_kernel:
        return None
    match node.operation:
        case Conv() as conv:
            return lower_conv(
                node, conv, [nodes[name].channels for name in node.inputs], first_column, target, arithmetic
            )
        case Pointwise(function=function):
            return PointwiseLayer.of(node, function, target)
        case AcrossChannels() as operation:
            return AcrossChannelsLayer.of(node, operation, target)
    return SamplingLayer.of(node, target)


def _without_packed_arrays(node: Node) -> Node:
    operation = node.operation
    if isinstance(operation, Pad):  # whether it can be skipped depends on its epilogue
        return node
    if isinstance(operation, Conv):
        operation = replace(operation, weights=np.empty((0, *operation.weights.shape[1:])))
    epilogue = Epilogue(residual=node.epilogue.residual, activation=node.epilogue.activation)
    return replace(node, operation=operation, epilogue=epilogue)
