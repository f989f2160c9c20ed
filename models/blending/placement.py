"""Where overlapping windows lie along one axis, and where their results go. It is MONAI's placement."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from tiler.geometry import Span


@dataclass(frozen=True)
class Placement:
    """Windows start every `step` pixels, and the last is moved back to end with the image."""

    image: int
    window: int
    step: int

    @property
    def margin(self) -> int:
        """An image smaller than the window lies in its middle, after this many zeros."""
        return max(self.window - self.image, 0) // 2

    @property
    def last_start(self) -> int:
        return max(self.image - self.window, 0)

    @property
    def indices(self) -> range:
        return range(-(-self.last_start // self.step) + 1)

    def start(self, index: int) -> int:
        return min(index * self.step, self.last_start)

    def read(self, index: int) -> Span:
        return Span(0, min(self.window, self.image)).shifted(self.start(index))


@dataclass(frozen=True)
class ResultPlacement:
    """For a head that gives `length` outputs for each window. Its spans are in that head's outputs."""

    windows: Placement
    length: int
    stride: Fraction

    @cached_property
    def margin(self) -> int:
        return round(self.windows.margin / self.stride)

    @property
    def size(self) -> int:
        """Of the head, on the whole image."""
        image, window = self.windows.image, self.windows.window
        if image >= window:
            return self.span(self.windows.indices[-1]).stop
        return round(self.length - (window - image - self.windows.margin) / self.stride) - self.margin

    def span(self, index: int) -> Span:
        """A window that starts between two outputs is moved to the earlier one."""
        first = self.windows.start(index) * self.stride.denominator // self.stride.numerator - self.margin
        return Span(first, first + self.length)

    def touching(self, outputs: Span) -> Span:
        """The windows that give any of these outputs."""
        indices = self.windows.indices
        return Span(
            bisect_right(indices, outputs.start, key=lambda index: self.span(index).stop),
            bisect_left(indices, outputs.stop, key=lambda index: self.span(index).start),
        )

    def nearest(self, index: int) -> Span:
        """The outputs that are nearer to this window's centre than to any other's."""
        own = self.span(index)
        start = (self.span(index - 1).stop + own.start + 1) // 2 if index else own.start
        stop = (own.stop + self.span(index + 1).start + 1) // 2 if index + 1 in self.windows.indices else own.stop
        return Span(start, stop)
