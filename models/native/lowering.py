"""From a graph to what the cache holds: a layer for each node, still free of any image size."""

from dataclasses import dataclass, replace

import numpy as np

from tiler.geometry import AXES, AxisGeometry, Geometry, Size, Span, round_up
from tiler.models.epilogue import Epilogue
from tiler.models.graph import Graph, Node
from tiler.models.native.conv_layers import lower_conv
from tiler.models.native.layer import Layer
from tiler.models.native.pixel_layers import AcrossChannelsLayer, PointwiseLayer
from tiler.models.native.sampling_layers import SamplingLayer
from tiler.models.native.target import Target
from tiler.models.operations import AcrossChannels, Conv, Pointwise
from tiler.models.reach import LARGE_SIDE, at_large_size, derive_geometry
from tiler.models.rewrites import optimise


@dataclass(frozen=True, eq=False)
class Lowered:
    graph: Graph
    geometries: dict[str, Geometry]  # by output
    layers: dict[str, Layer]  # by node, for those that run a kernel


def lower(graph: Graph, target: Target, quality: str = "lossless") -> Lowered:
    graph = optimise(graph)
    nodes, corners = graph.by_name(), _typical_corners(graph)
    layers = {}
    for name, node in nodes.items():
        row, column = corners.get(name, (0, 0))
        if layer := _layer(node, nodes, column, target, quality):
            layers[name] = replace(layer, row_origin=row)
    return Lowered(graph.with_nodes(map(_without_packed_arrays, graph.nodes)), derive_geometry(graph), layers)


def _typical_corners(graph: Graph) -> dict[str, Size]:
    """For a core at round numbers: how many rows past its own it needs of each tensor, and from which column."""
    sized, corners = at_large_size(graph), []
    for axis in AXES:
        side, strides = sized.alignment(axis), sized.strides[axis]
        core = Span(0, side).shifted(round_up(LARGE_SIDE // 2, side))
        heads = {out.node: AxisGeometry(stride=strides[out.node]).outputs(core) for out in graph.outputs}
        computed = sized.trace(axis, heads, set(filter(sized.is_vector, sized.nodes))).computed
        ends = {name: span.stop - int(core.stop / strides.get(name, 1)) for name, span in computed.items()}
        corners.append({name: span.start for name, span in computed.items()} if axis else ends)
    return {name: (corners[0][name], corners[1][name]) for name in corners[0]}


def _layer(node: Node, nodes: dict[str, Node], first_column: int, target: Target, quality: str) -> Layer | None:
    if not node.operation.runs_a_kernel:
        return None
    match node.operation:
        case Conv() as conv:
            return lower_conv(node, conv, [nodes[name].channels for name in node.inputs], first_column, target, quality)
        case Pointwise(function=function):
            return PointwiseLayer.of(node, function, target)
        case AcrossChannels() as operation:
            return AcrossChannelsLayer.of(node, operation, target)
    return SamplingLayer.of(node, target)


def _without_packed_arrays(node: Node) -> Node:
    operation = node.operation
    if isinstance(operation, Conv):
        operation = replace(operation, weights=np.empty((0, *operation.weights.shape[1:])))
    epilogue = Epilogue(residual=node.epilogue.residual, activation=node.epilogue.activation)
    return replace(node, operation=operation, epilogue=epilogue)
