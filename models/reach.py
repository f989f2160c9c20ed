"""Summarises a graph's axis maps as halo, stride, alignment and offset."""

import contextlib
import itertools
import math
from fractions import Fraction

from tiler import limits
from tiler.errors import GeometryError, ModelError
from tiler.geometry import AXES, AxisGeometry, Geometry, Span
from tiler.models.axis_maps import Padding
from tiler.models.graph import Graph
from tiler.models.operations import Statistic
from tiler.models.specialise import SizedGraph, next_size_taken

# Far larger than any receptive field, and a multiple of every usual stride.
LARGE_SIDE = 2**10 * 3**2 * 5
_MAX_REMAINDERS = 64


def at_large_size(graph: Graph) -> SizedGraph:
    sized = SizedGraph(graph, next_size_taken(graph, (LARGE_SIDE, LARGE_SIDE)))
    _require_plausible_scales(sized)
    return sized


def _require_plausible_scales(graph: SizedGraph) -> None:
    """Those of several layers multiply."""
    for name, stride in (entry for strides in graph.strides for entry in strides.items()):
        if not Fraction(1, limits.UPSCALING) <= stride <= limits.REACH:
            raise ModelError(
                f"The model has a stride of {stride} pixels at {graph.nodes[name].label}, and the limits are "
                f"1/{limits.UPSCALING} and {limits.REACH:,}. Check that it is intact, or export it again."
            )


def derive_geometry(graph: Graph) -> dict[str, Geometry]:
    """Each output's geometry. Image-wide statistics do not count towards the halo."""
    samples = _at_large_sizes(graph)
    return {
        output.name: Geometry(*(_axis_geometry(samples, output.node, axis) for axis in AXES))
        for output in graph.outputs
    }


def widest_layer(graph: Graph) -> tuple[str, Fraction] | None:
    """The label of the layer that adds the most to the halo, and how many image pixels it adds."""
    sized, added = at_large_size(graph), []
    for node, axis in itertools.product(sized.nodes.values(), AXES):
        if node.size and node.inputs and node.inputs[0] in sized.strides[axis]:
            axis_map, middle = sized.axis_map(node, axis), sized.sizes[node.name][axis] // 2
            start, stop = map(int, axis_map.needs(middle, middle + 1))
            if (extra := stop - start - math.ceil(axis_map.step)) > 0:
                added.append((node.label, extra * sized.strides[axis][node.inputs[0]] / 2))
    return max(added, key=lambda layer: layer[1], default=None)


def _at_large_sizes(graph: Graph) -> list[SizedGraph]:
    """At each remainder of the alignment, since "same" padding and resizing to a skip connection depend on it."""
    samples = [at_large_size(graph)]
    period = min(max(map(samples[0].alignment, AXES)), _MAX_REMAINDERS)
    with contextlib.suppress(GeometryError):  # there may be no larger size
        while min(samples[-1].size) + 1 < min(samples[0].size) + period:
            rows, columns = samples[-1].size
            samples.append(SizedGraph(graph, next_size_taken(graph, (rows + 1, columns + 1))))
    return samples


def _axis_geometry(samples: list[SizedGraph], output: str, axis: int) -> AxisGeometry:
    grid = AxisGeometry(stride=samples[0].strides[axis][output], alignment=samples[0].alignment(axis))
    befores, afters = [], []
    for graph in samples:
        statistics = [name for name, node in graph.nodes.items() if isinstance(node.operation, Statistic)]
        for core in _telling_cores(graph, output, axis, grid):
            outputs = grid.outputs(core).intersect(Span(0, graph.sizes[output][axis]))
            needed = graph.trace(axis, {output: outputs}, statistics).computed.get(graph.image.name, core)
            befores.append(core.start - needed.start)
            afters.append(needed.stop - core.stop)
    halo = max(math.ceil((max(befores) + max(afters)) / 2), 0)
    shift = min(max(0, max(afters) - halo), halo - max(befores))  # the least that covers both sides
    return AxisGeometry(halo, grid.stride, grid.alignment, _offset(samples[0], output, axis), shift)


def _telling_cores(graph: SizedGraph, output: str, axis: int, grid: AxisGeometry) -> list[Span]:
    """Those among which is the one that reaches furthest."""
    maps = [graph.axis_map(node, axis) for node in graph.nodes.values()]
    places = [1 / 2]
    if not all(axis_map.is_periodic for axis_map in maps):  # as with align_corners, it drifts along the image
        places += [1 / 512, 511 / 512]
    if {axis_map.mode for axis_map in maps if isinstance(axis_map, Padding)} & {"edge", "reflect"}:
        places += [0, 1]  # padding folds back into the image
    last = (graph.sizes[output][axis] - 1) * grid.stride // grid.alignment
    return [Span(0, grid.alignment).shifted(round(place * last) * grid.alignment) for place in places]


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
