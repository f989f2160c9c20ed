"""The executor for `blend="gaussian"`, `"cosine"` and `"mean"`. A core is a stripe, which many windows cover."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from tiler.errors import GeometryError, OptionError
from tiler.geometry import AXES, AxisGeometry, Box, Geometry, Size, Span, describe_pair
from tiler.models.blending.chips import Chips, batch_of, chip_bytes
from tiler.models.blending.mergers import WRITE_ROWS, Heaviest, Placements, WeightedMean
from tiler.models.blending.placement import Placement, ResultPlacement
from tiler.models.blending.weights import window_weights
from tiler.models.executor import Head, Read, Style, Wanted, Worker, Write, extent_of, owned
from tiler.models.windows import Infer, checked_result, infer_windows

Overlap = tuple[int | float, int | float]  # each is pixels, or a fraction of the window

# The windows on a stripe's edge are run for both of its neighbours, so a stripe should span many.
_STRIPE_WINDOWS = 64, 16
_LEAST_STRIPE = 2048


class BlendExecutor:
    """Its own only pass."""

    batch = 1  # windows are batched within a core

    def __init__(self, chips: Chips, mode: str, window: Size, overlap: Overlap) -> None:
        self._chips, self.mode, self.window = chips, mode, window
        self.chip = chip = chips.taking(window)
        self.size, self.bands = chips.job.shape[:2], chips.job.shape[2]
        self.input_dtype, self.weight_bytes = chip.input_dtype, chip.weight_bytes
        self.scratch_bytes = chip.scratch_bytes * chips.job.threads
        self.windows = [Placement(self.size[a], window[a], _step(window[a], overlap[a])) for a in AXES]
        self.placements = {head.name: self._placements(head) for head in chip.heads}
        self.heads = [self._on_image(head) for head in chip.heads]
        rows, columns = (min(self.size[a], *(extent_of(h.geometry[a], h.shape[a]) for h in self.heads)) for a in AXES)
        self.extent = rows, columns
        rows, columns = (math.lcm(*(head.geometry[axis].alignment for head in self.heads)) for axis in AXES)
        self.alignment = rows, columns
        rows, columns = (max(_STRIPE_WINDOWS[axis] * window[axis], _LEAST_STRIPE) for axis in AXES)
        self.preferred_core = rows, columns
        self.smallest_share = max(2 * math.prod(window), *(sweep.smallest_share for sweep in chip.passes))

    @property
    def passes(self) -> list[BlendExecutor]:
        return [self]

    @property
    def style(self) -> Style:
        rows, columns = (windows.window - windows.step for windows in self.windows)
        description = (
            f'approximate: blend="{self.mode}", window {describe_pair(self.window)}, '
            + f"overlap {describe_pair((rows, columns))} px"
            + "; windows that start between two outputs are moved to the earlier one" * self._is_off_grid()
        )
        return Style(description, overlapping_window=self.window)

    def touching(self, axis: int, core: Span) -> range:
        """The windows that a core needs."""
        spans = (self.placements[head.name][axis].touching(self.outputs(head, axis, core)) for head in self.heads)
        return range(*reduce(Span.hull, spans))

    def outputs(self, head: Head, axis: int, core: Span) -> Span:
        return owned(head.geometry[axis], core, self.extent[axis], head.shape[axis])

    def reads(self, axis: int, core: Span) -> list[Span]:
        return [self.windows[axis].read(index) for index in self.touching(axis, core)]

    def work(self, axis: int, core: Span) -> np.ndarray:
        return np.array([len(self.touching(axis, core)) * self.window[axis]], float)

    def worker_bytes(self, core: Box) -> int:
        return chip_bytes(self.chip, self.bands) + sum(
            WeightedMean.held_bytes(head, self.placements[head.name], self.outputs(head, 1, core.columns).size)
            for head in self.heads
        )

    def write_rows(self, core: Size) -> int:
        heights = (self.window[0] if h.returns == "labels" else WRITE_ROWS * h.geometry.stride[0] for h in self.heads)
        return min(math.ceil(max(heights)), self.window[0], core[0])

    def trial_bytes(self, core: Size | None) -> int:
        return self.chip.trial_bytes(None)

    def check_seams(self, core: Size, read: Read) -> None:
        """Blending leaves no seams to measure."""

    @contextmanager
    def session(self, scratch: Path | None) -> Iterator[_Session]:
        with self._chips.opened(self.chip, scratch) as infer:
            yield _Session(self, infer)

    def _placements(self, head: Head) -> Placements:
        down, across = (ResultPlacement(self.windows[a], head.shape[a], head.geometry[a].stride) for a in AXES)
        for placement in down, across:
            covered = math.floor(placement.length * placement.stride)
            if min(placement.windows.step, placement.windows.last_start) > covered:
                raise OptionError(
                    f"The overlap leaves gaps: the output for a window of {placement.windows.window} covers only "
                    f"{covered} px. Pass overlap={placement.windows.window - covered} or more."
                )
            if placement.size < 1:
                raise GeometryError(
                    f"The model gives no output for {self.size[0]}x{self.size[1]} pixels. Pass a larger image."
                )
        return down, across

    def _on_image(self, head: Head) -> Head:
        placements = self.placements[head.name]
        grids = (
            AxisGeometry(
                halo=placement.windows.window - 1,
                stride=grid.stride,
                alignment=grid.stride.numerator,
                offset=grid.offset + placement.margin * grid.stride - placement.windows.margin,
            )
            for grid, placement in zip(head.geometry, placements, strict=True)
        )
        shape = (*(placement.size for placement in placements), *head.shape[2:])
        return replace(head, shape=shape, geometry=Geometry(*grids), returns=self._chips.model.returns or head.returns)

    def _is_off_grid(self) -> bool:
        return any(
            start % self.alignment[axis]
            for axis, windows in enumerate(self.windows)
            for start in (windows.start(1), windows.last_start)
        )


class _Session:
    def __init__(self, executor: BlendExecutor, infer: Infer) -> None:
        self._executor, self._infer = executor, infer

    def worker(self, index: int) -> Worker:
        return self._fill

    def finish(self, index: int) -> None:
        """Stripes share nothing."""

    def _fill(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        return sum(self._stream(core, read, write) for core in cores)

    def _stream(self, core: Box, read: Read, write: Write) -> int:
        executor, batch = self._executor, batch_of(self._executor.chip)
        rows, columns = (executor.touching(axis, core[axis]) for axis in AXES)
        mergers = [self._merger(head, core, write) for head in executor.heads]
        batches = [columns[first : first + batch] for first in range(0, len(columns), batch)]
        read = self._with_margins(read)
        for row in rows:
            windows = [[self._window(row, column) for column in group] for group in batches]
            stream = infer_windows(self._infer, windows, executor.bands, executor.input_dtype, read)
            for group, boxes, results in zip(batches, windows, stream, strict=True):
                for head, merger in zip(executor.chip.heads, mergers, strict=True):
                    checked = checked_result(results, head, boxes, (head.shape[0], head.shape[1]))
                    for column, result in zip(group, checked, strict=True):
                        merger.add(row, column, result)
            for merger in mergers:
                merger.finish_row(row)
        return len(rows) * len(columns) * math.prod(executor.window)

    def _merger(self, head: Head, core: Box, write: Write) -> Heaviest | WeightedMean:
        executor = self._executor
        down, across = placements = executor.placements[head.name]
        box = Box(*(executor.outputs(head, axis, core[axis]) for axis in AXES))
        if head.returns == "labels":
            return Heaviest(head, placements, box, write)
        weights = window_weights(executor.mode, executor.window, (down.length, across.length))
        return WeightedMean(head, placements, box, write, weights)

    def _window(self, row: int, column: int) -> Box:
        down, across = self._executor.windows
        return Box.of(self._executor.window).shifted(
            down.start(row) - down.margin, across.start(column) - across.margin
        )

    def _with_margins(self, read: Read) -> Read:
        image = Box.of(self._executor.size)

        def read_window(window: Box, pixels: np.ndarray) -> None:
            real = window.intersect(image)
            if real == window:
                read(window, pixels)
                return
            inside = np.empty((*real.shape, pixels.shape[2]), pixels.dtype)
            read(real, inside)
            pixels[...] = 0
            pixels[real.relative_to(window).slices] = inside

        return read_window


def _step(window: int, overlap: int | float) -> int:
    if isinstance(overlap, float):
        return max(int(window * (1 - overlap)), 1)
    if overlap >= window:
        raise OptionError(f"overlap={overlap} is not less than window={window}. Pass fewer pixels, or a fraction.")
    return window - overlap
