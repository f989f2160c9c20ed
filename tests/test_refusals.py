"""What cannot be run exactly is refused when it is loaded, by the name of the node."""

from functools import partial

import onnx
import pytest

import tiler
from tests.graphs import conv, image, model, noise, op, pad, pool, resize
from tiler.errors import GeometryError, ModelError, NotLocalError, UnsupportedError

load = partial(tiler.load, executor="native")
x, fixed = image(4), image(4, size=(8, 8))
tokens, spread = x.Reshape([1, 4, -1]), x.GlobalAveragePool().Expand(x.Shape())
NOT_LOCAL = {
    "attention": tokens.Transpose(perm=[0, 2, 1]).MatMul(tokens),
    "softmax along rows": x.Softmax(axis=2),
    "softmax over everything in opset 11": image(4, opset=11).Softmax(),
    "LayerNorm over the image": fixed.LayerNormalization(noise(4, 8, 8), axis=1),
    "mean of each row": x.ReduceMean([3]),
    "position embedding": fixed + noise(1, 4, 8, 8),
    "constant joined": op("Concat", fixed, noise(1, 1, 8, 8), axis=1),
    "images joined side by side": op("Concat", x, x, axis=3),
    "split into halves": x.Split(axis=2, num_outputs=2, output=(0, 2)),
    "gathered rows": x.Gather([9, 20], axis=2),
    "flip": x.Slice([-1], [-(2**62)], [3], [-1]),
    "fixed crop": x.Slice([0], [10], [2]),
    "crop of a corner at the declared size": fixed.Slice([0], [4], [2]),
    "image repeated side by side": x.Tile([1, 1, 1, 2]),
    "resize to a fixed size": x.Resize(None, None, [1, 4, 64, 64]),
    "resize to a capped size": x.Resize(None, None, x.Shape().Min([1, 4, 512, 512])),
    "pool over the declared map": pool(fixed, "Average", 8, 8),
    "fixed number of windows": x.Reshape([1, 4, 4, -1]),
    "fixed output_shape": x.ConvTranspose(noise(4, 4, 2, 2), strides=[2, 2], output_shape=[16, 16]),
}
UNSUPPORTED = {
    "Einsum that sums the channels": x.Einsum(noise(4, 4), equation="bchw,cc->bhw"),
    "no kernel": x.Sin(),
    "antialias": resize(x, 0.5, "linear", antialias=1),
    "crop and resize": x.Resize(
        [0.0, 0, 0, 0, 1, 1, 1, 1], [1.0, 1, 2, 2], coordinate_transformation_mode="tf_crop_and_resize"
    ),
    "resized channels": x.Resize(None, [1.0, 2, 1, 1]),
    "weights from the image": x.Conv(x.GlobalAveragePool()),
    "integer arithmetic": x.ArgMax(axis=1) / 2,
    "training Dropout": x.Dropout(0.5, True),
    "training BatchNorm": x.BatchNormalization(*noise(4, 4), training_mode=1),
    "last index": x.ArgMax(axis=1, select_last_index=1),
    "sizes mixed into pixels": x / x.Shape().Cast(to=onnx.TensorProto.FLOAT),
    "another image of the batch": x.Gather([1], axis=0),
    "reflection after cropping": pad(x, 1, -1, 0, 0, "reflect"),
    "strided conv of a spread vector": conv(spread, 4, 1, 2),
}


def named(output):
    proto = model(output)
    proto.graph.node[-2].name = "culprit"
    return proto


@pytest.mark.parametrize("name", NOT_LOCAL)
def test_not_local(name):
    with pytest.raises(NotLocalError, match=f"{NOT_LOCAL[name].operator} node 'culprit' cannot be tiled exactly"):
        load(named(NOT_LOCAL[name]))


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported(name):
    with pytest.raises(UnsupportedError, match=f"{UNSUPPORTED[name].operator} node 'culprit' is not run natively"):
        load(named(UNSUPPORTED[name]))


def test_custom_operator():
    proto = named(x.Relu())
    proto.graph.node[0].domain = "com.example"
    with pytest.raises(UnsupportedError, match=r"'culprit'.*custom operator"):
        load(proto)


def test_classifier_of_whole_images():
    with pytest.raises(NotLocalError, match="'y0' is not a map"):
        load(model(conv(x).GlobalAveragePool().Flatten()))


def test_swapped_rows_and_columns():
    with pytest.raises(NotLocalError, match="'y0' is not laid out"):
        load(model(conv(x).Transpose(perm=[0, 1, 3, 2])))


def test_branches_that_fit_at_no_size():
    with pytest.raises(GeometryError, match="Add node 'culprit' needs"):
        load(named(x + conv(x, pads=0)))


@pytest.mark.parametrize(
    "output",
    [
        x.Conv(noise(4, 3, 3, 3)),
        x.Conv(noise(4, 4, 3, 3), noise(3)),
        x.Conv(noise(4, 4, 3, 3), strides=[0, 1]),
        x.Conv(noise(4, 4, 3, 3), pads=[1, 1]),
        x.Conv(noise(4, 4, 3, 3, 3)),
        x.Conv(noise(4, 4, 3, 3), auto_pad="SOME"),
        x.Conv(noise(0, 4, 3, 3)),
        x.MaxPool(),
        x.MaxPool(kernel_shape=[2, 2], pads=[2] * 4),
        x.Gather([4], axis=1),
        x.Split([3, 3], axis=1, output=(1, 2)),
        x.Slice([0], [2**62], [2], [0]),
        x.Transpose(perm=[0, 2, 2, 3]),
        x.DepthToSpace(blocksize=3),
        x.GroupNormalization(noise(4), noise(4), num_groups=3),
        x.GroupNormalization(noise(3), noise(3), num_groups=2),
        x.Pad([1, 1, 1]),
        pad(x, 1, 1, 1, 1, "mirror"),
        resize(x, 0.0),
        resize(x, 2, "lanczos"),
        resize(x, 2, nearest_mode="up"),
    ],
    ids=lambda output: output.operator,
)
def test_malformed_node(output):
    with pytest.raises(ModelError, match="'culprit'"):
        load(named(output))
