"""The middle of a Winograd convolution: from the planes of transformed inputs to their weighted sums.

Each way gives `prepare(pointer, block)`, and `multiply(pointer, first output channel, blocks)` for the next
`swept_channels` outputs.
"""

from typing import Any

import numpy as np

from tiler.models.native.abi import VectorRange, Winograd
from tiler.models.native.kernels.registers import Place, paired_tile, register_tile
from tiler.models.native.kernels.simd import (
    absolute,
    at_least,
    fma,
    lane_numbers,
    load,
    max_across,
    next_lanes,
    prefetch,
    prefetch_near,
    splat,
    square_root,
    stack_vectors,
    store,
    sum_across,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, STREAMS_WEIGHTS, Pointer, Vector, inline, phase
from tiler.models.native.pairing import pair_starts
from tiler.models.native.rings import LINE
from tiler.models.native.target import Tile
from tiler.models.native.winograd_schemes import Scheme

_VECTORS_AHEAD, _LINES_AHEAD = 2, 32  # of inputs and of weights
_SMALLEST_SIZE = 1e-36  # of a pixel's inputs, so that the factor which scales them is finite
_CHUNK_CHANNELS = 256  # are summed apart, so that the rounding errors of a deep layer stay small


def _plane_lookups(transforms: Scheme) -> tuple[Any, Any]:
    """Which products make up a sum, and the plane of a product. Products are in the order of the weights."""
    planes, ends = np.concatenate(transforms.planes_of_sums()), np.array(transforms.sum_ends())
    if len(planes) == len(ends) - 1:
        return inline(lambda total: (total, total + 1)), inline(lambda product: product)
    return inline(lambda total: (ends[total], ends[total + 1])), inline(lambda product: planes[product])


def plain(transforms: Scheme, shape: Tile) -> tuple[Any, Any]:
    pixels, vectors, split = shape
    zeros, add_outer, spill, spill_and_begin = register_tile(*shape)
    products_of, plane_of = _plane_lookups(transforms)
    products, sums = len(transforms.spread) ** 2, transforms.gather.shape[1] ** 2
    plane_floats, vector_floats, panel = pixels * LANES, transforms.vector_floats(pixels, LANES), shape.outputs(LANES)
    skips_doubled = transforms.sums_of_middle_differences()
    fetches_planes = pixels * vectors > 16 * split and not STREAMS_WEIGHTS

    @inline
    def add_plane(
        conv: Winograd, tile: Any, source: Pointer, weights: Pointer, lane: int, taken: VectorRange, upcoming: Pointer
    ) -> tuple[Any, Pointer]:
        """From that lane of the first vector on. Also gives the next weights to fetch."""
        for index in range(taken.first, taken.end):
            if STREAMS_WEIGHTS:
                for at in range(0, plane_floats, LINE):
                    prefetch_near(source + (_VECTORS_AHEAD * vector_floats + at))
            while lane < conv.vectors[index].channels:
                if STREAMS_WEIGHTS:
                    prefetch_near(weights + _LINES_AHEAD * LINE)
                if fetches_planes:
                    prefetch(upcoming)
                    upcoming = upcoming + LANES
                tile = add_outer(tile, source + lane, LANES, weights)
                weights, lane = weights + split * panel, lane + split
            source, lane = source + vector_floats, 0
        return tile, upcoming

    @phase
    def multiply(pointer: Pointer, first_channel: int, blocks: int) -> None:
        """The panels of a sweep take each plane in turn, while it is cached."""
        conv = pointer[0]
        end_channel = min(first_channel + conv.swept_channels, conv.out.channels)
        tile, place = zeros(), Place(conv.results, LANES, 0)  # the first spill is of nothing
        for total in range(sums):
            first, end = products_of(total)
            taken = conv.undoubled if skips_doubled[total] else VectorRange(0, conv.vector_count, 0)
            for channel in range(first_channel, end_channel, panel):
                panel_weights = conv.weights + (channel * products * conv.depth + taken.first_channel * panel)
                upcoming = panel_weights + end * conv.depth * panel
                out = conv.sums + ((channel - first_channel) // LANES * vector_floats + total * plane_floats)
                for block in range(blocks):
                    start = conv.transformed + (block * conv.block_floats + taken.first * vector_floats)
                    weights = panel_weights + first * conv.depth * panel
                    # If no vector is taken, this multiplies by a zero.
                    tile = spill_and_begin(tile, place, start + plane_of(first) * plane_floats, LANES, weights)
                    lane = split
                    for product in range(first, end):
                        source = start + plane_of(product) * plane_floats
                        tile, upcoming = add_plane(conv, tile, source, weights + lane * panel, lane, taken, upcoming)
                        weights, lane = weights + conv.depth * panel, 0
                    place = Place(out + block * conv.block_floats, LANES, vector_floats)
        spill(tile, place)

    return inline(lambda pointer, block: None), multiply


def paired(transforms: Scheme, shape: Tile) -> tuple[Any, Any]:
    """See pairing.py."""
    pixels, vectors, _ = shape
    zeros, add_outer, *_ = register_tile(pixels, vectors)
    add_pair, store_first_chunk, add_later_chunk = paired_tile(pixels, vectors)
    products_of, plane_of = _plane_lookups(transforms)
    products, sums = len(transforms.spread) ** 2, transforms.gather.shape[1] ** 2
    plane_floats, vector_floats, panel = pixels * LANES, transforms.vector_floats(pixels, LANES), shape.outputs(LANES)
    pairs, chunk_vectors = len(pair_starts(LANES)), _CHUNK_CHANNELS // LANES
    starts_pair = np.isin(np.arange(LANES), pair_starts(LANES)).astype(np.float32)

    @inline
    def undoing_of(conv: Winograd, block: Pointer, total: int) -> Pointer:
        """A block's last vector holds, by sum and patch, a factor and a term that undo the scaling."""
        return block + (conv.block_floats - vector_floats + total * plane_floats)

    @inline
    def weighted(source: Pointer, factor: Vector) -> Vector:
        return where(factor == 0.0, 0.0, load(source) * factor)

    @inline
    def measure(conv: Winograd, start: Pointer, total: int, sizes: Pointer) -> None:
        """For each patch, the largest of its inputs' magnitudes, lane by lane."""
        for slot in range(pixels):
            store(sizes + slot * LANES, splat(0.0))
        for product in range(products_of(total)[0], products_of(total)[1]):
            for index in range(conv.vector_count):
                source = start + (plane_of(product) * plane_floats + index * vector_floats)
                factor = load(conv.factors + (product * conv.vector_count + index) * LANES)
                for at in range(0, plane_floats, LANES):
                    store(sizes + at, at_least(load(sizes + at), absolute(weighted(source + at, factor))))

    @inline
    def scale(conv: Winograd, start: Pointer, total: int, scales: Pointer, crossed: Pointer) -> None:
        """In place. Also sums the products of neighbouring lanes."""
        for slot in range(pixels):
            store(crossed + slot * LANES, splat(0.0))
        for product in range(products_of(total)[0], products_of(total)[1]):
            for index in range(conv.vector_count):
                source = start + (plane_of(product) * plane_floats + index * vector_floats)
                factor = load(conv.factors + (product * conv.vector_count + index) * LANES)
                for at in range(0, plane_floats, LANES):
                    value = weighted(source + at, factor) * load(scales + at)
                    store(source + at, value)
                    store(crossed + at, fma(value, next_lanes(value), load(crossed + at)))

    @phase
    def prepare(pointer: Pointer, block: int) -> None:
        conv, mask = pointer[0], splat(0.0)
        sizes, scales, crossed = stack_vectors(pixels), stack_vectors(pixels), stack_vectors(pixels)
        for lane in range(LANES):
            mask = where(lane_numbers() == lane, starts_pair[lane], mask)
        start = conv.transformed + block * conv.block_floats
        for total in range(sums):
            first, end = products_of(total)
            # What the largest input becomes: best both where inputs are alike, and where a pair of them stands out.
            largest = square_root(square_root(splat((end - first) * conv.vector_count * LANES)))
            undoing = undoing_of(conv, start, total)
            measure(conv, start, total, sizes)
            for at in range(0, plane_floats, LANES):
                size = max_across(load(sizes + at))
                bounded = at_least(size, _SMALLEST_SIZE)
                store(scales + at, largest / bounded)
                store(undoing + at, where(size == 0.0, 0.0, bounded * (1.0 / largest)))
            scale(conv, start, total, scales, crossed)
            for at in range(0, plane_floats, LANES):
                term = where(lane_numbers() == 0.0, 1.0, 0.0 - sum_across(load(crossed + at) * mask))
                store(undoing + at, load(undoing + at) * term)

    @inline
    def weights_of(conv: Winograd, total: int, channel: int) -> Pointer:
        return conv.weights + (channel * products + products_of(total)[0] * panel) * conv.vector_count * LANES

    @inline
    def add_vector(tile: Any, source: Pointer, weights: Pointer, upcoming: Pointer) -> Any:
        for pair in range(pairs):
            prefetch(upcoming + pair * LANES)
            tile = add_pair(tile, source + 3 * pair, weights + 3 * pair * panel)
            tile = add_outer(tile, source + (3 * pair + 2), LANES, weights + (3 * pair + 2) * panel)
        for lane in range(3 * pairs, LANES):
            tile = add_outer(tile, source + lane, LANES, weights + lane * panel)
        return tile

    @phase
    def fill_panel(pointer: Pointer, total: int, channel: int, blocks: int, out: Pointer, upcoming: Pointer) -> None:
        conv = pointer[0]
        (first, end), offsets = products_of(total), conv.offsets + (channel * sums + total * panel)
        for block in range(blocks):
            start, to = conv.transformed + block * conv.block_floats, out + block * conv.block_floats
            undoing = undoing_of(conv, start, total)
            weights, product, index, is_first = weights_of(conv, total, channel), first, 0, True
            while product < end:
                tile = zeros()
                for _ in range(chunk_vectors):
                    source = start + (plane_of(product) * plane_floats + index * vector_floats)
                    tile = add_vector(tile, source, weights, upcoming)
                    weights, upcoming, index = weights + LANES * panel, upcoming + pairs * LANES, index + 1
                    if index == conv.vector_count:
                        product, index = product + 1, 0
                        if product == end:
                            break
                if is_first:
                    store_first_chunk(tile, undoing, offsets, to, vector_floats)
                else:
                    add_later_chunk(tile, undoing, offsets, to, vector_floats)
                is_first = False

    @phase
    def multiply(pointer: Pointer, first_channel: int, blocks: int) -> None:
        """Several panels take each plane in turn, while it is cached."""
        conv = pointer[0]
        end_channel = min(first_channel + conv.swept_channels, conv.out.channels)
        for total in range(sums):
            for channel in range(first_channel, end_channel, panel):
                if channel + panel < end_channel:
                    upcoming = weights_of(conv, total, channel + panel)
                else:
                    upcoming = weights_of(conv, (total + 1) % sums, first_channel if total + 1 < sums else end_channel)
                out = conv.sums + ((channel - first_channel) // LANES * vector_floats + total * plane_floats)
                fill_panel(pointer, total, channel, blocks, out, upcoming)

    return prepare, multiply
