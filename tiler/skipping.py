"""Which parts of a region are worth computing, when some of its output is not kept."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tiler.geometry import AXES, Box, Size, Span, round_up

_CELL = 32  # image pixels
_DENSE = 0.9
_WINDOW_COST = 100**2  # in pixels: what it takes to set a window up


class Kept(NamedTuple):
    """What is kept of one head in a region."""

    outputs: Callable[[int, Span], Span]  # those that a core gives along an axis
    box: Box
    kept: np.ndarray


def divide(core: Box, wanted: Sequence[Kept], alignment: Size | None, halo: Size) -> tuple[list[Box], list[Box]]:
    """Cores to compute and cores to skip, which together make up `core`. Without an `alignment`, it stays whole."""
    if not any(one.kept.any() for one in wanted):
        return [], [core]
    steps = [round_up(_CELL, alignment[axis]) if alignment else core[axis].size for axis in AXES]
    edges = [[*range(*core[axis], steps[axis]), core[axis].stop] for axis in AXES]
    occupied = np.logical_or.reduce([_occupied_cells(one, edges) for one in wanted])

    def in_pixels(cells: Box) -> Box:
        return Box(*(Span(edges[axis][cells[axis].start], edges[axis][cells[axis].stop]) for axis in AXES))

    def cost(cells: Box) -> int:
        rows, columns = in_pixels(cells).shape
        return (rows + halo[0]) * (columns + halo[1]) + _WINDOW_COST

    def cheapest(cells: Box) -> tuple[int, list[Box], list[Box]]:
        flags = occupied[cells.slices]
        if not flags.any():
            return 0, [], [cells]
        rows, columns = (np.flatnonzero(flags.any(axis=1 - axis)).tolist() for axis in AXES)
        tight = Box(Span(rows[0], rows[-1] + 1), Span(columns[0], columns[-1] + 1)).shifted(
            cells.rows.start, cells.columns.start
        )
        whole = cost(tight), [tight], _margins(cells, tight)
        if np.count_nonzero(flags) >= _DENSE * tight.area or whole[0] < 4 * _WINDOW_COST:
            return whole
        first, second = map(cheapest, _halves(tight))
        return min(
            whole,
            (first[0] + second[0], first[1] + second[1], whole[2] + first[2] + second[2]),
            key=lambda option: option[0],
        )

    _, computed, skipped = cheapest(Box.of(occupied.shape))
    return list(map(in_pixels, computed)), list(map(in_pixels, skipped))


def _occupied_cells(wanted: Kept, edges: list[list[int]]) -> np.ndarray:
    flags = wanted.kept
    for axis in AXES:
        cells = (wanted.outputs(axis, Span(*ends)) for ends in itertools.pairwise(edges[axis]))
        spans = (cell.intersect(wanted.box[axis]).shifted(-wanted.box[axis].start) for cell in cells)
        parts = (flags.swapaxes(0, axis)[span.start : span.start + span.size] for span in spans)
        flags = np.stack([part.any(axis=0) for part in parts], axis=axis)
    return flags


def _halves(box: Box) -> list[Box]:
    if box.rows.size >= box.columns.size:
        return [Box(rows, box.columns) for rows in box.rows.cut(-(-box.rows.size // 2), box.rows.start)]
    return [Box(box.rows, columns) for columns in box.columns.cut(-(-box.columns.size // 2), box.columns.start)]


def _margins(outer: Box, inner: Box) -> list[Box]:
    boxes = (
        Box(Span(outer.rows.start, inner.rows.start), outer.columns),
        Box(inner.rows, Span(outer.columns.start, inner.columns.start)),
        Box(inner.rows, Span(inner.columns.stop, outer.columns.stop)),
        Box(Span(inner.rows.stop, outer.rows.stop), outer.columns),
    )
    return [box for box in boxes if box.area]
