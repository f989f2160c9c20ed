"""Where patches lie on the image."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tiler.geometry import AXES, AxisGeometry, Box, Geometry, Size, Span, describe_pair


class PatchGrid(NamedTuple):
    """Cells of `step` tile the image from its corner, and a patch is centred on each."""

    patch: Size
    step: Size

    def before(self, axis: int) -> int:
        """How far a patch begins ahead of its cell."""
        return (self.patch[axis] - self.step[axis]) // 2

    def cells(self, axis: int, length: Any) -> Any:
        """`length` may be a formula."""
        return (length + (self.step[axis] - 1)) // self.step[axis]

    def covered(self, axis: int, patches: Span) -> Span:
        """It may pass the image's ends."""
        step = self.step[axis]
        return Span(patches.start * step, (patches.stop - 1) * step + self.patch[axis]).shifted(-self.before(axis))

    def window(self, axis: int, patches: Span, length: int) -> Span:
        """What is read for them: never empty, though a patch that is smaller than its cell may miss the image."""
        start, stop = self.covered(axis, patches)
        return Span(min(max(start, 0), length - 1), min(stop, length))

    def cut(self, patches: Box, window: Box, pixels: np.ndarray, bands_first: bool = False) -> np.ndarray:
        """A view of rows x columns of patches, each bands x rows x columns, with zeros past the window's `pixels`.

        They are stored in the model's order, so that gathering a patch is one plain copy.
        """
        covered = Box(*map(self.covered, AXES, patches))
        padded, bands = pixels, pixels.shape[2]
        if bands_first:
            padded = np.zeros((bands, *covered.shape), pixels.dtype).transpose(1, 2, 0)
        elif window != covered:
            padded = np.zeros((*covered.shape, bands), pixels.dtype)
        if padded is not pixels and (inside := window.intersect(covered)).area:
            padded[inside.relative_to(covered).slices] = pixels[inside.relative_to(window).slices]
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.patch, AXES, writeable=self.patch == (1, 1))
        return windows[:: self.step[0], :: self.step[1]]

    @property
    def footprint(self) -> int:
        """The pixels of a patch, or of its cell where that is larger."""
        return math.prod(map(max, self.patch, self.step))

    @property
    def geometry(self) -> Geometry:
        return Geometry(*map(self._axis_geometry, AXES))

    def __str__(self) -> str:
        return f"patch {describe_pair(self.patch)}, step {describe_pair(self.step)}"

    def _axis_geometry(self, axis: int) -> AxisGeometry:
        step, excess = self.step[axis], self.patch[axis] - self.step[axis]
        offset = Fraction(excess % 2, 2) if step > 1 else Fraction(0)  # at step 1, a result is its own pixel's
        return AxisGeometry(max(excess - self.before(axis), 0), Fraction(step), step, offset)
