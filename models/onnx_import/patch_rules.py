"""Rules that hold only for a patch, whose size and batch are fixed."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeGuard

import numpy as np

from tiler.geometry import AXES
from tiler.models.onnx_import.builder import RULES, Call, Rule
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.values import CHANNELS, COLUMNS, ROWS, Factor, Parts, Refusal, Tensor, channel_axis, known
from tiler.models.operations import Concat, Conv, Pad, Pool, Statistic, Taps

_LONGEST_VECTOR = 1024  # copying a longer one for every pixel is slower than batches
_OF_EACH_PART = ("Dropout", "Identity", "Relu", "Sigmoid", "Tanh")
_POOLS = {"ReduceMax": "max", "ReduceMean": "mean", "ReduceSum": "mean"}


class Joined(Parts):
    """Flattened maps and vectors end to end. A dense layer takes each where it is, so they are not copied."""


def patch_rules(declared_batch: int | None) -> dict[str, Rule]:
    """The graph is imported for one patch, whatever batch its file declares."""
    own: dict[str, Rule] = {"Gather": _gather, "Slice": _slice, "Squeeze": _squeeze, "Reshape": _reshape}
    own |= dict.fromkeys(("MatMul", "Gemm"), _product) | dict.fromkeys(_POOLS, _reduce)
    own |= {"Concat": _concat} | dict.fromkeys(_OF_EACH_PART, _of_each_part)
    if declared_batch and declared_batch > 1:
        own |= dict.fromkeys(("Reshape", "Shape", "Transpose"), partial(_in_fixed_batch, declared_batch))
    return RULES | own


def collapsed(call: Call, x: Tensor) -> Tensor:
    """A map of one pixel is a vector."""
    if not x.size or list(map(call.probe, x.size)) != [1, 1]:
        return x
    axes = tuple(tuple(factor for factor in axis if factor.dimension == CHANNELS) for axis in x.axes)
    node = call.node(Statistic("mean"), [x], x.channels, None) if x.node.size else x.node
    return replace(x, node=node, axes=axes, size=None)


def is_flattened(x: Any) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and bool(x.size) and not any(x.axes[:-1]) and x.is_spatial(-1)


def as_vector(call: Call, flattened: Any) -> Any:
    """Moves the rows and columns into the channels, where every rule applies to them. Other values stay."""
    if isinstance(flattened, Joined):
        parts = [as_vector(call, part) for part in flattened.tensors]
        return RULES["Concat"](replace(call, inputs=parts, attributes={"axis": -1}))
    if not is_flattened(flattened):
        return flattened
    x, (rows, columns, channels) = flattened, _places(call, flattened)
    if len(channels) > _LONGEST_VECTOR:
        raise Refusal(f"it works on all {len(channels):,} values of a flattened map")
    for axis, places in zip(AXES, (rows, columns), strict=True):
        channels = channels + places * x.channels
        parts = [_cut(call, x, axis, range(at, at + 1)) for at in range(call.probe(x.map_size[axis]))]
        x = call.pixelwise(Concat(), parts, len(parts) * x.channels) if len(parts) > 1 else x
    vector = select_channels(call, collapsed(call, x), channels)
    return replace(vector.with_axis(-1, channel_axis(len(channels))), returns=flattened.returns)


def _places(call: Call, flattened: Tensor) -> np.ndarray:
    """The row, column and channel of each value."""
    factors = flattened.axes[-1]
    lengths = [call.probe(flattened.length(factor)) for factor in factors]
    places = np.zeros((3, math.prod(lengths)), np.int64)
    for factor, digits in zip(factors, np.indices(lengths).reshape(len(lengths), -1), strict=True):
        places[factor.dimension] += digits * factor.unit
    return places


def takes_joined(call: Call) -> bool:
    is_product = call.operator in ("Gemm", "MatMul") and isinstance(call.inputs[1], np.ndarray)
    return is_product or call.operator in _OF_EACH_PART


def _concat(call: Call) -> Tensor | Joined:
    are_rows = all(isinstance(x, Tensor) and x.rank == 2 and not x.axes[0] for x in call.inputs)
    if are_rows and call.get("axis") in (1, -1) and any(map(is_flattened, call.inputs)):
        return Joined(call.inputs)
    return RULES["Concat"](call)


def _of_each_part(call: Call) -> Tensor | Joined:
    rule, (x, *others) = RULES[call.operator], call.inputs
    return (
        Joined([rule(replace(call, inputs=[part, *others])) for part in x.tensors])
        if isinstance(x, Joined)
        else rule(call)
    )


def _product(call: Call) -> Tensor:
    """A product with a flattened map is a convolution whose kernel spans that map."""
    x = call.inputs[0]
    if isinstance(x, Joined):
        ends = np.cumsum([call.probe(part.shape[-1]) for part in x.tensors[:-1]])
        matrices = np.split(call.constant(1), ends, call.get("transB", 0))
        biases = [call.optional(2), *[None] * len(ends)]
        products = (_product(replace(call, inputs=list(one))) for one in zip(x.tensors, matrices, biases, strict=True))
        return reduce(partial(call.function, "add"), products)
    if not is_flattened(x) or isinstance(call.inputs[1], Tensor):
        return RULES[call.operator](call)
    matrix, places = call.constant(1).T if call.get("transB") else call.constant(1), _places(call, x)
    if matrix.ndim != 2 or call.get("transA") or len(matrix) != places.shape[1]:
        raise Refusal("it is not a product of the flattened patch with one matrix")
    rows, columns = map(call.probe, x.map_size)
    weights = np.zeros((matrix.shape[1], x.channels, rows, columns), np.float32)
    weights[:, places[CHANNELS], places[ROWS], places[COLUMNS]] = matrix.T
    conv = Conv((Taps(rows), Taps(columns)), weights)
    product = call.resampled(conv, x, (1, 1), len(weights), gain=call.get("alpha", 1.0))
    product = collapsed(call, product.with_axis(-1, channel_axis(len(weights))))
    return call.epilogue(product, bias=call.get("beta", 1.0) * product.per_channel(call.constant(2, np.zeros(1))))


def _in_fixed_batch(batch: int, call: Call) -> Any:
    """The file's shapes count the whole batch, which must stay in the first axis."""
    if call.operator == "Shape":
        shape = [length if axis else length * batch for axis, length in enumerate(call.x.shape)]
        return known(shape[call.get("start") : call.get("end")], np.int64)
    if call.operator == "Transpose" and call.get("perm", [-1])[0] == 0:
        return RULES["Transpose"](call)
    first, *others = map(call.probe, call.numbers(1, "shape") or [1])
    if first > 0 and first % batch:
        raise Refusal(f"it moves the file's fixed batch of {batch} out of the first axis")
    return _reshape(replace(call, inputs=[call.x, known([first // batch, *others], np.int64)]))


def _reshape(call: Call) -> Tensor:
    x, lengths = call.x, list(map(call.probe, call.numbers(1, "shape")))
    if not any(x.axes[:1]) and lengths[:1] in ([1], [-1]) and lengths[1:] in ([-1], [call.probe(math.prod(x.shape))]):
        return RULES["Flatten"](call)  # which also takes a map of one row or one column
    return RULES["Reshape"](call)


def _squeeze(call: Call) -> Tensor:
    """As in PyTorch, whose exporter names longer axes too, it drops only those of length 1."""
    x = call.x
    named = {axis % x.rank for axis in call.numbers(1, "axes")} or range(x.rank)
    return _without(x, {axis for axis in named if call.probe(x.shape[axis]) == 1})


def _gather(call: Call) -> Tensor:
    """One row or column, as of the patch's centre."""
    x, index, axis = call.x, call.constant(1), call.get("axis", 0)
    if (dimension := _dimension(x, axis)) is None or index.ndim > 1 or index.size != 1:
        return RULES["Gather"](call)
    at = range(call.probe(x.shape[axis]))[index.item()]
    return _without(_cut(call, x, dimension, range(at, at + 1)), () if index.ndim else {axis % x.rank})


def _slice(call: Call) -> Tensor:
    x, starts = call.x, call.numbers(1, "starts")
    axes, steps = call.numbers(3, "axes") or range(len(starts)), call.numbers(4) or [1] * len(starts)
    for numbers in zip(starts, call.numbers(2, "ends"), axes, steps, strict=True):
        start, stop, axis, step = map(call.probe, numbers)
        if (dimension := _dimension(x, axis)) is None or step < 0:
            x = RULES["Slice"](replace(call, inputs=[x, *np.array([[start], [stop], [axis], [step]])]))
        else:
            x = _cut(call, x, dimension, range(call.probe(x.shape[axis]))[start:stop:step])
    return x


def _reduce(call: Call) -> Tensor:
    """Along the rows alone, or the columns alone, it is a pool."""
    x, axes = call.x, call.numbers(1, "axes")
    if len(axes) != 1 or (dimension := _dimension(x, axes[0])) is None or x.dtype.kind != "f":
        return RULES[call.operator](call)
    size, taps = list(map(call.probe, x.map_size)), [Taps(), Taps()]
    taps[dimension], size[dimension] = Taps(size[dimension]), 1
    gain = float(taps[dimension].count) if call.operator == "ReduceSum" else 1.0
    pooled = call.resampled(Pool(_POOLS[call.operator], (taps[0], taps[1])), x, size, gain=gain)
    return _without(replace(pooled, returns="logits"), () if call.get("keepdims", 1) else {axes[0] % x.rank})


def _dimension(x: Tensor, axis: int) -> int | None:
    """Whether that axis is just the rows or just the columns."""
    return next((dimension for dimension in AXES if x.axes[axis] == (Factor(dimension),)), None)


def _cut(call: Call, x: Tensor, dimension: int, kept: range) -> Tensor:
    size, pads, strides = list(map(call.probe, x.map_size)), [0, 0], [1, 1]
    if not kept:
        raise Refusal("its result is empty")
    if len(kept) == size[dimension]:
        return x
    size[dimension], pads[dimension], strides[dimension] = len(kept), -kept.start, kept.step
    return call.resampled(Pad((pads[0], pads[1]), strides=(strides[0], strides[1])), x, size)


def _without(x: Tensor, dropped: Any) -> Tensor:
    return replace(x, axes=tuple(axis for index, axis in enumerate(x.axes) if index not in dropped))
