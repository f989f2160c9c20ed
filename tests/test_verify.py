"""`tiler.verify` measures a tiled run, on a crop that can show its faults."""

import sys

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

import tiler
from tests.graphs import conv, image, model, noise, squeeze_excite, unet

x, PIXELS = image(3), noise(301, 415, 4)


def assert_agrees(verification, *pairs):
    assert [(one.head, one.against) for one in verification.comparisons] == list(pairs)
    for one in verification.comparisons:
        assert one.mean_error <= one.largest_error <= 1e-5 * one.magnitude
        assert one.label_disagreement < 1e-3


def test_every_head_of_an_onnx_model_with_its_preprocessing():
    proto = model(unet(x), conv(x, 2, stride=2))
    verification = tiler.verify(proto, PIXELS + 1000, bands=[3, 0, 1], mean=1000, std=2, output="labels")
    assert_agrees(verification, ("y0", "eager"), ("y1", "eager"), ("y0", "onnxruntime"), ("y1", "onnxruntime"))
    assert verification.comparisons[0].largest_error == 0
    assert verification.comparisons[0].magnitude < 100
    assert verification.windows >= 9
    assert verification.crop.area < 301 * 415
    assert "native executor\nhead  against      largest error" in str(verification)


def test_a_module_against_pytorch():
    verification = tiler.verify(torch.nn.Conv2d(4, 3, 3, padding=1), PIXELS)
    assert verification.executor == "native"
    assert_agrees(verification, ("output", "eager"), ("output", "torch"))


def test_a_halo_that_is_too_small_shows_where_the_image_has_texture():
    def blur(pixels):
        return uniform_filter(pixels, (9, 9, 1))

    pixels = np.zeros((900, 900, 4), np.float32)
    pixels[-301:, -415:] = PIXELS
    assert_agrees(tiler.verify(blur, pixels, halo=4), ("output", "eager"), ("output", "function"))
    for one in tiler.verify(blur, pixels, halo=1).comparisons:
        assert one.largest_error > 0.1 * one.magnitude
        assert 0 < one.mean_error < one.largest_error
        assert one.label_disagreement > 0.01


def test_an_image_smaller_than_the_crop_with_nan():
    pixels = noise(20, 9, 3)
    pixels[5, 5] = np.nan
    verification = tiler.verify(model(conv(x)), pixels)
    assert verification.windows == 9
    assert_agrees(verification, ("y0", "eager"), ("y0", "onnxruntime"))


@pytest.mark.parametrize("options", [{"blend": "gaussian", "window": 32}, {"blend": "crop", "halo": 2, "core": 32}])
def test_the_cost_of_blending(options):
    verification = tiler.verify(model(squeeze_excite(conv(x))), PIXELS[..., :3], **options)
    assert verification.windows > 4
    assert [one.largest_error > 1e-4 for one in verification.comparisons] == [True, True]


def test_a_model_of_one_size_is_compared_on_one_window():
    verification = tiler.verify(model(image(4, size=(16, 16)) + noise(1, 4, 16, 16)), PIXELS, blend="gaussian")
    assert_agrees(verification, ("y0", "eager"), ("y0", "onnxruntime"))
    assert "16 px alone" in str(verification)


def test_a_framework_that_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    verification = tiler.verify(model(conv(x)), PIXELS[..., :3])
    assert_agrees(verification, ("y0", "eager"))
    assert "onnxruntime is not installed" in str(verification)
