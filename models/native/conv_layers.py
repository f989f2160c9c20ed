"""Which method each convolution takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tiler.geometry import round_up
from tiler.models.graph import Node
from tiler.models.native.conv_parts import Convolving
from tiler.models.native.direct_layers import SLICE_FLOATS, DirectLayer, SlicedLayer
from tiler.models.native.layer import Layer
from tiler.models.native.pairing import pairing_pays
from tiler.models.native.target import Target, Tile
from tiler.models.native.winograd_layers import WinogradLayer
from tiler.models.operations import Conv

# By (taps, stride): the fewest input channels at which the saved multiplications outweigh the transforms.
WINOGRAD_CHANNELS = {(3, 1): 8, (5, 1): 8, (7, 1): 8, (3, 2): 32}
MAX_GATHERED_TAPS = 2  # of a kernel that takes patches of one pixel, only for the sake of paired products


class Arithmetic(NamedTuple):
    """What a layer may use."""

    patch: int
    may_pair: bool


def lower_conv(
    node: Node, conv: Conv, source_channels: Sequence[int], first_column: int, target: Target, arithmetic: Arithmetic
) -> Layer:
    outputs, inputs = len(conv.weights) // conv.groups, conv.weights.shape[1]
    if conv.groups > 1 and inputs == outputs == 1 and not conv.group_starts:
        return DirectLayer.depthwise(node, conv, target)
    source_channels = [inputs] if conv.groups > 1 else source_channels
    job = Convolving(node, conv, source_channels, first_column, target)
    tile = _best_tile(outputs, source_channels, target)
    rows, columns = conv.taps
    is_square = (rows.count, rows.stride) == (columns.count, columns.stride) and not conv.transposed
    is_even = rows.stride == 1 or rows.dilation == columns.dilation == 1
    is_deep = conv.weights[0].size * tile.outputs(target.lanes) > 2 * SLICE_FLOATS
    if is_square and is_even:
        saves = inputs >= WINOGRAD_CHANNELS.get((rows.count, rows.stride), math.inf)
        patch = arithmetic.patch if saves else 1
        fits_kernel = conv.groups == 1 and (saves or (rows.count <= MAX_GATHERED_TAPS and not is_deep))
        pairs = arithmetic.may_pair and fits_kernel and pairing_pays(source_channels, outputs, not saves, tile, target)
        if pairs and (layer := WinogradLayer.paired(job, patch)):
            return layer
        if saves:
            return WinogradLayer.plain(job, patch, tile)
    if conv.groups == 1 and not conv.transposed and is_deep:
        return SlicedLayer.of(job, tile)
    return DirectLayer.dense(job, tile)


def _best_tile(outputs: int, source_channels: Sequence[int], target: Target) -> Tile:
    def cost(tile: Tile) -> float:
        """A tile one vector wide needs a load for every multiplication, and a split one must be folded."""
        slowdown = (1.3 if tile.vectors == 1 else 1) * (1.08 if tile.split > 1 else 1)
        return round_up(outputs, tile.outputs(target.lanes)) * slowdown

    def suits(tile: Tile) -> bool:
        panel = tile.outputs(target.lanes)
        is_even = not any(channels % tile.split for channels in source_channels)
        is_worth_folding = sum(source_channels) >= target.lanes
        return tile.split == 1 or (is_even and is_worth_folding and (outputs <= panel or panel % target.lanes == 0))

    return min(filter(suits, target.tiles), key=cost)
