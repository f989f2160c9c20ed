"""How an operation's outputs depend on its inputs along one axis. Indices may be numbers or arrays."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

import numpy as np

Indices = Any


class AxisMap(Protocol):
    @property
    def step(self) -> Fraction:
        """Inputs per output."""

    @property
    def offset(self) -> Fraction:
        """Where the first output pixel begins, in input pixels."""

    @property
    def is_periodic(self) -> bool:
        """Whether, away from the borders, shifting the input by whole steps only shifts the output."""

    def needs(self, start: Indices, stop: Indices) -> tuple[Indices, Indices]:
        """The inputs that the outputs `start:stop` read. They pass the input's ends wherever a border matters."""


@dataclass(frozen=True)
class Sliding:
    """Output `i` reads `extent` inputs from `i * stride - pad`."""

    extent: int = 1
    stride: int = 1
    pad: int = 0
    is_periodic = True

    @property
    def step(self) -> Fraction:
        return Fraction(self.stride)

    @property
    def offset(self) -> Fraction:
        return Fraction(self.extent - self.stride, 2) - self.pad

    def needs(self, start: Indices, stop: Indices) -> tuple[Indices, Indices]:
        return start * self.stride - self.pad, (stop - 1) * self.stride - self.pad + self.extent


@dataclass(frozen=True)
class Spreading:
    """Input `i` reaches `extent` outputs from `i * stride - pad`."""

    extent: int
    stride: int
    pad: int = 0
    is_periodic = True

    @property
    def step(self) -> Fraction:
        return Fraction(1, self.stride)

    @property
    def offset(self) -> Fraction:
        return -Sliding(self.extent, self.stride, self.pad).offset / self.stride

    def needs(self, start: Indices, stop: Indices) -> tuple[Indices, Indices]:
        first = (start + self.pad - max(self.extent, self.stride)) // self.stride + 1
        return first, (stop - 1 + self.pad) // self.stride + 1


@dataclass(frozen=True, kw_only=True)
class Padding(Sliding):
    """Output `i` is input `i * stride - pad`, which `mode` folds back where it lies outside."""

    size: int
    mode: str

    def sources(self, outputs: np.ndarray) -> np.ndarray:
        return fold(outputs * self.stride - self.pad, self.size, self.mode)

    def needs(self, start: Indices, stop: Indices) -> tuple[Indices, Indices]:
        first, end = super().needs(start, stop)
        if self.mode == "reflect":
            return np.minimum(first, 2 * self.size - 1 - end), np.maximum(end, 1 - first)
        return first, end


def fold(indices: np.ndarray, size: int, mode: str) -> np.ndarray:
    """The index that `numpy.pad` takes each value from. Any mode but "reflect" clips, like "edge"."""
    if mode == "reflect" and size > 1:
        return size - 1 - np.abs(indices % (2 * size - 2) - (size - 1))
    return np.clip(indices, 0, size - 1)


SAME_PIXEL = Sliding()
