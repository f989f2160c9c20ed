"""What happens before and after the model: axes, bands, mean, std and labels."""

import numpy as np
import pytest
from onnx import TensorProto

import tiler
from tests.graphs import conv, image, model, noise, unet
from tests.oracle import assert_close, assert_matches_onnxruntime, assert_same_bytes, onnxruntime_maps

pytestmark = pytest.mark.usefixtures("kernels")
PIXELS = (np.abs(noise(37, 43, 5)) * 1000).astype(np.uint16)
NETWORK = model(conv(conv(image(3), 8).Relu(), 4))


@pytest.fixture(params=["graph", "function"])
def network(request):
    if request.param == "graph":
        return tiler.load(NETWORK)
    return tiler.load(lambda x: onnxruntime_maps(NETWORK, x.astype(np.float32))[0], halo=2)


@pytest.mark.parametrize("run", [tiler.eager, lambda *given, **options: tiler.run(*given, core=16, **options)])
def test_bands_then_mean_then_std(network, run):
    mean, std = np.float32([800, 700, 900]), np.float32([600, 500, 400])
    (expected,) = onnxruntime_maps(NETWORK, (PIXELS[..., [4, 0, 4]] - mean) / std)
    assert_close(run(network, PIXELS, bands=[4, 0, 4], mean=mean, std=std), expected)


def test_statistics_repeat_correctly_along_a_wide_row():
    pixels, mean = noise(2, 5000, 3), np.float32([1, 2, 3])
    assert_same_bytes(tiler.run(model(image(3).Identity()), pixels, mean=mean, std=2), (pixels - mean) / 2)


def test_statistics_also_apply_to_the_mirrored_margin():
    proto, pixels = model(unet(image(5))), PIXELS.astype(np.float32)
    assert_same_bytes(tiler.run(proto, PIXELS, mean=800, std=600, core=8), tiler.eager(proto, (pixels - 800) / 600))


@pytest.mark.parametrize("axes", ["BHW", "HBW", "WHB"])
def test_axes(network, axes):
    stored = np.ascontiguousarray(PIXELS.transpose(["HWB".index(letter) for letter in axes]))
    expected = tiler.eager(network, PIXELS[..., 1:4])
    assert_close(tiler.run(network, stored, axes=axes, bands=range(1, 4), core=16), expected)


def test_the_callers_pixels_are_left_alone(network):
    pixels = noise(20, 20, 3)
    tiler.run(network, pixels, mean=1, std=2)
    assert_same_bytes(pixels, noise(20, 20, 3))


def test_a_model_that_takes_bytes():
    proto = model(conv(image(5, dtype=TensorProto.UINT8).Cast(to=TensorProto.FLOAT) / 255))
    assert_matches_onnxruntime(proto, PIXELS.astype(np.uint8))


def test_labels(network):
    pixels = noise(37, 43, 3)
    labels = tiler.run(network, pixels, output="labels", core=16)
    assert_same_bytes(labels, tiler.run(network, pixels, core=16).argmax(axis=2).astype(np.uint8))


@pytest.mark.parametrize(("classes", "dtype"), [(255, np.uint8), (256, np.uint16)])
def test_labels_leave_their_maximum_free(classes, dtype):
    assert tiler.run(lambda x: x, noise(4, 4, classes), halo=0, output="labels").dtype == dtype


def test_nan_is_never_a_class():
    pixels = np.ones((192, 192, 3), np.float32)
    pixels[95, 95] = np.nan
    labels = tiler.run(model(conv(image(3), 4)), pixels, output="labels", core=96)
    assert (labels == 255).sum() == (labels[94:97, 94:97] == 255).sum() == 9


@pytest.mark.parametrize(
    ("head", "options"), [(image(1) * 2, {}), (image(1).Sigmoid(), {}), (image(1) + 0.5, {"returns": "probabilities"})]
)
def test_one_channel_is_cut_where_its_probability_is_a_half(head, options):
    pixels = noise(20, 20, 1)
    labels = tiler.run(model(head), pixels, output="labels", **options)
    assert_same_bytes(labels, (pixels[..., 0] > 0).astype(np.uint8))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_models_own_labels_are_kept(keepdims):
    proto = model(image(5).ArgMax(axis=1, keepdims=keepdims))
    assert_same_bytes(tiler.run(proto, PIXELS, output="labels", core=16), PIXELS.argmax(axis=2))


def test_progress_reaches_the_end(capsys):
    tiler.run(NETWORK, noise(37, 43, 3), core=16, progress=True)
    assert "100%" in capsys.readouterr().err
