"""Paired products, which only `quality="high"` uses, also on weights and pixels that are far from uniform."""

import numpy as np
import pytest

import tiler
from tests.children import output_of, start
from tests.graphs import concat, conv, image, model, noise
from tests.operation_cases import compile_models, kernel_names
from tests.oracle import TOLERANCE, assert_close, assert_same_bytes, core_near
from tests.targets import use_target
from tiler.models.native.target import TARGETS

BANDS = 256
WEIGHTS, PIXELS = noise(BANDS, BANDS), noise(9, 20, BANDS)
UNEVEN = (10 ** np.linspace(-6, 6, BANDS)).astype(np.float32)
HALF = np.arange(BANDS) < BANDS // 2
DENSE = {
    "normal": (WEIGHTS, PIXELS),
    "all positive": (np.abs(WEIGHTS), np.abs(PIXELS) + 3),
    "positive pixels": (WEIGHTS, np.maximum(PIXELS, 0)),
    "uneven bands": (WEIGHTS, PIXELS * UNEVEN),
    "uneven bands that the weights make up for": (WEIGHTS / UNEVEN, PIXELS * UNEVEN),
    "uneven weights": (WEIGHTS * UNEVEN, PIXELS),
    "uneven pixels": (WEIGHTS, PIXELS * 10 ** np.linspace(-25, 30, 20, dtype=np.float32)[:, None]),
    "one band stands out": (WEIGHTS, PIXELS * np.where(np.arange(BANDS) == 3, 1e5, 1)),
    "a pair stands out": (WEIGHTS, PIXELS * np.where(np.isin(np.arange(BANDS), [3, 4]), 1e5, 1)),
    "heavy tails": (WEIGHTS, PIXELS**5),
    "large bands without weights": (WEIGHTS * HALF, PIXELS * np.where(HALF, 1, 1e36)),
    "large weights without bands": (WEIGHTS * np.where(HALF, 1, 1e9), PIXELS * HALF),
}
SPARSE = {
    "identity": np.eye(BANDS),
    "two branches": WEIGHTS * np.equal.outer(HALF, HALF),
    "one output ignores half": np.vstack([WEIGHTS[0] * HALF, WEIGHTS[1:]]),
    "zeros": WEIGHTS * 0,
}


WIDE = conv(image(3), 250).Relu()
LAYERS = {
    "3x3": conv(WIDE, 157).Relu(),
    "3x3 stride 2": conv(WIDE, 128, 3, 2),
    "5x5 dilated": conv(WIDE, 96, 5, dilation=2),
    "1x1 of parts with a residual": (conv(concat(WIDE, WIDE.Abs() + 1), 250, 1) + WIDE).Relu(),
    "1x1 stride 2": conv(WIDE, 256, 1, 2),
    "2x2 stride 2": conv(WIDE, 256, 2, 2, pads=0),
}


def times(x, weights):
    return x.Conv(weights[:, :, None, None].astype(np.float32))


def product(weights):
    """Behind a layer that changes nothing, since the image's own bands are never paired."""
    return model(times(times(image(BANDS), np.eye(BANDS)), weights))


def is_paired(proto, quality="high"):
    return any(name.endswith(":paired") for name in kernel_names(proto, TARGETS["zen5"], quality))


def check_layer(name):
    proto, pixels = model(LAYERS[name]), noise(12, 41, 3)
    assert is_paired(proto) and not is_paired(proto, "lossless")
    high, lossless = tiler.load(proto, quality="high"), tiler.run(proto, pixels)
    for core in (None, core_near(high, 5, 7)):
        assert np.abs(tiler.run(high, pixels, core=core) - lossless).max() < 5e-5 * np.abs(lossless).max(), name


@pytest.fixture
def zen5(monkeypatch):
    use_target("zen5", monkeypatch)


def test_each_kind_of_layer_between_guards(zen5):
    compile_models(map(model, LAYERS.values()), ("lossless", "high"))
    code = "from tests.test_pairing import *; from tests import guards; guards.install()"
    output_of(start(f"{code}; list(map(check_layer, LAYERS))"))


@pytest.mark.parametrize("quality", ["lossless", "high"])
@pytest.mark.parametrize("fill", [-9999, 9.97e36])
def test_a_band_of_fill_values_costs_an_output_that_ignores_it_nothing(quality, fill, zen5):
    weights, pixels = WEIGHTS / 16, PIXELS.copy()
    weights[0, 48:50], pixels[..., 48:50] = 0, fill
    result = tiler.run(model(times(image(BANDS).Abs(), weights).Tanh()), pixels, quality=quality)
    assert_close(result[..., 0], np.tanh(np.abs(pixels, dtype=float) @ weights[0]))


def errors(weights, pixels):
    weights, pixels = weights.astype(np.float32), pixels.astype(np.float32)
    assert is_paired(product(weights))
    exact = pixels.astype(float) @ weights.T.astype(float)
    return np.abs(tiler.run(product(weights), pixels, quality="high") - exact), np.abs(exact)


@pytest.mark.parametrize("name", DENSE)
def test_each_pixel_is_accurate_for_its_own_largest_output(name, zen5):
    error, size = errors(*DENSE[name])
    assert (error.max(axis=2) <= TOLERANCE / 2 * size.max(axis=2)).all()


def test_a_small_output_is_as_accurate_as_a_large_one(zen5):
    error, size = errors(WEIGHTS * UNEVEN[:, None], PIXELS)
    assert (error.max(axis=(0, 1)) <= TOLERANCE / 2 * size.max(axis=(0, 1))).all()


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_weights_are_not_paired(name):
    assert not is_paired(product(SPARSE[name]))


def test_zeros_stay_zeros_and_nan_stays_in_its_pixel(zen5):
    weights, pixels = WEIGHTS * HALF[:, None], PIXELS.copy()
    clean = tiler.run(product(weights), pixels, quality="high")
    pixels[2, 3], pixels[4, 5, 77] = 0, np.nan
    clean[2, 3], clean[4, 5] = 0, np.nan
    assert_same_bytes(tiler.run(product(weights), pixels, quality="high") + 0, clean + 0)
    assert not clean[0, :, ~HALF].any()
