"""Which input of an ONNX model is the image, and how it may be laid out."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from tiler.errors import ModelError

_NUMBERS = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for code in onnx.helper.get_all_tensor_dtypes()
    if code not in (onnx.TensorProto.STRING, onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128)
}


class ImageInput(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    lengths: tuple[int | None, ...]  # None where dynamic

    def length(self, layout: str, letter: str) -> int | None:
        return self.lengths[layout.index(letter)] if letter in layout else 1

    @property
    def layouts(self) -> list[str]:
        """Likeliest first."""
        layouts = ["NCHW", "NHWC"] if len(self.lengths) == 4 else ["CHW", "HWC", "NHW"]
        first, middle, last = self.lengths[-3:]
        is_channels_last = last is not None and (first is None or first == middle != last)
        return [layouts[1], layouts[0], *layouts[2:]] if is_channels_last else layouts


def image_input(model: onnx.ModelProto) -> ImageInput:
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) != 1:
        names = ", ".join(repr(value.name) for value in inputs) or "none"
        raise ModelError(f"tiler runs models with one input, the image, but this one has {len(inputs)}: {names}.")
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    lengths = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    lengths = lengths if tensor.HasField("shape") else (None,) * 4
    if len(lengths) not in (3, 4) or tensor.elem_type not in _NUMBERS:
        raise ModelError(
            f"The model does not take an image: its input {name!r} is {_NUMBERS.get(tensor.elem_type, 'not numbers,')} "
            f"with {len(lengths)} axes. Pass a model whose input is NCHW or NHWC."
        )
    return ImageInput(name, _NUMBERS[tensor.elem_type], lengths)
