"""Which input of an ONNX model is the image, and how it may be laid out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tiler.errors import ModelError

if TYPE_CHECKING:
    import onnx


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


class GraphInput(NamedTuple):
    """Any input, in values that JSON holds."""

    name: str
    dtype: str | None  # None unless it takes real numbers
    lengths: list[int | None] | None  # None if not even its axes are declared
    has_default: bool

    def as_image(self, axes: int | None = None) -> ImageInput:
        """Without a number of `axes`, it has no time axis."""
        lengths = (None,) * (axes or 4) if self.lengths is None else tuple(self.lengths)
        if len(lengths) not in ((axes,) if axes else (3, 4)) or self.dtype is None:
            advice = {
                2: "patch=1, if it classifies spectra",
                5: 'layout="NCTHW" or the like if one is time, or patch= if it classifies patches',
            }.get(len(lengths))
            raise ModelError(
                f"The model does not take an image: its input {self.name!r} is {self.dtype or 'not numbers,'} "
                f"with {len(lengths)} axes. Pass {advice or 'a model whose input is NCHW or NHWC'}."
            )
        return ImageInput(self.name, np.dtype(self.dtype), lengths)


def graph_inputs(model: onnx.ModelProto) -> list[GraphInput]:
    from onnx import helper

    dtypes = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
    numbers = {code: dtype.name for code, dtype in dtypes.items() if dtype.kind not in "cO"}
    defaults, inputs = {tensor.name for tensor in model.graph.initializer}, []
    for value in model.graph.input:
        tensor = value.type.tensor_type
        lengths = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
        declared = lengths if tensor.HasField("shape") else None
        inputs.append(GraphInput(value.name, numbers.get(tensor.elem_type), declared, value.name in defaults))
    return inputs


def image_input(model: onnx.ModelProto, layout: str | None = None) -> ImageInput:
    """Several inputs have been stacked into one by now."""
    for one in graph_inputs(model):
        if not one.has_default:
            return one.as_image(len(layout) if layout else None)
    raise ModelError("The model has no input that is left for an image. Check the file, and constants=.")
