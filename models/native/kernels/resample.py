"""Copies, pools and resizes: each output pixel combines the input pixels that two tables name."""

from tiler.models.native.abi import Resample
from tiler.models.native.kernels.finishing import lanewise_kernel
from tiler.models.native.kernels.maths import maximum
from tiler.models.native.kernels.simd import fma, load, splat, store
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, inline

PIXELS = 16


def build(combination: str, taps: int) -> Kernel:
    """`combination` is "copy", "max" or "sum". `taps` is the count along both axes, or 0 for any."""
    is_copy, is_max = combination == "copy", combination == "max"
    initial = float("-inf") if is_max else 0.0

    @inline
    def compute(job: Resample, y: int, x: int, count: int, channel: int, results: Pointer) -> None:
        row_taps, column_taps = taps or job.row_taps, taps or job.column_taps
        for index in range(count):
            total = splat(initial)
            for i in range(row_taps):
                row = job.rows[y * row_taps + i]
                source = job.source.rows[row.row] + (job.source.offset + row.offset + channel)
                partial = splat(0.0)
                for j in range(column_taps):
                    column = job.columns[(x + index) * column_taps + j]
                    value = load(source + column.offset)
                    if is_copy:
                        total = value if row.weight * column.weight else splat(job.fill)
                    elif is_max:
                        total = maximum(total, value)
                    else:
                        partial = fma(value, column.weight, partial)
                if not (is_copy or is_max):
                    total = fma(partial, row.weight, total)
            store(results + index * LANES, total)

    return lanewise_kernel(Resample, compute, PIXELS)
