"""Winograd convolution over square output patches, anchored on the whole image's grid.

Patches are transformed until the scratch is full, and then share one pass over the weights, which are
[panel of output channels][product][input channel][panel]. A patch may overhang the rows and columns asked for: what
it reads there reaches only outputs that are not stored or, in a larger patch than 2x2, is taken as zero.

Transformed inputs and their sums are both [block of patches][vector of channels][plane][patch][lane]. Sum i is stored
after plane i is last read, so with one panel the two share memory, which then stays in the first-level cache.
"""

from tiler.models.native.abi import FLOOR, PatchRun, View, Winograd
from tiler.models.native.kernels.finishing import CLAMP, LEAKY, constants_of, finish, finished, pixel
from tiler.models.native.kernels.plane_sums import paired, plain
from tiler.models.native.kernels.registers import linear_map
from tiler.models.native.kernels.simd import load, prefetch, splat, stack_vectors, store
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, inline, kernel, phase
from tiler.models.native.target import Tile
from tiler.models.native.winograd_schemes import EXACT_PATCH, scheme

_CACHED_VECTORS = 2  # of input channels: the rows of a deeper layer have often left the cache


def build(taps: int, stride: int, patch: int, pixels: int, vectors: int, split: int, way: str) -> Kernel:
    transforms = scheme(taps, stride, patch)
    spread, gather = linear_map(transforms.spread), linear_map(transforms.gather)
    (products, inputs), sums = transforms.spread.shape, transforms.gather.shape[1]
    prepare, multiply = {"plain": plain, "paired": paired}[way](transforms, Tile(pixels, vectors, split))
    plane_floats, vector_floats = pixels * LANES, transforms.vector_floats(pixels, LANES)
    half_spread, half_gathered = inputs * products, sums * patch
    patch_outputs = patch * patch

    @inline
    def kept(first: int, spacing: int, start: int, stop: int) -> tuple[int, int]:
        """Which outputs of a patch that begins at `first` lie from `start` to `stop`."""
        return max((start - first + spacing - 1) // spacing, 0), min((stop - first + spacing - 1) // spacing, patch)

    @inline
    def slot_offset(conv: Winograd, slot: int) -> int:
        return slot // pixels * conv.block_floats + slot % pixels * LANES

    @inline
    def spread_down(partial: Pointer, to: Pointer) -> None:
        for column in range(products):
            spread(partial + column * LANES, products * LANES, to + column * plane_floats, products * plane_floats)

    @phase
    def transform_overhanging(
        pointer: Pointer, view: View, y: int, x: int, first_row: int, end_row: int, to: Pointer
    ) -> None:
        conv = pointer[0]
        partial, line = stack_vectors(half_spread), stack_vectors(inputs)
        top, bottom = kept(y, conv.row_dilation, first_row, end_row)
        left, right = kept(x, conv.column_dilation, conv.out.start, conv.out.stop)
        for row in range(inputs):
            for column in range(inputs):
                value = splat(0.0)
                if (
                    top * stride <= row < (bottom - 1) * stride + taps
                    and left * stride <= column < (right - 1) * stride + taps
                ):
                    source_row = y * stride - conv.row_pad + row * conv.row_dilation
                    value = load(pixel(view, source_row, x * stride + column * conv.column_dilation))
                store(line + column * LANES, value)
            spread(line, LANES, partial + row * products * LANES, LANES)
        spread_down(partial, to)

    @phase
    def transform_inputs(pointer: Pointer, run: PatchRun, first_slot: int, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        partial = stack_vectors(half_spread)
        top, width = run.y * stride - conv.row_pad, patch * conv.column_dilation
        first_whole = 1 if run.x < conv.out.start else 0
        end_whole = run.length - (1 if run.x + run.length * width - conv.column_dilation >= conv.out.stop else 0)
        if run.y < first_row or run.y + (patch - 1) * conv.row_dilation >= end_row:
            end_whole = 0
        start = conv.transformed + slot_offset(conv, first_slot)
        for index in range(conv.vector_count):
            view = conv.vectors[index].pixels
            step = view.step * conv.column_dilation
            to = start + index * vector_floats
            for at in range(run.length):
                if patch <= EXACT_PATCH or first_whole <= at < end_whole:
                    for row in range(inputs):
                        source = pixel(view, top + row * conv.row_dilation, run.x * stride) + at * patch * stride * step
                        spread(source, step, partial + row * products * LANES, LANES)
                        if conv.vector_count > _CACHED_VECTORS:
                            for column in range(patch * stride):  # those of the next block
                                prefetch(source + (pixels * patch * stride + column) * step)
                    spread_down(partial, to)
                else:
                    transform_overhanging(pointer, view, run.y, run.x + at * width, first_row, end_row, to)
                to = to + LANES

    @inline
    def gather_patch(source: Pointer, results: Pointer, row_floats: int) -> None:
        partial = stack_vectors(half_gathered)
        for column in range(sums):
            gather(source + column * plane_floats, sums * plane_floats, partial + column * LANES, sums * LANES)
        for row in range(patch):
            gather(partial + row * sums * LANES, LANES, results + row * row_floats, LANES)

    @phase
    def transform_outputs(source: Pointer, count: int, results: Pointer) -> None:
        for at in range(count):
            gather_patch(source + at * LANES, results + at * patch * LANES, count * patch * LANES)

    @phase
    def store_whole_patches(pointer: Pointer, source: Pointer, run: PatchRun, channel: int) -> None:
        """Straight from registers, for a whole vector of channels and a cheap activation."""
        conv, results = pointer[0], stack_vectors(patch_outputs)
        out = conv.out
        constants = constants_of(out, channel)
        # Spelt out, so that the compiler leaves out the costly ones.
        activation = FLOOR if out.activation == FLOOR else CLAMP if out.activation == CLAMP else LEAKY
        for at in range(run.length):
            gather_patch(source + at * LANES, results, patch * LANES)
            for row in range(patch):
                for column in range(patch):
                    y, x = run.y + row * conv.row_dilation, run.x + (at * patch + column) * conv.column_dilation
                    value, residual = (
                        load(results + (row * patch + column) * LANES),
                        pixel(out.residual, y, x) + channel,
                    )
                    store(pixel(out.pixels, y, x) + channel, finished(out, constants, activation, value, residual))

    @phase
    def store_outputs(
        pointer: Pointer, results: Pointer, run: PatchRun, channel: int, first_row: int, end_row: int
    ) -> None:
        conv = pointer[0]
        spacing, width = conv.column_dilation, run.length * patch
        skipped = (conv.out.start - run.x + spacing - 1) // spacing if run.x < conv.out.start else 0
        overhangs = run.x + (width - 1) * spacing >= conv.out.stop
        count = ((conv.out.stop - run.x + spacing - 1) // spacing if overhangs else width) - skipped
        for row in range(patch):
            y = run.y + row * conv.row_dilation
            if first_row <= y < end_row:
                kept_results = results + (row * width + skipped) * LANES
                finish(conv.out, kept_results, LANES, y, run.x + skipped * spacing, count, spacing, channel)

    @phase
    def flush(pointer: Pointer, runs: int, patches: int, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        blocks = (patches + pixels - 1) // pixels
        if patches % pixels:
            prepare(pointer, blocks - 1)
        for sweep in range((conv.out.channels + conv.swept_channels - 1) // conv.swept_channels):
            channel = sweep * conv.swept_channels
            multiply(pointer, channel, blocks)
            slot = 0
            for index in range(runs):
                run = conv.pending[index]
                is_whole = (
                    first_row <= run.y < end_row - (patch - 1) * conv.row_dilation
                    and conv.out.start <= run.x < conv.out.stop - (run.length * patch - 1) * conv.column_dilation
                )
                for lane in range(0, min(conv.swept_channels, conv.out.channels - channel), LANES):
                    results = conv.sums + (slot_offset(conv, slot) + lane // LANES * vector_floats)
                    if (
                        patch > 1
                        and is_whole
                        and conv.out.activation <= LEAKY
                        and channel + lane + LANES <= conv.out.room
                    ):
                        store_whole_patches(pointer, results, run, channel + lane)
                        continue
                    if patch > 1:
                        transform_outputs(results, run.length, conv.results)
                        results = conv.results
                    store_outputs(pointer, results, run, channel + lane, first_row, end_row)
                slot += run.length

    @kernel(Winograd)
    def run(pointer: Pointer, first_row: int, end_row: int) -> None:
        conv = pointer[0]
        runs = patches = 0
        for y in range(first_row - (patch - 1) * conv.row_dilation, end_row):
            if (y - conv.row_origin) // conv.row_dilation % patch:
                continue
            if (
                y < first_row
                and y + (first_row - y + conv.row_dilation - 1) // conv.row_dilation * conv.row_dilation >= end_row
            ):
                continue
            for index in range(conv.run_count):
                x, remaining = conv.runs[index].x, conv.runs[index].length
                while remaining > 0:
                    piece = PatchRun(y, x, min(remaining, pixels - patches % pixels))
                    transform_inputs(pointer, piece, patches, first_row, end_row)
                    conv.pending[runs] = piece
                    runs, patches = runs + 1, patches + piece.length
                    x, remaining = x + piece.length * patch * conv.column_dilation, remaining - piece.length
                    if patches % pixels == 0:
                        prepare(pointer, patches // pixels - 1)
                    if patches == conv.capacity:
                        flush(pointer, runs, patches, first_row, end_row)
                        runs = patches = 0
        if patches:
            flush(pointer, runs, patches, first_row, end_row)

    return run
