"""Transposes and reshapes. They cost nothing, unless they add up to a pixel shuffle or a channel shuffle."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiler.geometry import AXES
from tiler.models.formula import Evaluator, Formula
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.values import (
    CHANNELS,
    COLUMNS,
    ROWS,
    Axis,
    Factor,
    NotLocal,
    Tensor,
    channel_axis,
    known,
)
from tiler.models.operations import DepthToSpace, SelectChannels, SpaceToDepth


@rule("Shape", on_integers=True)
def shape(call: Call) -> Any:
    return known(call.x.shape[call.get("start") : call.get("end")], np.int64)


@rule("Transpose", on_integers=True)
def transpose(call: Call) -> Tensor:
    x = call.x
    return _settled(call, x, [x.axes[axis] for axis in call.get("perm", range(x.rank)[::-1])])


@rule("Squeeze", on_integers=True)
def squeeze(call: Call) -> Tensor:
    x = call.x
    dropped = {axis % x.rank for axis in call.numbers(1, "axes")} or {i for i, axis in enumerate(x.axes) if not axis}
    if any(x.axes[axis] for axis in dropped):
        raise NotLocal("it fits only one image size")
    return replace(x, axes=tuple(axis for index, axis in enumerate(x.axes) if index not in dropped))


@rule("Unsqueeze", on_integers=True)
def unsqueeze(call: Call) -> Tensor:
    axes, added = list(call.x.axes), call.numbers(1, "axes")
    for index in sorted(axis % (call.x.rank + len(added)) for axis in added):
        axes.insert(index, ())
    return replace(call.x, axes=tuple(axes))


@rule("Flatten", on_integers=True)
def flatten(call: Call) -> Tensor:
    x, axis = call.x, call.get("axis", 1)
    return _settled(call, x, [sum(x.axes[:axis], ()), sum(x.axes[axis:], ())])


@rule("Reshape", on_integers=True)
def reshape(call: Call) -> Tensor:
    x = call.x
    lengths = [x.shape[index] if length == 0 else length for index, length in enumerate(call.numbers(1, "shape"))]
    axes, other = (_regrouped(x, lengths, probe) for probe in call.builder.probes)
    if axes != other:
        raise NotLocal("it cuts the image into a fixed number of parts")
    result = replace(x, axes=axes)
    for axis, asked, given in zip(axes, lengths, result.shape, strict=True):
        for factor in (factor for factor in axis if factor.size is None):
            call.require(factor.dimension, result.length(factor) * factor.unit, x.map_size[factor.dimension])
            if isinstance(asked, Formula):
                call.require(factor.dimension, asked, given)
    return _settled(call, x, axes)


@rule("DepthToSpace", on_integers=True)
def depth_to_space(call: Call) -> Tensor:
    x, block = call.x, call.get("blocksize")
    x.require_nchw()
    channels = x.channels // block**2
    within, step = (1, block**2) if call.get("mode") == "CRD" else (channels, 1)
    rows = (Factor(ROWS), Factor(CHANNELS, within * block, block))
    columns = (Factor(COLUMNS), Factor(CHANNELS, within, block))
    return _settled(call, x, [(), (Factor(CHANNELS, step, channels),), rows, columns])


@rule("SpaceToDepth", on_integers=True)
def space_to_depth(call: Call) -> Tensor:
    x, block = call.x, call.get("blocksize")
    x.require_nchw()
    for axis, size in enumerate(x.map_size):
        call.require(axis, size // block * block, size)
    within = (Factor(ROWS, 1, block), Factor(COLUMNS, 1, block))
    depth = x.axes[1] + within if call.get("mode") == "CRD" else within + x.axes[1]
    return _settled(call, x, [(), depth, (Factor(ROWS, block),), (Factor(COLUMNS, block),)])


def select_channels(call: Call, x: Tensor, indices: np.ndarray, axis: int | None = None) -> Tensor:
    if np.array_equal(indices, np.arange(x.channels)):
        return x
    return call.pixelwise(SelectChannels(indices), [x], len(indices), axis)


def _merged(factors: Sequence[Factor]) -> Axis:
    """With neighbouring digits of one index joined."""
    merged: list[Factor] = []
    for factor in (factor for factor in factors if factor.size != 1):
        if merged and factor.size and merged[-1][:2] == (factor.dimension, factor.unit * factor.size):
            leading = merged.pop().size
            factor = factor._replace(size=leading and leading * factor.size)
        merged.append(factor)
    return tuple(merged)


def _regrouped(x: Tensor, lengths: list[Any], probe: Evaluator) -> tuple[Axis, ...]:
    """The factors of `x`, dealt out in order to axes of these lengths."""
    remaining = [(factor, probe(x.length(factor))) for factor in _merged(sum(x.axes, ()))]
    total, numbers = math.prod(length for _, length in remaining), list(map(probe, lengths))
    numbers = [total // -math.prod(numbers) if number == -1 else number for number in numbers]
    if math.prod(numbers) != total or any(length == 1 for _, length in remaining):
        raise NotLocal("it fits only one image size")
    axes = []
    for wanted in numbers:
        axis = []
        while wanted > 1:
            factor, length = remaining.pop(0)
            if wanted % length:
                rest = length // wanted
                if length % wanted or (factor.size is None and rest > wanted):
                    raise NotLocal("it mixes rows, columns and channels")
                remaining.insert(0, (factor._replace(size=rest), rest))
                factor, length = Factor(factor.dimension, factor.unit * rest, factor.size and wanted), wanted
            axis.append(factor)
            wanted //= length
        axes.append(tuple(axis))
    return tuple(axes)


def _settled(call: Call, x: Tensor, new_axes: Sequence[Axis]) -> Tensor:
    """Where the axes are again rows, columns and channels, moves the data so that each is one factor."""
    axes = tuple(map(_merged, new_axes))
    spatial = {axis[0].dimension: index for index, axis in enumerate(axes) if axis and axis[0].size is None}
    others = [index for index, axis in enumerate(axes) if axis and index not in spatial.values()]
    spread = [axes[spatial[dimension]][1:] for dimension in sorted(spatial)]
    if len(spatial) != (2 if x.size else 0) or len(others) > 1 or any(f.dimension != CHANNELS for f in sum(spread, ())):
        return replace(x, axes=axes)
    returns, units = x.returns, {CHANNELS: 1}
    block = [axes[spatial[dimension]][0].unit for dimension in sorted(spatial)]
    if math.prod(block) > 1:
        units |= {ROWS: block[1] * x.channels, COLUMNS: x.channels}
        size = [x.map_size[axis] // block[axis] for axis in AXES]
        x = call.resampled(SpaceToDepth((block[0], block[1])), x, size, x.channels * math.prod(block))
    indices = np.zeros(1, np.int64)
    for factor in sum([*spread, *(axes[index] for index in others)], ()):
        indices = np.add.outer(indices, np.arange(x.length(factor)) * factor.unit * units[factor.dimension]).ravel()
    x = select_channels(call, x, indices)
    block = [math.prod(map(x.length, factors)) for factors in spread]
    if math.prod(block) > 1:
        size = [x.map_size[axis] * block[axis] for axis in AXES]
        x = call.resampled(DepthToSpace((block[0], block[1])), x, size, x.channels // math.prod(block))
    plain: dict[int, Axis] = {index: (Factor(dimension),) for dimension, index in spatial.items()}
    plain |= dict.fromkeys(others, channel_axis(x.channels))
    return replace(x, axes=tuple(plain.get(index, ()) for index in range(len(axes))), returns=returns)
