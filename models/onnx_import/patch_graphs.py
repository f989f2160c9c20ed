"""Imports a classifier as the graph of one patch. A map of one pixel is a vector, and so is every output."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tiler.errors import UnsupportedError
from tiler.geometry import Size
from tiler.models.graph import Graph, Output
from tiler.models.layouts import layout_shape
from tiler.models.onnx_import.builder import RULES, Call
from tiler.models.onnx_import.importer import Import, inlined
from tiler.models.onnx_import.signature import image_input
from tiler.models.onnx_import.values import CHANNELS, COLUMNS, ROWS, Refusal, Tensor, channel_axis
from tiler.models.operations import Conv, Statistic, Taps


def import_patch_graph(model: onnx.ModelProto, layout: str, patch: Size, bands: int) -> Graph:
    image = image_input(model, layout)._replace(lengths=layout_shape((1, *patch, bands), layout))
    return _PatchImport(inlined(model), image, layout, RULES | dict.fromkeys(("MatMul", "Gemm"), _product)).run()


class _PatchImport(Import):
    def _input(self) -> Tensor:
        self._builder.is_patch = True
        return _collapsed(Call(self._builder, "", "the input", []), super()._input())

    def _results(self, node: onnx.NodeProto, call: Call) -> list[Any]:
        results = super()._results(node, call)
        return [_collapsed(call, result) if isinstance(result, Tensor) else result for result in results]

    def _output(self, name: str) -> Output:
        x = self._values.get(name)
        if not isinstance(x, Tensor) or x.size or [a for a in x.axes if a] not in ([], [channel_axis(x.channels)]):
            raise UnsupportedError(f"The output {name!r} is not one vector that is computed from the patch.")
        node = Call(self._builder, "", f"the output {name!r}", []).epilogue(x).node
        dtype = np.dtype(np.float32) if x.dtype.kind == "f" else x.dtype
        return Output(name, node.name, x.rank > ("N" in self._layout), dtype.name, x.returns)

    def _like_the_declared_size(self, graph: Graph) -> Any:
        return ()


def _collapsed(call: Call, x: Tensor) -> Tensor:
    if not x.size or list(map(call.probe, x.size)) != [1, 1]:
        return x
    axes = tuple(tuple(factor for factor in axis if factor.dimension == CHANNELS) for axis in x.axes)
    node = call.node(Statistic("mean"), [x], x.channels, None) if x.node.size else x.node
    return replace(x, node=node, axes=axes, size=None)


def _product(call: Call) -> Tensor:
    """A product with a flattened map is a convolution whose kernel spans that map."""
    x = call.inputs[0]
    if not isinstance(x, Tensor) or any(x.axes[:-1]) or not x.is_spatial(-1) or isinstance(call.inputs[1], Tensor):
        return RULES[call.operator](call)
    matrix = call.constant(1).T if call.get("transB") else call.constant(1)
    if matrix.ndim != 2 or call.get("transA"):
        raise Refusal("it is not a product of the flattened patch with one matrix")
    lengths = [call.probe(x.length(factor)) for factor in x.axes[-1]]
    places = np.zeros((3, len(matrix)), np.int64)
    for factor, digits in zip(x.axes[-1], np.indices(lengths).reshape(len(lengths), len(matrix)), strict=True):
        places[factor.dimension] += digits * factor.unit
    rows, columns = map(call.probe, x.map_size)
    weights = np.zeros((matrix.shape[1], x.channels, rows, columns), np.float32)
    weights[:, places[CHANNELS], places[ROWS], places[COLUMNS]] = matrix.T
    conv = Conv((Taps(rows), Taps(columns)), weights)
    product = call.resampled(conv, x, (1, 1), len(weights), gain=call.get("alpha", 1.0))
    product = _collapsed(call, product.with_axis(-1, channel_axis(len(weights))))
    return call.epilogue(product, bias=call.get("beta", 1.0) * product.per_channel(call.constant(2, np.zeros(1))))
