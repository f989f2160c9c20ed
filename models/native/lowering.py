"""From a graph to what the cache holds: a layer for each node, still free of any image size."""

from dataclasses import dataclass, replace

import numpy as np

from tiler.geometry import Geometry
from tiler.models.epilogue import Epilogue
from tiler.models.graph import Graph, Node
from tiler.models.native.conv_layers import lower_conv
from tiler.models.native.layer import Layer, pack_constants
from tiler.models.native.pixel_layers import AcrossChannelsLayer, PointwiseLayer
from tiler.models.native.sampling_layers import SamplingLayer
from tiler.models.native.target import Target
from tiler.models.operations import AcrossChannels, Constant, Conv, Input, Pointwise, Statistic
from tiler.models.reach import derive_geometry
from tiler.models.rewrites import optimise


@dataclass(frozen=True, eq=False)
class Lowered:
    graph: Graph
    geometries: dict[str, Geometry]  # by output
    layers: dict[str, Layer]  # by node; the image, constants and statistics have none


def lower(graph: Graph, target: Target) -> Lowered:
    graph = optimise(graph)
    nodes = graph.by_name()
    layers = {name: layer for name, node in nodes.items() if (layer := _layer(node, nodes, target))}
    return Lowered(graph.with_nodes(map(_without_packed_arrays, graph.nodes)), derive_geometry(graph), layers)


def _layer(node: Node, nodes: dict[str, Node], target: Target) -> Layer | None:
    match node.operation:
        case Input() | Constant() | Statistic():
            return None
        case Conv() as conv:
            return lower_conv(node, conv, [nodes[name].channels for name in node.inputs], target)
        case Pointwise(function=function):
            return PointwiseLayer(f"pointwise:{function}", pack_constants(node, target))
        case AcrossChannels() as operation:
            return AcrossChannelsLayer.of(node, operation, target)
    return SamplingLayer.of(node, target)


def _without_packed_arrays(node: Node) -> Node:
    operation = replace(node.operation, weights=np.empty(0)) if isinstance(node.operation, Conv) else node.operation
    epilogue = Epilogue(residual=node.epilogue.residual, activation=node.epilogue.activation)
    return replace(node, operation=operation, epilogue=epilogue)
