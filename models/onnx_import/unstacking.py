"""Puts nodes in front of an ONNX graph, which make its inputs out of constants and one stacked image."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tiler.models.inputs import Inputs, with_bands
from tiler.models.onnx_import.signature import ImageInput

_STACK = "tiler/stack"
_AXES_BECAME_AN_INPUT = 13


def fix_constants(model: onnx.ModelProto, constants: Mapping[str, np.ndarray]) -> None:
    front = _Front(model)
    for name, value in constants.items():
        front.add("Constant", [], name, value=onnx.numpy_helper.from_array(value))
    front.replace_inputs(constants)


def take_stack(model: onnx.ModelProto, inputs: Inputs, images: Sequence[tuple[ImageInput, str]], layout: str) -> None:
    """`images` describes each input as the model declares it, with its layout. `layout` is the stack's."""
    front, axis = _Front(model), layout.index("C")
    dtype = np.result_type(*(image.dtype for image, _ in images))
    for (one, bands), (image, own) in zip(with_bands(inputs), images, strict=True):
        if "T" in own or "C" in own:
            part, letters = front.add("Gather", [_STACK, front.numbers(bands)], axis=axis), layout
        else:
            part, letters = front.add("Gather", [_STACK, front.numbers(bands[0])], axis=axis), layout.replace("C", "")
        if "T" in own and "C" in own:
            letters = letters.replace("C", "TC")
            shape = [{"T": one.steps, "C": one.bands}.get(letter, 0) for letter in letters]  # 0 keeps a length
            part = front.add("Reshape", [front.unsqueezed(part, axis), front.numbers(shape)])
        elif "T" in own:
            letters = letters.replace("C", "T")
        if image.dtype != dtype:
            part = front.add("Cast", [part], to=helper.np_dtype_to_tensor_dtype(image.dtype))
        front.add("Transpose", [part], image.name, perm=list(map(letters.index, own)))
    front.replace_inputs([image.name for image, _ in images])
    lengths = {letter: images[0][0].length(images[0][1], letter) for letter in "NHW"}
    lengths |= {"C": sum(one.channels for one in inputs), "1": 1}
    element = helper.np_dtype_to_tensor_dtype(dtype)
    model.graph.input.append(helper.make_tensor_value_info(_STACK, element, [lengths[letter] for letter in layout]))


class _Front:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._nodes = model.graph, list[onnx.NodeProto]()
        self._opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)

    def add(self, operator: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        output = output or f"{_STACK}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], f"tiler: {output}", **attributes))
        return output

    def numbers(self, values: Any) -> str:
        return self.add("Constant", [], value=onnx.numpy_helper.from_array(np.array(values, np.int64)))

    def unsqueezed(self, name: str, axis: int) -> str:
        if self._opset < _AXES_BECAME_AN_INPUT:
            return self.add("Unsqueeze", [name], axes=[axis])
        return self.add("Unsqueeze", [name, self.numbers([axis])])

    def replace_inputs(self, names: Collection[str]) -> None:
        for values in (self._graph.input, self._graph.initializer):
            for index in reversed(range(len(values))):
                if values[index].name in names:
                    del values[index]
        for index, node in enumerate(self._nodes):
            self._graph.node.insert(index, node)
