"""Direct convolution. Weights are [panel of output channels][source][row tap][column tap][channel][panel]."""

import math

from tiler.models.native.abi import Convolution, RowTaps
from tiler.models.native.kernels.finishing import finish, is_plain_tile, pixel, tile_finisher
from tiler.models.native.kernels.registers import register_tile
from tiler.models.native.kernels.simd import prefetch, stack_vectors
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, inline, kernel, phase


@inline
def first_source_row(rows: RowTaps, y: int) -> int:
    return y // rows.period * rows.stride + rows.first


def build(pixels: int, vectors: int, split: int) -> Kernel:
    zeros, add_outer, spill = register_tile(pixels, vectors, split)
    panel, tile_vectors = vectors * LANES // split, pixels * vectors

    finish_tile = tile_finisher(pixels, math.ceil(vectors / split), spill)

    @phase
    def multiply(
        pointer: Pointer, first_row: int, y: int, x: int, first_channel: int, upcoming: Pointer, results: Pointer
    ) -> bool:
        """Whether it could store the tile, and so left nothing in `results`."""
        weights = pointer[0].weights + first_channel * pointer[0].depth
        sums = zeros()
        for index in range(pointer[0].source_count):
            source = pointer[0].sources[index]
            for row in range(pointer[0].rows.length):
                start = pixel(source.pixels, first_row + row * pointer[0].rows.spacing, x)
                for _ in range(source.length):
                    for channel in range(0, source.weights, split):
                        if panel > 2 * LANES:  # wide layers' weights do not stay in the cache
                            prefetch(upcoming)
                            upcoming = upcoming + LANES
                        sums = add_outer(sums, start + channel, source.pixels.step, weights)
                        weights = weights + split * panel
                    start = start + source.spacing
        if panel % LANES == 0 and is_plain_tile(pointer[0].out, x + pixels, first_channel + panel):
            finish_tile(pointer[0].out, sums, y, x, first_channel)
            return True
        spill(sums, results, pixels * LANES)
        return False

    @phase
    def fill_panel(pointer: Pointer, y: int, start: int, stop: int, first_channel: int) -> None:
        conv = pointer[0]
        results = stack_vectors(tile_vectors)
        first_row = first_source_row(conv.rows, y)
        weights = conv.weights + first_channel * conv.depth
        for x in range(start, stop, pixels):
            upcoming = weights + (panel + x // pixels % vectors * LANES) * conv.depth  # a share of the next panel
            if multiply(pointer, first_row, y, x, first_channel, upcoming, results):
                continue
            for lane in range(0, min(panel, conv.out.channels - first_channel), LANES):
                finish(conv.out, results + lane * pixels, LANES, y, x, min(pixels, stop - x), 1, first_channel + lane)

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
