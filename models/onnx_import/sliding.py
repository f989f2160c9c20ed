"""Convolutions and pools."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiler.geometry import AXES
from tiler.models.formula import Extent, apply
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.values import NotLocal, Refusal, Tensor, channel_axis
from tiler.models.operations import Conv, Pool, Taps


@rule("Conv", "ConvTranspose")
def conv(call: Call) -> Tensor:
    weights, bias = call.constant(1), call.constant(2, np.zeros(()))
    if call.operator == "Conv" and weights.shape[:-1] == (1, 1) and call.x.axes[:-1] == ((), ()) and not call.x.size:
        return _along_pooled_channels(call, weights.ravel(), bias.item())
    return convolved(call, weights, bias)


def _along_pooled_channels(call: Call, taps: np.ndarray, bias: float) -> Tensor:
    """A 1-D convolution, as in efficient channel attention, is a product with a banded matrix."""
    if call.get("strides", [1]) != [1] or call.get("dilations", [1]) != [1]:
        raise Refusal("it is strided or dilated along the channels")
    call.choice("auto_pad", ("NOTSET",), "NOTSET")
    padded = np.pad(np.eye(call.x.channels), [call.get("pads", [0, 0]), (0, 0)])
    matrix = (np.lib.stride_tricks.sliding_window_view(padded, len(taps), axis=0) @ taps).astype(np.float32)
    operation = Conv((Taps(), Taps()), matrix[:, :, None, None])
    return call.pixelwise(operation, [call.x], len(matrix), call.x.require_channels(2), bias=bias)


def convolved(call: Call, weights: np.ndarray, bias: Any) -> Tensor:
    x, groups, transposed = call.x, call.get("group", 1), call.operator == "ConvTranspose"
    x.require_nchw()
    if transposed:
        weights = np.concatenate([group.swapaxes(0, 1) for group in np.split(weights, groups)])
    if weights.ndim != 4 or not weights.size or weights.shape[1] * groups != x.channels or len(weights) % groups:
        raise ValueError(f"weights of shape {weights.shape} in {groups} groups do not fit {x.channels} channels")
    if weights.shape[1] == 1 < groups < len(weights):  # several filters for each channel: repeat it, to be depthwise
        x, groups = select_channels(call, x, np.arange(groups).repeat(len(weights) // groups), 1), len(weights)
    weights, bias = weights.astype(np.float32), np.float64(bias)
    keeps_size = not any(call.get("pads", [])) and set(call.get("strides", [])) <= {1}
    if x.node.size is None and weights.shape[2:] == (1, 1) and keeps_size:
        return call.pixelwise(Conv((Taps(), Taps()), weights, groups), [x], len(weights), 1, bias=bias)
    geometry = _transposed_geometry if transposed else _geometry
    taps, size = zip(*(geometry(call, axis, weights.shape[2 + axis]) for axis in AXES), strict=True)
    result = call.resampled(Conv(taps, weights, groups, transposed), x, size, len(weights), bias=bias)
    return replace(result, returns="logits").with_axis(1, channel_axis(len(weights)))


@rule("MaxPool", on_integers=True)
@rule("AveragePool")
def pool(call: Call) -> Tensor:
    x, kernel = call.x, call.get("kernel_shape")
    x.require_nchw()
    taps, size = zip(*(_geometry(call, axis, kernel[axis]) for axis in AXES), strict=True)
    if list(kernel) == list(map(call.probe, x.map_size)) and list(map(call.probe, size)) == [1, 1] != list(kernel):
        raise NotLocal(f"its {kernel[0]}x{kernel[1]} kernel spans the whole map at the size that the file declares")
    if any(call.probe(pad) >= one.extent for one in taps for pad in (one.pad, one.pad_end)):
        raise ValueError("a whole window lies in its padding")
    kind = "max" if call.operator == "MaxPool" else "mean"
    return call.resampled(Pool(kind, taps, bool(call.get("count_include_pad"))), x, size)


@rule("MatMul", "Gemm")
def matrix_product(call: Call) -> Tensor:
    if isinstance(call.inputs[1], Tensor):
        raise NotLocal("it multiplies two tensors that both depend on the image, as attention does")
    x, matrix = call.x, call.constant(1)
    axis = x.require_channels(-1)
    if matrix.ndim != 2 or call.get("transA"):
        raise Refusal("it is not a product of each pixel's channels with one matrix")
    weights = (matrix if call.get("transB") else matrix.T).astype(np.float32)[:, :, None, None]
    if weights.shape[1] != x.channels:
        raise ValueError(f"a matrix of shape {matrix.shape} does not fit {x.channels} channels")
    product = call.pixelwise(Conv((Taps(), Taps()), weights), [x], len(weights), axis, gain=call.get("alpha", 1.0))
    return call.epilogue(product, bias=call.get("beta", 1.0) * product.per_channel(call.constant(2, np.zeros(1))))


@rule("Einsum")
def einsum(call: Call) -> Tensor:
    """Only the product of each pixel's channels with a matrix."""
    given, _, result = call.get("equation").replace(" ", "").partition("->")
    terms = sorted(zip(given.split(","), call.inputs, strict=True), key=lambda term: not isinstance(term[1], Tensor))
    (letters, x), (pair, matrix) = terms[0], terms[-1]
    summed, made = set(letters) - set(result), set(result) - set(letters)
    is_plain = len(terms) == 2 and len(set(letters)) == len(result) == x.rank and "." not in given
    if not (is_plain and len(summed) == len(made) == 1 and sorted(pair) == sorted(summed | made)):
        raise Refusal("it is not a product of each pixel's channels with one matrix")
    inner, outer = summed.pop(), made.pop()
    last = letters.replace(inner, "") + inner
    x = replace(x, axes=tuple(x.axes[letters.index(letter)] for letter in last))
    product = matrix_product(replace(call, inputs=[x, matrix], attributes={"transB": pair[0] == outer}))
    return replace(product, axes=tuple(product.axes[last.replace(inner, outer).index(letter)] for letter in result))


def _taps(call: Call, axis: int, count: int) -> Taps:
    is_given = call.choice("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "NOTSET") == "NOTSET"
    before, after = call.get("pads", [0] * 4)[axis::2] if is_given else (0, 0)
    taps = Taps(count, call.get("strides", [1, 1])[axis], call.get("dilations", [1, 1])[axis], before, after)
    if min(taps.count, taps.stride, taps.dilation) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    return taps


def _with_total_padding(call: Call, taps: Taps, total: Extent) -> Taps:
    before = total // 2 if call.get("auto_pad") == "SAME_UPPER" else total - total // 2
    return replace(taps, pad=before, pad_end=total - before)


def _geometry(call: Call, axis: int, count: int) -> tuple[Taps, Extent]:
    taps, size = _taps(call, axis, count), call.x.map_size[axis]
    if call.get("auto_pad", "").startswith("SAME"):
        output = (size - 1) // taps.stride + 1
        last_step = apply("mod", size - 1, taps.stride) + 1 if taps.stride > 1 else 1
        return _with_total_padding(call, taps, apply("max", taps.extent - last_step, 0)), output
    room = size + (taps.pad + taps.pad_end - taps.extent)
    if call.get("ceil_mode"):  # but no window starts in the padding at the end
        room = apply("min", room + (taps.stride - 1), size + (taps.pad - 1))
    return taps, room // taps.stride + 1


def _transposed_geometry(call: Call, axis: int, count: int) -> tuple[Taps, Extent]:
    taps, size = _taps(call, axis, count), call.x.map_size[axis]
    excess = taps.extent - taps.stride + call.get("output_padding", [0, 0])[axis]
    is_same = call.get("auto_pad", "").startswith("SAME")
    if call.get("output_shape") and not call.builder.declared[axis]:
        raise NotLocal("its output_shape fits only one image size")
    if call.get("output_shape"):
        call.rely_on_declared_size(axis)
        total = call.probe(size) * taps.stride + excess - call.get("output_shape")[axis - 2]
        taps = _with_total_padding(call, taps, total) if total >= 0 else replace(taps, pad=0, pad_end=total)
    elif is_same:
        taps = _with_total_padding(call, taps, max(excess, 0))
    return taps, size * taps.stride + (excess - taps.pad - taps.pad_end)
