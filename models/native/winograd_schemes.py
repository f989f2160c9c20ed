"""Winograd's minimal filtering for two outputs at a time, for any kernel size and stride.

A kernel is cut into pieces of at most three evenly spaced taps. Neither output reads an input outside its own
receptive field, so results do not depend on where a stripe ends.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

PATCH = 2

# By taps: for each product, its combination of inputs, of taps, and its share of the two outputs.
_PRODUCTS: dict[int, list[tuple[list[int], list[float], list[int]]]] = {
    1: [([1, 0], [1], [1, 0]), ([0, 1], [1], [0, 1])],
    2: [([1, -1, 0], [1, 0], [1, 0]), ([0, 1, 0], [1, 1], [1, 1]), ([0, -1, 1], [0, 1], [0, 1])],
    3: [
        ([1, 0, -1, 0], [1, 0, 0], [1, 0]),
        ([0, 1, 1, 0], [0.5, 0.5, 0.5], [1, 1]),
        ([0, -1, 1, 0], [0.5, -0.5, 0.5], [1, -1]),
        ([0, -1, 0, 1], [0, 0, 1], [0, 1]),
    ],
}


class Scheme(NamedTuple):
    """Along one axis, `outputs = gather @ ((spread @ inputs) * (filter @ taps))`."""

    spread: np.ndarray
    filter: np.ndarray
    gather: np.ndarray

    @property
    def products(self) -> int:
        return len(self.spread)


@cache
def scheme(taps: int, stride: int) -> Scheme:
    spread, filters, gather = [], [], []
    for phase in range(stride):
        for first in range(phase, taps, 3 * stride):
            piece = range(first, taps, stride)[:3]
            for inputs, weights, outputs in _PRODUCTS[len(piece)]:
                spread.append(_placed(inputs, first, stride, taps + stride))
                filters.append(_placed(weights, first, stride, taps))
                gather.append(outputs)
    return Scheme(np.array(spread), np.array(filters), np.array(gather).T)


def _placed(values: list[int] | list[float], first: int, stride: int, length: int) -> np.ndarray:
    row = np.zeros(length)
    row[first::stride][: len(values)] = values
    return row


class ScratchLayout(NamedTuple):
    """Strides, in floats, of transformed inputs [block][vector][product][pixel][lane] and of products
    [block][product][pixel][channel]. An extra vector keeps planes from sharing cache sets."""

    input_plane: int
    input_vector: int
    product_plane: int
    product_block: int


def scratch_layout(products: int, pixels: int, vectors: int, lanes: int) -> ScratchLayout:
    input_plane, product_plane = pixels * lanes, (pixels * vectors + 1) * lanes
    return ScratchLayout(input_plane, products**2 * input_plane + lanes, product_plane, products**2 * product_plane)
