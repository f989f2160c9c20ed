"""The executor for any model that is called on one window, or one batch of windows, at a time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import ModelError
from tiler.geometry import AXES, Box, Size, Span, round_up
from tiler.models.executor import Head, Read, Style, Wanted, Worker, Write, extent_of, owned

Results = Mapping[str, np.ndarray]  # by head, each batch x rows x columns, and perhaps x channels
Infer = Callable[[Iterable[np.ndarray]], Iterator[Results]]  # a stream, so that copies can overlap with compute

_WINDOW_BYTES = 32 << 20
_CUTS_KEPT = 1024
_STRIP_WIDTH = 64
_STRIP_COPIES = 6


@dataclass(frozen=True)
class WindowExecutor:
    """Its own only pass, and its own session."""

    infer: Infer
    size: Size
    bands: int
    input_dtype: np.dtype[Any]
    heads: Sequence[Head]
    uncropped: Sequence[Size]  # what each head measures before the image's padding is cropped from it
    sample_seams: Callable[[WindowExecutor, Size, Read], float | None] | None = None
    batch: int = 1
    weight_bytes: int = 0
    activation_bytes: int = 0  # for each pixel of a window: from the graph, or else measured
    probed_area: int = 0  # of the largest call so far
    least_window: Size = (1, 1)
    scratch_bytes = 0

    @property
    def style(self) -> Style:
        return Style()

    @property
    def passes(self) -> list[WindowExecutor]:
        return [self]

    @property
    def extent(self) -> Size:
        rows, columns = (min(self.size[a], *(extent_of(h.geometry[a], h.shape[a]) for h in self.heads)) for a in AXES)
        return rows, columns

    @property
    def alignment(self) -> Size:
        rows, columns = (math.lcm(*(head.geometry[axis].alignment for head in self.heads)) for axis in AXES)
        return rows, columns

    @property
    def halo(self) -> Size:
        rows, columns = (max(head.geometry[axis].halo for head in self.heads) for axis in AXES)
        return rows, columns

    @property
    def preferred_core(self) -> Size:
        """Small enough to stay in the cache, unless the halo would then be much of the window.

        Where the halo allows it is short and wide, since reading and writing cost something for each row.
        """
        cached = min(256, math.isqrt(_WINDOW_BYTES // (self.bands * self.input_dtype.itemsize)))
        flattening = next((factor for factor in (4, 2) if cached // factor >= 64 * self.halo[0]), 1)
        sides = max(cached // flattening, 1), cached * flattening
        rows, columns = (max(side, min(16 * halo, 1024), 4 * halo) for side, halo in zip(sides, self.halo, strict=True))
        return rows, columns

    @property
    def smallest_share(self) -> int:
        return math.prod(self.preferred_core)

    @property
    def result_bytes(self) -> int:
        """For each pixel of a window."""
        sizes = (math.prod(h.shape[2:]) * h.dtype.itemsize / math.prod(h.geometry.stride) for h in self.heads)
        return math.ceil(sum(sizes))

    def window(self, axis: int, core: Span) -> Span:
        core = Span(core.start, self.size[axis]) if core.stop >= self.extent[axis] else core
        grids = (replace(head.geometry[axis], alignment=self.alignment[axis]) for head in self.heads)
        window = reduce(Span.hull, (grid.window(core, self.size[axis]) for grid in grids))
        lacking = round_up(max(self.least_window[axis] - window.size, 0), self.alignment[axis])
        before = min(lacking, window.start)
        return Span(window.start - before, min(window.stop + lacking - before, self.size[axis]))

    def reads(self, axis: int, core: Span) -> list[Span]:
        return [self.window(axis, core)]

    def work(self, axis: int, core: Span) -> np.ndarray:
        return np.array([self.window(axis, core).size], float)

    def worker_bytes(self, core: Box) -> int:
        """The last window and its results are still held while the next is read and computed."""
        area = math.prod(self._largest_window(axis, core[axis]) for axis in AXES)
        return self.batch * area * (2 * self._ends_bytes + self.activation_bytes)

    def trial_bytes(self, core: Size | None) -> int:
        """The check runs a strip whole and in pieces, and compares the two in float64."""
        probes = self.probed_area * (2 * self._ends_bytes + self.activation_bytes)
        axes = [axis for axis in AXES if core and self.sample_seams and core[axis] < self.extent[axis]]
        area = max((math.prod(self.strip_size(core, axis, 2)) for axis in axes if core), default=0)
        return max(probes, area * (_STRIP_COPIES * self._ends_bytes + self.activation_bytes))

    def strip_size(self, core: Size, axis: int, seams: int) -> Size:
        """For the check. Made of whole cores or of divisors of one, in case the model has an undeclared grid."""
        size = []
        for a in AXES:
            least = _STRIP_WIDTH + 2 * self.halo[a] * (2 if a == axis else 1)
            unit = math.lcm(math.gcd(core[a], 192), self.alignment[a])
            length = round_up(least, unit) + (seams * core[a] if a == axis else 0)
            size.append(min(length + self.size[a] % unit, self.size[a]))
        return size[0], size[1]

    @property
    def _ends_bytes(self) -> int:
        return self.bands * self.input_dtype.itemsize + self.result_bytes

    def _largest_window(self, axis: int, core: Span) -> int:
        """The next core may have a halo on both sides where this one has not."""
        following = core.shifted(core.size).intersect(Span(0, self.extent[axis]))
        return max(self.window(axis, span).size for span in (core, following) if span.size > 0)

    def write_rows(self, core: Size) -> int:
        return core[0]

    def check_seams(self, core: Size, read: Read) -> float | None:
        return self.sample_seams(self, core, read) if self.sample_seams else None

    def session(self, scratch: Path | None) -> AbstractContextManager[WindowExecutor]:
        return nullcontext(self)

    def worker(self, index: int) -> Worker:
        return _WindowWorker(self)

    def finish(self, index: int) -> None:
        """Windows share nothing."""

    def result_sizes(self, size: Size) -> list[Size]:
        """Of each head, for a window whose size differs from the image's by a multiple of the alignment."""
        sizes = (
            [whole[a] - (self.size[a] - size[a]) // head.geometry[a].stride for a in AXES]
            for head, whole in zip(self.heads, self.uncropped, strict=True)
        )
        return [(rows, columns) for rows, columns in sizes]

    def resized(self, size: Size) -> WindowExecutor:
        sizes = self.result_sizes(size)
        heads = [replace(head, shape=new + head.shape[2:]) for head, new in zip(self.heads, sizes, strict=True)]
        return replace(self, size=size, heads=heads, uncropped=sizes)


@dataclass(frozen=True)
class _Cut:
    """A core along one axis: its window, and for each head what it keeps and where that lies in the result."""

    window: Span
    kept: list[Span]
    within: list[slice]

    @classmethod
    def of(cls, executor: WindowExecutor, axis: int, core: Span) -> _Cut:
        window = executor.window(axis, core)
        kept = [owned(head.geometry[axis], core, executor.extent[axis], head.shape[axis]) for head in executor.heads]
        firsts = (head.geometry[axis].outputs(window).start for head in executor.heads)
        return cls(window, kept, [span.shifted(-first).slice for span, first in zip(kept, firsts, strict=True)])


class _WindowWorker:
    def __init__(self, executor: WindowExecutor) -> None:
        self._executor = executor
        self._cut = lru_cache(_CUTS_KEPT)(partial(_Cut.of, executor))
        self._result_sizes = lru_cache(_CUTS_KEPT)(executor.result_sizes)

    def __call__(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        executor, work = self._executor, 0
        batches = self._batches([(self._cut(0, core.rows), self._cut(1, core.columns)) for core in cores])
        windows = [[Box(rows.window, columns.window) for rows, columns in batch] for batch in batches]
        stream = infer_windows(executor.infer, windows, executor.bands, executor.input_dtype, read)
        for batch, boxes, results in zip(batches, windows, stream, strict=True):
            work += len(boxes) * boxes[0].area
            for index, head in enumerate(executor.heads):
                for (rows, columns), result in zip(batch, self._checked(results, index, boxes), strict=True):
                    write(
                        head.name,
                        Box(rows.kept[index], columns.kept[index]),
                        result[rows.within[index], columns.within[index]],
                    )
        return work

    def _batches(self, cuts: list[tuple[_Cut, _Cut]]) -> list[list[tuple[_Cut, _Cut]]]:
        """Windows of one shape go together, a row of cores at a time."""
        alike = defaultdict(list)
        for rows, columns in cuts:
            alike[rows.kept[0], columns.window.size].append((rows, columns))
        batch = self._executor.batch
        return [group[first : first + batch] for group in alike.values() for first in range(0, len(group), batch)]

    def _checked(self, results: Results, index: int, boxes: list[Box]) -> np.ndarray:
        return checked_result(results, self._executor.heads[index], boxes, self._result_sizes(boxes[0].shape)[index])


def infer_windows(
    infer: Infer, batches: Sequence[Sequence[Box]], bands: int, dtype: np.dtype[Any], read: Read
) -> Iterator[Results]:
    """The model's results for each batch. Its errors pass through, with the window's coordinates."""

    def pixels(boxes: Sequence[Box]) -> np.ndarray:
        windows = np.empty((len(boxes), *boxes[0].shape, bands), dtype)
        for box, window in zip(boxes, windows, strict=True):
            read(box, window)
        return windows

    stream = infer(map(pixels, batches))
    for boxes in batches:
        try:
            results = next(stream)
        except Exception as error:
            error.add_note(f"tiler was running the model on the window {', '.join(map(str, boxes))}.")
            raise
        yield results


def checked_result(results: Results, head: Head, boxes: Sequence[Box], size: Size) -> np.ndarray:
    result, expected = results.get(head.name, np.empty(0)), (len(boxes), *size, *head.shape[2:])
    if result.shape != expected:
        raise ModelError(
            f"For the window {boxes[0]}, the model returned the shape {result.shape[1:]} and not {expected[1:]}. "
            "Declare its stride, and as alignment the multiple that it needs sizes to be."
        )
    if not np.can_cast(result.dtype, head.dtype):
        raise ModelError(
            f"For the window {boxes[0]}, the model returned {result.dtype}, but earlier {head.dtype}. "
            "Make it return one dtype."
        )
    return result
