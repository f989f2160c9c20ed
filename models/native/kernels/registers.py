"""Unrolled operations on blocks of vectors, which LLVM keeps in registers."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tiler.models.native.kernels.simd import FLOATS, emit_load, emit_math, emit_splat, emit_store, vector
from tiler.models.native.kernels.toolkit import LANES

I64 = ir.IntType(64)


def _at(builder: Any, pointer: Any, step: Any, index: int) -> Any:
    return builder.gep(pointer, [builder.mul(step, I64(index))])


def _with_product(builder: Any, sums: Any, index: int, a: Any, b: Any) -> Any:
    return builder.insert_value(sums, emit_math(builder, "fmuladd", a, b, builder.extract_value(sums, index)), index)


class RegisterTile(NamedTuple):
    zeros: Any
    add_outer: Any
    spill: Any


def register_tile(pixels: int, vectors: int) -> RegisterTile:
    """The microkernel: pixels x vectors accumulators. Pixels lie `step` floats apart, and weights are adjacent."""
    tile = types.UniTuple(vector, pixels * vectors)

    @intrinsic
    def zeros(_: Any) -> Any:
        return tile(), lambda context, builder, *_: context.make_tuple(builder, tile, [FLOATS(None)] * len(tile))

    @intrinsic
    def add_outer(_: Any, sums: Any, source: Any, step: Any, weights: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sums, source, step, weights = values
            factors = [emit_load(builder, _at(builder, weights, I64(LANES), v)) for v in range(vectors)]
            for p in range(pixels):
                value = emit_splat(builder, builder.load(_at(builder, source, step, p)))
                for v, factor in enumerate(factors):
                    sums = _with_product(builder, sums, p * vectors + v, value, factor)
            return sums

        return tile(tile, source, types.int64, weights), lower

    @intrinsic
    def spill(_: Any, sums: Any, out: Any, vector_step: Any) -> Any:
        """The pixels of each vector of channels are stored side by side."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            sums, out, vector_step = values
            for p, v in np.ndindex(pixels, vectors):
                to = _at(builder, _at(builder, out, vector_step, v), I64(LANES), p)
                emit_store(builder, to, builder.extract_value(sums, p * vectors + v))

        return types.void(tile, out, types.int64), lower

    return RegisterTile(zeros, add_outer, spill)


def sliding_product(pixels: int, taps: int, stride: int, dilation: int) -> Any:
    """`add(sums, source, step, weights)` for one row of a depthwise filter. Each input pixel is loaded once."""
    uses = defaultdict(list)
    for p, tap in np.ndindex(pixels, taps):
        uses[p * stride + tap * dilation].append((p, tap))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, source, step, weights = values
        factors = [emit_load(builder, _at(builder, weights, I64(LANES), tap)) for tap in range(taps)]
        for column in sorted(uses):
            value = emit_load(builder, _at(builder, source, step, column))
            for p, tap in uses[column]:
                sums = _with_product(builder, sums, p, value, factors[tap])
        return sums

    return intrinsic(lambda _, sums, source, step, weights: (sums(sums, source, types.int64, weights), lower))


def linear_map(matrix: np.ndarray) -> Any:
    """`apply(source, step, out, out_step)` for a matrix of -1, 0 and 1. A zero never touches its input."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, step, out, out_step = values
        inputs = [emit_load(builder, _at(builder, source, step, index)) for index in range(matrix.shape[1])]
        for index, row in enumerate(matrix):
            total, *added = (inputs[column] for column in np.flatnonzero(row > 0))
            for term in added:
                total = builder.fadd(total, term)
            for column in np.flatnonzero(row < 0):
                total = builder.fsub(total, inputs[column])
            emit_store(builder, _at(builder, out, out_step, index), total)

    return intrinsic(lambda _, source, step, out, out_step: (types.void(source, types.int64, out, types.int64), lower))
