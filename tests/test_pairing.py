"""Paired products must be as safe as plain ones, also on weights and pixels that are far from uniform."""

import numpy as np
import pytest

import tiler
from tests.graphs import image, model, noise
from tests.operation_cases import CASES, kernel_names
from tests.oracle import TOLERANCE, assert_matches_onnxruntime, assert_same_bytes
from tiler.models.native.target import TARGETS, runnable_targets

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
    "large bands without weights": (WEIGHTS * HALF, PIXELS * np.where(HALF, 1, 1e9)),
    "large weights without bands": (WEIGHTS * np.where(HALF, 1, 1e9), PIXELS * HALF),
}
SPARSE = {
    "identity": np.eye(BANDS),
    "two branches": WEIGHTS * np.equal.outer(HALF, HALF),
    "one output ignores half": np.vstack([WEIGHTS[0] * HALF, WEIGHTS[1:]]),
    "zeros": WEIGHTS * 0,
}


def product(weights):
    return model(image(BANDS).Conv(weights[:, :, None, None].astype(np.float32)))


def is_paired(proto):
    return any(name.endswith(":paired") for name in kernel_names(proto, TARGETS["zen5"]))


@pytest.fixture
def zen5(monkeypatch):
    if "zen5" not in runnable_targets():
        pytest.skip("this CPU has no AVX-512")
    monkeypatch.setenv("TILER_TARGET", "zen5")


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("paired")])
def test_each_kind_of_layer(name, zen5):
    assert is_paired(CASES[name].proto)
    assert_matches_onnxruntime(CASES[name].proto, CASES[name].shape)


def errors(weights, pixels):
    weights, pixels = weights.astype(np.float32), pixels.astype(np.float32)
    assert is_paired(product(weights))
    exact = pixels.astype(float) @ weights.T.astype(float)
    return np.abs(tiler.run(product(weights), pixels) - exact), np.abs(exact)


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
    clean = tiler.run(product(weights), pixels)
    pixels[2, 3], pixels[4, 5, 77] = 0, np.nan
    clean[2, 3], clean[4, 5] = 0, np.nan
    assert_same_bytes(tiler.run(product(weights), pixels) + 0, clean + 0)
    assert not clean[0, :, ~HALF].any()
