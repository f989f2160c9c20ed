"""Joining, cutting and padding, along channels or along rows and columns."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from tiler import limits
from tiler.geometry import AXES, Span
from tiler.models.formula import Extent, Formula, apply
from tiler.models.onnx_import import depth
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.declared_sizes import require_at_most
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.values import NotLocal, Parts, Refusal, Tensor, channel_axis
from tiler.models.operations import Concat, Pad

_TO_THE_END = 1 << 30  # exporters write some huge number


@rule("Concat", on_integers=True)
def concat(call: Call) -> Tensor:
    if not all(isinstance(value, Tensor) for value in call.inputs):
        raise NotLocal("it joins a constant, which fits only one image size")
    return _joined(call, call.inputs, call.get("axis"))


def _joined(call: Call, parts: list[Tensor], axis: int) -> Tensor:
    if not all(part.is_spatial(axis) or part.holds_channels(axis) for part in parts):
        return depth.joined(call, parts, axis)
    if len({part.with_axis(part.require_channels(axis), ()).axes for part in parts}) > 1:
        raise Refusal("its inputs are laid out differently")
    return call.pixelwise(Concat(), parts, sum(part.channels for part in parts), axis)


@rule("Split", on_integers=True)
def split(call: Call) -> list[Tensor]:
    lengths = call.numbers(1, "split")
    return _parts(call, lengths or _equal_parts(call, -(-_split_length(call) // call.output_count)))


@rule("SplitToSequence", on_integers=True)
def split_to_sequence(call: Call) -> Parts:
    lengths = call.constant(1, np.array(1))
    parts = _parts(call, lengths.tolist() if lengths.ndim else _equal_parts(call, int(lengths)))
    drops_axis = call.optional(1) is None and not call.get("keepdims", 1)
    return Parts([_without_axis(part, call.get("axis", 0)) if drops_axis else part for part in parts])


@rule("SequenceAt", on_integers=True)
def sequence_at(call: Call) -> Tensor:
    return call.inputs[0].tensors[call.constant(1).item()]


def _split_length(call: Call) -> int:
    x, axis = call.x, call.get("axis", 0)
    return x.shape[x.require_channels(axis) if x.is_spatial(axis) else axis]


def _equal_parts(call: Call, length: int) -> list[int]:
    return [span.size for span in Span(0, _split_length(call)).cut(length)]


def _without_axis(x: Tensor, axis: int) -> Tensor:
    return replace(x, axes=tuple(one for index, one in enumerate(x.axes) if index != axis % x.rank))


def _parts(call: Call, lengths: list[int]) -> list[Tensor]:
    x, axis = call.x, call.get("axis", 0) % call.x.rank
    if sum(lengths) != _split_length(call):
        raise ValueError(f"parts of {lengths} do not add up to {x.shape[axis]} channels")
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [_selected(call, x, slice(start, stop), axis) for start, stop in ends]


@rule("Gather", on_integers=True)
def gather(call: Call) -> Tensor:
    x, indices = call.x, call.constant(1)
    axis = call.get("axis", 0) % x.rank
    if indices.ndim > 1:
        raise Refusal("its indices have several axes")
    if x.axes[axis] or indices.ravel().tolist() not in ([0], [-1]):
        x = _selected(call, x, indices.ravel(), axis)
    return x if indices.ndim else _without_axis(x, axis)


@rule("GatherND", on_integers=True)
def gather_nd(call: Call) -> Tensor:
    """`x[:, [2, 1, 0]]` is exported as this, between transposes."""
    indices = call.constant(1)
    if indices.shape[1:] != (1,) or call.get("batch_dims"):
        raise Refusal("it indexes several axes")
    return gather(replace(call, inputs=[call.x, indices.ravel()], attributes={}))


def _selected(call: Call, x: Tensor, index: np.ndarray | slice, axis: int) -> Tensor:
    if x.is_spatial(axis) or not x.axes[axis]:
        x.require_channels(axis)
    indices = np.arange(x.shape[axis])[index]
    if not len(indices):
        raise Refusal("its result is empty")
    if x.holds_channels(axis):
        return replace(select_channels(call, x, indices, axis), returns=x.returns)
    return replace(depth.arranged(call, x, x.channel_indices().take(indices, axis)), returns=x.returns)


@rule("Slice", on_integers=True)
def slice_(call: Call) -> Tensor:
    x, starts = call.x, call.numbers(1, "starts")
    axes, steps = call.numbers(3, "axes") or range(len(starts)), call.numbers(4) or [1] * len(starts)
    for axis, start, stop, step in zip(axes, starts, call.numbers(2, "ends"), steps, strict=True):
        if x.is_spatial(axis):
            x = _cropped(call, x, x.spatial_axes().index(axis % x.rank), start, stop, step)
        elif x.axes[axis] or not [0][start:stop:step]:
            x = _selected(call, x, slice(start, stop, step), axis)
    return x


def _cropped(call: Call, x: Tensor, axis: int, start: Extent, stop: Extent, step: int) -> Tensor:
    size = list(x.map_size)
    if step == 0:
        raise ValueError("its step is 0")
    if step < 0:
        raise NotLocal("it flips the image")
    if not isinstance(stop, Formula) and 0 <= stop < _TO_THE_END and call.builder.declared[axis]:
        margin = call.probe(size[axis]) - stop
        is_centred = isinstance(start, int) and start > 0 and abs(margin - start) <= 1  # as unpadded U-Nets crop
        if margin <= 0 or is_centred:
            call.rely_on_declared_size(axis)
            stop = -margin if margin > 0 else _TO_THE_END
    if not isinstance(stop, Formula) and stop >= min(call.probe(size[axis]), _TO_THE_END):
        stop = size[axis]
    if (isinstance(start, int) and start < 0) or (isinstance(stop, int) and stop >= 0):
        raise NotLocal("it cuts out a fixed number of rows or columns")
    start, stop = (_from_the_start(end, size[axis]) for end in (start, stop))
    size[axis] = (stop - start - 1) // step + 1
    pads, strides = ((-start, 0), (step, 1)) if axis == 0 else ((0, -start), (1, step))
    return call.resampled(Pad(pads, strides=strides), x, size)


def _from_the_start(index: Extent, size: Extent) -> Extent:
    if isinstance(index, int):
        return index if index >= 0 else size + index
    return apply("where", apply("less", index, 0), apply("max", size + index, 0), apply("min", index, size))


@rule("Pad", on_integers=True)
def pad(call: Call) -> Tensor:
    x, amounts = call.x, call.numbers(1, "pads")
    for amount in amounts:
        require_at_most(call.label, amount, "pixels as pads", limits.REACH)
    mode = call.choice("mode", ("constant", "edge", "reflect", "wrap"), "constant")
    value = float(next(iter(call.numbers(2)), call.get("value", 0.0)))
    axes = [axis % x.rank for axis in call.numbers(3) or range(x.rank)]
    pads = {
        axis: amounts[index :: len(axes)] for index, axis in enumerate(axes) if amounts[index :: len(axes)] != [0, 0]
    }
    for axis in [axis for axis in pads if not x.is_spatial(axis)]:
        x = _with_padded_channels(call, x, axis, pads.pop(axis), mode, value)
    if not pads:
        return x
    rows, columns = (pads.get(axis, [0, 0]) for axis in x.spatial_axes())
    if mode != "constant" and min(map(call.probe, rows + columns)) < 0:
        raise Refusal(f"it both crops and pads in mode {mode}")
    only_grows = all(isinstance(amount, int) and amount >= 0 for amount in rows + columns)
    size = [x.map_size[axis] + sum((rows, columns)[axis]) for axis in AXES]
    return call.resampled(Pad((rows[0], columns[0]), mode, value, only_grows=only_grows), x, size)


def _with_padded_channels(call: Call, x: Tensor, axis: int, amounts: list[Any], mode: Any, value: float) -> Tensor:
    if not all(isinstance(amount, int) and amount >= 0 for amount in amounts) or axis == 0:
        raise Refusal("it pads the batch, or crops the channels")
    x.require_channels(axis)
    if mode != "constant":
        return select_channels(call, x, np.pad(np.arange(x.channels), amounts, mode), axis)
    before, after = ([call.vector(np.full(amount, value))] if amount else [] for amount in amounts)
    result = call.pixelwise(Concat(), [*before, x, *after], x.channels + sum(amounts))
    return replace(result, axes=x.axes, dtype=x.dtype).with_axis(axis, channel_axis(result.channels))
