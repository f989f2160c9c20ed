"""How a pass is cut into regions, and regions into cores. Each axis is cut alone, so no tile is ever listed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tiler.errors import GeometryError
from tiler.geometry import AXES, Box, Size, Span, describe_pair, round_up
from tiler.models.executor import Pass, work_of

_LARGEST_COMMON_REGION = 2048


class Region(NamedTuple):
    """What one thread holds: whole chunks of every sink. In image pixels, like its cores."""

    box: Box
    cores: list[Box]


@dataclass(frozen=True)
class Tiling:
    extent: Size
    core: Size
    region: Size

    @classmethod
    def of(cls, extent: Size, core: Size, grid: Size, least_region: Size) -> Tiling:
        """Regions end on multiples of `grid`. Where cores cannot as well, the last core of each region is short."""
        sides = []
        for axis in AXES:
            common = math.lcm(core[axis], grid[axis])
            unit = common if common <= max(_LARGEST_COMMON_REGION, core[axis], grid[axis]) else grid[axis]
            sides.append(round_up(max(core[axis], least_region[axis]), unit))
        return cls(extent, core, (sides[0], sides[1]))

    def region_spans(self, axis: int) -> list[Span]:
        return Span(0, self.extent[axis]).cut(self.region[axis])

    def cores_in(self, axis: int, region: Span) -> list[Span]:
        return region.cut(self.core[axis], region.start)

    def core_spans(self, axis: int) -> list[Span]:
        return [core for region in self.region_spans(axis) for core in self.cores_in(axis, region)]

    @property
    def region_count(self) -> int:
        return math.prod(math.ceil(self.extent[axis] / self.region[axis]) for axis in AXES)

    def regions(self) -> Iterator[Region]:
        for rows, columns in itertools.product(*map(self.region_spans, AXES)):
            cores = itertools.product(self.cores_in(0, rows), self.cores_in(1, columns))
            yield Region(Box(rows, columns), list(itertools.starmap(Box, cores)))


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


def even_core(sweep: Pass, limit: Size, grid: Size, threads: int) -> Size:
    """A core of about `limit` at most, that cuts the pass evenly and finishes soonest on that many threads."""
    shares = max(min(threads, math.prod(sweep.extent) // sweep.smallest_share), 1)

    def sides(axis: int) -> list[int]:
        unit = grid[axis] if grid[axis] <= limit[axis] else sweep.alignment[axis]
        fewest = math.ceil(sweep.extent[axis] / limit[axis])
        return [round_up(math.ceil(sweep.extent[axis] / count), unit) for count in range(fewest, fewest + shares)]

    def duration(core: Size) -> float:
        count = math.prod(math.ceil(sweep.extent[axis] / core[axis]) for axis in AXES)
        return math.ceil(count / shares) * work_of(sweep, second_core(sweep, core)) * count**0.01  # fewer if equal

    return min(itertools.product(sides(0), sides(1)), key=duration)


def second_core(sweep: Pass, core: Size) -> Box:
    """A typical core: where there are three along an axis, it has a halo on both sides."""
    starts = (core[axis] if sweep.extent[axis] > 2 * core[axis] else 0 for axis in AXES)
    return Box(
        *(
            Span(start, min(start + side, extent))
            for start, side, extent in zip(starts, core, sweep.extent, strict=True)
        )
    )
