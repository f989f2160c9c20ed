"""Floats as unsigned codes, in one pass."""

from tiler.models.native.abi import Quantisation
from tiler.models.native.kernels.simd import (
    at_most,
    load,
    round_even,
    splat,
    stack_vectors,
    store,
    store_codes,
    sum_across,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, Vector, inline, kernel


def build(bits: int) -> Kernel:
    largest = float(2**bits - 1)

    @inline
    def convert(job: Quantisation, value: Vector, to: Pointer, nans: Vector) -> Vector:
        share = (value - job.low) / job.span
        store_codes(to, round_even(where(share > 0.0, at_most(share, 1.0), 0.0) * largest), bits)
        return where(value == value, nans, 1.0)

    @kernel(Quantisation)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        job, nans, last = pointer[0], splat(0.0), stack_vectors(1)
        whole = job.length - job.length % LANES
        store(last, nans)
        for row in range(first_row, end_row):
            values, codes = job.values + row * job.pitch, job.codes + row * job.length * (bits // 8)
            for at in range(0, whole, LANES):
                nans = convert(job, load(values + at), codes + at * (bits // 8), nans)
            for at in range(whole, job.length):
                last[at - whole] = values[at]
            nans = convert(job, load(last), codes + whole * (bits // 8), nans)
        store(last, sum_across(nans))
        job.nans[0] = last[0]

    return run
