"""The last phase of every kernel: apply the epilogue, and store."""

from typing import Any

from tiler.models.epilogue import ACTIVATIONS
from tiler.models.native.abi import FLOOR, Destination, View
from tiler.models.native.kernels.maths import gelu, over_one_plus_exp
from tiler.models.native.kernels.simd import (
    at_least,
    at_most,
    fma,
    load,
    splat,
    stack_vectors,
    store,
    store_first,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, Vector, inline, kernel, phase

CLAMP, LEAKY, HARDSWISH, SIGMOID, SILU, GELU = range(FLOOR + 1, len(ACTIVATIONS))


@inline
def pixel(view: View, y: int, x: int) -> Pointer:
    return view.rows[y] + (view.offset + x * view.step)


@inline
def _activate(activation: int, x: Vector, low: Vector, high: Vector) -> Vector:
    if activation == CLAMP:
        return at_most(at_least(x, low), high)
    if activation == LEAKY:
        return where(x < 0.0, x * low, x)
    if activation == HARDSWISH:
        return x * at_most(at_least(fma(x, 1 / 6, 0.5), 0.0), 1.0)
    if activation == GELU:
        return gelu(x)
    return over_one_plus_exp(x if activation == SILU else splat(1.0), x)


@inline
def constants_of(out: Destination, channel: int) -> tuple[Vector, ...]:
    at, pitch = out.constants + channel, out.pitch
    return (
        load(at),
        load(at + pitch),
        load(at + 2 * pitch),
        load(at + 3 * pitch),
        load(at + 4 * pitch),
        load(at + 5 * pitch),
    )


@inline
def finished(
    out: Destination, constants: tuple[Vector, ...], activation: int, value: Vector, residual: Pointer
) -> Vector:
    gain, bias, low, high, scale, shift = constants
    value = fma(value, gain, bias)
    if out.has_residual:
        value = value + load(residual)
    if activation == FLOOR:
        return at_least(value, low)
    return fma(_activate(activation, value, low, high), scale, shift)


@inline
def is_only_floor(out: Destination) -> bool:
    return out.activation == FLOOR and not out.has_residual


@inline
def finish(
    out: Destination, results: Pointer, step: int, y: int, x: int, count: int, spacing: int, channel: int
) -> None:
    """Stores one vector of channels for `count` pixels, `spacing` columns apart, from results `step` floats apart."""
    constants, lanes = constants_of(out, channel), out.channels - channel
    to, residual = pixel(out.pixels, y, x) + channel, pixel(out.residual, y, x) + channel
    to_step, residual_step = spacing * out.pixels.step, spacing * out.residual.step
    # Masked stores are slow on some processors. A whole vector may run into pixels that are stored next.
    whole = count if channel + LANES <= out.room else 0
    if not whole and to_step == lanes and not out.has_residual:
        whole = max(count - (LANES - 1) // lanes, 0)
    # The usual case gets a loop without branches.
    if is_only_floor(out) and whole == count:
        for index in range(count):
            store(to + index * to_step, finished(out, constants, FLOOR, load(results + index * step), residual))
        return
    for index in range(count):
        value = finished(out, constants, out.activation, load(results + index * step), residual + index * residual_step)
        if index < whole:
            store(to + index * to_step, value)
        else:
            store_first(to + index * to_step, value, lanes)


def lanewise_kernel(record: type, compute: Any, pixels: int) -> Kernel:
    """A kernel in which channels do not mix. `compute(arguments, y, x, count, channel, results)` fills `results`."""

    @phase
    def row(pointer: Pointer, y: int) -> None:
        arguments = pointer[0]
        out = arguments.out
        results = stack_vectors(pixels)
        for x in range(out.start, out.stop, pixels):
            count = min(pixels, out.stop - x)
            for channel in range(0, out.channels, LANES):
                compute(arguments, y, x, count, channel, results)
                finish(out, results, LANES, y, x, count, 1, channel)

    @kernel(record)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        for y in range(first_row, end_row):
            row(pointer, y)

    return run
