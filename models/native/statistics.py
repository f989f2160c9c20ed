"""Image-wide statistics: float64 totals for each core, added up exactly, so that their order does not matter."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tiler.geometry import Span, round_up
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.rings import LINE
from tiler.models.operations import Statistic

_MOMENTS, _EXTREMES = "accumulate:moments", "accumulate:extremes"
Partial = dict[tuple[str, str], np.ndarray]  # by tensor and kernel
_MANTISSA_BITS, _LEAST_EXPONENT = 53, -1073  # of a float64, as `numpy.frexp` splits it


def kernel_for(statistic: Statistic) -> str:
    return _EXTREMES if statistic.kind in ("max", "min") else _MOMENTS


def _key(node: Node) -> tuple[str, str]:
    assert isinstance(node.operation, Statistic)
    return node.inputs[0], kernel_for(node.operation)


class Totals:
    """Where one thread's kernels add up the current core."""

    def __init__(self, statistics: Iterable[Node]) -> None:
        self._channels = {_key(node): node.channels for node in statistics}
        self._arrays = {key: np.empty((2, round_up(channels, LINE))) for key, channels in self._channels.items()}

    def calls(self, tensor: str, view: abi.View, columns: Span) -> list[tuple[str, Any]]:
        return [
            (key[1], abi.Accumulation(view, *columns, self._channels[key], totals, totals.shape[1]))
            for key, totals in self._arrays.items()
            if key[0] == tensor
        ]

    def reset(self) -> None:
        for (_, kernel), totals in self._arrays.items():
            totals.T[:] = (-np.inf, np.inf) if kernel == _EXTREMES else 0

    def of_core(self) -> Partial:
        return {key: totals[:, : self._channels[key]] for key, totals in self._arrays.items()}


class ImageTotals:
    """Of all the cores so far, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._sums: Partial = {}  # Python integers, in units of the smallest step that a float64 has
        self._floats: Partial = {}  # extremes, and the part of each sum that is NaN or infinite

    def add(self, partial: Partial) -> None:
        for key, totals in partial.items():
            if key[1] == _EXTREMES:
                highest, lowest = self._floats.get(key, totals)
                self._floats[key] = np.stack([np.maximum(highest, totals[0]), np.minimum(lowest, totals[1])])
                continue
            finite = np.isfinite(totals)
            mantissas, exponents = np.frexp(np.where(finite, totals, 0))
            whole = np.ldexp(mantissas, _MANTISSA_BITS).astype(np.int64).astype(object)
            self._sums[key] = self._sums.get(key, 0) + (whole << (exponents - _LEAST_EXPONENT).astype(object))
            with np.errstate(invalid="ignore"):
                self._floats[key] = self._floats.get(key, 0) + np.where(finite, 0, totals)

    def merge(self, other: "ImageTotals") -> None:
        """Of other cores."""
        for key, sums in other._sums.items():
            self._sums[key] = self._sums.get(key, 0) + sums
        self.add(other._floats)  # whose finite sums are all 0

    def of(self, node: Node) -> np.ndarray:
        sums = self._sums.get(_key(node), 0) / (1 << (_MANTISSA_BITS - _LEAST_EXPONENT))
        return self._floats[_key(node)] + np.asarray(sums, np.float64)


def combine(node: Node, totals: ImageTotals, pixels: int) -> np.ndarray:
    """The statistic's value for each channel."""
    assert isinstance(node.operation, Statistic)
    kind, group_size = node.operation.kind, node.operation.group_size
    first, second = totals.of(node).reshape(2, -1, group_size)
    with np.errstate(all="ignore"):  # NaN and infinity spread, as they do in the model's own framework
        mean = first.sum(axis=1) / (pixels * group_size)
        variance = np.maximum(second.sum(axis=1) / (pixels * group_size) - mean**2, 0)
        values = {
            "max": first.max(axis=1),
            "min": second.min(axis=1),
            "sum": first.sum(axis=1),
            "mean": mean,
            "inverse_deviation": 1 / np.sqrt(variance + node.operation.epsilon),
        }
    return values[kind].repeat(group_size)
