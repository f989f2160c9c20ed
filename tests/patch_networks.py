"""Patch classifiers as ONNX graphs, and the patch-by-patch result that tiler must give."""

import math

import numpy as np
import onnxruntime
from hypothesis import strategies as st

from tests.graphs import Value, image, model, noise, op


def patches_of(pixels, patch, step):
    """Rows x columns of patches, each rows x columns x bands."""
    patch, step = np.broadcast_to(patch, 2), np.broadcast_to(step, 2)
    margin = int(max(*patch, *step))
    padded = np.pad(pixels, [(margin, 2 * margin), (margin, 2 * margin), (0, 0)])
    tops, lefts = (np.arange(0, pixels.shape[a], step[a]) + margin - (patch[a] - step[a]) // 2 for a in (0, 1))
    return np.array([[padded[top : top + patch[0], left : left + patch[1]] for left in lefts] for top in tops])


def laid_out(patch, layout):
    letters = "HWC" + "".join(letter for letter in layout if letter not in "HWC")
    array = patch.reshape(*patch.shape, *[1] * (len(letters) - 3))
    array = array.transpose([letters.index(letter) for letter in layout + "".join(set(letters) - set(layout))])
    return np.ascontiguousarray(array.reshape(array.shape[: len(layout)]))


def patch_by_patch(proto, pixels, patch, step=1, layout="NCHW"):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    name = session.get_inputs()[0].name
    rows = patches_of(pixels, patch, step)
    return np.array([[session.run(None, {name: laid_out(one, layout)})[0][0] for one in row] for row in rows])


class Net:
    """A value with its shape, less the batch."""

    def __init__(self, value, shape):
        self.value, self.shape = value, list(shape)

    @classmethod
    def of(cls, *shape, batch="batch"):
        return cls(Value("image", (), {"shape": [batch, *shape], "opset": 21}, shape[0]), shape)

    def _slid(self, kernel, strides, dilations, pads):
        axes = len(kernel)
        strides, dilations, pads = strides or [1] * axes, dilations or [1] * axes, pads or [0] * axes
        sides = zip(self.shape[1:], kernel, strides, dilations, pads, strict=True)
        size = [(length + 2 * pad - (count - 1) * spread - 1) // step + 1 for length, count, step, spread, pad in sides]
        return size, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads * 2}

    def conv(self, channels, kernel, strides=None, dilations=None, pads=None, group=1):
        size, attributes = self._slid(kernel, strides, dilations, pads)
        weights = noise(channels, self.shape[0] // group, *kernel)
        value = self.value.Conv(weights / math.sqrt(weights[0].size), noise(channels), group=group, **attributes)
        return Net(value, [channels, *size])

    def pool(self, kind, kernel, strides=None, pads=None):
        size, attributes = self._slid(kernel, strides, None, pads)
        return Net(op(f"{kind}Pool", self.value, **attributes), [self.shape[0], *size])

    def then(self, operator, *inputs, shape=None, **attributes):
        return Net(op(operator, self.value, *inputs, **attributes), shape or self.shape)

    def batch_norm(self):
        scale, bias, mean, root = (noise(self.shape[0], seed=seed) for seed in range(4))
        return self.then("BatchNormalization", scale, bias, mean, root**2 + 0.5)

    def reshape(self, *shape):
        return self.then("Reshape", [-1, *shape], shape=shape)

    def transpose(self, *order):
        return self.then("Transpose", perm=[0, *order], shape=[self.shape[axis - 1] for axis in order])

    def dense(self, width):
        inputs = math.prod(self.shape)
        weights = noise(width, inputs) / math.sqrt(inputs)
        return self.then("Flatten").then("Gemm", weights, noise(width), transB=1, shape=[width])

    @property
    def proto(self):
        return model(self.value)


def padded_inside(bands=3, patch=7):
    return Net.of(bands, patch, patch).conv(6, [3, 3], pads=[1, 1]).then("Relu").dense(4)


def fully_convolutional():
    return model(image(3).Relu())


def _layer(draw, net):
    def fitting(most):
        return [draw(st.integers(1, min(most, length))) for length in net.shape[1:]]

    kind, strides = draw(st.sampled_from(["conv", "conv", "Max", "Average", "skip", "crop"])), fitting(2)
    if kind == "conv":
        kernel = fitting(3)
        dilations = [draw(st.integers(1, 1 + (2 * count <= n))) for count, n in zip(kernel, net.shape[1:], strict=True)]
        pads = [draw(st.integers(0, count // 2)) * (axis < len(kernel) - 2) for axis, count in enumerate(kernel)]
        return net.conv(draw(st.sampled_from([3, 16])), kernel, strides, dilations, pads).batch_norm().then("Relu")
    if kind == "skip":
        return net.then("Add", net.conv(net.shape[0], [1] * len(strides)).then("Relu").value)
    if kind == "crop":
        return (
            net.then("Slice", [1], [-1], [-1], shape=[*net.shape[:-1], net.shape[-1] - 2]) if net.shape[-1] > 3 else net
        )
    return net.pool(kind, fitting(3), strides)


@st.composite
def examples(draw):
    """A network without spatial padding, its layout, and its patch."""
    bands, patch = draw(st.integers(3, 9)), draw(st.tuples(st.integers(2, 12), st.integers(2, 12)))
    layout = draw(st.sampled_from(["NCHW", "N1CHW", "N1C"]))
    patch = (1, 1) if layout == "N1C" else patch
    net = Net.of(*({"1": 1, "C": bands, "H": patch[0], "W": patch[1]}[letter] for letter in layout[1:]))
    for _ in range(draw(st.integers(1, 4))):
        layer = _layer(draw, net)
        if layout == "N1C" or (layer.shape[-1] == 1) == (layer.shape[-2] == 1):  # a map, or else a vector
            net = layer
    ending = draw(st.sampled_from(["Flatten", "Flatten", "GlobalAveragePool", "GlobalMaxPool"]))
    if ending != "Flatten":
        net = net.then(ending, shape=net.shape[:1])
    return net.dense(8).then("Relu").dense(3).proto, layout, patch, bands
