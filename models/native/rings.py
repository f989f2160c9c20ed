"""A ring of rows for each tensor, reached through a table of row pointers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiler.geometry import Box, Span, round_up
from tiler.models.native.abi import Table, View

LINE = 16  # floats in a cache line, and in the widest vector
_HUGE_PAGE = 512 << 10  # floats


@dataclass(frozen=True)
class Ring:
    computed: Box
    addressed: Box  # with the zero padding that readers touch
    channels: int
    step: int  # floats per pixel
    depth: int  # rows
    first_row: int  # the row in the first slot
    overreach: int  # see Layer.overreach

    @cached_property
    def pitch(self) -> int:
        return (
            round_up(self.addressed.columns.size * self.step, LINE) // LINE | 1
        ) * LINE  # odd: spreads over cache sets

    @cached_property
    def slack(self) -> int:
        return round_up(self.overreach * self.step, LINE) + LINE

    @property
    def floats(self) -> int:
        return self.depth * self.pitch + 2 * self.slack

    @property
    def zero_floats(self) -> int:
        """How long a row of zeros must be to stand in for this ring's rows."""
        return self.pitch + 2 * self.slack

    def view(self, memory: np.ndarray, zeros: np.ndarray) -> View:
        """Rows that are not computed, such as those outside the image, are rows of zeros."""
        span, computed = self.addressed.rows.grown(self.overreach), self.computed.rows
        table = np.full(span.size, zeros.ctypes.data, np.int64)
        slots = (np.arange(*computed) - self.first_row) % self.depth
        table[computed.shifted(-span.start).slice] = memory.ctypes.data + slots * (4 * self.pitch)
        return View(Table(table, span.start), self.slack - self.addressed.columns.start * self.step, self.step)

    def slots(self, memory: np.ndarray) -> np.ndarray:
        """As depth x addressed columns x channels."""
        shape = (self.depth, self.addressed.columns.size, self.channels)
        return np.ndarray(shape, np.float32, memory, 4 * self.slack, (4 * self.pitch, 4 * self.step, 4))

    def pixels(self, slots: np.ndarray, box: Box) -> np.ndarray:
        """For a box whose rows do not wrap around the ring."""
        slot = (box.rows.start - self.first_row) % self.depth
        return slots[slot : slot + box.rows.size, box.columns.shifted(-self.addressed.columns.start).slice]

    def padding(self, slots: np.ndarray) -> list[np.ndarray]:
        """The columns that must be zero."""
        inside = self.computed.columns.shifted(-self.addressed.columns.start)
        return [part for part in (slots[:, : inside.start], slots[:, inside.stop :]) if part.size]


def pixel_step(channels: int, lanes: int) -> int:
    """Whole vectors, so that loads are aligned and stores need no mask."""
    return round_up(channels, lanes) if channels > lanes // 2 else channels


def ring_rows(computed: Span, alive: int, block: int) -> tuple[int, int]:
    """The depth and first row at which no block of rows, cut on multiples of `block`, wraps around."""
    depth = round_up(alive, block)
    return (computed.size, computed.start) if depth >= computed.size else (depth, 0)


class Arena:
    """The memory of one thread. Its programs take turns in it."""

    def __init__(self) -> None:
        self._memory = self._zeros = np.zeros(0, np.float32)

    @staticmethod
    def resident_bytes(sizes: list[int]) -> int:
        floats = sum(round_up(size, LINE) for size in sizes)
        return 4 * (round_up(floats, _HUGE_PAGE) if _with_headroom(floats) > _HUGE_PAGE // 2 else floats)

    def lend(self, sizes: list[int], zero_floats: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Buffers of these sizes, and a row of zeros. Earlier buffers may be reused."""
        ends = list(itertools.accumulate((round_up(size, LINE) for size in sizes), initial=0))
        if not self.holds(sizes, zero_floats):
            self._memory = self._zeros = np.zeros(0, np.float32)  # freed first: both at once would raise the peak
            self._memory, self._zeros = _aligned_zeros(_with_headroom(ends[-1])), _aligned_zeros(2 * zero_floats)
        return [self._memory[start:stop] for start, stop in itertools.pairwise(ends)], self._zeros

    def holds(self, sizes: list[int], zero_floats: int) -> bool:
        return sum(round_up(size, LINE) for size in sizes) <= self._memory.size and zero_floats <= self._zeros.size


def _with_headroom(floats: int) -> int:
    """The first core lies in a corner, so later ones are a little larger. Untouched pages cost nothing."""
    return floats + floats // 2


def _aligned_zeros(floats: int) -> np.ndarray:
    """On huge pages where that pays: rows are far apart, and small pages would each cost a fault and a TLB entry."""
    unit = _HUGE_PAGE if floats > _HUGE_PAGE // 2 else LINE
    memory = np.zeros(round_up(floats, unit) + unit, np.float32)  # NumPy asks for huge pages from 4 MiB up
    return memory[-memory.ctypes.data // 4 % unit :][:floats]
