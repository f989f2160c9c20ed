"""The last phase of every kernel: apply the epilogue, and store."""

from typing import Any

from tiler.models.epilogue import ACTIVATIONS
from tiler.models.native.abi import Destination, View
from tiler.models.native.kernels.maths import gelu, sigmoid
from tiler.models.native.kernels.simd import at_least, at_most, fma, load, stack_vectors, store, store_first, where
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, Vector, inline, kernel, phase

CLAMP, LEAKY, HARDSWISH, SIGMOID, SILU, GELU = range(1, len(ACTIVATIONS))  # "none" arrives as a clamp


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
    return sigmoid(x) * x if activation == SILU else sigmoid(x)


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
    return fma(_activate(activation, value, low, high), scale, shift)


@inline
def finish(
    out: Destination, results: Pointer, step: int, y: int, x: int, count: int, spacing: int, channel: int
) -> None:
    """Stores one vector of channels for `count` pixels, `spacing` columns apart, from results `step` floats apart."""
    constants, lanes = constants_of(out, channel), out.channels - channel
    to, residual = pixel(out.pixels, y, x) + channel, pixel(out.residual, y, x) + channel
    to_step, residual_step = spacing * out.pixels.step, spacing * out.residual.step
    # The usual case gets a loop without branches.
    if out.activation == CLAMP and lanes >= LANES and not out.has_residual:
        for index in range(count):
            store(to + index * to_step, finished(out, constants, CLAMP, load(results + index * step), residual))
        return
    for index in range(count):
        value = finished(out, constants, out.activation, load(results + index * step), residual + index * residual_step)
        if lanes >= LANES:
            store(to + index * to_step, value)
        else:
            store_first(to + index * to_step, value, lanes)


@inline
def is_plain_tile(out: Destination, end_x: int, end_channel: int) -> bool:
    """Whether a register tile that ends there is all wanted, and takes only a clamp."""
    return out.activation == CLAMP and end_x <= out.stop and end_channel <= out.channels


def tile_finisher(pixels: int, vectors: int, spill: Any) -> Any:
    """`finish` for a plain tile. It is unrolled, so the sums never leave their registers."""
    count = pixels * vectors

    @inline
    def finish_tile(out: Destination, sums: Any, y: int, x: int, first_channel: int) -> None:
        results = stack_vectors(count)
        spill(sums, results, pixels * LANES)
        for index in range(vectors):
            channel = first_channel + index * LANES
            constants = constants_of(out, channel)
            to, residual = pixel(out.pixels, y, x) + channel, pixel(out.residual, y, x) + channel
            for at in range(pixels):
                value = load(results + (index * pixels + at) * LANES)
                store(
                    to + at * out.pixels.step, finished(out, constants, CLAMP, value, residual + at * out.residual.step)
                )

    return finish_tile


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
