"""Image-wide statistics: float64 totals for each core, combined in an order that no thread changes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tiler.geometry import Span, round_up
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.rings import LINE
from tiler.models.operations import Statistic

_MOMENTS, _EXTREMES = "accumulate:moments", "accumulate:extremes"
Partial = dict[tuple[str, str], np.ndarray]  # by tensor and kernel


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

    def snapshot(self) -> Partial:
        return {key: totals[:, : self._channels[key]].copy() for key, totals in self._arrays.items()}


def combine(node: Node, partials: Sequence[Partial], pixels: int) -> np.ndarray:
    """The statistic's value for each channel."""
    assert isinstance(node.operation, Statistic)
    kind, group_size = node.operation.kind, node.operation.group_size
    first, second = np.stack([partial[_key(node)] for partial in partials], axis=1).reshape(
        2, len(partials), -1, group_size
    )
    with np.errstate(all="ignore"):  # NaN and infinity spread, as they do in the model's own framework
        mean = first.sum(axis=(0, 2)) / (pixels * group_size)
        variance = np.maximum(second.sum(axis=(0, 2)) / (pixels * group_size) - mean**2, 0)
        values = {
            "max": first.max(axis=(0, 2)),
            "min": second.min(axis=(0, 2)),
            "sum": first.sum(axis=(0, 2)),
            "mean": mean,
            "inverse_deviation": 1 / np.sqrt(variance + node.operation.epsilon),
        }
    return values[kind].repeat(group_size)
