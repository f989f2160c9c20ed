"""How class scores become labels, on the host or on a device."""

import math
from typing import Any, NamedTuple

import numpy as np

from tiler.models.executor import Head

SCORES = ("logits", "probabilities")


class LabelRule(NamedTuple):
    """The first highest channel, or whether the only one is above `threshold`. A pixel with NaN gets `nodata`."""

    dtype: np.dtype[Any]
    threshold: float

    @classmethod
    def of(cls, head: Head) -> "LabelRule":
        channels = math.prod(head.shape[2:])
        return cls(np.min_scalar_type(max(channels, 2)), 0.5 if head.returns == "probabilities" else 0)

    @property
    def nodata(self) -> int:
        """Never a class."""
        return int(np.iinfo(self.dtype).max)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        scores = pixels.reshape(*pixels.shape[:2], -1)
        labels = (scores.argmax(axis=2) if scores.shape[2] > 1 else scores[..., 0] > self.threshold).astype(self.dtype)
        if np.isnan(scores.max()):
            labels[np.isnan(scores).any(axis=2)] = self.nodata
        return labels
