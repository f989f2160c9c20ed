"""A layout bound to memory: lists of kernel calls, with reads and writes between them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tiler.geometry import Box, Span
from tiler.models.native import abi
from tiler.models.native.layer import Site
from tiler.models.native.layout import Layout, Steps, Stream
from tiler.models.native.library import DRIVER, KernelFunction
from tiler.models.native.rings import Arena
from tiler.models.native.statistics import Totals

Transfer = Callable[[str, Box, np.ndarray], None]


class _Pause(NamedTuple):
    """A read or a write, once so many kernel calls have run."""

    calls: int
    is_read: bool
    tensor: str
    box: Box
    pixels: np.ndarray


class Program:
    def __init__(
        self, stream: Stream, layout: Layout, kernels: Mapping[str, int], arena: Arena, totals: Totals
    ) -> None:
        self._stream, self._kernels, self._totals = stream, kernels, totals
        self._kept: list[Any] = []
        (scratch, *buffers), zeros = arena.lend(layout.buffer_floats, layout.zero_floats)
        self._scratch = abi.address_of(scratch, self._kept)
        self._kept += [*buffers, zeros]
        self._views, slots = {}, {}
        for (name, ring), buffer in zip(layout.rings.items(), buffers, strict=True):
            view = ring.view(buffer, zeros)
            self._views[name], slots[name] = (
                view._replace(rows=abi.address_of(view.rows, self._kept)),
                ring.slots(buffer),
            )
        self._vector_rows = {
            name: layout.rings[name].pixels(slots[name], Box.of((1, 1)))
            for name in slots
            if stream.graph.is_vector(name)
        }
        self._padding = [part for name, ring in layout.rings.items() for part in ring.padding(slots[name])]
        self._calls, positions = self._ordered_calls(layout.steps)
        self._calls_address = self._calls.ctypes.data
        pauses = []
        for steps in layout.steps:
            if steps.action in ("read", "write"):
                name, edges = steps.tensor, steps.edges.tolist()
                counts = np.searchsorted(positions, steps.positions).tolist()
                for position, count, start, stop in zip(
                    steps.positions.tolist(), counts, edges, edges[1:], strict=False
                ):
                    box = Box(Span(start, stop), steps.columns)
                    pixels = layout.rings[name].pixels(slots[name], box)
                    pauses.append((position, _Pause(count, steps.action == "read", name, box, pixels)))
        self._pauses = [pause for _, pause in sorted(pauses)]
        self._drive = KernelFunction(kernels[DRIVER])

    def run(self, read: Transfer, write: Transfer) -> None:
        for columns in self._padding:
            columns.fill(0)
        done = 0
        for calls, is_read, tensor, box, pixels in self._pauses:
            if calls > done:
                self._drive(self._calls_address, done, calls)
                done = calls
            (read if is_read else write)(tensor, box, pixels)
        self._drive(self._calls_address, done, len(self._calls))

    def _ordered_calls(self, all_steps: list[Steps]) -> tuple[np.ndarray, np.ndarray]:
        """An abi.Step for each call, and its position in the schedule."""
        tables = [np.empty((0, 1 + len(abi.Step._fields)), np.int64)]
        for steps in all_steps:
            for kernel, record in self._records(steps):
                table = np.empty((len(steps.positions), tables[0].shape[1]), np.int64)
                columns: tuple[Any, ...] = (
                    steps.positions,
                    self._kernels[kernel],
                    abi.address_of([record], self._kept),
                    steps.edges[:-1],
                    steps.edges[1:],
                )
                for index, column in enumerate(columns):
                    table[:, index] = column
                tables.append(table)
        calls = np.concatenate(tables)
        order = np.argsort(calls[:, 0], kind="stable")
        return np.ascontiguousarray(calls[order, 1:]), calls[order, 0]

    def _records(self, steps: Steps) -> list[tuple[str, Any]]:
        if steps.action == "accumulate":
            return self._totals.calls(steps.tensor, self._views[steps.tensor], steps.columns)
        if steps.action != "compute":
            return []
        rows = Span(int(steps.edges[0]), int(steps.edges[-1]))

        def view(name: str) -> abi.View:
            if name in self._vector_rows and steps.tensor not in self._vector_rows:
                return abi.View(abi.Table(np.full(rows.size, self._vector_rows[name].ctypes.data), rows.start), 0, 0)
            return self._views[name]

        graph, layer = self._stream.graph, self._stream.layers[steps.tensor]
        site = Site(
            graph, graph.nodes[steps.tensor], Box(rows, steps.columns), steps.rows_per_step, view, self._scratch
        )
        return [(layer.kernel, record) for record in layer.calls(site)]
