"""How a pass is cut into regions, and regions into cores. Each axis is cut alone, so no tile is ever listed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tiler.errors import GeometryError
from tiler.geometry import AXES, Box, Size, Span, describe_pair, round_up
from tiler.models.executor import Pass, work_of

_ROW_COST = 3  # in pixels: each row of a core ends in a register tile that is part empty
_LARGEST_COMMON_REGION = 2048


class Scope(NamedTuple):
    """Along one axis, in image pixels: what a pass computes.

    Regions divide `size` from 0, like the sinks' chunks. Their cores lie on the model's grid, within `cover`. A
    caller's `region=` may start off that grid, and the cores of each region then reach `slack` further.
    """

    size: int
    cover: Span
    slack: int = 0

    @classmethod
    def whole(cls, extent: int) -> Scope:
        return cls(extent, Span(0, extent))


class Grid(NamedTuple):
    """What a resumed run must keep of a tiling, so that region numbers mean the same."""

    core: Size
    region: Size
    swath: int | None


class Region(NamedTuple):
    """What one thread holds: whole chunks of every sink."""

    number: int  # in the order in which they are taken
    box: Box  # within the scope
    cores: list[Box]  # in the image

    @property
    def cover(self) -> Box:
        return Box(*(self.cores[0][axis].hull(self.cores[-1][axis]) for axis in AXES))


@dataclass(frozen=True)
class Tiling:
    scopes: tuple[Scope, Scope]
    core: Size
    region: Size
    swath: int | None = None  # regions go row by row down a swath of this many columns, and then down the next

    @classmethod
    def of(cls, scopes: tuple[Scope, Scope], core: Size, grid: Size, least_region: Size) -> Tiling:
        """Regions end on multiples of `grid`. Where cores cannot as well, the last core of each region is short."""
        sides = []
        for axis in AXES:
            common = math.lcm(core[axis], grid[axis])
            unit = common if common <= max(_LARGEST_COMMON_REGION, core[axis], grid[axis]) else grid[axis]
            sides.append(round_up(max(core[axis], least_region[axis]), unit))
        return cls(scopes, core, (sides[0], sides[1]))

    @property
    def size(self) -> Size:
        return self.scopes[0].size, self.scopes[1].size

    @property
    def grid(self) -> Grid:
        return Grid(self.core, self.region, self.swath)

    @property
    def region_shape(self) -> Size:
        return min(self.region[0], self.size[0]), min(self.region[1], self.size[1])

    @property
    def region_count(self) -> int:
        return math.prod(math.ceil(self.size[axis] / self.region[axis]) for axis in AXES)

    def region_spans(self, axis: int) -> list[Span]:
        return Span(0, self.size[axis]).cut(self.region[axis])

    def swaths(self) -> list[list[Span]]:
        spans = self.region_spans(1)
        count = math.ceil(self.swath / self.region[1]) if self.swath else len(spans)
        return [spans[first : first + count] for first in range(0, len(spans), count)]

    def cores_in(self, axis: int, region: Span) -> list[Span]:
        size, cover, slack = self.scopes[axis]
        start, stop = region.shifted(cover.start)
        *cores, last = Span(start, min(stop, cover.stop)).cut(self.core[axis], start)
        return [*cores, Span(last.start, cover.stop if region.stop == size else min(stop + slack, cover.stop))]

    def core_spans(self, axis: int) -> list[Span]:
        return [core for region in self.region_spans(axis) for core in self.cores_in(axis, region)]

    def boxes(self) -> Iterator[Box]:
        down = self.region_spans(0)
        return (Box(rows, columns) for swath in self.swaths() for rows in down for columns in swath)

    def region_at(self, number: int, box: Box) -> Region:
        cores = itertools.product(self.cores_in(0, box.rows), self.cores_in(1, box.columns))
        return Region(number, box, list(itertools.starmap(Box, cores)))

    def regions(self, done: Container[int] = ()) -> Iterator[Region]:
        return (self.region_at(number, box) for number, box in enumerate(self.boxes()) if number not in done)


def checked_core(sweep: Pass, core: Size, image: Size) -> Size:
    """The caller's core. One that covers the image along an axis needs no grid there."""
    sides = []
    for side, alignment, extent, size in zip(core, sweep.alignment, sweep.extent, image, strict=True):
        if side % alignment and side < min(size, extent):
            below, above = side - side % alignment, round_up(side, alignment)
            nearest = f"{below} or {above}" if below else str(above)
            raise GeometryError(
                f"core={describe_pair(core)} is off the model's grid: cores must be multiples of {alignment}. "
                f"Pass {nearest}, or omit it."
            )
        sides.append(side if side < min(size, extent) else round_up(extent, alignment))
    return sides[0], sides[1]


def even_core(sweep: Pass, size: Size, limit: Size, grid: Size, threads: int) -> Size:
    """A core of about `limit` at most, that cuts `size` evenly and finishes soonest on that many threads."""
    shares = max(min(threads, math.prod(size) // sweep.smallest_share), 1)

    def sides(axis: int) -> list[int]:
        unit = grid[axis] if grid[axis] <= limit[axis] else sweep.alignment[axis]
        fewest = math.ceil(size[axis] / limit[axis])
        return [round_up(math.ceil(size[axis] / count), unit) for count in range(fewest, fewest + shares)]

    def duration(core: Size) -> float:
        count = math.prod(math.ceil(size[axis] / core[axis]) for axis in AXES)
        work = work_of(sweep, second_core(sweep, core)) * (1 + _ROW_COST / core[1])
        return math.ceil(count / shares) * work * count**0.01  # fewer if equal

    return min(itertools.product(sides(0), sides(1)), key=duration)


def second_core(sweep: Pass, core: Size) -> Box:
    """A typical core: where there are three along an axis, it has a halo on both sides."""
    starts = [core[axis] if sweep.extent[axis] > 2 * core[axis] else 0 for axis in AXES]
    return Box.of(core).shifted(*starts).intersect(Box.of(sweep.extent))
