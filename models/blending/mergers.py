"""Merges one head's overlapping results into one core. They arrive a row of windows at a time, from the top."""

import math
from typing import Any

import numpy as np

from tiler.geometry import Box, Span
from tiler.models.blending.placement import ResultPlacement
from tiler.models.executor import Head, Write

Placements = tuple[ResultPlacement, ResultPlacement]
WRITE_ROWS = 32  # few enough to stay cached between dividing, writing and clearing


class Heaviest:
    """For labels. Every weight falls away from the centre, so the heaviest window is the nearest one."""

    def __init__(self, head: Head, placements: Placements, box: Box, write: Write) -> None:
        self._name, self._placements, self._box, self._write = head.name, placements, box, write

    def add(self, row: int, column: int, result: np.ndarray) -> None:
        down, across = self._placements
        kept = Box(down.nearest(row), across.nearest(column)).intersect(self._box)
        if kept.area:
            self._write(self._name, kept, result[kept.relative_to(Box(down.span(row), across.span(column))).slices])

    def finish_row(self, row: int) -> None:
        """Nothing is held."""


class WeightedMean:
    """Its sums are a ring of rows, one window high. Every pixel adds its windows in one order, whatever the core."""

    def __init__(self, head: Head, placements: Placements, box: Box, write: Write, weights: np.ndarray) -> None:
        self._head, self._placements, self._box, self._write = head, placements, box, write
        self._dtype = _sum_dtype(head)
        self._weights = weights.astype(self._dtype).reshape(weights.shape + (1,) * len(head.shape[2:]))
        self._height = len(weights)
        self._totals = np.zeros((self._height, box.columns.size, *self._weights.shape[2:]), self._dtype)
        self._sums = self._spread = self._terms = np.empty(0)
        self._written = box.rows.start

    @staticmethod
    def held_bytes(head: Head, placements: Placements, columns: int) -> int:
        channels, (down, across) = math.prod(head.shape[2:]), placements
        floats = down.length * (channels + 1) * (columns + 3 * across.length) + WRITE_ROWS * columns * channels
        return floats * _sum_dtype(head).itemsize

    def add(self, row: int, column: int, result: np.ndarray) -> None:
        if not self._sums.size:
            self._allocate(result)
        whole = Box(self._placements[0].span(row), self._placements[1].span(column))
        kept = whole.intersect(self._box)
        with np.errstate(invalid="ignore"):  # infinities of both signs give NaN
            for rows in kept.rows.cut(self._height) if kept.area else ():
                part = Box(rows, kept.columns)
                within, ring = part.relative_to(whole).slices, self._in_ring(part)
                sums, totals = self._sums[ring], self._totals[ring]
                sums += np.multiply(result[within], self._spread[within], out=self._terms[within])
                totals += self._weights[within]

    def finish_row(self, row: int) -> None:
        """Writes the rows that no later window touches."""
        down, stop = self._placements[0], self._box.rows.stop
        stop = min(down.span(row + 1).start, stop) if row + 1 in down.windows.indices else stop
        if stop <= self._written:
            return
        for rows in (block for lap in Span(self._written, stop).cut(self._height) for block in lap.cut(WRITE_ROWS)):
            part = Box(rows, self._box.columns)
            sums, totals = self._sums[self._in_ring(part)], self._totals[self._in_ring(part)]
            sums /= totals
            self._write(self._head.name, part, _stored(sums, self._head.dtype))
            sums[...] = totals[...] = 0
        self._written = stop

    def _allocate(self, result: np.ndarray) -> None:
        """In the result's own memory order, and with weights for each channel: NumPy is fast only on long runs."""
        self._sums = np.zeros_like(result, self._dtype, shape=self._totals.shape[:2] + result.shape[2:])
        self._spread, self._terms = np.empty_like(result, self._dtype), np.empty_like(result, self._dtype)
        self._spread[...] = self._weights

    def _in_ring(self, part: Box) -> tuple[slice, slice]:
        """For rows that do not wrap."""
        return part.shifted(-(part.rows.start // self._height) * self._height, -self._box.columns.start).slices


def _sum_dtype(head: Head) -> np.dtype[Any]:
    return np.result_type(head.dtype, np.float32)


def _stored(means: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """As the head's own dtype, so that labels are those of the values that would be stored."""
    return (means if dtype.kind == "f" else np.rint(means, out=means)).astype(dtype, copy=False)
