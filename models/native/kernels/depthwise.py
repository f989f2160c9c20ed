"""Convolution of each channel with its own filter. Weights are [vector of channels][row tap][column tap][lane]."""

from typing import Any

from tiler.models.native.abi import Convolution
from tiler.models.native.kernels.direct import first_source_row
from tiler.models.native.kernels.finishing import finish, is_only_floor, pixel
from tiler.models.native.kernels.registers import FloorPlace, Place, register_tile, sliding_product
from tiler.models.native.kernels.simd import stack_vectors
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, inline, kernel, phase


def build(pixels: int, taps: int, stride: int, dilation: int) -> Kernel:
    """Each run is `taps` taps, which are unrolled."""
    zeros, _, spill, _ = register_tile(pixels, 1)
    add_run = sliding_product(pixels, taps, stride, dilation)

    @inline
    def products(conv: Convolution, first_row: int, x: int, channel: int) -> Any:
        sums, weights = zeros(), conv.weights + channel * conv.depth
        step = conv.runs[0].pixels.step // stride if conv.run_count else 0
        for index in range(conv.run_count):
            run = conv.runs[index]
            sums = add_run(sums, pixel(run.pixels, first_row + run.row, x) + channel, step, weights)
            weights = weights + taps * LANES
        return sums

    @phase
    def store_tiles(pointer: Pointer, first_row: int, y: int, x: int, end_channel: int) -> None:
        conv = pointer[0]
        to = pixel(conv.out.pixels, y, x)
        for channel in range(0, end_channel, LANES):
            place = FloorPlace(to + channel, conv.out.pixels.step, 0, conv.out.constants + channel, conv.out.pitch)
            spill(products(conv, first_row, x, channel), place)

    @phase
    def finish_tiles(pointer: Pointer, first_row: int, y: int, x: int, first_channel: int) -> None:
        conv, results = pointer[0], stack_vectors(pixels)
        for channel in range(first_channel, conv.out.channels, LANES):
            spill(products(conv, first_row, x, channel), Place(results, LANES, 0))
            finish(conv.out, results, LANES, y, x, min(pixels, conv.out.stop - x), 1, channel)

    @kernel(Convolution)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        out, rows = pointer[0].out, pointer[0].rows
        top = first_row + (rows.phase - first_row) % rows.period
        top_source = first_source_row(rows, top)
        plain_channels = out.room // LANES * LANES if is_only_floor(out) else 0
        for x in range(out.start, out.stop, pixels):
            stored = plain_channels if x + pixels <= out.stop else 0
            y, source_row = top, top_source
            while y < end_row:  # within a tile's columns, since neighbouring rows read mostly the same pixels
                if stored:
                    store_tiles(pointer, source_row, y, x, stored)
                if stored < out.channels:
                    finish_tiles(pointer, source_row, y, x, stored)
                y, source_row = y + rows.period, source_row + rows.stride

    return run
