"""Functions of all the channels of a pixel. Each takes (source, channels, epsilon, results)."""

import math
from collections.abc import Callable

from tiler.models.native.abi import ChannelFunction
from tiler.models.native.kernels.finishing import finish, pixel
from tiler.models.native.kernels.maths import exp, log
from tiler.models.native.kernels.simd import (
    at_least,
    fma,
    lane_numbers,
    load,
    max_across,
    splat,
    square_root,
    store,
    sum_across,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, Vector, inline, kernel


@inline
def _only(count: int, value: Vector, otherwise: float) -> Vector:
    return where(lane_numbers() < min(count, LANES), value, otherwise)


@inline
def _sum(source: Pointer, channels: int) -> Vector:
    total = splat(0.0)
    for c in range(0, channels, LANES):
        total = total + _only(channels - c, load(source + c), 0.0)
    return sum_across(total)


@inline
def _sum_of_squares(source: Pointer, channels: int, centre: Vector) -> Vector:
    total = splat(0.0)
    for c in range(0, channels, LANES):
        deviation = _only(channels - c, load(source + c) - centre, 0.0)
        total = fma(deviation, deviation, total)
    return sum_across(total)


@inline
def _largest_number(source: Pointer, channels: int) -> Vector:
    """Passes over NaN."""
    largest = splat(-math.inf)
    for c in range(0, channels, LANES):
        largest = at_least(largest, _only(channels - c, load(source + c), -math.inf))
    return max_across(largest)


@inline
def _rescale(source: Pointer, channels: int, centre: Vector, factor: Vector, results: Pointer) -> None:
    for c in range(0, channels, LANES):
        store(results + c, (load(source + c) - centre) * factor)


@inline
def _exponentials(source: Pointer, channels: int, largest: Vector, results: Pointer) -> Vector:
    """Also returns their sum."""
    total = splat(0.0)
    for c in range(0, channels, LANES):
        value = _only(channels - c, exp(_only(channels - c, load(source + c) - largest, 0.0)), 0.0)
        store(results + c, value)
        total = total + value
    return sum_across(total)


def softmax(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    total = _exponentials(source, channels, _largest_number(source, channels), results)
    _rescale(results, channels, splat(0.0), 1.0 / total, results)


def log_softmax(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    largest = _largest_number(source, channels)
    normaliser = log(_exponentials(source, channels, largest, results))
    for c in range(0, channels, LANES):
        store(results + c, load(source + c) - largest - normaliser)


def layer_norm(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    mean = _sum(source, channels) / channels
    _rescale(
        source, channels, mean, 1.0 / square_root(_sum_of_squares(source, channels, mean) / channels + epsilon), results
    )


def rms_norm(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    zero = splat(0.0)
    _rescale(
        source, channels, zero, 1.0 / square_root(_sum_of_squares(source, channels, zero) / channels + epsilon), results
    )


def total(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    store(results, _sum(source, channels))


@inline
def _index_of_largest(source: Pointer, channels: int) -> int:
    """As numpy.argmax: the first of equals, and the first NaN."""
    best, largest = 0, source[0]
    for c in range(1, channels):
        if largest == largest and not source[c] <= largest:
            best, largest = c, source[c]
    return best


def largest(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    results[0] = source[_index_of_largest(source, channels)]


def argmax(source: Pointer, channels: int, epsilon: float, results: Pointer) -> None:
    results[0] = _index_of_largest(source, channels)


FUNCTIONS: dict[str, Callable[..., None]] = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "sum": total,
    "max": largest,
    "argmax": argmax,
}


def build(name: str, pixels: int) -> Kernel:
    function = inline(FUNCTIONS[name])

    @kernel(ChannelFunction)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        job = pointer[0]
        step = (job.out.channels + LANES - 1) // LANES * LANES
        for y in range(first_row, end_row):
            for x in range(job.out.start, job.out.stop, pixels):
                count = min(pixels, job.out.stop - x)
                for index in range(count):
                    function(pixel(job.source, y, x + index), job.channels, job.epsilon, job.results + index * step)
                for channel in range(0, job.out.channels, LANES):
                    finish(job.out, job.results + channel, step, y, x, count, 1, channel)

    return run
