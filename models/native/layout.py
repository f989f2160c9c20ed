"""The steps and rings for one core. This is arithmetic only, so the planner can ask what a core would cost."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tiler.geometry import Box, Span, round_up
from tiler.models.native.footprints import Footprint
from tiler.models.native.layer import Layer
from tiler.models.native.rings import Ring, pixel_step, ring_rows
from tiler.models.native.schedule import Need, Schedule, Task, schedule
from tiler.models.native.stages import Stage
from tiler.models.specialise import SizedGraph

MAX_ROWS_PER_STEP = 32
_STEP_BYTES = 64, 640
_LAYER_BYTES = 4096


@dataclass(frozen=True)
class Steps:
    """What one task does, and when."""

    action: str  # "read", "compute", "accumulate" or "write"
    tensor: str
    columns: Span
    rows_per_step: int
    edges: np.ndarray
    positions: np.ndarray


@dataclass(frozen=True)
class Layout:
    steps: list[Steps]
    rings: dict[str, Ring]
    scratch_floats: int

    @property
    def buffer_floats(self) -> list[int]:
        return [self.scratch_floats, *(ring.floats for ring in self.rings.values())]

    @property
    def program_bytes(self) -> int:
        """Of its tables: a row for each call, Python objects for each read and write, and each ring's row pointers."""
        steps = (len(one.positions) * _STEP_BYTES[one.action in ("read", "write")] for one in self.steps)
        return sum(steps) + sum(_LAYER_BYTES + 8 * ring.addressed.rows.size for ring in self.rings.values())

    @property
    def zero_floats(self) -> int:
        return max(ring.zero_floats for ring in self.rings.values())


class _Action(NamedTuple):
    kind: str
    tensor: str
    rows_per_step: int


class Stream:
    """A stage, with all that is needed to lay it out."""

    def __init__(
        self, graph: SizedGraph, layers: Mapping[str, Layer], stage: Stage, block_rows: Mapping[str, int], lanes: int
    ) -> None:
        """`block_rows` gives, for each tensor that is read or written, how many rows go at once."""
        self.graph, self.layers, self.block_rows = graph, layers, block_rows
        self._stage, self._lanes = stage, lanes
        self._accumulated = {graph.nodes[name].inputs[0] for name in stage.statistics}
        self._scheduled = lru_cache(maxsize=4)(self._schedule)  # the cores of one row share their steps

    def lay_out(self, rows: Footprint, columns: Footprint) -> Layout:
        actions = tuple(self._actions(columns))
        tasks, (positions, depths) = self._scheduled(rows, actions)
        steps = [
            Steps(kind, name, (columns.wanted if task.is_write else columns.computed)[name], height, task.edges, places)
            for (kind, name, height), task, places in zip(actions, tasks, positions, strict=True)
        ]
        layers = {name: self.layers[name] for name in rows.computed if name not in self._stage.given}
        overreach = dict.fromkeys(rows.computed, 0)
        for name, layer in layers.items():
            for operand in self.graph.nodes[name].inputs:
                overreach[operand] = max(overreach[operand], layer.overreach)
        rings = {
            name: self._ring(name, rows, columns, depth, overreach[name])
            for name, depth in zip(rows.computed, depths, strict=False)
        }
        return Layout(steps, rings, max((layer.scratch_floats for layer in layers.values()), default=0))

    def _actions(self, columns: Footprint) -> Iterator[_Action]:
        """First the one that makes each tensor, in order."""
        for name in columns.computed:
            if name in self._stage.given:
                yield _Action("read", name, self.block_rows[name])
            else:
                layer, width = self.layers[name], columns.core.size / self.graph.strides[1].get(name, 1)
                rows = min(math.ceil(layer.pixels_per_step / width), MAX_ROWS_PER_STEP)
                yield _Action("compute", name, round_up(rows, max(layer.period[0], 2)))
        for name in columns.wanted:
            if name in self._accumulated:
                yield _Action("accumulate", name, 2)
            if name in self._stage.written:
                yield _Action("write", name, self.block_rows[name])

    def _schedule(self, rows: Footprint, actions: tuple[_Action, ...]) -> tuple[list[Task], Schedule]:
        numbers = {name: number for number, name in enumerate(rows.computed)}
        tasks = [self._task(action, rows, numbers) for action in actions]
        return tasks, schedule(tasks)

    def _task(self, action: _Action, rows: Footprint, numbers: dict[str, int]) -> Task:
        kind, name, height = action
        is_write = kind in ("accumulate", "write")
        start, stop = (rows.wanted if is_write else rows.computed)[name]
        origin = self.layers[name].row_origin if kind == "compute" else 0
        edges = np.arange(start - (start - origin) % height, stop + height, height)
        edges[0], edges[-1] = start, stop
        needs = [Need(numbers[name], edges[:-1], edges[1:])] if is_write else []
        for operand, axis_map in self.graph.reads(self.graph.nodes[name], 0) if kind == "compute" else []:
            (starts, stops), (first, end) = axis_map.needs(edges[:-1], edges[1:]), rows.computed[operand]
            starts = np.minimum(np.maximum(starts, first), end - 1)
            stops = np.maximum(np.minimum(stops, end), starts + 1)
            # Reflection reads rows backwards.
            starts, stops = np.minimum.accumulate(starts[::-1])[::-1], np.maximum.accumulate(stops)
            needs.append(Need(numbers[operand], starts, stops))
        return Task(edges, self.graph.sizes[name][0], needs, is_write)

    def _ring(self, name: str, rows: Footprint, columns: Footprint, alive: int, overreach: int) -> Ring:
        computed = Box(rows.computed[name], columns.computed[name])
        addressed = Box(rows.addressed[name], columns.addressed[name])
        channels = self.graph.nodes[name].channels
        step = channels if name in self.block_rows else pixel_step(channels, self._lanes)  # files have no gaps
        depth, first_row = ring_rows(computed.rows, alive, self.block_rows.get(name, 1))
        return Ring(computed, addressed, channels, step, depth, first_row, overreach)
