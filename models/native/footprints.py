"""Along one axis, what a core needs of every tensor in a stage. Most cores are shifted copies of one another."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from tiler.geometry import Span
from tiler.models.native.layer import Layer
from tiler.models.native.stages import Stage
from tiler.models.specialise import SizedGraph

MAX_KEPT = 128  # a mask cuts cores to any size, and under an uneven resize no core is a copy of another


@dataclass(frozen=True, eq=False)
class Footprint:
    core: Span
    wanted: dict[str, Span]
    computed: dict[str, Span]
    addressed: dict[str, Span]
    shifts: range  # by which the core can move with nothing changing but coordinates


class Footprints:
    def __init__(
        self,
        graph: SizedGraph,
        layers: Mapping[str, Layer],
        stage: Stage,
        axis: int,
        wanted: Callable[[Span], dict[str, Span]],
        window: Callable[[Span], Span] | None,
    ) -> None:
        """`window` is the least that is read of the image for a core."""
        self._graph, self._layers, self._stage, self._axis = graph, layers, stage, axis
        self._wanted, self._window = wanted, window
        self._movable: tuple[Footprint, ...] = ()  # replaced, never changed: other threads may be searching it
        self.of = lru_cache(MAX_KEPT)(self._find)

    def _find(self, core: Span) -> tuple[Footprint, int]:
        """The footprint of this core or of a copy of it, and how far from the copy this core lies."""
        wanted = self._wanted(core)
        for known in self._movable:
            shift = core.start - known.core.start
            if core.size == known.core.size and shift in known.shifts and _sizes(wanted) == _sizes(known.wanted):
                return known, shift
        trace = self._graph.trace(self._axis, wanted, self._stage.given)
        image = self._graph.image.name
        if self._window and image in trace.computed:
            window = self._window(core)
            trace.addressed[image] = trace.addressed[image].hull(window)
            trace.computed[image] = trace.addressed[image].intersect(Span(0, self._graph.size[self._axis]))
        footprint = Footprint(core, wanted, trace.computed, trace.addressed, self._shifts(trace.addressed))
        if footprint.shifts:
            self._movable = (footprint, *self._movable[: MAX_KEPT - 1])
        return footprint, 0

    def _shifts(self, addressed: dict[str, Span]) -> range:
        graph, axis = self._graph, self._axis
        period, before, after = 1, Fraction(graph.size[axis]), Fraction(graph.size[axis])
        for name, span in addressed.items():
            if graph.is_vector(name):
                continue
            stride = graph.strides[axis][name]
            if name not in self._stage.given:
                if not graph.axis_map(graph.nodes[name], axis).is_periodic:
                    return range(0)
                period = math.lcm(period, (stride * self._layers[name].period[axis]).numerator)
            period = math.lcm(period, stride.numerator)
            before, after = min(before, span.start * stride), min(after, (graph.sizes[name][axis] - span.stop) * stride)
        return (
            range(-(before // period) * period, math.floor(after) + 1, period) if min(before, after) >= 0 else range(0)
        )


def _sizes(spans: dict[str, Span]) -> dict[str, int]:
    return {name: span.size for name, span in spans.items()}
