"""`region=`: the part of each head that is kept, and the cores that give it."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tiler.errors import OptionError
from tiler.geometry import AXES, AxisGeometry, Box, Size, Span, round_up
from tiler.models.executor import Head, Pass, extent_of
from tiler.tiling import Scope


def checked_region(region: Any, size: Size) -> Box | None:
    if region is None:
        return None
    try:
        rows, columns = (_span(ends, length) for ends, length in zip(region, size, strict=True))
    except (TypeError, ValueError):
        raise OptionError(
            f"region={region!r} is not a part of the {size[0]}x{size[1]} image. "
            "Pass ((first row, end row), (first column, end column)), or np.s_[100:200, 300:400]."
        ) from None
    return Box(rows, columns)


def _span(ends: Any, length: int) -> Span:
    if isinstance(ends, slice):
        if ends.step not in (None, 1) or (ends.stop or 0) > length:
            raise ValueError
        ends = ends.indices(length)[:2]
    start, stop = map(operator.index, ends)
    if not 0 <= start < stop <= length:
        raise ValueError
    return Span(start, stop)


def part_of(head: Head, region: Box | None) -> Box:
    """The head's pixels whose centres lie in the region."""
    if region is None:
        return Box.of(head.shape)
    spans = (Span(*(_first_centre_from(head.geometry[axis], end) for end in region[axis])) for axis in AXES)
    part = Box(*spans).intersect(Box.of(head.shape))
    if not part.area:
        raise OptionError(f"The region {region} holds no pixel of the output, which has {head.geometry}. Enlarge it.")
    return part


def _first_centre_from(geometry: AxisGeometry, position: int) -> int:
    return math.ceil((position - geometry.offset) / geometry.stride - Fraction(1, 2))


def scope_of(sweep: Pass, axis: int, heads: Sequence[Head], region: Box | None, is_one_window: bool) -> Scope:
    extent, alignment = sweep.extent[axis], sweep.alignment[axis]
    if region is None:
        return Scope.whole(extent)
    parts = [(part_of(head, region)[axis], head.geometry[axis]) for head in heads]
    starts = [part.start * geometry.stride for part, geometry in parts]
    start = min(math.floor(min(starts)), extent - 1) // alignment * alignment
    stop = round_up(math.ceil(max(part.stop * geometry.stride for part, geometry in parts)), alignment)
    cover = Span(0, extent) if is_one_window else Span(start, min(stop, extent))
    size = min(cover.size, *(extent_of(geometry, part.size) for part, geometry in parts))
    return Scope(size, cover, round_up(math.ceil(max(starts)) - cover.start, alignment))
