"""Per-channel totals over many rows, in float64: "moments" are sums and sums of squares, "extremes" max and min."""

import math

from tiler.models.native.abi import Accumulation
from tiler.models.native.kernels.finishing import pixel
from tiler.models.native.kernels.maths import maximum, minimum
from tiler.models.native.kernels.simd import fma, load, splat, store, widen
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, inline, kernel

PIXELS = 16


@inline
def moments(source: Pointer, step: int, count: int, sums: Pointer, squares: Pointer) -> None:
    total = square_total = widen(0.0)
    for index in range(count):
        value = widen(load(source + index * step))
        total, square_total = total + value, fma(value, value, square_total)
    store(sums, load(sums) + total)
    store(squares, load(squares) + square_total)


@inline
def extremes(source: Pointer, step: int, count: int, highest: Pointer, lowest: Pointer) -> None:
    high, low = splat(-math.inf), splat(math.inf)
    for index in range(count):
        value = load(source + index * step)
        high, low = maximum(high, value), minimum(low, value)
    store(highest, maximum(load(highest), widen(high)))
    store(lowest, minimum(load(lowest), widen(low)))


def build(name: str) -> Kernel:
    update = {"moments": moments, "extremes": extremes}[name]

    @kernel(Accumulation)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        job = pointer[0]
        for y in range(first_row, end_row):
            for x in range(job.start, job.stop, PIXELS):
                for channel in range(0, job.channels, LANES):
                    source, totals = pixel(job.source, y, x) + channel, job.totals + channel
                    update(source, job.source.step, min(PIXELS, job.stop - x), totals, totals + job.pitch)

    return run
