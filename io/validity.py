"""One mask for a raster whose bands have their own."""

from collections.abc import Sequence

import numpy as np

from tiler.geometry import Box
from tiler.io.protocols import Source

NOTE = "The bands have separate masks. A pixel is missing in every band where any of them says so."


class ValidInAll:
    dtype = np.dtype(bool)

    def __init__(self, masks: Source) -> None:
        self.shape, self.blocks, self._masks = (*masks.shape[:2], 1), masks.blocks, masks

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        each = np.empty((*box.shape, self._masks.shape[2]), bool)
        self._masks.read(box, each)
        out[...] = each.all(axis=2, keepdims=True)
