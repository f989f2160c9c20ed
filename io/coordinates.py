"""Coordinate variables, and their values at the centres of an output's pixels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

FULL_TURN = 360


class Sampling(NamedTuple):
    """How `size` output pixels lie along one axis of the input, in input pixels."""

    stride: Fraction
    offset: Fraction
    size: int

    def to_output(self, position: float) -> float:
        """Both positions count from a corner."""
        return float((position - self.offset) / self.stride)

    @property
    def first_centre(self) -> Fraction:
        """As an index into the input's centres."""
        return self.offset + (self.stride - 1) / 2

    def picks_from(self, size: int) -> bool:
        """Whether every centre is that of one of `size` input pixels."""
        last = self.first_centre + (self.size - 1) * self.stride
        return self.stride.denominator == self.first_centre.denominator == 1 and self.first_centre >= 0 and last < size

    def centres(self, part: slice) -> np.ndarray:
        return float(self.first_centre) + np.arange(*part.indices(self.size)) * float(self.stride)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A variable that labels the centres of pixels."""

    axes: tuple[int, ...]  # (0,) along rows, (1,) along columns, (0, 1) for a swath, () for a scalar
    values: Any  # has .shape and .dtype, and takes a tuple of one slice for each axis
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def read(self, *parts: slice) -> np.ndarray:
        """Axes that `parts` does not reach are read whole."""
        return np.asarray(self.values[parts + (slice(None),) * (len(self.axes) - len(parts))])

    def resampled(self, name: str, samplings: tuple[Sampling, Sampling]) -> Coordinate:
        own = tuple(samplings[axis] for axis in self.axes)
        if all(sampling == (1, 0, size) for sampling, size in zip(own, self.values.shape, strict=True)):
            return self
        is_longitude = (
            name.lower() in ("lon", "longitude")
            or self.attributes.get("standard_name") == "longitude"
            or self.attributes.get("units") == "degrees_east"
        )
        return replace(self, values=_Resampled(self, own, is_longitude))


class _Resampled:
    """Lazy values: linear between the input's centres and past them, or the nearest where they are no quantity."""

    def __init__(self, coordinate: Coordinate, samplings: tuple[Sampling, ...], is_longitude: bool) -> None:
        self._coordinate, self._samplings, self._is_longitude = coordinate, samplings, is_longitude
        self._sizes, stored = coordinate.values.shape, np.dtype(coordinate.values.dtype)
        self._interpolates = [
            stored.kind in "iufMm" and size > 1 and not sampling.picks_from(size)
            for sampling, size in zip(samplings, self._sizes, strict=True)
        ]
        self.shape = tuple(sampling.size for sampling in samplings)
        self.dtype = np.dtype(float) if stored.kind in "iu" and any(self._interpolates) else stored

    def __getitem__(self, parts: tuple[slice, ...]) -> np.ndarray:
        centres = [sampling.centres(part) for sampling, part in zip(self._samplings, parts, strict=True)]
        firsts = [int(np.clip(at.min(), 0, max(size - 2, 0))) for at, size in zip(centres, self._sizes, strict=True)]
        window = (slice(first, max(int(at.max()), first) + 2) for first, at in zip(firsts, centres, strict=True))
        values = self._coordinate.read(*window).astype(self.dtype, copy=False)
        for axis, at in enumerate(centres):
            values = self._along(axis, values.swapaxes(axis, -1), at - firsts[axis]).swapaxes(axis, -1)
        return values.astype(self.dtype, copy=False)

    def _along(self, axis: int, values: np.ndarray, at: np.ndarray) -> np.ndarray:
        """`axis` has been moved to the end."""
        last = values.shape[-1] - 1
        nearest = np.clip(np.floor(at + 0.5), 0, last).astype(np.intp)
        if not self._interpolates[axis]:
            return values[..., nearest]
        before = np.clip(at, 0, last - 1).astype(np.intp)
        step = values[..., before + 1] - values[..., before]
        if self._is_longitude:  # the short way, also across the antimeridian
            step -= FULL_TURN * np.round(step / FULL_TURN)
        return values[..., nearest] + step * (at - nearest)
