"""Which inputs each output of a Resize reads, and with what weights."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tiler.models.axis_maps import Indices

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
ROUNDINGS = ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")
COORDINATE_MODES = (
    "align_corners",
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
)


@dataclass(frozen=True)
class Interpolation:
    """ONNX's attributes of the same meaning."""

    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    exclude_outside: bool


@dataclass(frozen=True)
class Resampling:
    """A Resize along one axis. Positions are exact fractions, so they do not drift on a wide image."""

    interpolation: Interpolation
    size: int
    output_size: int
    scale: Fraction
    step: Fraction

    @property
    def offset(self) -> Fraction:
        return Fraction(0)

    @property
    def is_periodic(self) -> bool:
        is_whole = 1 in (self.scale.numerator, self.scale.denominator)
        return is_whole and self._line[0] == self.step and (2 * self.scale.numerator * self._line[1]).denominator == 1

    def needs(self, start: Indices, stop: Indices) -> tuple[Indices, Indices]:
        return self._first_tap(start)[0], self._first_tap(stop - 1)[0] + TAPS[self.interpolation.mode]

    def samples(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Input indices and weights, each outputs x taps."""
        first, fraction = self._first_tap(outputs)
        taps = np.arange(TAPS[self.interpolation.mode])
        indices = first[:, None] + taps
        distance = np.abs(taps - (len(taps) - 1) // 2 - fraction[:, None])
        weights = self._cubic(distance) if self.interpolation.mode == "cubic" else 1 - distance
        if self.interpolation.exclude_outside and self.interpolation.mode == "cubic":
            weights = weights * ((indices >= 0) & (indices < self.size))
            weights /= weights.sum(axis=1, keepdims=True)
        return np.clip(indices, 0, self.size - 1), weights

    @cached_property
    def _line(self) -> tuple[Fraction, Fraction]:
        """Output `i` lies at input `i * slope + intercept`."""
        slope, half = 1 / self.scale, Fraction(1, 2)
        match self.interpolation.coordinates:
            case "align_corners":
                return Fraction(self.size - 1, max(self.output_size - 1, 1)), Fraction(0)
            case "asymmetric":
                return slope, Fraction(0)
            case "pytorch_half_pixel" if self.output_size == 1:
                return slope, Fraction(0)
            case "tf_half_pixel_for_nn":
                return slope, half * slope
            case "half_pixel_symmetric":
                return slope, half * (self.size - self.output_size * slope) + half * slope - half
        return slope, half * slope - half

    def _first_tap(self, outputs: Indices) -> tuple[Indices, Indices]:
        """The first input that each output reads, and how far past an input pixel the output lies."""
        if self.interpolation.mode == "nearest" and not self.is_periodic:
            position = self._float32_position(np.float32(outputs))
            whole = np.floor(position).astype(np.int64)
            fraction = position - whole
        else:
            slope, intercept = self._line
            unit = int(np.lcm(slope.denominator, intercept.denominator))
            whole, remainder = divmod(outputs * int(slope * unit) + int(intercept * unit), unit)
            fraction = remainder / unit
        if self.interpolation.mode == "nearest":
            return whole + self._rounds_up(fraction), fraction * 0
        return whole - (self.interpolation.mode == "cubic"), fraction

    def _float32_position(self, outputs: Indices) -> Indices:
        """Frameworks round in float32, which decides the pixel that a near tie takes."""
        scale, half = np.float32(self.scale.numerator) / np.float32(self.scale.denominator), np.float32(0.5)
        if self.interpolation.coordinates == "align_corners":
            return outputs * np.float32(self.size - 1) / np.float32(max(self.output_size - 1, 1))
        if self._line[1] == 0:
            return outputs / scale
        if self.interpolation.coordinates == "tf_half_pixel_for_nn":
            return (outputs + half) / scale
        centring = self._line[1] - (1 / self.scale - 1) / 2
        return np.float32(centring) + (outputs + half) / scale - half

    def _rounds_up(self, fraction: Indices) -> Indices:
        match self.interpolation.rounding:
            case "floor":
                return 0
            case "ceil":
                return fraction > 0
            case "round_prefer_ceil":
                return fraction >= 0.5
        return fraction > 0.5

    def _cubic(self, distance: np.ndarray) -> np.ndarray:
        """Keys' cubic convolution kernel."""
        a = self.interpolation.cubic_coefficient
        return np.where(
            distance <= 1, np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        )
