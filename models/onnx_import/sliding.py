"""Convolutions and pools."""

from dataclasses import replace
from typing import Any

import numpy as np

from tiler.geometry import AXES
from tiler.models.onnx_import import depth
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.taps import slid, spread
from tiler.models.onnx_import.values import NotLocal, Refusal, Tensor, channel_axis
from tiler.models.operations import Conv, Pool, Taps


@rule("Conv", "ConvTranspose")
def conv(call: Call) -> Tensor:
    weights, bias = call.constant(1), call.constant(2, np.zeros(()))
    if call.operator == "Conv" and not call.x.is_nchw:
        return depth.convolved(call, weights, bias)
    return convolved(call, weights, bias)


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
    geometry = spread if transposed else slid
    taps, size = zip(*(geometry(call, axis, weights.shape[2 + axis]) for axis in AXES), strict=True)
    result = call.resampled(Conv(taps, weights, groups, transposed), x, size, len(weights), bias=bias)
    return replace(result, returns="logits").with_axis(1, channel_axis(len(weights)))


@rule("MaxPool", on_integers=True)
@rule("AveragePool")
def pool(call: Call) -> Tensor:
    x, kernel = call.x, call.get("kernel_shape")
    window, kind = depth.Window.of(call, kernel), "max" if call.operator == "MaxPool" else "mean"
    if any(call.probe(pad) >= one.extent for one in window.all_taps for pad in (one.pad, one.pad_end)):
        raise ValueError("a whole window lies in its padding")
    if window.size and window.taps != (Taps(), Taps()):
        counts = [taps.count for taps in window.taps]
        spans_map = counts == list(map(call.probe, x.map_size)) and list(map(call.probe, window.size)) == [1, 1]
        if spans_map and counts != [1, 1] and not call.builder.is_patch:
            raise NotLocal(f"its {counts[0]}x{counts[1]} kernel spans the whole map at the size that the file declares")
        x = call.resampled(Pool(kind, window.taps, bool(call.get("count_include_pad"))), x, window.size)
    return depth.pooled(call, x, window, kind)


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
