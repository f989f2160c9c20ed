"""What an ONNX value is during import: a constant array, a symbolic one, or a view of one of our tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tiler.models.formula import Extent, Formula
from tiler.models.graph import Node

ROWS, COLUMNS, CHANNELS = range(3)


class Refusal(Exception):
    """Why the current node is not taken. The importer adds the node's name."""


class NotLocal(Refusal):
    """The node needs the whole image, or an image of one size, so that no executor can tile it exactly."""


class Factor(NamedTuple):
    """One digit of a row, column or channel index: `index // unit % size`."""

    dimension: int
    unit: int = 1
    size: int | None = None  # None for the leading digit of a row or column, which grows with the image


Axis = tuple[Factor, ...]  # leading digit first; empty for an axis of length 1


def channel_axis(channels: int) -> Axis:
    return (Factor(CHANNELS, 1, channels),) if channels > 1 else ()


@dataclass(frozen=True, eq=False)
class Tensor:
    """Transposes and reshapes only rearrange `axes`."""

    node: Node
    axes: tuple[Axis, ...]
    size: tuple[Extent, Extent] | None  # a vector has one where the model has spread it over the image
    dtype: np.dtype[Any]
    returns: str = "logits"

    @property
    def channels(self) -> int:
        return self.node.channels

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> list[Any]:
        return [math.prod(map(self.length, axis)) for axis in self.axes]

    def length(self, factor: Factor) -> Any:
        return factor.size or self.map_size[factor.dimension] // factor.unit

    @property
    def map_size(self) -> tuple[Any, Any]:
        if self.size is None:
            raise Refusal("its input is pooled over the whole image, and has no rows and columns")
        return self.size

    def is_spatial(self, axis: int) -> bool:
        return any(factor.dimension != CHANNELS for factor in self.axes[axis])

    def holds_channels(self, axis: int) -> bool:
        """Whether the axis is all the channels, in order, and nothing else."""
        return self.axes[axis] == channel_axis(self.channels)

    def channel_indices(self) -> np.ndarray:
        """Which of the node's channels lies at each index. The axes of rows and columns have length 1."""
        indices = np.zeros((), np.int64)
        for index, axis in enumerate(self.axes):
            if self.is_spatial(index) and any(factor.dimension == CHANNELS for factor in axis):
                raise NotLocal("its input mixes rows, columns and channels")
            along = np.zeros(1, np.int64)
            for factor in () if self.is_spatial(index) else axis:
                along = np.add.outer(along, np.arange(self.length(factor)) * factor.unit).ravel()
            indices = np.add.outer(indices, along)
        return indices

    def require_channels(self, axis: int) -> int:
        if self.is_spatial(axis):
            raise NotLocal("it works along the rows or columns of the whole image")
        if not self.holds_channels(axis):
            raise Refusal("it works along an axis that is not the channels")
        return axis % self.rank

    def spatial_axes(self) -> tuple[int, int]:
        if (Factor(ROWS),) not in self.axes or (Factor(COLUMNS),) not in self.axes:
            raise Refusal("its input does not have rows and columns as two axes")
        return self.axes.index((Factor(ROWS),)), self.axes.index((Factor(COLUMNS),))

    @property
    def is_nchw(self) -> bool:
        spatial = ((Factor(ROWS),), (Factor(COLUMNS),)) if self.size else ((), ())
        return self.axes == ((), channel_axis(self.channels), *spatial)

    def require_nchw(self) -> None:
        if not self.is_nchw:
            raise Refusal("its input is not laid out as batch, channels, rows, columns")

    def with_axis(self, index: int, axis: Axis) -> Tensor:
        return replace(self, axes=tuple(axis if i == index % self.rank else old for i, old in enumerate(self.axes)))

    def per_channel(self, constant: np.ndarray) -> float | np.ndarray:
        """A constant that broadcasts against this tensor, as one number or one for each channel."""
        if constant.size == 1:
            return float(constant.item())
        shape = (1,) * (self.rank - constant.ndim) + constant.shape
        channels, indices = np.arange(self.channels), []
        for index, (axis, length) in enumerate(zip(self.axes, shape, strict=True)):
            if length > 1 and self.is_spatial(index):
                raise NotLocal(f"its constant of shape {constant.shape} fits only one image size")
            position = np.zeros_like(channels)
            for factor in axis if length > 1 else ():
                position = position * self.length(factor) + channels // factor.unit % self.length(factor)
            if length not in (1, position.max() + 1):
                raise Refusal(f"its constant of shape {constant.shape} does not match {self.channels} channels")
            indices.append(position)
        return constant.reshape(shape)[tuple(indices)].astype(np.float64)


@dataclass(frozen=True)
class Parts:
    """A sequence of tensors, which is how `torch.chunk` and `torch.split` are exported."""

    tensors: list[Tensor]


class Symbolic(NamedTuple):
    """A small array, such as a shape, in which some numbers are formulas."""

    values: np.ndarray
    dtype: np.dtype[Any]


def known(values: Any, dtype: Any) -> np.ndarray | Symbolic:
    array = np.array(values, object)
    has_formulas = any(isinstance(value, Formula) for value in array.flat)
    return Symbolic(array, np.dtype(dtype)) if has_formulas else array.astype(dtype)


def as_objects(value: np.ndarray | Symbolic) -> np.ndarray:
    return value.values if isinstance(value, Symbolic) else value.astype(object)
