"""The counts of a pass, from its plan alone, at a cost that does not grow with the image."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from tiler.decoding import Blocks
from tiler.geometry import AXES, Span, round_up
from tiler.planner import PassPlan
from tiler.preprocessing import Preprocessing
from tiler.stats import Tally

_ALL_COUNTED = 24  # pieces along an axis
_SAMPLED = 4  # of more than that: so many at each end, and in the middle


def predict(plan: PassPlan, preprocessing: Preprocessing, blocks: Blocks | None) -> Tally:
    """For one plane, with nothing skipped. `blocks` are those of what the pass reads."""
    tiling, tally = plan.tiling, Tally(seconds={})

    def cores_in(axis: int, span: Span) -> list[tuple[Span, int]]:
        regions = _typical(span, tiling.region[axis])
        return [(core, count) for region, count in regions for core in tiling.cores_in(axis, region)]

    def reads(axis: int, core: Span) -> list[Span]:
        return [preprocessing.source_span(axis, span) for span in plan.sweep.reads(axis, core)]

    whole = [Span(0, size) for size in tiling.size]
    cores = [cores_in(axis, whole[axis]) for axis in AXES]
    tally.tiles = math.prod(sum(count for _, count in some) for some in cores)
    down, across = (np.sum([count * plan.sweep.work(a, core) for core, count in cores[a]], axis=0) for a in AXES)
    tally.work = float(down @ across)

    sizes = [[(span.size, count) for core, count in cores[axis] for span in reads(axis, core)] for axis in AXES]
    if not sizes[0]:
        return tally
    pixels = math.prod(sum(size * count for size, count in some) for some in sizes)
    tally.count_reads(pixels, (max(sizes[0])[0], max(sizes[1])[0]))
    tally.decoded_pixels = tally.read_pixels
    if blocks:

        def decoded(axis: int, span: Span) -> int:
            hull = reduce(Span.hull, (read for core, _ in cores_in(axis, span) for read in reads(axis, core)))
            return hull.snapped(blocks.size[axis]).intersect(Span(0, blocks.image[axis])).size

        swaths = _typical(whole[1], round_up(tiling.swath or tiling.size[1], tiling.region[1]))
        tally.decoded_pixels = decoded(0, whole[0]) * sum(count * decoded(1, swath) for swath, count in swaths)
    return tally


def _typical(span: Span, step: int) -> Iterator[tuple[Span, int]]:
    """Pieces of the span, each with how many it stands for. Those away from the ends are shifted copies."""
    total = math.ceil(span.size / step)
    counts = dict.fromkeys(range(min(total, _ALL_COUNTED)), 1)
    if total > _ALL_COUNTED:
        each, left = divmod(total - 2 * _SAMPLED, _SAMPLED)
        counts = dict.fromkeys((*range(_SAMPLED), *range(total - _SAMPLED, total)), 1)
        counts |= {total // 2 + index: each + (index < left) for index in range(_SAMPLED)}
    for index, count in counts.items():
        yield Span(0, step).shifted(span.start + index * step).intersect(span), count
