"""ONNX graphs as expressions: `model(conv(image(3), 8).Relu() + 1)`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial, partialmethod

import numpy as np
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True, eq=False)
class Value:
    """`x.Relu()` applies that operator. Other inputs may be values, arrays, numbers, lists or None."""

    operator: str
    inputs: tuple = ()
    attributes: dict = field(default_factory=dict)
    channels: int = 0  # those of the first input, unless given
    dtype: int = TensorProto.FLOAT  # matters for the image and the outputs

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return partial(op, operator, self)

    def _binary(self, operator, other, swapped=False):
        other = float(other) if isinstance(other, int) and self.dtype == TensorProto.FLOAT else other
        return op(operator, other, self) if swapped else op(operator, self, other)

    __array_ufunc__ = None
    __add__, __radd__ = partialmethod(_binary, "Add"), partialmethod(_binary, "Add", swapped=True)
    __sub__, __rsub__ = partialmethod(_binary, "Sub"), partialmethod(_binary, "Sub", swapped=True)
    __mul__, __rmul__ = partialmethod(_binary, "Mul"), partialmethod(_binary, "Mul", swapped=True)
    __truediv__, __rtruediv__ = partialmethod(_binary, "Div"), partialmethod(_binary, "Div", swapped=True)


def op(operator, *inputs, channels=None, dtype=None, **attributes):
    first = next(value for value in inputs if isinstance(value, Value))
    dtype = dtype or attributes.get("to") or (TensorProto.INT64 if operator in ("Shape", "ArgMax", "ArgMin") else None)
    return Value(operator, inputs, attributes, channels or first.channels, dtype or first.dtype)


def image(bands, layout="NCHW", size=("height", "width"), opset=21, dtype=TensorProto.FLOAT):
    lengths = dict(zip("NHWC", (1, *size, bands), strict=True))
    return Value("image", (), {"shape": [lengths[letter] for letter in layout], "opset": opset}, bands, dtype)


def model(*outputs):
    """Its outputs are named y0, y1 and so on."""
    nodes, constants, images, names = [], [], [], {}

    def name_of(value):
        if value is None:
            return ""
        if not isinstance(value, Value):
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
            return constants[-1].name
        if value not in names:
            inputs = list(map(name_of, value.inputs))
            names[value] = f"v{len(names)}"
            if value.operator == "image":
                images.append(value)
            else:
                attributes = dict(value.attributes)
                index, count = attributes.pop("output", (0, 1))
                results = [names[value] + "_" * ((other - index) % count) for other in range(count)]
                nodes.append(helper.make_node(value.operator, inputs, results, **attributes))
        return names[value]

    for index, output in enumerate(outputs):
        source = name_of(output)
        nodes.append(helper.make_node("Identity", [source], [f"y{index}"]))
    inputs = [helper.make_tensor_value_info(names[x], x.dtype, x.attributes["shape"]) for x in images]
    results = [helper.make_tensor_value_info(f"y{index}", y.dtype, None) for index, y in enumerate(outputs)]
    graph = helper.make_graph(nodes, "test", inputs, results, constants)
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", images[0].attributes["opset"])]
    )


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def per_channel(x, seed=0):
    return noise(x.channels, 1, 1, seed=seed)


def _pair(value):
    return list(value) if isinstance(value, tuple | list) else [value, value]


def _sliding(kernel, stride, dilation, pads, attributes):
    """Padded by half the kernel, unless told otherwise."""
    attributes = {"kernel_shape": _pair(kernel), "strides": _pair(stride), **attributes}
    if dilation != 1:
        attributes["dilations"] = _pair(dilation)
    if "auto_pad" not in attributes and "output_shape" not in attributes:
        halves = [(count - 1) * spacing // 2 for count, spacing in zip(_pair(kernel), _pair(dilation), strict=True)]
        attributes["pads"] = halves * 2 if pads is None else [pads] * 4 if isinstance(pads, int) else pads
    return attributes


def conv(x, channels=None, kernel=3, stride=1, dilation=1, pads=None, group=1, seed=0, **attributes):
    channels = channels or x.channels
    weights = noise(channels, x.channels // group, *_pair(kernel), seed=seed)
    attributes = _sliding(kernel, stride, dilation, pads, attributes)
    bias = noise(channels, seed=seed) / 4
    return x.Conv(weights / math.sqrt(weights[0].size), bias, group=group, channels=channels, **attributes)


def conv_transpose(x, channels=None, kernel=2, stride=2, dilation=1, pads=0, group=1, **attributes):
    channels = channels or x.channels
    weights = noise(x.channels, channels // group, *_pair(kernel)) / math.sqrt(x.channels // group)
    attributes = _sliding(kernel, stride, dilation, pads, attributes)
    return x.ConvTranspose(weights, noise(channels) / 4, group=group, channels=channels, **attributes)


def box(x, side):
    """The sum over a square, of each channel."""
    return x.Conv(np.ones((x.channels, 1, side, side)), group=x.channels, pads=[side // 2] * 4)


def pool(x, kind="Max", kernel=2, stride=2, dilation=1, pads=0, **attributes):
    return op(f"{kind}Pool", x, **_sliding(kernel, stride, dilation, pads, attributes))


def resize(x, scale, mode="nearest", coordinates="half_pixel", **attributes):
    scales = [1.0, 1.0, *_pair(scale)]
    return x.Resize(None, scales, mode=mode, coordinate_transformation_mode=coordinates, **attributes)


def resize_like(x, other, mode="nearest", coordinates="half_pixel", **attributes):
    sizes = op("Concat", x.Shape().Slice([0], [2]), other.Shape().Slice([2], [4]), axis=0)
    return x.Resize(None, None, sizes, mode=mode, coordinate_transformation_mode=coordinates, **attributes)


def pad(x, top, left, bottom, right, mode="constant", value=None):
    return x.Pad([0, 0, top, left, 0, 0, bottom, right], value, mode=mode)


def concat(*parts):
    return op("Concat", *parts, axis=1, channels=sum(part.channels for part in parts))


def split(x, *counts):
    return [x.Split(counts, axis=1, output=(i, len(counts)), channels=count) for i, count in enumerate(counts)]


def batch_norm(x):
    scale, bias, mean, root = (noise(x.channels, seed=seed) for seed in range(4))
    return x.BatchNormalization(scale, bias, mean, root**2 + 0.5)


def instance_norm(x):
    return x.InstanceNormalization(noise(x.channels) / 4 + 1, noise(x.channels, seed=1))


def squeeze_excite(x):
    return x * conv(conv(x.GlobalAveragePool(), 3, 1).Relu(), x.channels, 1).Sigmoid()


def length(x, axis):
    """As a vector of one number."""
    return x.Shape().Gather(np.int64(axis)).Unsqueeze([0])


def reshape(x, *lengths, channels=None):
    """To numbers and results of `length`."""
    if any(isinstance(one, Value) for one in lengths):
        lengths = op("Concat", *(one if isinstance(one, Value) else [one] for one in lengths), axis=0)
    return x.Reshape(lengths, channels=channels)


def pixel_shuffle(x, block):
    channels, rows, columns = x.channels // block**2, length(x, 2), length(x, 3)
    moved = reshape(x, 1, channels, block, block, rows, columns).Transpose(perm=[0, 1, 4, 2, 5, 3])
    return reshape(moved, 1, channels, rows * block, columns * block, channels=channels)


def pixel_unshuffle(x, block):
    channels, rows, columns = x.channels * block**2, length(x, 2) / block, length(x, 3) / block
    moved = reshape(x, 1, x.channels, rows, block, columns, block).Transpose(perm=[0, 1, 3, 5, 2, 4])
    return reshape(moved, 1, channels, rows, columns, channels=channels)


def channels_last(x, function):
    return function(x.Transpose(perm=[0, 2, 3, 1])).Transpose(perm=[0, 3, 1, 2])


def unet(x, depth=2):
    """Takes only sizes that are multiples of 2 ** depth."""
    x = conv(x, 8).Relu()
    return conv(concat(x, conv_transpose(unet(pool(x), depth - 1))), 8) if depth else x
