"""The least and greatest value that reached the model, from a sample that costs a run next to nothing."""

import math

import numpy as np

_SEEN_IN_FULL = 1 << 20  # values
_SHARE = 1 / 64  # of those after them


class InputRange:
    """One thread's."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self._allowance: float = _SEEN_IN_FULL

    @property
    def ends(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.low <= self.high else None

    def see(self, pixels: np.ndarray) -> None:
        """Takes as many whole rows as it can afford."""
        self._allowance += pixels.size * _SHARE
        if rows := int(self._allowance * len(pixels) / pixels.size):
            step = math.ceil(len(pixels) / rows)
            sample = pixels[step // 2 :: step] if rows > 1 else pixels[len(pixels) // 2]
            self._allowance -= sample.size
            self.include(float(np.fmin.reduce(sample, None)), float(np.fmax.reduce(sample, None)))

    def include(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)  # in this order, NaN changes neither
