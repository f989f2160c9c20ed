"""What the run loop asks of any input and any output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiler.geometry import Box, Size


class Source(Protocol):
    """HxWxB pixels that any number of threads may read at once."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """In this machine's byte order."""

    @property
    def blocks(self) -> Size | None:
        """The rows and columns that are decoded together, or None where any box costs only its own pixels."""

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        """Fill the rows x columns x bands array `out`, casting to its dtype. Its rows need not be adjacent."""


@dataclass(frozen=True)
class OutputSpec:
    """What a sink is to hold."""

    shape: tuple[int, ...]  # HxW or HxWxC
    dtype: np.dtype[Any]
    grid: Size = (1, 1)  # a sink that chooses its own chunks makes them multiples of this

    @property
    def pixel_bytes(self) -> int:
        return math.prod(self.shape[2:]) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.pixel_bytes

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} {np.dtype(self.dtype)}"


class Sink(Protocol):
    """An output that is checked when it is made, but touches nothing until `open`."""

    @property
    def chunks(self) -> Size:
        """Each box that is written covers whole chunks, up to the output's edge."""

    @property
    def efficient_columns(self) -> int:
        """Narrower boxes cost more than copying them into a wider one would."""

    def open(self) -> None: ...

    def write(self, box: Box, pixels: np.ndarray) -> None:
        """Store `pixels`, which the caller then reuses. Threads write disjoint boxes at once."""

    def commit(self) -> Any:
        """Publish the finished output, and return what `tiler.run` returns."""

    def abort(self) -> None:
        """Remove what was written under a name of ours."""
