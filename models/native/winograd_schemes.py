"""Winograd's minimal filtering for two outputs at a time, for any kernel size and stride.

A kernel is cut into pieces of at most three evenly spaced taps. Neither output reads an input outside its own
receptive field, so results do not depend on where a stripe ends.
"""

import itertools
from collections import defaultdict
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
    """Along one axis, the products are `(spread @ inputs) * (filter @ taps)`.

    Products with the same share of the outputs add up in registers: sum `i` is of the products `ends[i]:ends[i + 1]`.
    The outputs are `gather @ sums`.
    """

    spread: np.ndarray
    filter: np.ndarray
    ends: tuple[int, ...]
    gather: np.ndarray

    def vector_floats(self, patches: int, lanes: int) -> int:
        """The scratch for one vector of channels. A spare vector keeps neighbours from sharing cache sets."""
        return (len(self.spread) ** 2 * patches + 1) * lanes

    def planes_of_sums(self) -> list[list[int]]:
        """In two dimensions: for each sum, its products, numbered row by row."""
        spans = [range(*ends) for ends in itertools.pairwise(self.ends)]
        pairs = itertools.product(spans, spans)
        return [[row * self.ends[-1] + column for row in rows for column in columns] for rows, columns in pairs]


@cache
def scheme(taps: int, stride: int) -> Scheme:
    by_share = defaultdict(list)
    for phase in range(stride):
        for first in range(phase, taps, 3 * stride):
            piece = range(first, taps, stride)[:3]
            for inputs, weights, share in _PRODUCTS[len(piece)]:
                product = _placed(inputs, first, stride, taps + stride), _placed(weights, first, stride, taps)
                by_share[tuple(share)].append(product)
    spread, filters = zip(*itertools.chain(*by_share.values()), strict=True)
    ends = tuple(itertools.accumulate(map(len, by_share.values()), initial=0))
    return Scheme(np.array(spread), np.array(filters), ends, np.array(list(by_share)).T)


def _placed(values: list[int] | list[float], first: int, stride: int, length: int) -> np.ndarray:
    row = np.zeros(length)
    row[first::stride][: len(values)] = values
    return row
