"""Imports a classifier as the graph of one patch. A map of one pixel is a vector, and so is every output."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tiler.errors import UnsupportedError
from tiler.geometry import Size
from tiler.models.graph import Graph, Output
from tiler.models.layouts import layout_shape
from tiler.models.onnx_import.builder import Call
from tiler.models.onnx_import.importer import Import, inlined
from tiler.models.onnx_import.patch_rules import Joined, as_vector, collapsed, is_flattened, patch_rules, takes_joined
from tiler.models.onnx_import.signature import image_input
from tiler.models.onnx_import.values import NotLocal, Refusal, Tensor, channel_axis


def import_patch_graph(model: onnx.ModelProto, layout: str, patch: Size, bands: int) -> Graph:
    declared = image_input(model, layout)
    image = declared._replace(lengths=layout_shape((1, *patch, bands), layout))
    return _PatchImport(inlined(model), image, layout, patch_rules(declared.length(layout, "N"))).run()


class _PatchImport(Import):
    def _input(self) -> Tensor:
        self._builder.is_patch = True
        return collapsed(Call(self._builder, "", "the input", []), super()._input())

    def _results(self, node: onnx.NodeProto, call: Call) -> list[Any]:
        if not takes_joined(call):
            call = replace(call, inputs=[as_vector(call, x) if isinstance(x, Joined) else x for x in call.inputs])
        try:
            results = super()._results(node, call)
        except Refusal as reason:
            if any(map(is_flattened, call.inputs)):
                return self._results(node, replace(call, inputs=[as_vector(call, x) for x in call.inputs]))
            raise (Refusal("it works on each patch as a whole") if isinstance(reason, NotLocal) else reason) from None
        return [collapsed(call, result) if isinstance(result, Tensor) else result for result in results]

    def _output(self, name: str) -> Output:
        x, call = self._values.get(name), Call(self._builder, "", f"the output {name!r}", [])
        try:
            x = as_vector(call, x)
        except Refusal as reason:
            raise UnsupportedError(f"The output {name!r} is not made natively: {reason}.") from None
        if not isinstance(x, Tensor) or x.size or [a for a in x.axes if a] not in ([], [channel_axis(x.channels)]):
            raise UnsupportedError(f"The output {name!r} is not one vector that is computed from the patch.")
        dtype = np.dtype(np.float32) if x.dtype.kind == "f" else x.dtype
        has_channel_axis = x.channels > 1 or x.rank > ("N" in self._layout)  # a squeeze may have taken the batch's
        return Output(name, call.epilogue(x).node.name, has_channel_axis, dtype.name, x.returns)

    def _like_the_declared_size(self, graph: Graph) -> Any:
        return ()
