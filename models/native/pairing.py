"""Two products in one multiplication, for processors whose adders would otherwise stand idle.

`x0 * w0 + x1 * w1` is `(x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1` (Winograd, 1968). Summed over the channels, the
second term is the same for every output and the third for every pixel. Of each three channels two are paired, which
keeps the adders and the multipliers equally busy.

Weights are scaled to about 1 by input and by output, and the kernel scales each pixel's inputs to match. Even so, every
output gets the rounding of the pixel's largest input, however little it uses it. That is why only `quality="high"`
pairs products, and never those of the image's own bands, where one may hold a fill value.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiler.geometry import round_up
from tiler.models.native.target import Target, Tile

# Measured costs, in multiply-adds of a vector: the share of them that is left, and what is added for each pixel.
_SHARE_LEFT, _PER_INPUT_VECTOR, _PER_OUTPUT_VECTOR, _PER_PIXEL = 0.76, 10, 8, 20
_COPY_IN, _COPY_OUT = 8, 14  # for a vector, where there is no transform to copy it anyway
_BALANCING_ROUNDS = 3
_SMALL_WEIGHT, _MOST_SMALL_WEIGHTS = 0.02, 0.2  # of any one output. Of normal weights, a sixtieth are that small


class PairedWeights(NamedTuple):
    """The weights are `gains[output] * balanced[output, product, input] * factors[product, input]`."""

    balanced: np.ndarray
    gains: np.ndarray
    factors: np.ndarray  # 0 for dead inputs, and for the lanes that fill a source's last vector
    offsets: np.ndarray  # outputs x sums: less the products of the paired weights


def pair_starts(lanes: int) -> range:
    """In a vector of channels, the first lane of each pair."""
    return range(0, lanes - 2, 3)


def pairing_pays(source_channels: Sequence[int], outputs: int, adds_copies: bool, plain: Tile, target: Target) -> bool:
    def output_vectors(tile: Tile) -> float:
        return round_up(outputs, tile.outputs(target.lanes)) / target.lanes

    if not target.paired_tile:
        return False
    vectors_in = sum(math.ceil(channels / target.lanes) for channels in source_channels)
    vectors_out = output_vectors(target.paired_tile)
    cost = _SHARE_LEFT * vectors_in * target.lanes * vectors_out + _PER_PIXEL
    cost += vectors_in * (_PER_INPUT_VECTOR + adds_copies * _COPY_IN)
    cost += vectors_out * (_PER_OUTPUT_VECTOR + adds_copies * _COPY_OUT)
    return cost < sum(source_channels) * output_vectors(plain)


def paired_weights(
    weights: np.ndarray, source_channels: Sequence[int], sum_ends: Sequence[int], lanes: int
) -> PairedWeights | None:
    """Of outputs x products x inputs. None if sparse: an output would get the rounding of inputs that it ignores."""
    if not np.isfinite(weights).all():
        return None
    gains, factors = _row_and_column_sizes(weights.reshape(len(weights), -1))
    factors = factors.reshape(weights.shape[1:])
    balanced = (weights / _nonzero(gains)[:, None, None] / _nonzero(factors)).astype(np.float32)
    if _is_sparse(balanced.reshape(len(weights), -1)):
        return None
    balanced, factors = (_in_whole_vectors(one, source_channels, lanes) for one in (balanced, factors))
    firsts = np.add.outer(np.arange(0, factors.shape[1], lanes), pair_starts(lanes)).ravel()
    for one in (balanced, factors):  # so that the products of paired inputs cancel, where all are positive
        one[..., firsts[::2]] *= -1
    products = np.einsum("opi,opi->op", balanced[..., firsts], balanced[..., firsts + 1], dtype=np.float64)
    offsets = -np.add.reduceat(products, sum_ends[:-1], axis=1)
    return PairedWeights(balanced, gains, factors, offsets.astype(np.float32))


def _is_sparse(balanced: np.ndarray) -> bool:
    """Leaving aside outputs and inputs that are dead altogether."""
    is_small = np.abs(balanced) < _SMALL_WEIGHT
    live = is_small[~is_small.all(axis=1)][:, ~is_small.all(axis=0)]
    return bool(not live.size or (live.mean(axis=1) > _MOST_SMALL_WEIGHTS).any())


def _row_and_column_sizes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divided by both, every row and column that is not zero has a root mean square near 1. The second is at most 1."""
    squares, rows = np.square(matrix, dtype=np.float64), np.ones(len(matrix))
    for _ in range(_BALANCING_ROUNDS):
        columns = (1 / _nonzero(rows)) @ squares / len(rows)
        columns = columns / _nonzero(columns.max())
        rows = squares @ (1 / _nonzero(columns)) / len(columns)
    return np.sqrt(rows), np.sqrt(columns).astype(np.float32)


def _nonzero(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes, 1.0)


def _in_whole_vectors(values: np.ndarray, source_channels: Sequence[int], lanes: int) -> np.ndarray:
    """Along the last axis, each source's part is filled up with zeros."""
    ends = itertools.accumulate(source_channels)
    places = [end for end, channels in zip(ends, source_channels, strict=True) for _ in range(-channels % lanes)]
    return np.insert(values, np.array(places, int), 0, axis=-1)
