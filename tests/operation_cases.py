"""A small graph for each thing that the importer and the kernels claim to do."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tests.graphs import (
    batch_norm,
    channels_last,
    concat,
    conv,
    conv_transpose,
    image,
    instance_norm,
    length,
    model,
    noise,
    op,
    pad,
    per_channel,
    pixel_shuffle,
    pixel_unshuffle,
    pool,
    reshape,
    resize,
    resize_like,
    split,
    squeeze_excite,
    unet,
)
from tiler.models.native.library import DRIVER, load_kernels
from tiler.models.native.lowering import lower
from tiler.models.native.statistics import kernel_for
from tiler.models.native.target import host_target
from tiler.models.onnx_import.importer import import_graph
from tiler.models.operations import Statistic
from tiler.models.resampling import COORDINATE_MODES

END = np.iinfo(np.int64).max
BOOL, FLOAT, INT64 = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT64


class Case(NamedTuple):
    outputs: tuple
    size: tuple[int, int]
    layout: str

    @property
    def proto(self):
        return model(*self.outputs)

    @property
    def shape(self):
        lengths = self.proto.graph.input[0].type.tensor_type.shape.dim
        return (*self.size, lengths[self.layout.index("C")].dim_value if "C" in self.layout else 1)


CASES: dict[str, Case] = {}


def case(name, *outputs, size=(23, 29), layout="NCHW"):
    assert name not in CASES
    CASES[name] = Case(outputs, size, layout)


def kernel_names(proto, target, quality="lossless"):
    lowered = lower(import_graph(proto), target, quality)
    statistics = [node.operation for node in lowered.graph.nodes if isinstance(node.operation, Statistic)]
    return {DRIVER, *map(kernel_for, statistics), *(layer.kernel for layer in lowered.layers.values())}


def compile_for(cases):
    compile_models([one.proto for one in cases])


def compile_models(protos, qualities=("lossless",)):
    names = (kernel_names(proto, host_target(), quality) for proto in protos for quality in qualities)
    load_kernels(set().union(*names), host_target())


def convolutions(x):
    for channels in (1, 7, 16, 23, 29, 48, 64, 100):  # every register tile, whole and ragged
        case(f"direct to {channels}", conv(x, channels))
        case(f"1x1 to {channels}", conv(image(19), channels, 1))
        for kernel, stride in ((3, 1), (5, 1), (7, 1), (3, 2)):
            case(f"winograd {kernel} stride {stride} to {channels}", conv(image(35), channels, kernel, stride))
    for channels in (1, 3, 6, 8, 11, 13, 22, 40, 80):  # and those that split their lanes
        case(f"direct to {channels}, split", conv(image(24), channels, (1, 3)))
        case(f"winograd 3 stride 1 to {channels}, split", conv(image(40), channels))
    case("winograd 5 split, of parts", conv(concat(conv(x, 6), conv(x, 18)), 6, 5))
    case("1x1 split, in slices", conv(image(17000), 7, 1), size=(2, 9))
    case("grouped and split", conv(image(48), 12, group=2))
    case("transposed and split", conv_transpose(image(16), 4, 4, 2))
    case("winograd from 50 to 48", conv(image(50), 48))
    case("winograd with weights past the cache", conv(image(130), 140), size=(19, 41))
    case("winograd on a wide image", conv(image(16), 16), size=(6, 1101))
    deep = image(2100)
    case("1x1 in slices", conv(deep, 70, 1).Relu() * 2 + 1, size=(5, 9))
    case(
        "1x1 in slices with a residual",
        (conv(concat(deep, deep), 70, 1) * 2 + conv(deep, 70, 1, seed=1)).Relu(),
        size=(5, 9),
    )
    case("direct in slices", conv(image(30), 64, 9, 2))
    case("direct on a wide image", conv(image(300), 20, 1), size=(3, 1101))
    variants = {
        "1x7": {"kernel": (1, 7)},
        "4x2": {"kernel": (4, 2)},
        "9x9": {"kernel": 9},
        "stride 2": {"stride": 2},
        "stride 3x1": {"stride": (3, 1)},
        "stride past the kernel": {"kernel": 2, "stride": 5},
        "dilation 2": {"dilation": 2},
        "dilation 3x1": {"dilation": (3, 1)},
        "5x5 dilation 3": {"kernel": 5, "dilation": 3},
        "dilation past the image": {"dilation": 36},
        "stride and dilation": {"stride": 2, "dilation": 3},
        "valid": {"pads": 0},
        "uneven padding": {"pads": [0, 3, 2, 1]},
        "padding past the kernel": {"pads": 9},
        "stride 2 padded at the end": {"stride": 2, "pads": [0, 0, 1, 1]},
        "VALID": {"auto_pad": "VALID", "stride": 2},
        "SAME_UPPER": {"auto_pad": "SAME_UPPER", "kernel": 4, "stride": (2, 3)},
        "SAME_LOWER": {"auto_pad": "SAME_LOWER", "stride": 2},
        "SAME_UPPER 1x1": {"auto_pad": "SAME_UPPER", "kernel": 1, "stride": 3},
    }
    for name, options in variants.items():
        case(f"direct {name}", conv(x, 6, **options), size=(22, 29))
        case(f"wide {name}", conv(image(32), 9, **options), size=(22, 29))
        case(f"depthwise {name}", conv(image(21), group=21, **options), size=(22, 29))
    for bands, channels, group in ((6, 9, 3), (20, 14, 2), (4, 12, 4), (12, 3, 3), (3, 3, 3)):
        case(f"{bands} to {channels} in {group} groups", conv(image(bands), channels, group=group))
    case("conv without bias or attributes", x.Conv(noise(4, 5, 2, 3)))
    for size in ((1, 1), (1, 40), (40, 1), (2, 3)):
        case(f"convs on {size}", conv(conv(conv(x, 16), group=16)), size=size)


def transposed_convolutions(x):
    variants = {
        "2x2": {},
        "4x4": {"kernel": 4, "pads": 1},
        "output_padding": {"kernel": 3, "pads": 1, "output_padding": [1, 1]},
        "valid 3x3": {"kernel": 3},
        "stride 1": {"kernel": 3, "stride": 1},
        "stride past the kernel": {"kernel": (1, 2), "stride": 3},
        "dilation": {"kernel": 3, "stride": (2, 3), "dilation": 2, "pads": [1, 0, 2, 3]},
        "SAME_UPPER": {"kernel": 3, "auto_pad": "SAME_UPPER"},
        "SAME_LOWER": {"kernel": 5, "auto_pad": "SAME_LOWER"},
        "SAME 1x1": {"kernel": 1, "auto_pad": "SAME_UPPER"},
    }
    for name, options in variants.items():
        case(f"transposed {name}", conv_transpose(x, 18, **options), size=(13, 17))
        case(f"transposed depthwise {name}", conv_transpose(x, group=5, **options), size=(13, 17))
    case("transposed in groups", conv_transpose(image(6), 4, group=2))
    case("transposed with a multiplier", conv_transpose(image(3), 6, 3, group=3))
    for shape in ([46, 58], [47, 59], [48, 60]):
        case(f"transposed to {shape}", conv_transpose(image(5, size=(23, 29)), 4, 3, output_shape=shape))


def pools(x):
    variants = {
        "2x2": {},
        "3x3 stride 2": {"kernel": 3, "pads": 1},
        "5x5 stride 1": {"kernel": 5, "stride": 1, "pads": 2},
        "2x3": {"kernel": (2, 3), "stride": (1, 3), "pads": [1, 0, 0, 2]},
        "dilated": {"kernel": 3, "dilation": 2, "pads": 2},
        "ceil": {"ceil_mode": 1},
        "ceil padded": {"kernel": 3, "pads": 1, "ceil_mode": 1},
        "ceil into the padding": {"kernel": 2, "stride": 3, "pads": 1, "ceil_mode": 1},
        "SAME_UPPER": {"kernel": 3, "auto_pad": "SAME_UPPER"},
        "SAME_LOWER": {"kernel": 4, "stride": 3, "auto_pad": "SAME_LOWER"},
    }
    for name, options in variants.items():
        case(f"max pool {name}", pool(x - 3, **options), size=(22, 29))
        case(f"average pool {name}", pool(x, "Average", **options), size=(22, 29))
        case(f"average pool {name} with padding", pool(x, "Average", count_include_pad=1, **options), size=(22, 29))


DOUBLED_OR_NEARLY = {
    "doubled": lambda x: resize(x, 2).Relu() * 2 + 1,
    "doubled twice": lambda x: resize(x, (4, 2)),
    "tripled": lambda x: resize(x, (2, 3)),
    "doubled out of step": lambda x: resize(x, 2, "nearest", "asymmetric", nearest_mode="ceil"),
    "doubled between corners": lambda x: resize(x, 4, "nearest", "align_corners"),
    "doubled and added to": lambda x: resize(x, 2) + resize(x, 2, "linear"),
}


def resizes(x):
    for mode, coordinates in itertools.product(("nearest", "linear", "cubic"), COORDINATE_MODES):
        source = image(5, opset=11) if coordinates == "tf_half_pixel_for_nn" else x
        roi = np.zeros(0)
        for scale in ((2, 3), (0.5, 0.25), (1.5, 0.75))[: 2 if coordinates == "align_corners" else 3]:
            resized = source.Resize(roi, [1.0, 1, *scale], mode=mode, coordinate_transformation_mode=coordinates)
            case(f"resize {mode} {coordinates} {scale}", resized, size=(14, 19))
        if source is x:
            case(f"resize {mode} {coordinates} to a skip", resize_like(pool(x), x, mode, coordinates) + x)
    for rounding in ("floor", "ceil", "round_prefer_ceil"):
        for coordinates, scale in (("asymmetric", (2, 4)), ("half_pixel", (0.5, 3)), ("asymmetric", 1.3)):
            case(f"resize {rounding} {scale}", resize(x, scale, "nearest", coordinates, nearest_mode=rounding))
    coarse, fine = conv(pool(x), 19), conv(x, 9)
    for name, doubled in DOUBLED_OR_NEARLY.items():
        case(f"winograd on pixels {name}", conv(doubled(conv(x, 18)), 21), size=(9, 11))
    for order, parts in {"first": "dff", "last": "fd", "between": "fdf", "around": "dfd"}.items():
        joined = concat(*(resize_like(coarse, x) if part == "d" else fine for part in parts))
        for size in ((22, 28), (22, 29), (23, 28)):
            case(f"winograd on doubled pixels {order}, {size}", conv(conv(joined, 40), 16), size=size)
    for name, options in {"valid": {"pads": 0}, "dilated": {"dilation": 2}, "grouped": {"group": 2}}.items():
        case(f"winograd {name} on doubled pixels", conv(resize(conv(x, 36), 2), 20, **options), size=(9, 11))
    case("resize cubic without the outside", resize(x, 2, "cubic", exclude_outside=1, cubic_coeff_a=-0.5))
    case("resize linear by 1.7", resize(x, 1.7, "linear"))
    case("resize along named axes", x.Resize(None, [3.0, 2.0], axes=[3, 2], mode="linear"))
    case("resize to a declared size", image(5, size=(23, 29)).Resize(None, None, [1, 5, 46, 87], mode="linear"))
    case("resize channels last", channels_last(x, lambda t: t.Resize(None, [1.0, 2, 2, 1], mode="linear")))
    case("resize from one pixel", resize(x, 4, "linear", "align_corners"), size=(1, 1))
    case("resize to one pixel", resize(x, 0.5, "linear", "pytorch_half_pixel"), size=(2, 3))
    halved = (x.Shape().Slice([2], [4]).Cast(to=FLOAT) * 0.5).Floor().Cast(to=INT64)
    case("resize to computed sizes", x.Resize(None, None, op("Concat", [1, 5], halved, axis=0), mode="linear"))
    for mode in ("nearest", "linear"):
        case(f"upsample {mode}", image(5, opset=9).Upsample([1.0, 1, 2, 3], mode=mode))
        for scale in (2, 0.5, 0.6):
            case(f"resize {mode} {scale} in opset 10", image(5, opset=10).Resize([1.0, 1, scale, scale], mode=mode))


def paddings(x):
    for mode in ("constant", "reflect", "edge", "wrap"):
        case(f"pad {mode}", pad(x, 1, 4, 3, 2, mode))
        case(f"pad {mode} wider than a core", pad(x, 20, 0, 13, 25, mode))
        case(f"pad {mode} then conv", conv(pad(x, 1, 1, 1, 1, mode), pads=0))
        case(f"pad channels {mode}", x.Pad([0, 2, 0, 1, 0, 1, 1, 0], mode=mode))
        amounts = [(8 - length(x, axis).Mod([8])).Mod([8]) for axis in (2, 3)]
        case(f"pad {mode} to a multiple", x.Pad(op("Concat", [0] * 6, *amounts, axis=0), mode=mode))
    case("pad with a value", conv(pad(x, 2, 1, 0, 3, value=1.5)))
    case("pad then a strided conv", conv(pad(x, 0, 0, 1, 1), stride=2, pads=0))
    case("pad with minus infinity then max pool", pool(pad(x - 3, 0, 0, 1, 1, value=-np.inf), kernel=3))
    case("pad that crops", pad(x, -2, 3, 1, -4))
    case("pad along named axes", x.Pad([1, 2], None, [-1]))
    case("pad in opset 10", image(5, opset=10).Pad(pads=[0, 0, 1, 2, 0, 0, 3, 4], value=2.0))
    up = resize(pool(x), 2)
    rows, columns = (length(x, axis) - length(up, axis) for axis in (2, 3))
    amounts = op("Concat", [0, 0], rows / 2, columns / 2, [0, 0], rows - rows / 2, columns - columns / 2, axis=0)
    case("pad to a skip", conv(concat(x, up.Pad(amounts))))


def slices(x):
    case("slice a border off", x.Slice([2, 1], [-3, -1], [2, 3]))
    case("slice with steps", x.Slice([1, 0], [END, END], [-2, -1], [2, 3]))
    case("slice to a skip", resize(pool(x, ceil_mode=1), 2).Slice([0, 0], x.Shape().Slice([2], [4]), [2, 3]) + x)
    case("slice in opset 9", image(5, opset=9).Slice(starts=[0, 1, 2], ends=[1, 4, -2]))
    case("slice as a focus layer", concat(*(x.Slice(at, [END] * 2, [2, 3], [2, 2]) for at in np.ndindex(2, 2))))
    case("slice channels", image(40).Slice([3], [-2], [1]))
    case("slice channels backwards", x.Slice([-1], [-END], [1], [-2]))
    case("slice a conv's channels", batch_norm(conv(x, 20)).Relu().Slice([1], [18], [1], [3]))
    case("gather channels", x.Gather([4, 0, 0, -2], axis=1))
    case("gather one channel", x.Gather(np.int64(2), axis=1))
    first, second, third = split(image(37), 17, 17, 3)
    case("split", concat(third, first * second.Sigmoid()))
    case("split unevenly by count", x.Split(axis=1, num_outputs=2, output=(1, 2)))
    case("split in opset 11", image(5, opset=11).Split(axis=1, split=[2, 3], output=(1, 2)))
    case("concat", concat(x, conv(x, 19), x, conv(x, 1)))
    case("concat into a direct conv", conv(concat(x, concat(x.Relu(), conv(x, 17))), 4, 1))
    case("concat into winograd", conv(concat(x, conv(x, 17), x), 20))
    case("concat into a transposed conv", conv_transpose(concat(x, conv(x, 17)), 3, 3))
    case("concat into groups", conv(concat(x, conv(x, 7)), group=2))


def shuffles(x):
    for mode in ("DCR", "CRD"):
        case(f"depth to space {mode}", image(18).DepthToSpace(blocksize=3, mode=mode))
        case(f"conv then depth to space {mode}", conv(x, 12).DepthToSpace(blocksize=2, mode=mode).Relu())
    case("space to depth", x.SpaceToDepth(blocksize=2), size=(22, 30))
    case("space to depth at an odd size", x.SpaceToDepth(blocksize=3))
    case("pixel shuffle by reshapes", pixel_shuffle(conv(x, 8), 2))
    case("pixel shuffle, scaled by channel, into a conv", conv(batch_norm(pixel_shuffle(conv(x, 27), 3)).Relu()))
    nothing = pad(conv(x).Relu(), 0, 0, 0, 0)
    case("a pad of nothing into convs", conv(concat(nothing, x)), conv(batch_norm(pad(x, 0, 0, 0, 0))), nothing + 1)
    case("pixel shuffle to one channel", pixel_shuffle(conv(x, 9), 3))
    case("pixel unshuffle by reshapes", pixel_unshuffle(x, 2), size=(22, 30))
    case("pixel unshuffle at an odd size", pixel_shuffle(conv(pixel_unshuffle(x, 2), 16), 2))
    fixed = image(8, size=(23, 29)).Reshape([-1, 2, 2, 2, 23, 29]).Transpose(perm=[0, 1, 4, 2, 5, 3])
    case("pixel shuffle at a declared size", fixed.Reshape([-1, 2, 46, 58]))
    wide = image(12)
    grouped = reshape(wide, 1, 3, 4, length(wide, 2), length(wide, 3)).Transpose(perm=[0, 2, 1, 3, 4])
    case("channel shuffle", conv(grouped.Reshape(wide.Shape())))
    tokens = x.Reshape([0, 0, -1]).Transpose(perm=[0, 2, 1]).MatMul(noise(5, 5))
    case("pixels as tokens", tokens.Transpose(perm=[0, 2, 1]).Reshape(x.Shape()))
    case("channels repeated", x.Tile([1, 2, 1, 1]), x.ReduceMax([1]).Tile([1, 3, 1, 1]))
    halves, planes = x.SplitToSequence(np.int64(3), axis=1), x.SplitToSequence(axis=-3, keepdims=0)
    case("chunks", halves.SequenceAt(np.int64(0)), halves.SequenceAt(np.int64(-1)), planes.SequenceAt(np.int64(2)))
    case("chunks of given lengths", x.SplitToSequence([1, 4], axis=1).SequenceAt(np.int64(1)))
    swap = {"perm": [1, 0, 2, 3]}
    case("channels by a list", x.Transpose(**swap).GatherND([[2], [-1], [0]]).Transpose(**swap))
    zeros, ones = op("Expand", 0.0, x.Shape(), dtype=FLOAT), x.ReduceMax([1]).Shape().ConstantOfShape(dtype=FLOAT) + 1
    case("constants of the image's shape", concat(x, zeros), conv(op("Concat", x, ones, axis=1, channels=6)), x + ones)
    case(
        "Einsum",
        x.Einsum(noise(3, 5), equation="bchw,oc->bohw"),
        op("Einsum", noise(5, 2), x, equation="co, bchw->bohw"),
    )
    case("squeeze and unsqueeze", conv(x.Squeeze([0]).Relu().Unsqueeze([0])))


def activations(x):
    plain = "Abs Ceil Celu Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Reciprocal"
    plain += " Relu Round Selu Sigmoid Sign Softplus Softsign Tanh ThresholdedRelu"
    for name in plain.split():
        case(name, op(name, x * 3))
    for name in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu"):
        case(f"{name} with alpha", op(name, x, alpha=0.7))
    case("Swish", image(5, opset=24).Swish(alpha=1.5))
    case("Log and Sqrt", x.Abs().Sqrt().Log())
    case("Gelu by tanh", x.Gelu(approximate="tanh"))
    case("PRelu", conv(x).PRelu(per_channel(x)))
    case("Clip", x.Clip(-0.5, 1.0))
    case("Clip from above", x.Clip(None, 0.25))
    case("Clip in opset 10", image(5, opset=10).Clip(min=0.0, max=0.5))
    case("Clip with crossed bounds", x.Clip(1.0, 0.5))
    y = conv(x, 20) * 3
    case("written out SiLU", y * y.Sigmoid())
    case("written out quick GELU", y * (y * 1.702).Sigmoid())
    case("written out GELU", y * ((y / math.sqrt(2)).Erf() + 1) * 0.5)
    case("written out GELU halved first", y * 0.5 * ((y * math.sqrt(0.5)).Erf() + 1))
    case("written out tanh GELU", 0.5 * y * (1 + (math.sqrt(2 / math.pi) * (y + 0.044715 * y.Pow(3.0))).Tanh()))
    case("written out HardSwish", y * (y + 3).Clip(0.0, 6.0) / 6)
    case("written out HardSwish by HardSigmoid", y * y.HardSigmoid(alpha=1 / 6))
    case("nearly HardSwish", y * y.HardSigmoid())
    case("written out Mish", y * y.Softplus().Tanh())
    case("written out PRelu", y.Relu() - (0 - y).Relu() * per_channel(y))
    case("gate that is also an output", y * y.Sigmoid(), y.Sigmoid())
    case("two activations", y.Relu().Sigmoid().LeakyRelu())
    case("BatchNorm on both sides of Relu", batch_norm(batch_norm(y).Relu()))
    case("residual", (batch_norm(conv(y.Relu())) + y).Relu())
    case("residual after the activation", conv(y).Relu() * 0.2 + y)
    case("scaled residual", ((conv(y) + y) * 0.5 + 1).Relu())
    case("residual made later", conv(x, 20, seed=1) + conv(y).Relu())
    case("added to itself", y + y)


def arithmetic(x):
    y, mask = conv(x), conv(x, 1)
    for name in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        for kind, other in (
            ("map", y.Abs() + 1),
            ("mask", mask.Abs() + 1),
            ("number", 0.7),
            ("vector", per_channel(x)),
        ):
            case(f"{name} {kind}", op(name, x, other))
            case(f"{name} {kind} first", op(name, other, x.Abs() + 1))
        case(f"{name} that brings channels", op(name, mask, per_channel(x)))
    for name in ("Sum", "Mean", "Max"):
        case(f"{name} of three", op(name, per_channel(x), x, y))
    case("Sum of one", x.Sum())
    for exponent in (2.0, 3.0, 0.5, -0.5, 1.7, per_channel(x)):
        case(f"Pow {np.ravel(exponent)[0]:.1f}", (x.Abs() + 0.1).Pow(exponent))
    case("Pow of a number", op("Pow", 2.0, x))
    for name in ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
        case(name, op(name, x.Round(), 1.0, dtype=BOOL))
    above, below = x.Greater(-0.5, dtype=BOOL), x.Less(per_channel(x), dtype=BOOL)
    case("And, Or and Not", above.And(below).Or(above.Not()).Cast(to=FLOAT))
    case("Where", above.Where(y, 2.0, dtype=FLOAT))
    case("Where on one channel", x.Slice([0], [1], [1]).Less(0.0).Where(x, y))
    case("Cast to int", (x * 8).Cast(to=TensorProto.INT32))
    case("Cast to uint8", (x.Abs() * 32).Cast(to=TensorProto.UINT8))
    case("Cast to bool", x.Relu().Cast(to=BOOL))
    case("Cast through double", x.Cast(to=TensorProto.DOUBLE).Cast(to=FLOAT))
    case("CastLike", x * op("CastLike", np.int64(3), x))
    case("Expand channels", mask.Expand([1, 4, 1, 1]))
    case("a large mean added and taken off", (x + 10000).Relu() - 10000)
    case("a large mean taken off before scaling", ((x + 10000).Abs() - 10000) / 0.3)
    case("a large mean taken off before a conv", conv(((x + 10000).Abs() - 10000) / per_channel(x)))
    case("a large mean taken off before an activation", (((x + 10000).Abs() - 10000) / 0.3).Relu())


def across_channels(x):
    for bands in (1, 5, 37):
        source, scale = image(bands, opset=23), noise(bands)
        for name in ("Softmax", "LogSoftmax"):
            case(f"{name} of {bands}", op(name, source * 5, axis=1))
        case(f"LayerNorm of {bands}", channels_last(source, lambda t, s=scale: t.LayerNormalization(s, s + 1)))
        case(f"RMSNorm of {bands}", channels_last(source, lambda t, s=scale: t.RMSNormalization(s)))
        case(f"ArgMax of {bands}", source.Round().ArgMax(axis=1, keepdims=0))
        case(f"MatMul of {bands}", channels_last(source, lambda t, b=bands: t.MatMul(noise(b, 9)) + noise(9)))
    case("ArgMin", x.ArgMin(axis=1))
    case("ArgMax as uint8", x.ArgMax(axis=-3).Cast(to=TensorProto.UINT8))
    for name in ("L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare"):
        case(f"Reduce{name} of channels", op(f"Reduce{name}", image(21), [1]))
        case(f"Reduce{name} of the image", x * op(f"Reduce{name}", x + 1, [2, 3]))
    case("ReduceMean without its axis", image(5, opset=13).ReduceMean(axes=[1], keepdims=0))
    case("Softmax in opset 11", channels_last(image(5, opset=11), lambda t: t.Softmax(axis=3)))
    centred = x - x.ReduceMean([1])
    case("written out LayerNorm", centred / (centred.Pow(2.0).ReduceMean([1]) + 1e-6).Sqrt() * per_channel(x))


def statistics(x):
    y = conv(x, 20)
    case("squeeze-excite", conv(squeeze_excite(y)))
    case("squeeze-excite thrice", squeeze_excite(conv(squeeze_excite(conv(squeeze_excite(y), stride=2)))))
    gate = y.GlobalAveragePool().Flatten().Gemm(noise(20, 20), noise(20), transB=1, alpha=0.5, beta=2.0).Sigmoid()
    case("squeeze-excite by Gemm", y * gate.Reshape([1, 20, 1, 1]))
    case("global max", x / x.GlobalMaxPool())
    case("min-max scaling", (x - x.ReduceMin()) / (x.ReduceMax() - x.ReduceMin()))
    case("sum of two pooled vectors", y * (conv(y.GlobalAveragePool(), kernel=1) + y.GlobalMaxPool()).Sigmoid())
    case("pooled vector added", conv(y) + y.GlobalAveragePool())
    case("InstanceNorm", instance_norm(y + 3))
    case("GroupNorm", y.GroupNormalization(noise(20), noise(20, seed=1), num_groups=4))
    grouped = y.Reshape([0, 4, -1]).InstanceNormalization(np.ones(4), np.zeros(4)).Reshape(y.Shape())
    case("GroupNorm as torch writes it", grouped * per_channel(y) + per_channel(y, 1))
    pooled = conv(y.GlobalAveragePool(), 6, 1).Relu()
    case("image pooling by Resize", conv(concat(y, resize_like(pooled, y, "linear"))))
    case("image pooling by Expand", concat(x.GlobalMaxPool().Expand(x.Shape()), x))
    case("image pooling by Tile", concat(x.GlobalMaxPool().Tile(op("Concat", [1, 1], x.Shape(start=2), axis=0)), x))
    count = x.Shape(start=2).ReduceProd(keepdims=0).CastLike(x)
    case("division by the number of pixels", x * (x * x).ReduceSum([2, 3]) / (count - 1.0))
    along = x.GlobalAveragePool().Reshape([1, 1, 5]).Conv(noise(1, 1, 3), noise(1), pads=[2, 0])
    case("efficient channel attention", x * along.Reshape([1, 5, 1, 1]).Sigmoid())
    case("statistics at two strides", instance_norm(y) + resize_like(instance_norm(pool(y)), y))
    case("statistics of a padded image", instance_norm(unet(x)))


def whole_models(x):
    case("U-Net", unet(x), size=(24, 32))
    case("U-Net at a size that it cannot take", unet(x, 3))
    half = conv(x, 9, stride=2)
    case("heads at three strides", conv(x), half, pool(half, ceil_mode=1))
    case("heads above and below the image's size", resize(x, 3, "linear"), pool(x, kernel=4, stride=4))
    case("heads with different borders", conv(x, kernel=7, pads=0), pad(x, 3, 3, 3, 3))
    case("one tensor as two heads", half, half)
    for layout, bands in (("NHWC", 5), ("NHWC", 1)):
        first = image(bands, layout).Transpose(perm=[0, 3, 1, 2])
        case(f"{layout} of {bands}", conv(first, 4).Transpose(perm=[0, 2, 3, 1]).Softmax(), layout=layout)
    case("NHWC of a declared size", image(3, "NHWC", (256, 256)) * noise(3), layout="NHWC")
    case("CHW", conv(image(5, "CHW").Unsqueeze([0])).Squeeze([0]), layout="CHW")
    case("HWC", image(5, "HWC").MatMul(noise(5, 2)), layout="HWC")
    case("NHW", conv(image(1, "NHW").Unsqueeze([1]), 3), layout="NHW")
    for opset in (9, 11, 13, 17, 18, 22, 25):
        case(f"opset {opset}", batch_norm(unet(image(3, opset=opset), 1)).LeakyRelu(), size=(22, 30))


for _family in (
    convolutions,
    transposed_convolutions,
    pools,
    resizes,
    paddings,
    slices,
    shuffles,
    activations,
    arithmetic,
    across_channels,
    statistics,
    whole_models,
):
    _family(image(5))
