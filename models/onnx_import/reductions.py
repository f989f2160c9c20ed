"""Normalisations and reductions, over a pixel's channels or over the whole image."""

import math
from dataclasses import replace

import numpy as np

from tiler.models.onnx_import import depth
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.values import CHANNELS, Factor, NotLocal, Refusal, Tensor
from tiler.models.operations import AcrossChannels, Statistic

# What is done before the reduction, the reduction, and what is done after.
_REDUCTIONS = {
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}


@rule("BatchNormalization")
def batch_norm(call: Call) -> Tensor:
    if call.get("training_mode") or call.output_count > 1:
        raise Refusal("it was exported in training mode")
    scale, bias, mean, variance = (_along_axis_1(call, index) for index in range(1, 5))
    gain = scale / np.sqrt(variance + call.get("epsilon", 1e-5))
    return call.epilogue(call.x, gain=gain, bias=bias - mean * gain)


@rule("InstanceNormalization")
def instance_norm(call: Call) -> Tensor:
    """Also GroupNorm, which exporters write as an InstanceNorm of the image reshaped to one row per group."""
    x, groups = call.x, call.x.shape[1]
    if x.is_spatial(1) or x.axes[0] or x.axes[1] not in ((), (Factor(CHANNELS, x.channels // groups, groups),)):
        raise Refusal("its groups are not runs of channels")
    return _standardised(call, x.channels // groups, _along_axis_1(call, 1), _along_axis_1(call, 2))


@rule("GroupNormalization")
def group_norm(call: Call) -> Tensor:
    call.x.require_channels(1)
    channels = call.x.channels  # before opset 21, scale and bias are per group
    if channels % call.get("num_groups"):
        raise ValueError(f"{channels} channels do not make {call.get('num_groups')} groups")
    scale, bias = (np.float64(values).repeat(channels // len(values)) for values in map(call.constant, (1, 2)))
    return _standardised(call, channels // call.get("num_groups"), scale, bias)


def _along_axis_1(call: Call, index: int) -> float | np.ndarray:
    return call.x.per_channel(call.constant(index).reshape(-1, *[1] * (call.x.rank - 2)))


def _standardised(call: Call, group_size: int, scale: float | np.ndarray, bias: float | np.ndarray) -> Tensor:
    mean = _statistic(call, call.x, Statistic("mean", group_size))
    factor = _statistic(call, call.x, Statistic("inverse_deviation", group_size, call.get("epsilon", 1e-5)))
    return call.function("standardise", call.x, mean, factor, gain=scale, bias=bias)


def _statistic(call: Call, x: Tensor, statistic: Statistic) -> Tensor:
    if x.node.size is None:
        raise Refusal("its input is constant over the image")
    axes = tuple(() if x.is_spatial(index) else axis for index, axis in enumerate(x.axes))
    return Tensor(call.node(statistic, [x], x.channels, None), axes, None, x.dtype)


@rule("LayerNormalization", "RMSNormalization")
def layer_norm(call: Call) -> Tensor:
    x = call.x
    _require_channels_from(x, call.get("axis", -1))
    function = "layer_norm" if call.operator == "LayerNormalization" else "rms_norm"
    gain, bias = x.per_channel(call.constant(1)), x.per_channel(call.constant(2, np.zeros(1)))
    return call.pixelwise(AcrossChannels(function, call.get("epsilon", 1e-5)), [x], gain=gain, bias=bias)


@rule("Softmax", "LogSoftmax")
def softmax(call: Call) -> Tensor:
    if call.opset < 13:
        _require_channels_from(call.x, call.get("axis", 1))
    else:
        call.x.require_channels(call.get("axis", -1))
    if call.operator == "LogSoftmax":
        return call.pixelwise(AcrossChannels("log_softmax"), [call.x])
    return replace(call.pixelwise(AcrossChannels("softmax"), [call.x]), returns="probabilities")


def _require_channels_from(x: Tensor, axis: int) -> None:
    replace(x, axes=(sum(x.axes[axis:], ()),)).require_channels(0)


@rule("ArgMax", "ArgMin")
def argmax(call: Call) -> Tensor:
    if call.get("select_last_index"):
        raise Refusal("it uses select_last_index")
    axis = call.x.require_channels(call.get("axis", 0))
    x = call.x if call.operator == "ArgMax" else call.epilogue(call.x, gain=-1.0)
    labels = call.pixelwise(AcrossChannels("argmax"), [x], 1, axis)
    return replace(_without_axes(call, labels, {axis}), dtype=np.dtype(np.int64), returns="labels")


@rule("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Tensor:
    return _reduced(call, call.x, set(range(2, call.x.rank)), "max" if "Max" in call.operator else "mean")


@rule(*_REDUCTIONS)
def reduce(call: Call) -> Tensor:
    x, (before, kind, after) = call.x, _REDUCTIONS[call.operator]
    axes = {
        axis % x.rank for axis in call.numbers(1, "axes") or range(0 if call.get("noop_with_empty_axes") else x.rank)
    }
    if before:
        x = call.function("multiply", x, x) if before == "square" else call.function(before, x)
    x = _without_axes(call, _reduced(call, x, axes, kind), axes)
    return call.function(after, x) if after else x


def _reduced(call: Call, x: Tensor, axes: set[int], kind: str) -> Tensor:
    spatial = {axis for axis in range(x.rank) if x.is_spatial(axis)}
    channels = math.prod(x.length(factor) for axis in axes for factor in x.axes[axis] if factor.dimension == CHANNELS)
    if axes & spatial and not spatial <= axes:
        raise NotLocal("it reduces whole rows or whole columns")
    if channels not in (1, x.channels):
        x, channels = depth.reduced(call, x, sorted(axes - spatial), kind), 1
    if axes & spatial:
        x = _statistic(call, x, Statistic(kind))
    if channels > 1:
        sign = -1.0 if kind == "min" else 1.0
        across = AcrossChannels("sum" if kind in ("sum", "mean") else "max")
        x = call.epilogue(x, gain=sign) if sign < 0 else x
        x = call.pixelwise(across, [x], 1, gain=1 / channels if kind == "mean" else sign)
    return replace(x, axes=tuple(() if index in axes else axis for index, axis in enumerate(x.axes)))


def _without_axes(call: Call, x: Tensor, reduced: set[int]) -> Tensor:
    dropped = set() if call.get("keepdims", 1) else reduced
    return replace(x, axes=tuple(axis for index, axis in enumerate(x.axes) if index not in dropped))
