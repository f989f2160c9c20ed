"""Convolution of each channel with its own filter. Weights are [vector of channels][row tap][column tap][lane]."""

from tiler.models.native.abi import Convolution
from tiler.models.native.kernels.direct import first_source_row
from tiler.models.native.kernels.finishing import finish, pixel
from tiler.models.native.kernels.registers import register_tile
from tiler.models.native.kernels.simd import stack_vectors
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, kernel, phase


def build(pixels: int) -> Kernel:
    zeros, _, add_lanewise, spill = register_tile(pixels, 1)

    @phase
    def multiply(pointer: Pointer, first_row: int, x: int, channel: int, results: Pointer) -> None:
        conv = pointer[0]
        source, weights = conv.sources[0], conv.weights + channel * conv.depth
        sums = zeros()
        for row in range(conv.rows.length):
            start = pixel(source.pixels, first_row + row * conv.rows.spacing, x) + channel
            for column in range(source.length):
                sums = add_lanewise(sums, start + column * source.spacing, source.pixels.step, weights)
                weights = weights + LANES
        spill(sums, results, 0)

    @phase
    def fill_row(pointer: Pointer, y: int) -> None:
        out = pointer[0].out
        results = stack_vectors(pixels)
        first_row = first_source_row(pointer[0].rows, y)
        for x in range(out.start, out.stop, pixels):
            for channel in range(0, out.channels, LANES):
                multiply(pointer, first_row, x, channel, results)
                finish(out, results, LANES, y, x, min(pixels, out.stop - x), 1, channel)

    @kernel(Convolution)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        for y in range(first_row, end_row):
            if y % pointer[0].rows.period == pointer[0].rows.phase:
                fill_row(pointer, y)

    return run
