"""Convolution of each channel with its own filter. Weights are [vector of channels][row tap][column tap][lane]."""

from tiler.models.native.abi import Convolution
from tiler.models.native.kernels.direct import first_source_row
from tiler.models.native.kernels.finishing import finish, is_plain_tile, pixel, tile_finisher
from tiler.models.native.kernels.registers import register_tile, sliding_product
from tiler.models.native.kernels.simd import stack_vectors
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, kernel, phase


def build(pixels: int, taps: int, stride: int, dilation: int) -> Kernel:
    """Each run of the source's column taps is `taps` taps, which are unrolled."""
    zeros, _, spill = register_tile(pixels, 1)
    add_run, finish_tile = sliding_product(pixels, taps, stride, dilation), tile_finisher(pixels, 1, spill)

    @phase
    def multiply(pointer: Pointer, first_row: int, y: int, x: int, channel: int, results: Pointer) -> bool:
        """Whether it could store the tile, and so left nothing in `results`."""
        conv = pointer[0]
        source, weights = conv.sources[0], conv.weights + channel * conv.depth
        sums = zeros()
        for row in range(conv.rows.length):
            start = pixel(source.pixels, first_row + row * conv.rows.spacing, x) + channel
            for column in range(source.length):
                sums = add_run(sums, start + column * source.spacing, source.pixels.step // stride, weights)
                weights = weights + taps * LANES
        if is_plain_tile(conv.out, x + pixels, channel + LANES):
            finish_tile(conv.out, sums, y, x, channel)
            return True
        spill(sums, results, 0)
        return False

    @kernel(Convolution)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        out, rows = pointer[0].out, pointer[0].rows
        results = stack_vectors(pixels)
        top = first_row + (rows.phase - first_row) % rows.period
        top_source = first_source_row(rows, top)
        for x in range(out.start, out.stop, pixels):
            for channel in range(0, out.channels, LANES):
                y, source_row = top, top_source
                while y < end_row:  # innermost, since neighbouring rows read mostly the same pixels
                    if not multiply(pointer, source_row, y, x, channel, results):
                        finish(out, results, LANES, y, x, min(pixels, out.stop - x), 1, channel)
                    y, source_row = y + rows.period, source_row + rows.stride

    return run
