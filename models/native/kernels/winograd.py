"""Winograd convolution over 2x2 output patches, anchored on the whole image's grid.

Patches are transformed until the scratch is full, and then share one pass over the weights, which are
[panel of output channels][product][input channel][panel]. A patch may overhang the rows and columns asked for: what
it reads there reaches only outputs that are not stored.

Transformed inputs and their sums are both [block of patches][vector of channels][plane][patch][lane]. Sum i is stored
after plane i is last read, so with one panel the two share memory, which then stays in the first-level cache.
"""

import numpy as np

from tiler.models.native.abi import PatchRun, Winograd
from tiler.models.native.kernels.finishing import finish, pixel
from tiler.models.native.kernels.registers import linear_map, register_tile
from tiler.models.native.kernels.simd import prefetch, stack_vectors
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, kernel, phase
from tiler.models.native.winograd_schemes import PATCH, scheme


def build(taps: int, stride: int, pixels: int, vectors: int) -> Kernel:
    transforms = scheme(taps, stride)
    spread, gather = linear_map(transforms.spread), linear_map(transforms.gather)
    (products, inputs), sums = transforms.spread.shape, transforms.gather.shape[1]
    zeros, add_outer, spill = register_tile(pixels, vectors)
    plane_floats, vector_floats = pixels * LANES, transforms.vector_floats(pixels, LANES)
    panel, half_spread, half_gathered = vectors * LANES, inputs * products, sums * PATCH
    # The planes of transformed inputs, in the order of the weights, and where each sum's planes end.
    planes = np.concatenate(transforms.planes_of_sums())
    plane_ends = np.cumsum([0, *map(len, transforms.planes_of_sums())])
    adds_planes = products > sums

    @phase
    def transform_inputs(pointer: Pointer, run: PatchRun, first_slot: int) -> None:
        conv = pointer[0]
        partial = stack_vectors(half_spread)
        first_row = run.y * stride - conv.row_pad
        for index in range(conv.vector_count):
            view = conv.vectors[index].pixels
            step = view.step * conv.column_dilation
            slot = first_slot % pixels
            to = conv.transformed + (first_slot // pixels * conv.block_floats + index * vector_floats + slot * LANES)
            for patch in range(run.length):
                for row in range(inputs):
                    source = pixel(view, first_row + row * conv.row_dilation, run.x * stride)
                    spread(source + patch * PATCH * stride * step, step, partial + row * products * LANES, LANES)
                for column in range(products):
                    spread(
                        partial + column * LANES, products * LANES, to + column * plane_floats, products * plane_floats
                    )
                to, slot = to + LANES, slot + 1
                if slot == pixels:
                    to, slot = to + (conv.block_floats - plane_floats), 0

    @phase
    def multiply(pointer: Pointer, panel_weights: Pointer, blocks: int) -> None:
        conv = pointer[0]
        for total in range(sums * sums):
            first, end = (plane_ends[total], plane_ends[total + 1]) if adds_planes else (total, total + 1)
            upcoming = panel_weights + end * conv.depth * panel
            for block in range(blocks):
                weights, tile = panel_weights + first * conv.depth * panel, zeros()
                for product in range(first, end):
                    plane = planes[product] if adds_planes else product
                    source = conv.transformed + (block * conv.block_floats + plane * plane_floats)
                    for index in range(conv.vector_count):
                        for lane in range(conv.vectors[index].channels):
                            if pixels * vectors > 16:  # wide layers' weights do not stay in the cache
                                prefetch(upcoming)
                                upcoming = upcoming + LANES
                            tile = add_outer(tile, source + lane, LANES, weights)
                            weights = weights + panel
                        source = source + vector_floats
                spill(tile, conv.sums + (block * conv.block_floats + total * plane_floats), vector_floats)

    @phase
    def transform_outputs(pointer: Pointer, count: int, first_slot: int, lane: int) -> None:
        conv = pointer[0]
        partial = stack_vectors(half_gathered)
        slot = first_slot % pixels
        source = conv.sums + (first_slot // pixels * conv.block_floats + lane // LANES * vector_floats + slot * LANES)
        for patch in range(count):
            for column in range(sums):
                gather(source + column * plane_floats, sums * plane_floats, partial + column * LANES, sums * LANES)
            for row in range(PATCH):
                gather(partial + row * sums * LANES, LANES, conv.results + (row * count + patch) * PATCH * LANES, LANES)
            source, slot = source + LANES, slot + 1
            if slot == pixels:
                source, slot = source + (conv.block_floats - plane_floats), 0

    @phase
    def store_outputs(pointer: Pointer, run: PatchRun, channel: int, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        spacing, width = conv.column_dilation, run.length * PATCH
        skipped = 1 if run.x < conv.out.start else 0
        count = width - skipped - (1 if run.x + (width - 1) * spacing >= conv.out.stop else 0)
        for row in range(PATCH):
            y = run.y + row * conv.row_dilation
            if first_row <= y < end_row:
                results = conv.results + (row * width + skipped) * LANES
                finish(conv.out, results, LANES, y, run.x + skipped * spacing, count, spacing, channel)

    @phase
    def flush(pointer: Pointer, runs: int, patches: int, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        for channel in range(0, conv.out.channels, panel):
            multiply(
                pointer, conv.weights + channel * products * products * conv.depth, (patches + pixels - 1) // pixels
            )
            slot = 0
            for index in range(runs):
                run = conv.pending[index]
                for lane in range(0, min(panel, conv.out.channels - channel), LANES):
                    transform_outputs(pointer, run.length, slot, lane)
                    store_outputs(pointer, run, channel + lane, first_row, end_row)
                slot += run.length

    @kernel(Winograd)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        runs = patches = 0
        for y in range(first_row - conv.row_dilation, end_row):
            starts_patches = (y - conv.row_origin) // conv.row_dilation % PATCH == 0
            if not starts_patches or (y < first_row and y + conv.row_dilation >= end_row):
                continue
            for index in range(conv.run_count):
                x, remaining = conv.runs[index].x, conv.runs[index].length
                while remaining > 0:
                    piece = PatchRun(y, x, min(remaining, conv.capacity - patches))
                    transform_inputs(pointer, piece, patches)
                    conv.pending[runs] = piece
                    runs, patches = runs + 1, patches + piece.length
                    x, remaining = x + piece.length * PATCH * conv.column_dilation, remaining - piece.length
                    if patches == conv.capacity:
                        flush(pointer, runs, patches, first_row, end_row)
                        runs = patches = 0
        if patches:
            flush(pointer, runs, patches, first_row, end_row)

    return run
