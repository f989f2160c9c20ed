"""Calls a model on noise, to learn what it takes and gives."""

import math
from functools import partial
from typing import Any

import numpy as np

from tiler.geometry import Box, Size
from tiler.models.measuring import measured, retained
from tiler.models.seams import noise
from tiler.models.windows import Infer, Results

_TOLERANCE = 1e-4  # of the largest magnitude: enough for two implementations' rounding, far below any real fault
_LABELS_THAT_MAY_TIE = 0.01


class Prober:
    def __init__(self, infer: Infer, bands: int, dtype: np.dtype[Any]) -> None:
        self.infer, self.bands, self.dtype = infer, bands, dtype
        self._results: dict[Size, Results] = {}
        self._call_bytes: dict[Size, int] = {}
        self.setup_bytes = 0  # that the probes left behind, beside their results

    @property
    def largest_area(self) -> int:
        return max(map(math.prod, self._results))

    def pixel_bytes(self, count: int = 1) -> int:
        """What the model takes for each pixel of its largest probe, or of a batch of `count` such."""
        size = max(self._results, key=math.prod)
        if count > 1 or size not in self._call_bytes:
            self._call_bytes[size] = measured(partial(self._called, self._noise(size, count)))[1] // count
        return math.ceil(self._call_bytes[size] / math.prod(size))

    def results(self, size: Size) -> Results:
        if size not in self._results:
            try:
                call = partial(self._called, self._noise(size))
                if self._results and math.prod(size) > self.largest_area:  # a first call is not like the others
                    (self._results[size], self._call_bytes[size]), left = retained(partial(measured, call))
                else:
                    self._results[size], left = retained(call)
                self.setup_bytes += max(left - 2 * sum(result.nbytes for result in self._results[size].values()), 0)
            except Exception as error:
                error.add_note(
                    f"tiler was probing the model with {self.bands} random {self.dtype} bands in the window "
                    f"{Box.of(size)}. If it needs sizes that are multiples of a number, pass that as alignment=."
                )
                raise
        return self._results[size]

    def takes_batches(self, size: Size) -> bool:
        """Whether a window gives the same in a batch, beside an unlike one, as alone."""
        alone, window = self.results(size), self._noise(size)
        try:
            together = self._called(np.concatenate([np.zeros_like(window), window]))
        except Exception:
            return False
        return all(agree(together[name][1:], result) for name, result in alone.items())

    def _called(self, windows: np.ndarray) -> Results:
        return next(self.infer([windows]))

    def _noise(self, size: Size, count: int = 1) -> np.ndarray:
        return noise((count, *size, self.bands), self.dtype)


def agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.mean(actual != expected) <= _LABELS_THAT_MAY_TIE)
    tolerance = max(_TOLERANCE, 4 * float(np.finfo(expected.dtype).eps))
    magnitude = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(actual, expected, rtol=0, atol=tolerance * magnitude, equal_nan=True)
