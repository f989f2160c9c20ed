"""Direct convolution. Weights are [panel of output channels][source][row tap][column tap][channel][panel]."""

import math

from tiler.models.native.abi import Convolution, RowWalk
from tiler.models.native.kernels.finishing import finish, is_only_floor, pixel
from tiler.models.native.kernels.registers import FloorPlace, register_tile
from tiler.models.native.kernels.simd import prefetch, splat, stack_vectors, store
from tiler.models.native.kernels.toolkit import LANES, STREAMS_WEIGHTS, Kernel, Pointer, inline, kernel, phase

_STAGED_TILES = 8


@inline
def first_source_row(rows: RowWalk, y: int) -> int:
    return y // rows.period * rows.stride


def build(pixels: int, vectors: int, split: int) -> Kernel:
    zeros, add_outer, spill, spill_and_begin = register_tile(pixels, vectors, split)
    panel, stored_vectors = vectors * LANES // split, math.ceil(vectors / split)
    staged_pixels, staged_step = _STAGED_TILES * pixels, stored_vectors * LANES
    staged_vectors, floor_vectors = staged_pixels * stored_vectors, 3 * stored_vectors

    @phase
    def multiply(
        pointer: Pointer, first_row: int, start: int, stop: int, first_channel: int, place: FloorPlace
    ) -> None:
        """Whole tiles, one after the other from `place`."""
        out, out_step, _, constants, pitch = place
        panel_weights = pointer[0].weights + first_channel * pointer[0].depth
        sums, to, to_step = zeros(), stack_vectors(stored_vectors), 0  # the first spill is of nothing
        for x in range(start, stop, pixels):
            # A share of the next panel.
            upcoming = panel_weights + (panel + x // pixels % vectors * LANES) * pointer[0].depth
            run = pointer[0].runs[0]
            source = pixel(run.pixels, first_row + run.row, x)
            sums = spill_and_begin(
                sums, FloorPlace(to, to_step, LANES, constants, pitch), source, run.pixels.step, panel_weights
            )
            weights, channel, index = panel_weights + split * panel, split, 0
            while True:
                while channel < run.depth:
                    if panel > 2 * LANES and not STREAMS_WEIGHTS:  # wide layers' weights do not stay in the cache
                        prefetch(upcoming)
                        upcoming = upcoming + LANES
                    sums = add_outer(sums, source + channel, run.pixels.step, weights)
                    weights, channel = weights + split * panel, channel + split
                index += 1
                if index == pointer[0].run_count:
                    break
                run = pointer[0].runs[index]
                source, channel = pixel(run.pixels, first_row + run.row, x), 0
            to, to_step = out + (x - start) * out_step, out_step
        spill(sums, FloorPlace(to, to_step, LANES, constants, pitch))

    @phase
    def fill_panel(pointer: Pointer, y: int, start: int, stop: int, channel: int) -> None:
        """Straight into the destination where FLOOR is all the epilogue, and else by way of the stack."""
        out, first_row = pointer[0].out, first_source_row(pointer[0].rows, y)
        has_taps = pointer[0].depth > 0  # a phase of a transposed convolution may have none
        if has_taps and is_only_floor(out) and channel + staged_step <= out.room:
            end = stop - (stop - start) % pixels
            to = pixel(out.pixels, y, start) + channel
            place = FloorPlace(to, out.pixels.step, LANES, out.constants + channel, out.pitch)
            if end > start:
                multiply(pointer, first_row, start, end, channel, place)
            start = end
        staged, unchanged = stack_vectors(staged_vectors), stack_vectors(floor_vectors)
        for lane in range(0, staged_step, LANES):
            store(unchanged + lane, splat(1.0))
            store(unchanged + (staged_step + lane), splat(-0.0))  # adding 0.0 would lose the sign of a zero
            store(unchanged + (2 * staged_step + lane), splat(-math.inf))
        for x in range(start, stop, staged_pixels):
            count = min(staged_pixels, stop - x)
            if has_taps:
                multiply(
                    pointer,
                    first_row,
                    x,
                    x + count,
                    channel,
                    FloorPlace(staged, staged_step, LANES, unchanged, staged_step),
                )
            else:
                for at in range(0, count * staged_step, LANES):
                    store(staged + at, splat(0.0))
            for lane in range(0, min(panel, out.channels - channel), LANES):
                finish(out, staged + lane, staged_step, y, x, count, 1, channel + lane)

    @kernel(Convolution)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        x = conv.out.start
        while x < conv.out.stop:
            for channel in range(0, conv.out.channels, panel):
                for y in range(first_row, end_row):
                    if y % conv.rows.period == conv.rows.phase:
                        fill_panel(pointer, y, x, min(x + conv.sweep, conv.out.stop), channel)
            x += conv.sweep

    return run
