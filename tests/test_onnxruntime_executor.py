"""What native does not admit runs window by window on ONNX Runtime, exactly or not at all."""

import math
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import tiler
from tests import children
from tests.graphs import (
    channels_last,
    conv,
    conv_transpose,
    image,
    length,
    model,
    noise,
    op,
    pad,
    pool,
    resize,
    resize_like,
    squeeze_excite,
    unet,
)
from tests.oracle import assert_close, core_near, heads, onnxruntime_maps
from tests.random_graphs import examples
from tiler.errors import (
    GeometryError,
    MissingExtraError,
    ModelError,
    NotLocalError,
    OptionError,
    SeamError,
    UnsupportedError,
)
from tiler.geometry import round_up

x, PIXELS = image(4), noise(70, 91, 4)
INT32, FLOAT = onnx.TensorProto.INT32, onnx.TensorProto.FLOAT
ZERO, KERNEL = np.uint8(128), (noise(3, 4, 3, 3) * 20 + 128).astype(np.uint8)
quantised = x.QuantizeLinear(0.05, ZERO)
tokens = x.Reshape([1, 4, -1])
attention = tokens.MatMul(tokens.Transpose(perm=[0, 2, 1]).MatMul(tokens).Softmax(axis=1)).Reshape(x.Shape())


def padded_to_multiple(y, multiple):
    """At the top, so that the grid of a later stride depends on the height."""
    top = (multiple - length(y, 2).Mod([multiple])).Mod([multiple])
    return y.Pad(op("Concat", [0, 0], top, [0] * 5, axis=0))


def with_dequantised_weights():
    proto = model(conv(image(4, opset=13), 3).Sin())
    weights = proto.graph.node[0].input[1]
    for name, value in {"codes": KERNEL, "step": np.float32(0.01), "zero": ZERO}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    proto.graph.node[0].input[1] = f"{weights}_real"
    proto.graph.node.insert(
        0, onnx.helper.make_node("DequantizeLinear", ["codes", "step", "zero"], [f"{weights}_real"])
    )
    return proto


LOCAL = {
    "Sin": conv(conv(x).Sin(), stride=2),
    "LRN": conv(conv(x).LRN(size=3)),
    "LpPool": pool(conv(x), "Lp", 3, 2, pads=1),
    "LpNormalization": conv(x).LpNormalization(axis=1),
    "Shrink": conv(conv(x).Shrink(lambd=0.0, bias=0.0)),
    "Hardmax": conv(x.Hardmax(axis=1)),
    "CumSum": conv(x.CumSum(np.int64(1))),
    "Mod": conv(x.Mod(0.7, fmod=1)),
    "ReduceLogSumExp": conv(x).ReduceLogSumExp([1]),
    "integer arithmetic": conv((x.Cast(to=INT32) * np.int32(3)).Cast(to=FLOAT)),
    "last index": x.ArgMax(axis=1, select_last_index=1, keepdims=0),
    "QLinearConv": quantised.QLinearConv(0.05, ZERO, KERNEL, 0.01, ZERO, 0.1, ZERO, pads=[1] * 4).DequantizeLinear(0.1),
    "ConvInteger": quantised.ConvInteger(KERNEL, ZERO, ZERO, strides=[2, 2], dtype=INT32),
    "MatMulInteger": channels_last(quantised, lambda y: y.MatMulInteger(KERNEL[0, :, 0], dtype=INT32)),
    "unpadded": conv(conv(x, pads=0).Sin(), kernel=5, stride=2, pads=0),
    "reflected": conv(pad(x.Sin(), 3, 3, 3, 3, "reflect"), kernel=7, pads=0),
    "upscaled": resize(conv_transpose(x.Sin(), kernel=4, pads=1), 2, "cubic"),
    "cropped, then padded": pad(x.Sin().Slice([4, 2], [-5, -7], [2, 3]), 4, 2, 5, 7),
    "padded to a multiple": conv(padded_to_multiple(x.Sin(), 8), stride=2),
}
NOT_BY_WINDOWS = {
    "GlobalAveragePool.*statistic": squeeze_excite(x.Sin()),
    "DynamicQuantizeLinear.*statistic": x.DynamicQuantizeLinear(output=(0, 3), dtype=onnx.TensorProto.UINT8),
    "Pad.*other": conv(pad(x.Sin(), 1, 1, 1, 1, "wrap")),
    "Resize.*differently": resize(x.Sin(), 2, "linear", "align_corners"),
    "Resize.*70x91": resize_like(pool(x.Sin()), x, "linear"),
}


def assert_exact_by_windows(proto, pixels=PIXELS, **options):
    loaded = tiler.load(proto, **options)
    assert loaded.executor == "onnxruntime"
    (expected,) = onnxruntime_maps(proto, pixels)
    assert_close(tiler.eager(loaded, pixels), expected)
    for core, threads in ((8, 1), (24, 2), (None, 2)):
        actual = tiler.run(loaded, pixels, core=core, threads=threads)
        assert actual.dtype == expected.dtype
        assert_close(actual, expected)


@pytest.mark.parametrize("name", LOCAL)
def test_a_local_operation_needs_no_halo(name):
    assert_exact_by_windows(model(LOCAL[name]))


@given(examples(periodic=True), st.integers(1, 20), st.integers(1, 20))
def test_random_graphs(example, rows, columns):
    loaded, pixels = tiler.load(example.proto, executor="onnxruntime"), noise(*example.shape)
    try:
        grids = [head.geometry.alignment for head in tiler.plan(loaded, pixels).heads]
    except NotLocalError:
        reject()
    core = round_up(rows, math.lcm(*(g[0] for g in grids))), round_up(columns, math.lcm(*(g[1] for g in grids)))
    tiled, eager = heads(tiler.run(loaded, pixels, core=core)), heads(tiler.eager(loaded, pixels))
    for actual, expected in zip(tiled, eager, strict=True):
        assert_close(actual, expected)


def test_weights_that_are_stored_quantised():
    assert_exact_by_windows(with_dequantised_weights())


@pytest.mark.parametrize("reason", NOT_BY_WINDOWS)
def test_what_windows_would_get_wrong_is_refused_but_runs_as_one(reason):
    proto = model(NOT_BY_WINDOWS[reason])
    loaded = tiler.load(proto)
    with pytest.raises(NotLocalError, match=f"{reason}.*native.*blend="):
        tiler.plan(loaded, PIXELS, halo=64)
    assert_close(tiler.eager(loaded, PIXELS), onnxruntime_maps(proto, PIXELS)[0])


def test_a_resize_to_a_skip_connection_is_exact_at_even_sizes():
    assert_exact_by_windows(model(NOT_BY_WINDOWS["Resize.*70x91"]), PIXELS[:, :90])


def test_it_pads_as_native_does():
    proto = model(unet(x))
    forced = tiler.load(proto, executor="onnxruntime")
    assert (forced.executor, forced.notes) == ("onnxruntime", ())
    assert_close(tiler.run(forced, PIXELS, core=core_near(forced, 16, 16)), tiler.run(proto, PIXELS))


def test_the_plan_names_the_node_that_ruled_native_out():
    proto = model(LOCAL["Sin"])
    assert "onnxruntime\nnote          Sin node 1" in str(tiler.plan(proto, PIXELS))
    with pytest.raises(UnsupportedError, match="Sin node 1"):
        tiler.load(proto, executor="native")


def test_an_output_laid_out_unlike_the_input():
    square = noise(4, 4, 4)
    expected = onnxruntime_maps(model(conv(x).Sin()), square)[0]
    assert_close(tiler.run(model(conv(x).Sin().Transpose(perm=[0, 2, 3, 1])), square, core=2), expected)


def test_without_geometry_a_halo_is_declared_and_checked():
    proto = model(conv(resize(x, 0.5, "linear", antialias=1)))
    loaded = tiler.load(proto)
    with pytest.raises(GeometryError, match=r"Resize node 0.*halo=.*blend="):
        tiler.plan(loaded, PIXELS)
    with pytest.raises(SeamError):
        tiler.run(loaded, PIXELS[:, :90], core=16, halo=0)
    assert_close(tiler.run(loaded, PIXELS[:, :90], core=16, halo=6), onnxruntime_maps(proto, PIXELS[:, :90])[0])


def test_attention_loads_and_runs_as_one_window_or_blended():
    proto, pixels = model(attention), PIXELS[:16, :24]
    loaded = tiler.load(proto)
    with pytest.raises(GeometryError, match=r"MatMul node.*attention.*blend="):
        tiler.plan(loaded, pixels)
    blended = tiler.run(loaded, pixels, blend="mean", window=8, overlap=0)
    assert_close(blended[8:, 16:], onnxruntime_maps(proto, pixels[8:, 16:])[0])
    assert_close(tiler.eager(loaded, pixels), onnxruntime_maps(proto, pixels)[0])


@pytest.mark.parametrize("dtype", ["uint16", "int8", "float32"])
def test_pixels_are_not_wrapped_into_a_models_integers(dtype):
    proto = model(image(4, dtype=onnx.TensorProto.UINT8).Cast(to=onnx.TensorProto.FLOAT).Sin())
    with pytest.raises(ModelError, match=f"takes uint8 pixels, which may not hold these {dtype}"):
        tiler.run(proto, PIXELS.astype("int8").astype(dtype))


def test_a_model_that_computes_with_the_images_size_is_not_cut_into_windows():
    x = image(4)
    loaded = tiler.load(model(x.Sin() / x.Shape().ReduceProd().CastLike(x)))
    with pytest.raises(NotLocalError, match="mixes the image's size"):
        tiler.run(loaded, PIXELS, core=8)


def test_declared_sizes_are_ignored_unless_something_depends_on_them():
    fixed = image(4, size=(8, 8))
    assert_exact_by_windows(model(conv(fixed).Sin()))
    for output in fixed + noise(1, 4, 8, 8), fixed.Sin().Reshape([1, 2, 2, 8, 8]).Reshape([1, 4, 8, 8]):
        loaded = tiler.load(model(output))
        with pytest.raises(ModelError, match=r"declares 8x8.*blend="):
            tiler.run(loaded, PIXELS, halo=0)
        expected = onnxruntime_maps(model(output), PIXELS[:8, :8])[0]
        assert_close(tiler.eager(loaded, PIXELS[:8, :8]), expected)
        assert_close(tiler.run(loaded, PIXELS, blend="mean", overlap=0)[:8, :8], expected)


@pytest.mark.parametrize("declared", [1, 2, "any"])
def test_batches(declared):
    proto = model(LOCAL["Sin"])
    expected = onnxruntime_maps(proto, PIXELS)[0]
    axis = proto.graph.input[0].type.tensor_type.shape.dim[0]
    setattr(axis, "dim_param" if declared == "any" else "dim_value", declared)
    assert_close(tiler.run(proto, PIXELS, core=8, batch=3), expected)


def test_a_batch_is_refused_where_its_images_would_mix():
    with pytest.raises(ModelError, match=r"batch=2.*mixes"):
        tiler.plan(lambda batch: batch - batch.mean(axis=0), PIXELS, halo=0, layout="NHWC", batch=2)


def test_head_prunes_the_graph():
    proto = model(conv(x, 2), x.Sin(), attention, conv(x, 3))
    assert tiler.load(proto, head=["y3", 0]).executor == "native"
    assert list(tiler.run(proto, PIXELS, head=["y3", 0])) == ["y3", "y0"]
    assert tiler.run(proto, PIXELS, head=-1).shape == (70, 91, 3)
    assert_close(tiler.run(proto, PIXELS, head="y1"), np.sin(PIXELS))
    for head in "y9", 4:
        with pytest.raises(OptionError, match="'y0', 'y1', 'y2', 'y3'"):
            tiler.load(proto, head=head)


def test_head_chooses_among_the_results_of_a_function():
    assert_close(tiler.run(lambda pixels: {"a": pixels, "b": -pixels}, PIXELS, halo=0, head="b"), -PIXELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": "best"}, "lossless"),
        ({"executor": "openvino"}, "'native', 'onnxruntime', 'torch'"),
        ({"executor": "torch"}, "not ONNX"),
        ({"device": "tpu"}, '"cuda"'),
        ({"device": "cuda", "executor": "native"}, "only on the CPU"),
        ({"batch": 0}, "1 or more"),
        ({"head": []}, "name or position"),
    ],
)
def test_options_that_cannot_be_used(options, message):
    with pytest.raises(OptionError, match=message):
        tiler.load(model(conv(x)), **options)


def test_cuda_without_its_provider(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(OptionError, match=r"no CUDA provider.*onnxruntime-gpu"):
        tiler.load(model(conv(x)), device="cuda")


def test_an_operator_that_nobody_runs():
    with pytest.raises(UnsupportedError, match=r"Unheard node 0.*ONNX Runtime cannot load"):
        tiler.load(model(x.Unheard()))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError, match=r'Sin node 0.*pip install "\.\[onnxruntime\]"'):
        tiler.load(model(x.Sin()))


@pytest.mark.parametrize("name", ["weights.pt", "weights.PTH", "forest.pkl"])
def test_a_pickle_is_never_opened(tmp_path, name):
    with pytest.raises(ModelError, match="is a pickle"):
        tiler.load(tmp_path / name)


def test_a_warm_native_load_imports_no_framework(tmp_path):
    onnx.save(model(conv(x), x.Sin()), tmp_path / "model.onnx")
    tiler.load(tmp_path / "model.onnx", head=0)
    code = "import sys, tiler; tiler.load(sys.argv[1], head=0); print(*sys.modules)"
    imported = children.output_of(children.start(code, tmp_path / "model.onnx")).split()
    assert not {"numba", "onnx", "onnxruntime", "torch"}.intersection(imported)
