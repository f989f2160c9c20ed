"""Functions of all the channels of a pixel, each in up to three stages.

A stage takes (source, channels, epsilon, kept, results), and leaves what the next needs in two vectors at `kept`.
Each is a long chain of dependent steps, so it runs on several pixels before the next, for the processor to overlap.
"""

import math
from collections.abc import Callable
from typing import Any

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
    stack_vectors,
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


def keep_largest(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    store(kept, _largest_number(source, channels))


def exponentiate(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    largest, total = load(kept), splat(0.0)
    for c in range(0, channels, LANES):
        value = _only(channels - c, exp(_only(channels - c, load(source + c) - largest, 0.0)), 0.0)
        store(results + c, value)
        total = total + value
    store(kept + LANES, total)


def divide_by_sum(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    _rescale(results, channels, splat(0.0), 1.0 / sum_across(load(kept + LANES)), results)


def subtract_log_sum(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    largest, normaliser = load(kept), log(sum_across(load(kept + LANES)))
    for c in range(0, channels, LANES):
        store(results + c, load(source + c) - largest - normaliser)


def keep_mean(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    store(kept, _sum(source, channels) / channels)


def keep_zero(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    store(kept, splat(0.0))


def keep_variance(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    store(kept + LANES, _sum_of_squares(source, channels, load(kept)) / channels)


def standardise(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    _rescale(source, channels, load(kept), 1.0 / square_root(load(kept + LANES) + epsilon), results)


def total(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    store(results, _sum(source, channels))


@inline
def _index_of_largest(source: Pointer, channels: int) -> int:
    """As numpy.argmax: the first of equals, and the first NaN."""
    best, largest = 0, source[0]
    for c in range(1, channels):
        if largest == largest and not source[c] <= largest:
            best, largest = c, source[c]
    return best


def largest(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    results[0] = source[_index_of_largest(source, channels)]


def argmax(source: Pointer, channels: int, epsilon: float, kept: Pointer, results: Pointer) -> None:
    results[0] = _index_of_largest(source, channels)


FUNCTIONS: dict[str, list[Callable[..., None]]] = {
    "softmax": [keep_largest, exponentiate, divide_by_sum],
    "log_softmax": [keep_largest, exponentiate, subtract_log_sum],
    "layer_norm": [keep_mean, keep_variance, standardise],
    "rms_norm": [keep_zero, keep_variance, standardise],
    "sum": [total],
    "max": [largest],
    "argmax": [argmax],
}


def _on_pixels(stage: Callable[..., None]) -> Any:
    on_pixel = inline(stage)

    @inline
    def run(job: ChannelFunction, source: Pointer, count: int, kept: Pointer, step: int) -> None:
        for at in range(count):
            on_pixel(
                source + at * job.source.step, job.channels, job.epsilon, kept + 2 * at * LANES, job.results + at * step
            )

    return run


def build(name: str, pixels: int) -> Kernel:
    nothing = inline(lambda job, source, count, kept, step: None)
    first, second, third = [*map(_on_pixels, FUNCTIONS[name]), nothing, nothing][:3]
    kept_vectors = 2 * pixels

    @kernel(ChannelFunction)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        job, kept = pointer[0], stack_vectors(kept_vectors)
        step = (job.out.channels + LANES - 1) // LANES * LANES
        for y in range(first_row, end_row):
            for x in range(job.out.start, job.out.stop, pixels):
                source, count = pixel(job.source, y, x), min(pixels, job.out.stop - x)
                first(job, source, count, kept, step)
                second(job, source, count, kept, step)
                third(job, source, count, kept, step)
                for channel in range(0, job.out.channels, LANES):
                    finish(job.out, job.results + channel, step, y, x, count, 1, channel)

    return run
