"""The counts of a pass, from its plan alone."""

from functools import reduce

import numpy as np

from tiler.decoding import Blocks
from tiler.geometry import AXES, Span
from tiler.planner import PassPlan
from tiler.preprocessing import Preprocessing
from tiler.stats import Tally


def predict(plan: PassPlan, preprocessing: Preprocessing, blocks: Blocks | None) -> Tally:
    """For one plane, with nothing skipped. `blocks` are those of what the pass reads."""
    tiling, tally = plan.tiling, Tally(seconds={})
    cores = [tiling.core_spans(axis) for axis in AXES]
    tally.tiles = len(cores[0]) * len(cores[1])
    down, across = (np.sum([plan.sweep.work(axis, core) for core in cores[axis]], axis=0) for axis in AXES)
    tally.work = float(down @ across)

    def reads(axis: int, some: list[Span]) -> list[Span]:
        return [preprocessing.source_span(axis, span) for core in some for span in plan.sweep.reads(axis, core)]

    sizes = [[span.size for span in reads(axis, cores[axis])] for axis in AXES]
    if not sizes[0]:
        return tally
    tally.count_reads(sum(sizes[0]) * sum(sizes[1]), (max(sizes[0]), max(sizes[1])))
    tally.decoded_pixels = tally.read_pixels
    if blocks:

        def decoded(axis: int, some: list[Span]) -> int:
            return (
                reduce(Span.hull, reads(axis, some))
                .snapped(blocks.size[axis])
                .intersect(Span(0, blocks.image[axis]))
                .size
            )

        swaths = ([core for region in swath for core in tiling.cores_in(1, region)] for swath in tiling.swaths())
        tally.decoded_pixels = decoded(0, cores[0]) * sum(decoded(1, swath) for swath in swaths)
    return tally
