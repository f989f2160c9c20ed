"""Winograd's minimal filtering for a patch of one, two or four outputs, for any kernel size and stride.

A kernel is cut into pieces of at most three evenly spaced taps. In a patch of two, neither output reads an input
outside its own receptive field, so results do not depend on where a stripe ends. A patch of four takes fewer
multiplications, but each output reads all of its inputs, in terms that cancel only up to rounding.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

EXACT_PATCH, FAST_PATCH = 2, 4
Product = tuple[
    Sequence[float], Sequence[float], Sequence[float]
]  # its mix of inputs and of taps; its share of outputs

_PRODUCTS_FOR_TWO: dict[int, list[Product]] = {
    1: [([1, 0], [1], [1, 0]), ([0, 1], [1], [0, 1])],
    2: [([1, -1, 0], [1, 0], [1, 0]), ([0, 1, 0], [1, 1], [1, 1]), ([0, -1, 1], [0, 1], [0, 1])],
    3: [
        ([1, 0, -1, 0], [1, 0, 0], [1, 0]),
        ([0, 1, 1, 0], [0.5, 0.5, 0.5], [1, 1]),
        ([0, -1, 1, 0], [0.5, -0.5, 0.5], [1, -1]),
        ([0, -1, 0, 1], [0, 0, 1], [0, 1]),
    ],
}
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)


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

    def sums_of_middle_differences(self) -> np.ndarray:
        """In two dimensions: whether each sum is zero where the middle two of a patch's four inputs are equal."""
        vanishes = np.array([row.tolist() == [0, -1, 1, 0] for row in self.spread])
        planes = np.logical_or.outer(vanishes, vanishes).ravel()
        return np.array([planes[products].all() for products in self.planes_of_sums()])

    def sum_ends(self) -> list[int]:
        """In two dimensions: sum `i` is of the planes `ends[i]:ends[i + 1]`, as `planes_of_sums` lists them."""
        return list(itertools.accumulate(map(len, self.planes_of_sums()), initial=0))


@cache
def scheme(taps: int, stride: int, patch: int) -> Scheme:
    by_share, length = defaultdict(list), taps + (patch - 1) * stride
    for phase in range(stride):
        for first in range(phase, taps, 3 * stride):
            count = len(range(first, taps, stride)[:3])
            for inputs, weights, share in _products(count, patch):
                product = _placed(inputs, first, stride, length), _placed(weights, first, stride, taps)
                by_share[tuple(share)].append(product)
    spread, filters = zip(*itertools.chain(*by_share.values()), strict=True)
    ends = tuple(itertools.accumulate(map(len, by_share.values()), initial=0))
    return Scheme(np.array(spread), np.array(filters), ends, np.array(list(by_share)).T)


def _products(taps: int, patch: int) -> Iterable[Product]:
    if patch == 1:
        return [(tap, tap, [1]) for tap in np.eye(taps).tolist()]
    return _PRODUCTS_FOR_TWO[taps] if patch == 2 else _toom_cook(taps, patch)


def _toom_cook(taps: int, patch: int) -> Iterator[Product]:
    """Polynomials are multiplied by their values at a few points and at infinity."""
    points = _POINTS[: taps + patch - 2]
    for point in points:
        others = np.poly([other for other in points if other != point])
        weights = point ** np.arange(taps) / np.polyval(others, point)
        yield [*others[::-1], 0], weights.tolist(), (point ** np.arange(patch)).tolist()
    yield np.poly(points)[::-1].tolist(), np.eye(taps)[-1].tolist(), np.eye(patch)[-1].tolist()


def _placed(values: Sequence[float], first: int, stride: int, length: int) -> np.ndarray:
    row = np.zeros(length)
    row[first::stride][: len(values)] = values
    return row
