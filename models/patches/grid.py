"""Where patches lie on the image."""

from fractions import Fraction
from typing import Any, NamedTuple

from tiler.geometry import AXES, AxisGeometry, Geometry, Size, Span, describe_pair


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

    @property
    def geometry(self) -> Geometry:
        return Geometry(*map(self._axis_geometry, AXES))

    def __str__(self) -> str:
        return f"patch {describe_pair(self.patch)}, step {describe_pair(self.step)}"

    def _axis_geometry(self, axis: int) -> AxisGeometry:
        step, excess = self.step[axis], self.patch[axis] - self.step[axis]
        offset = Fraction(excess % 2, 2) if step > 1 else Fraction(0)  # at step 1, a result is its own pixel's
        return AxisGeometry(max(excess - self.before(axis), 0), Fraction(step), step, offset)
