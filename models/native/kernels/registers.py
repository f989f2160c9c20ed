"""Unrolled operations on blocks of vectors, which LLVM keeps in registers."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tiler.models.native.kernels.simd import (
    FLOATS,
    INTEGERS,
    emit_at_least,
    emit_load,
    emit_math,
    emit_splat,
    emit_store,
    vector,
)
from tiler.models.native.kernels.toolkit import LANES, Pointer

I64 = ir.IntType(64)


def _at(builder: Any, pointer: Any, step: Any, index: int) -> Any:
    return builder.gep(pointer, [builder.mul(step, I64(index))])


def _with_product(builder: Any, sums: Any, index: int, a: Any, b: Any) -> Any:
    return builder.insert_value(sums, emit_math(builder, "fmuladd", a, b, builder.extract_value(sums, index)), index)


def _vectors_at(builder: Any, pointer: Any, count: int) -> list[Any]:
    return [emit_load(builder, _at(builder, pointer, I64(LANES), index)) for index in range(count)]


def _splats_at(builder: Any, pointer: Any, count: int) -> list[Any]:
    return [emit_splat(builder, builder.load(_at(builder, pointer, I64(1), index))) for index in range(count)]


class Place(NamedTuple):
    """Where a tile is spilt."""

    start: Pointer
    pixel_step: int
    vector_step: int


class FloorPlace(NamedTuple):
    """Likewise, with the epilogue FLOOR on the way."""

    start: Pointer
    pixel_step: int
    vector_step: int
    constants: Pointer  # as in Destination: the first three rows are the gain, the bias and the floor
    pitch: int


class RegisterTile(NamedTuple):
    zeros: Any
    add_outer: Any
    spill: Any
    spill_and_begin: Any


def _repeated(builder: Any, pointer: Any, count: int) -> Any:
    """So many floats, again and again across a vector."""
    values = emit_load(builder, pointer, ir.VectorType(ir.FloatType(), count))
    return builder.shuffle_vector(values, values, INTEGERS([lane % count for lane in range(LANES)]))


def _folded(builder: Any, sums: list[Any], split: int) -> list[Any]:
    """Adds up each `split` neighbouring lanes, and closes the gaps."""
    evens, odds = (INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    for _ in range(split.bit_length() - 1):
        pairs = itertools.zip_longest(sums[::2], sums[1::2], fillvalue=sums[-1])
        sums = [builder.fadd(*(builder.shuffle_vector(*pair, lanes) for lanes in (evens, odds))) for pair in pairs]
    return sums


def register_tile(pixels: int, vectors: int, split: int = 1) -> RegisterTile:
    """The microkernel: see `Tile`. Pixels lie `step` floats apart, and weights are adjacent."""
    tile = types.UniTuple(vector, pixels * vectors)

    @intrinsic
    def zeros(_: Any) -> Any:
        return tile(), lambda context, builder, *_: context.make_tuple(builder, tile, [FLOATS(None)] * len(tile))

    @intrinsic
    def add_outer(_: Any, sums: Any, source: Any, step: Any, weights: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sums, source, step, weights = values
            factors = _vectors_at(builder, weights, vectors)
            for p in range(pixels):
                value = _repeated(builder, _at(builder, source, step, p), split)
                for v, factor in enumerate(factors):
                    sums = _with_product(builder, sums, p * vectors + v, value, factor)
            return sums

        return tile(tile, source, types.int64, weights), lower

    def pixel_stores(builder: Any, sums: Any, place: Any) -> Iterator[int]:
        """Emits the stores of one pixel for each step."""
        out, pixel_step, vector_step, *floor = cgutils.unpack_tuple(builder, place)
        for p in range(pixels):
            own = [builder.extract_value(sums, p * vectors + v) for v in range(vectors)]
            for v, value in enumerate(_folded(builder, own, split)):
                if floor:
                    if p == 0 or vectors > split:  # registers are left for the constants of one vector only
                        at = _at(builder, floor[0], I64(LANES), v)
                        gain, bias, low = (emit_load(builder, _at(builder, at, floor[1], row)) for row in range(3))
                    value = emit_at_least(builder, emit_math(builder, "fmuladd", value, gain, bias), low)
                emit_store(builder, _at(builder, _at(builder, out, vector_step, v), pixel_step, p), value)
            yield p

    @intrinsic
    def spill(_: Any, sums: Any, place: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            list(pixel_stores(builder, *values))

        return types.void(tile, place), lower

    @intrinsic
    def spill_and_begin(_: Any, sums: Any, place: Any, source: Any, step: Any, weights: Any) -> Any:
        """Spills one tile between the first products of the next: a burst of stores would stall the multipliers."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sums, place, source, step, weights = values
            factors, products = _vectors_at(builder, weights, vectors), []
            for p in pixel_stores(builder, sums, place):
                value = _repeated(builder, _at(builder, source, step, p), split)
                products += [builder.fmul(value, factor) for factor in factors]
            return context.make_tuple(builder, tile, products)

        return tile(tile, place, source, types.int64, weights), lower

    return RegisterTile(zeros, add_outer, spill, spill_and_begin)


class PairedTile(NamedTuple):
    add_pair: Any
    store_first_chunk: Any
    add_later_chunk: Any


def paired_tile(pixels: int, vectors: int) -> PairedTile:
    """What paired products add to `register_tile`. Pixels lie a vector apart."""
    tile = types.UniTuple(vector, pixels * vectors)

    @intrinsic
    def add_pair(_: Any, sums: Any, source: Any, weights: Any) -> Any:
        """Adds `(x0 + w1) * (x1 + w0)`, of two adjacent channels."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sums, source, weights = values
            both = _vectors_at(builder, weights, 2 * vectors)
            for p in range(pixels):
                x0, x1 = _splats_at(builder, _at(builder, source, I64(LANES), p), 2)
                for v, (w0, w1) in enumerate(zip(both, both[vectors:], strict=False)):
                    sums = _with_product(builder, sums, p * vectors + v, builder.fadd(x0, w1), builder.fadd(x1, w0))
            return sums

        return tile(tile, source, weights), lower

    def unscaling(is_first: bool) -> Any:
        """As `spill`, but times the first value at `undoing` for each pixel. The first chunk of channels also brings
        the second value and the offsets, and later ones add to it."""

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            sums, undoing, offsets, out, vector_step = values
            offsets = _vectors_at(builder, offsets, vectors)
            for p in range(pixels):
                factor, term = _splats_at(builder, _at(builder, undoing, I64(LANES), p), 2)
                for v, offset in enumerate(offsets):
                    to = _at(builder, _at(builder, out, vector_step, v), I64(LANES), p)
                    value = builder.extract_value(sums, p * vectors + v)
                    value, rest = (builder.fadd(value, offset), term) if is_first else (value, emit_load(builder, to))
                    emit_store(builder, to, emit_math(builder, "fmuladd", value, factor, rest))

        return intrinsic(
            lambda _, sums, undoing, offsets, out, step: (types.void(tile, undoing, offsets, out, types.int64), lower)
        )

    return PairedTile(add_pair, unscaling(True), unscaling(False))


def sliding_product(pixels: int, taps: int, stride: int, dilation: int) -> Any:
    """`add(sums, source, step, weights)` for one row of a depthwise filter. Each input pixel is loaded once."""
    uses = defaultdict(list)
    for p, tap in np.ndindex(pixels, taps):
        uses[p * stride + tap * dilation].append((p, tap))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, source, step, weights = values
        factors = _vectors_at(builder, weights, taps)
        for column in sorted(uses):
            value = emit_load(builder, _at(builder, source, step, column))
            for p, tap in uses[column]:
                sums = _with_product(builder, sums, p, value, factors[tap])
        return sums

    return intrinsic(lambda _, sums, source, step, weights: (sums(sums, source, types.int64, weights), lower))


def linear_map(matrix: np.ndarray) -> Any:
    """`apply(source, step, out, out_step)`. A zero never touches its input."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, step, out, out_step = values
        terms = [emit_load(builder, _at(builder, source, step, index)) for index in range(matrix.shape[1])]
        definitions, rows = _with_shared_pairs(matrix)
        for row in definitions:
            terms.append(_combination(builder, row, terms))
        for index, row in enumerate(rows):
            emit_store(builder, _at(builder, out, out_step, index), _combination(builder, row, terms))

    return intrinsic(lambda _, source, step, out, out_step: (types.void(source, types.int64, out, types.int64), lower))


Terms = dict[int, float]  # factors, by the number of the term


def _with_shared_pairs(matrix: np.ndarray) -> tuple[list[Terms], list[Terms]]:
    """New terms, one for each pair that several rows hold in the same ratio, and the rows made of them."""
    rows: list[Terms] = [{int(column): float(row[column]) for column in np.flatnonzero(row)} for row in matrix]
    definitions: list[Terms] = []
    while True:
        pairs = Counter((a, b, row[b] / row[a]) for row in rows for a, b in itertools.combinations(row, 2))
        if max(pairs.values(), default=0) < 2:
            return definitions, rows
        (a, b, ratio), _ = pairs.most_common(1)[0]
        for row in rows:
            if a in row and row.get(b) == ratio * row[a]:
                del row[b]
                row[matrix.shape[1] + len(definitions)] = row.pop(a)
        definitions.append({a: 1.0, b: ratio})


def _combination(builder: Any, factors: Terms, terms: list[Any]) -> Any:
    (first, factor), *rest = sorted(factors.items(), key=lambda item: (item[1] != 1, item[1] < 0))
    total = terms[first] if factor == 1 else builder.fmul(terms[first], FLOATS([factor] * LANES))
    for index, factor in rest:
        if abs(factor) == 1:
            total = (builder.fadd if factor > 0 else builder.fsub)(total, terms[index])
        else:
            total = emit_math(builder, "fmuladd", terms[index], FLOATS([factor] * LANES), total)
    return total
