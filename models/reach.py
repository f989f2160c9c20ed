"""Summarises a graph's axis maps as halo, stride, alignment and offset."""

import math
from fractions import Fraction

from tiler.geometry import AXES, AxisGeometry, Geometry, Span
from tiler.models.graph import Graph
from tiler.models.operations import Statistic
from tiler.models.specialise import SizedGraph, next_size_taken

# Far larger than any receptive field, and a multiple of every usual stride.
_LARGE_SIDE = 2**10 * 3**2 * 5


def derive_geometry(graph: Graph) -> dict[str, Geometry]:
    """Each output's geometry. Image-wide statistics do not count towards the halo."""
    sized = SizedGraph(graph, next_size_taken(graph, (_LARGE_SIDE, _LARGE_SIDE)))
    return {
        output.name: Geometry(*(_axis_geometry(sized, output.node, axis) for axis in AXES)) for output in graph.outputs
    }


def _axis_geometry(graph: SizedGraph, output: str, axis: int) -> AxisGeometry:
    alignment = graph.alignment(axis)
    grid = AxisGeometry(stride=graph.strides[axis][output], alignment=alignment)
    statistics = [name for name, node in graph.nodes.items() if isinstance(node.operation, Statistic)]
    # A resize that is not periodic, as with align_corners, reaches differently at each end of the image.
    is_periodic = all(graph.axis_map(node, axis).is_periodic for node in graph.nodes.values())
    befores, afters = [], []
    for eighth in [4] if is_periodic else range(1, 8):
        start = graph.size[axis] * eighth // 8 // alignment * alignment
        core = Span(start, start + alignment)
        needed = graph.trace(axis, {output: grid.outputs(core)}, statistics).computed.get(graph.image.name, core)
        befores.append(core.start - needed.start)
        afters.append(needed.stop - core.stop)
    halo = max(math.ceil((max(befores) + max(afters)) / 2), 0)
    shift = min(max(0, max(afters) - halo), halo - max(befores))  # the least that covers both sides
    return AxisGeometry(halo, grid.stride, alignment, _offset(graph, output, axis), shift)


def _offset(graph: SizedGraph, output: str, axis: int) -> Fraction:
    strides = graph.strides[axis]
    if strides[output] <= 1 and graph.sizes[output][axis] * strides[output] == graph.size[axis]:
        return Fraction(0)  # an encoder and decoder are trained to land on the input's own pixels
    offsets = {graph.image.name: Fraction(0)}
    for name, node in graph.nodes.items():
        paths = [
            offsets[read] + path.offset * strides[read] for read, path in graph.reads(node, axis) if read in offsets
        ]
        if paths and node.size:
            offsets[name] = min(paths, key=abs)
    return offsets[output]
