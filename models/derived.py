"""Models that a framework runs window by window, with the geometry that their graph gives."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from tiler.errors import GeometryError, NotLocalError
from tiler.geometry import AXES, AXIS_NAMES, AxisGeometry, Geometry, Size, Span, round_up
from tiler.models.executor import Head, Job
from tiler.models.graph import Graph
from tiler.models.graph_model import specialise
from tiler.models.operations import Constant, Input, Pad, Statistic
from tiler.models.reach import LARGE_SIDE, derive_geometry
from tiler.models.specialise import SizedGraph, next_size_taken

_MAX_PERIOD = 256
_SMALL_SIDE = 192


@dataclass(frozen=True)
class Derived:
    graph: Graph
    geometries: dict[str, Geometry]  # by head
    holds: Callable[[Size], bool]  # whether the graph describes the model at that size

    @classmethod
    def of(cls, graph: Graph, holds: Callable[[Size], bool] = lambda size: True) -> "Derived":
        return cls(graph, derive_geometry(graph), holds)

    @property
    def layout(self) -> str:
        """Of the model's input."""
        return cast(Input, self.graph.image.operation).layout

    @cached_property
    def least_window(self) -> Size:
        """In a smaller one a map may shrink to a single pixel, which an export treats as a case of its own."""
        smallest, geometries = next_size_taken(self.graph, (1, 1)), self.geometries.values()
        rows, columns = (max(max(2 * g[a].halo, smallest[a]) + 2 * g[a].alignment for g in geometries) for a in AXES)
        return rows, columns

    def at(self, size: Size) -> SizedGraph:
        return SizedGraph(self.graph, size)

    def small_like(self, sized: SizedGraph) -> SizedGraph:
        """A cheaper size to probe, unless the model may take only this one."""
        small = next_size_taken(self.graph, (min(sized.size[0], _SMALL_SIDE), min(sized.size[1], _SMALL_SIDE)))
        return self.at(small) if self.holds(small) and sized.size != self.graph.declared_size else sized

    def specialised(self, job: Job) -> tuple[SizedGraph, list[Head]]:
        """Each head's geometry is one on which windows give what the whole image gives."""
        sized, heads = specialise(self.graph, self.geometries, job)
        if job.is_one_window:
            return sized, heads
        for reason in _reasons_against_windows(sized):
            raise NotLocalError(
                f"{reason}, so windows would not give what the whole image gives. Only the native executor runs that "
                "exactly: let the model run there, or accept seams with blend=."
            )
        rows, columns = (self._period(sized, axis) for axis in AXES)
        large = self.at((_lengthened(sized.size[0], rows), _lengthened(sized.size[1], columns)))
        for index, (head, output) in enumerate(zip(heads, sized.outputs, strict=True)):
            grids = replace(head.geometry.rows, alignment=rows), replace(head.geometry.columns, alignment=columns)
            heads[index] = replace(head, geometry=Geometry(*(_widened(large, output.node, a, grids[a]) for a in AXES)))
        return sized, heads

    def _period(self, sized: SizedGraph, axis: int) -> int:
        """The least step in a window's length that changes nothing else, such as a padding up to a multiple."""
        alignment, length = sized.alignment(axis), sized.size[axis]
        for period in range(alignment, max(_MAX_PERIOD, alignment) + 1, alignment):
            most = (length - self.least_window[axis]) // period
            lengths = {length - steps * period for steps in (1, 2, 3, most // 2, most) if 0 < steps <= most}
            if self._is_alike(sized, axis, _lengthened(length, period)) and all(
                self._is_alike(sized, axis, other) and self.holds(_with(sized.size, axis, other)) for other in lengths
            ):
                return period
        raise NotLocalError(
            f"What the model does depends on the number of {AXIS_NAMES[axis]}, so windows would not give what the "
            "whole image gives. Let it run on the native executor, or accept seams with blend=."
        )

    def _is_alike(self, sized: SizedGraph, axis: int, length: int) -> bool:
        size = _with(sized.size, axis, length)
        try:
            is_taken = next_size_taken(self.graph, size) == size
        except GeometryError:
            return False
        return is_taken and _outline(self.at(size), axis) == _outline(sized, axis)


def activation_bytes(sized: SizedGraph) -> int:
    """For each pixel of a window: the most that is alive at once, in float32."""
    area = math.prod(sized.size)
    alive, most = {output.node for output in sized.outputs}, 0
    for name, node in reversed(sized.nodes.items()):
        alive.update(node.operands)
        most = max(most, sum(math.prod(sized.sizes[tensor]) * sized.nodes[tensor].channels for tensor in alive))
        alive.discard(name)
    return math.ceil(4 * most / area)


def _reasons_against_windows(sized: SizedGraph) -> Iterator[str]:
    for node in sized.nodes.values():
        if isinstance(node.operation, Statistic):
            yield f"{node.label} takes a statistic of the whole image"
        elif isinstance(node.operation, Constant) and node.operation.is_of_size:
            yield f"{node.label} mixes the image's size into its pixels"
        elif isinstance(node.operation, Pad) and node.operation.mode == "wrap":
            yield f"{node.label} pads each side of the image with the other"
        elif not all(sized.axis_map(node, axis).is_periodic for axis in AXES):
            yield "{} samples each part of a {}x{} image differently".format(node.label, *sized.size)


def _with(size: Size, axis: int, length: int) -> Size:
    return (length, size[1]) if axis == 0 else (size[0], length)


def _lengthened(length: int, period: int) -> int:
    """So that the middle is far from both ends."""
    return length + round_up(LARGE_SIDE, period)


def _outline(sized: SizedGraph, axis: int) -> list[Any]:
    """Where each map begins and ends, relative to the ends of the image."""
    return [
        (sized.axis_map(sized.nodes[name], axis).offset, sized.sizes[name][axis] * stride - sized.size[axis])
        for name, stride in sized.strides[axis].items()
    ]


def _widened(large: SizedGraph, output: str, axis: int, grid: AxisGeometry) -> AxisGeometry:
    """A window must hold what the core needs of every map, and a crop makes a map end before the window does."""
    length, outputs = large.size[axis], Span(0, large.sizes[output][axis])

    def margins(place: int) -> tuple[int, int]:
        """Before and after the core that holds that pixel."""
        core = Span(0, grid.alignment).shifted(place - place % grid.alignment)
        reach = grid.reach(core)
        for name, needed in large.trace(axis, {output: grid.outputs(core).intersect(outputs)}).computed.items():
            if stride := large.strides[axis].get(name):
                left_over = large.sizes[name][axis] - needed.stop
                reach = reach.hull(Span(math.floor(needed.start * stride), math.ceil(length - left_over * stride)))
        return core.start - reach.start, reach.stop - core.stop

    first, middle, last = map(margins, (0, length // 2, math.floor((outputs.stop - 1) * grid.stride)))
    before, after = max(middle[0], last[0]), max(first[1], middle[1])
    halo = math.ceil((before + after) / 2)
    return replace(grid, halo=halo, shift=after - halo)
