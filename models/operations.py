"""The closed set of operations that graphs are made of. Every tensor is rows x columns x channels.

A field typed `Any` holds a formula until the graph is specialised to an image size, and a number after.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tiler.models.axis_maps import SAME_PIXEL, AxisMap, Padding, Sliding, Spreading
from tiler.models.resampling import Interpolation, Resampling


class Operation:
    @property
    def runs_a_kernel(self) -> bool:
        """If not, its tensor is handed to a pass, and it has no epilogue."""
        return not isinstance(self, Input | Constant | Statistic)

    def axis_map(self, axis: int, size: int, output_size: int) -> AxisMap:
        return SAME_PIXEL


@dataclass(frozen=True)
class Taps:
    """A kernel along one axis."""

    count: int = 1
    stride: int = 1
    dilation: int = 1
    pad: Any = 0
    pad_end: Any = 0

    @property
    def extent(self) -> int:
        return (self.count - 1) * self.dilation + 1


@dataclass(frozen=True, eq=False)
class Input(Operation):
    """The image."""

    layout: str  # of the model's own input


@dataclass(frozen=True, eq=False)
class Constant(Operation):
    """One value per channel."""

    values: Any
    is_of_size: bool = False  # one number that follows from the image's size, as the count in a variance does


@dataclass(frozen=True, eq=False)
class Statistic(Operation):
    """One value per channel from the whole of its input, shared within each group of `group_size` channels."""

    kind: str  # "mean", "sum", "max", "min" or "inverse_deviation"
    group_size: int = 1
    epsilon: float = 0.0


@dataclass(frozen=True, eq=False)
class Conv(Operation):
    """A convolution of its inputs, joined along channels."""

    taps: tuple[Taps, Taps]
    weights: np.ndarray  # outputs x inputs of one group x rows x columns, whether transposed or not
    groups: int = 1
    transposed: bool = False
    group_starts: tuple[int, ...] = ()  # the first input channel of each group, where groups overlap

    def axis_map(self, axis: int, size: int, output_size: int) -> AxisMap:
        taps = self.taps[axis]
        return (Spreading if self.transposed else Sliding)(taps.extent, taps.stride, taps.pad)


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    kind: str  # "max" or "mean"
    taps: tuple[Taps, Taps]
    counts_padding: bool = False

    def axis_map(self, axis: int, size: int, output_size: int) -> AxisMap:
        taps = self.taps[axis]
        return Sliding(taps.extent, taps.stride, taps.pad)


@dataclass(frozen=True, eq=False)
class Resize(Operation):
    interpolation: Interpolation
    scales: tuple[Any, Any]  # None where the sizes give the scale
    steps: tuple[Fraction, Fraction]  # inputs per output on a large image, where rounded sizes do not show

    def axis_map(self, axis: int, size: int, output_size: int) -> Resampling:
        scale = self.scales[axis]
        exact = Fraction(output_size, size) if scale is None else Fraction(scale)
        return Resampling(self.interpolation, size, output_size, exact, self.steps[axis])


@dataclass(frozen=True, eq=False)
class Pad(Operation):
    """Also crops, with a negative pad, and subsamples."""

    pads: tuple[Any, Any]  # before the first row and column
    mode: str = "constant"
    value: float = 0.0
    strides: tuple[int, int] = (1, 1)
    only_grows: bool = False

    @property
    def runs_a_kernel(self) -> bool:
        """Wrapping around reads the far side of the image, so it is done while reading a finished tensor."""
        return self.mode != "wrap"

    def axis_map(self, axis: int, size: int, output_size: int) -> Padding:
        return Padding(stride=self.strides[axis], pad=self.pads[axis], size=size, mode=self.mode)


@dataclass(frozen=True, eq=False)
class DepthToSpace(Operation):
    """Input channels are ordered by row in the block, then column, then output channel."""

    block: tuple[int, int]

    def axis_map(self, axis: int, size: int, output_size: int) -> AxisMap:
        return Spreading(self.block[axis], self.block[axis])


@dataclass(frozen=True, eq=False)
class SpaceToDepth(Operation):
    """The inverse of DepthToSpace."""

    block: tuple[int, int]

    def axis_map(self, axis: int, size: int, output_size: int) -> AxisMap:
        return Sliding(self.block[axis], self.block[axis])


@dataclass(frozen=True, eq=False)
class Concat(Operation):
    """Joins its inputs along channels."""


@dataclass(frozen=True, eq=False)
class SelectChannels(Operation):
    indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Pointwise(Operation):
    """A function of up to three inputs, which broadcast. "identity" leaves all the work to the epilogue."""

    function: str = "identity"


@dataclass(frozen=True, eq=False)
class AcrossChannels(Operation):
    """A function of all the channels of one pixel."""

    function: str
    epsilon: float = 0.0
