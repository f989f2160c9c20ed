"""Operations along a band or time axis, as in Conv1d and Conv3d. Such a depth axis is one digit of our channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tiler.geometry import round_up
from tiler.models.onnx_import.builder import Call
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.taps import slid
from tiler.models.onnx_import.values import CHANNELS, Factor, Refusal, Tensor
from tiler.models.operations import Concat, Conv, Taps

MAX_WEIGHTS = 1 << 27
_PADDING = -1


class Window(NamedTuple):
    """A kernel that slides along depth axes and, on a map, along rows and columns."""

    all_taps: list[Taps]
    spatial: list[int]  # which of them go along rows and columns
    size: tuple[Any, Any] | None
    depths: dict[int, int]  # the output's length, by axis of the tensor

    @classmethod
    def of(cls, call: Call, kernel: Sequence[int]) -> Window:
        x = call.x
        if len(kernel) != x.rank - 2:
            raise ValueError(f"a kernel of shape {tuple(kernel)} does not fit {x.rank} axes")
        spatial = [axis - 2 for axis in x.spatial_axes()] if x.size else []
        if x.axes[0] or min(spatial, default=0) < 0:
            raise Refusal("its input is not laid out as batch, channels, and the axes that it slides along")
        taps, lengths = zip(*(slid(call, axis, count) for axis, count in enumerate(kernel)), strict=True)
        depths = {2 + axis: length for axis, length in enumerate(lengths) if axis not in spatial}
        if min(depths.values(), default=1) < 1:
            raise ValueError("its kernel is longer than its input")
        return cls(list(taps), spatial, (lengths[spatial[0]], lengths[spatial[1]]) if spatial else None, depths)

    @property
    def taps(self) -> tuple[Taps, Taps]:
        rows, columns = [self.all_taps[axis] for axis in self.spatial] or [Taps(), Taps()]
        return rows, columns

    def reads(self, x: Tensor) -> np.ndarray:
        """Which channel of the node each output depth reads, for each tap, of each of the model's channels."""
        indices = x.channel_indices()[0].squeeze(tuple(1 + axis for axis in self.spatial))
        reads = np.moveaxis(indices, 0, -1)
        for done, (axis, length) in enumerate(self.depths.items()):
            taps, along = self.all_taps[axis - 2], 2 * done
            places = np.arange(length)[:, None] * taps.stride - taps.pad + np.arange(taps.count) * taps.dilation
            is_inside = (places >= 0) & (places < reads.shape[along])
            reads = reads.take(places, along, mode="clip")
            reads[(slice(None),) * along + (~is_inside,)] = _PADDING
        order = [*range(0, reads.ndim - 1, 2), *range(1, reads.ndim - 1, 2), -1]
        return reads.transpose(order).reshape(math.prod(self.depths.values()), -1, reads.shape[-1])

    def laid_out(self, result: Tensor) -> Tensor:
        """For a node whose channels go depth by depth."""
        return _with_digits(result, self.depths | {1: result.channels // math.prod(self.depths.values())})


def convolved(call: Call, weights: np.ndarray, bias: Any) -> Tensor:
    x, window, groups = call.x, Window.of(call, weights.shape[2:]), call.get("group", 1)
    if not weights.size or weights.shape[1] * groups != x.shape[1] or len(weights) % groups:
        raise ValueError(f"weights of shape {weights.shape} in {groups} groups do not fit {x.shape[1]} channels")
    if groups > 1:
        is_own = np.eye(groups, dtype=bool).repeat(len(weights) // groups, 0).repeat(weights.shape[1], 1)
        weights = np.concatenate([weights] * groups, 1) * is_own.reshape(*is_own.shape, *[1] * (x.rank - 2))
    reads, counts = window.reads(x), [taps.count for taps in window.taps]
    ordered = weights.transpose(0, *window.depths, 1, *(2 + axis for axis in window.spatial))
    conv = _banded(reads.reshape(len(reads), -1), ordered.reshape(len(weights), -1, *counts), x.channels, window.taps)
    biases = np.tile(np.broadcast_to(np.float64(bias), len(weights)), len(reads))
    if window.size is None:
        return window.laid_out(call.pixelwise(conv, [x], len(biases), bias=biases))
    return window.laid_out(replace(call.resampled(conv, x, window.size, len(biases), bias=biases), returns="logits"))


def _banded(reads: np.ndarray, weights: np.ndarray, channels: int, taps: tuple[Taps, Taps]) -> Conv:
    """Neighbouring depths form a group, which reads only the run of channels that they need between them."""
    firsts, ends = np.where(reads == _PADDING, channels - 1, reads).min(axis=1), reads.max(axis=1) + 1

    def runs(block: int) -> tuple[np.ndarray, int]:
        starts = firsts.reshape(-1, block).min(axis=1)
        width = channels if block == len(reads) else max((ends.reshape(-1, block).max(axis=1) - starts).max(), 1)
        return np.minimum(starts, channels - width), int(width)

    def cost(block: int) -> float:
        """Outputs fill whole vectors, and each group loads its inputs anew."""
        return (round_up(block * len(weights), 32) + 16) * (runs(block)[1] + 4) / block

    block = min((size for size in range(1, len(reads) + 1) if len(reads) % size == 0), key=cost)
    starts, width = runs(block)
    shape = (len(reads), len(weights), width, *weights.shape[2:])
    if math.prod(shape) > MAX_WEIGHTS:
        raise Refusal(f"it would take {math.prod(shape):,} weights along the channels")
    packed = np.zeros(shape, np.float32)
    for depth, read in enumerate(reads):
        packed[depth][:, read[read != _PADDING] - starts[depth // block]] = weights[:, read != _PADDING]
    group_starts = tuple(starts.tolist()) if len(starts) > 1 else ()
    return Conv(taps, packed.reshape(-1, *shape[2:]), len(starts), group_starts=group_starts)


def pooled(call: Call, x: Tensor, window: Window, kind: str) -> Tensor:
    """The part of a pool that goes along depth."""
    if all(window.all_taps[axis - 2] == Taps() for axis in window.depths):
        return x
    reads = window.reads(x)
    if kind == "mean" and (reads == _PADDING).any():
        raise Refusal("it averages past the ends of the band or time axis")
    reads = np.where(reads == _PADDING, reads.max(axis=1, keepdims=True), reads)
    return window.laid_out(_combined(call, x, reads.swapaxes(0, 1).reshape(reads.shape[1], -1), kind))


def reduced(call: Call, x: Tensor, axes: Sequence[int], kind: str) -> Tensor:
    indices = x.channel_indices()
    kept = [axis for axis in _slowest_first(x, indices) if axis not in axes]
    terms = np.moveaxis(indices, [*axes, *kept], range(len(axes) + len(kept)))
    result = _combined(call, x, terms.reshape(math.prod(terms.shape[: len(axes)]), -1), kind)
    return _with_digits(result, dict.fromkeys(axes, 1) | {axis: indices.shape[axis] for axis in kept})


def _combined(call: Call, x: Tensor, terms: np.ndarray, kind: str) -> Tensor:
    """For each column of `terms`, the max, min, sum or mean of those channels. Halves are combined in turn."""
    if kind == "mean":
        return call.epilogue(_combined(call, x, terms, "sum"), gain=1 / len(terms))
    half, function = len(terms) // 2, "add" if kind == "sum" else kind
    if not half:
        return select_channels(call, x, terms[0])
    pairs = call.function(function, *(select_channels(call, x, terms[at : at + half].ravel()) for at in (0, half)))
    result = _combined(call, pairs, np.arange(pairs.channels).reshape(half, -1), kind)
    return call.function(function, result, select_channels(call, x, terms[-1])) if len(terms) % 2 else result


def joined(call: Call, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len({part.spatial_axes() if part.size else None for part in parts}) > 1:
        raise Refusal("its inputs are laid out differently")
    offsets = np.cumsum([0, *(part.channels for part in parts)])
    indices = np.concatenate([part.channel_indices() + at for part, at in zip(parts, offsets, strict=False)], axis)
    return arranged(call, call.pixelwise(Concat(), parts, int(offsets[-1])), indices)


def arranged(call: Call, x: Tensor, indices: np.ndarray) -> Tensor:
    """The tensor whose `channel_indices` into the node of `x` would be these."""
    axes = _slowest_first(x, indices)
    result = select_channels(call, x, np.moveaxis(indices, axes, range(len(axes))).ravel())
    return _with_digits(result, {axis: indices.shape[axis] for axis in axes})


def _slowest_first(x: Tensor, indices: np.ndarray) -> list[int]:
    """The axes that are not spatial, in the order that keeps neighbouring channels together."""

    def step(axis: int) -> float:
        return abs(float(np.diff(indices, axis=axis).flat[0])) if indices.shape[axis] > 1 else math.inf

    return sorted((axis for axis in range(x.rank) if not x.is_spatial(axis)), key=step, reverse=True)


def _with_digits(x: Tensor, lengths: dict[int, int]) -> Tensor:
    """These axes count through its channels, the last of them fastest."""
    unit = 1
    for axis, length in reversed(lengths.items()):
        x, unit = x.with_axis(axis, (Factor(CHANNELS, unit, length),) if length > 1 else ()), unit * length
    return x
