"""One stage as a pass that the planner can cost and the run loop can drive."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from tiler.geometry import AXES, AxisGeometry, Box, Size, Span, round_up
from tiler.models.executor import Head, Job, extent_of, owned, work_of
from tiler.models.native.footprints import Footprint, Footprints
from tiler.models.native.layer import Layer
from tiler.models.native.layout import Stream
from tiler.models.native.rings import Arena
from tiler.models.native.stages import Stage
from tiler.models.specialise import SizedGraph

MAX_CORE_ROWS = 4096  # a program lists its steps, so it grows with the height
MAX_PROGRAMS = 6  # that a worker keeps. A row of cores needs three: its two ends, and all between
STRIPE_COLUMNS = 1024
MAX_AMPLIFICATION = 1.06
WIDENED_BYTES = 96 << 20
READ_FLOATS = 256 << 10  # per read or write: enough that Python's share is small, and few enough to stay cached
MAX_BLOCK_ROWS = 64
_COST_PER_THREAD = 1e8  # about a millisecond
_COST_PER_MOVED_FLOAT = 20
_WHOLE = 1 << 40


class StreamPass:
    batch = 1

    def __init__(
        self, graph: SizedGraph, layers: Mapping[str, Layer], stage: Stage, heads: Sequence[Head], job: Job, lanes: int
    ) -> None:
        """`heads` is empty except in the last pass."""
        self._graph, self._layers, self._job, self._lanes = graph, layers, job, lanes
        self.stage = stage
        sources = [graph.nodes[name].inputs[0] for name in stage.statistics]
        self._targets: dict[str, tuple[int, ...]] = {name: graph.sizes[name] for name in (*sources, *stage.written)}
        if heads:
            self._targets = {output.node: head.shape for output, head in zip(graph.outputs, heads, strict=True)}
        self._grids = {
            name: [AxisGeometry(stride=graph.strides[axis][name]) for axis in AXES] for name in self._targets
        }
        self.extent = self._extent(0), self._extent(1)
        self.alignment = graph.alignment(0), graph.alignment(1)
        self._heads = heads
        self._footprints = [
            Footprints(
                graph,
                layers,
                stage,
                axis,
                partial(self.wanted, axis),
                partial(self._window, axis) if job.halo and heads else None,
            )
            for axis in AXES
        ]
        whole = self._footprints[0].of(Span(0, self.extent[0]))[0].computed
        self._computed = [name for name in whole if name not in stage.given and not graph.is_vector(name)]
        self._costs = np.array([layers[name].cost for name in self._computed])

    @cached_property
    def preferred_core(self) -> Size:
        """Stripes widen while much of their work is repeated in the halo and their rings stay modest."""
        columns = round_up(STRIPE_COLUMNS, self.alignment[1])
        rows = Span(0, min(round_up(STRIPE_COLUMNS, self.alignment[0]), self.extent[0]))
        untiled = work_of(self, Box(rows, Span(0, self.extent[1]))) / self.extent[1]
        while columns < self.extent[1]:
            stripe = Box(rows, Span(columns, 2 * columns) if self.extent[1] > 2 * columns else Span(0, columns))
            is_efficient = work_of(self, stripe) <= MAX_AMPLIFICATION * untiled * columns
            if is_efficient or 2 * self.worker_bytes(stripe) > WIDENED_BYTES:
                break
            columns *= 2
        return MAX_CORE_ROWS, columns

    @property
    def smallest_share(self) -> int:
        graph, moved = self._graph, (*self.stage.given, *self.stage.written)
        floats = sum(
            math.prod(graph.sizes[name]) * graph.nodes[name].channels for name in moved if not graph.is_vector(name)
        )
        cost = work_of(self, Box.of(self.extent)) + _COST_PER_MOVED_FLOAT * floats
        return math.ceil(_COST_PER_THREAD * math.prod(self.extent) / max(cost, 1))

    @cached_property
    def stream(self) -> Stream:
        block_rows = {name: self._block_rows(name) for name in (*self.stage.given, *self.stage.written)}
        return Stream(self._graph, self._layers, self.stage, block_rows, self._lanes)

    def footprint(self, axis: int, core: Span) -> tuple[Footprint, int]:
        return self._footprints[axis].of(core)

    def reads(self, axis: int, core: Span) -> list[Span]:
        footprint, shift = self.footprint(axis, core)
        image = self._graph.image.name
        if image not in footprint.computed:
            return []
        span = footprint.computed[image]
        return [block.shifted(shift) for block in span.cut(self.stream.block_rows[image] if axis == 0 else _WHOLE)]

    def work(self, axis: int, core: Span) -> np.ndarray:
        computed = self.footprint(axis, core)[0].computed
        sizes = np.array([computed[name].size for name in self._computed], float)
        return sizes * self._costs if axis == 0 else sizes

    def worker_bytes(self, core: Box) -> int:
        rows, columns = (self.footprint(axis, core[axis])[0] for axis in AXES)
        layout = self.stream.lay_out(rows, columns)
        programs = min(math.prod(min(math.ceil(self.extent[a] / core[a].size), 3) for a in AXES), MAX_PROGRAMS)
        return Arena.resident_bytes(layout.buffer_floats) + (programs + 1) * layout.program_bytes

    def write_rows(self, core: Size) -> int:
        heights = (self.stream.block_rows[name] * self._graph.strides[0][name] for name in self.stage.written)
        return min(math.ceil(max(heights, default=0)), core[0])

    def _extent(self, axis: int) -> int:
        """Up to where every target still has pixels, so that each core has a part of each."""
        return min(extent_of(self._grids[name][axis], size[axis]) for name, size in self._targets.items())

    def wanted(self, axis: int, core: Span) -> dict[str, Span]:
        return {
            name: owned(self._grids[name][axis], core, self.extent[axis], size[axis])
            for name, size in self._targets.items()
        }

    def _window(self, axis: int, core: Span) -> Span:
        assert self._job.halo
        geometry = self._heads[0].geometry[axis]
        return core.shifted(geometry.shift).grown(self._job.halo[axis])

    def _block_rows(self, name: str) -> int:
        if self._graph.is_vector(name):
            return 1
        if core := self._job.core:
            pixels = math.prod(core[axis] / self._graph.strides[axis][name] for axis in AXES)
            if name == self._graph.image.name or pixels * self._graph.nodes[name].channels <= READ_FLOATS:
                return _WHOLE
        columns = min(self._graph.sizes[name][1], STRIPE_COLUMNS / float(self._graph.strides[1][name]))
        rows = READ_FLOATS / (columns * self._graph.nodes[name].channels)
        return min(max(2 * int(rows / 2), 2), MAX_BLOCK_ROWS)
