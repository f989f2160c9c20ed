"""The steps and rings for one core. This is arithmetic only, so the planner can ask what a core would cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tiler.geometry import Box, Span, round_up
from tiler.models.native.footprints import Footprint
from tiler.models.native.layer import Layer
from tiler.models.native.rings import Ring, pixel_step, ring_rows
from tiler.models.native.schedule import Need, Task, schedule
from tiler.models.native.stages import Stage
from tiler.models.specialise import SizedGraph

MAX_ROWS_PER_STEP = 32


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
    def zero_floats(self) -> int:
        return max(ring.zero_floats for ring in self.rings.values())


@dataclass(frozen=True)
class Stream:
    """A stage, with all that is needed to lay it out."""

    graph: SizedGraph
    layers: Mapping[str, Layer]
    stage: Stage
    block_rows: Mapping[str, int]  # for each tensor that is read or written, how many rows at once
    lanes: int

    def lay_out(self, rows: Footprint, columns: Footprint) -> Layout:
        boxes = {name: Box(span, columns.computed[name]) for name, span in rows.computed.items()}
        numbers = {name: number for number, name in enumerate(boxes)}
        actions = [("read" if name in self.stage.given else "compute", name, box) for name, box in boxes.items()]
        accumulated = {self.graph.nodes[name].inputs[0] for name in self.stage.statistics}
        for name, span in rows.wanted.items():
            box = Box(span, columns.wanted[name])
            actions += [("accumulate", name, box)] * (name in accumulated)
            actions += [("write", name, box)] * (name in self.stage.written)
        heights = [self._rows_per_step(*action) for action in actions]
        tasks = [self._task(*action, height, boxes, numbers) for action, height in zip(actions, heights, strict=True)]
        positions, depths = schedule(tasks)
        steps = [
            Steps(action, name, box.columns, height, task.edges, places)
            for (action, name, box), height, task, places in zip(actions, heights, tasks, positions, strict=True)
        ]
        layers = {name: self.layers[name] for name in boxes if name not in self.stage.given}
        overreach = dict.fromkeys(boxes, 0)
        for name, layer in layers.items():
            for operand in self.graph.nodes[name].inputs:
                overreach[operand] = max(overreach[operand], layer.overreach)
        rings = {
            name: self._ring(name, box, Box(rows.addressed[name], columns.addressed[name]), depth, overreach[name])
            for (name, box), depth in zip(boxes.items(), depths, strict=False)
        }
        return Layout(steps, rings, max((layer.scratch_floats for layer in layers.values()), default=0))

    def _rows_per_step(self, action: str, name: str, box: Box) -> int:
        if action != "compute":
            return 2 if action == "accumulate" else self.block_rows[name]
        layer = self.layers[name]
        rows = min(math.ceil(layer.pixels_per_step / box.columns.size), MAX_ROWS_PER_STEP)
        return round_up(rows, max(layer.period[0], 2))

    def _task(
        self, action: str, name: str, box: Box, height: int, boxes: dict[str, Box], numbers: dict[str, int]
    ) -> Task:
        start, stop = box.rows
        edges = np.arange(start - start % height, stop + height, height)
        edges[0], edges[-1] = start, stop
        task = Task(edges, self.graph.sizes[name][0], is_write=action in ("accumulate", "write"))
        if task.is_write:
            task.needs.append(Need(numbers[name], edges[:-1], edges[1:]))
        for operand, axis_map in self.graph.reads(self.graph.nodes[name], 0) if action == "compute" else []:
            (starts, stops), (first, end) = axis_map.needs(edges[:-1], edges[1:]), boxes[operand].rows
            starts = np.minimum(np.maximum(starts, first), end - 1)
            stops = np.maximum(np.minimum(stops, end), starts + 1)
            # Reflection reads rows backwards.
            task.needs.append(
                Need(numbers[operand], np.minimum.accumulate(starts[::-1])[::-1], np.maximum.accumulate(stops))
            )
        return task

    def _ring(self, name: str, computed: Box, addressed: Box, alive: int, overreach: int) -> Ring:
        channels = self.graph.nodes[name].channels
        step = channels if name in self.block_rows else pixel_step(channels, self.lanes)  # files have no gaps
        return Ring(
            computed,
            addressed,
            channels,
            step,
            *ring_rows(computed.rows, alive, self.block_rows.get(name, 1)),
            overreach,
        )
