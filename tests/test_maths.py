"""The vector maths functions against float64, value by value, over all of float32."""

import math

import numpy as np
import pytest
from scipy import special

import tiler
from tests.graphs import conv, image, model, op, pool

pytestmark = pytest.mark.usefixtures("kernels")
TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
MAGNITUDES = np.concatenate([np.geomspace(1e-44, 3e38, 4000), np.linspace(0, 10, 4001), np.linspace(10, 110, 4001)])
POINTS = np.concatenate([MAGNITUDES, -MAGNITUDES, [HUGE, -HUGE, np.inf, -np.inf, np.nan]]).astype(np.float32)


def softplus(x):
    return np.logaddexp(0, x)


# The reference, and the absolute error that is allowed beside a relative one of 1e-6.
FUNCTIONS = {
    "Exp": (np.exp, 2 * TINY),
    "Log": (np.log, 0),
    "Sqrt": (np.sqrt, 0),
    "Sigmoid": (special.expit, 2 * TINY),
    "Tanh": (np.tanh, TINY),
    "Erf": (special.erf, TINY),
    "Softplus": (softplus, 2 * TINY),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), TINY),
    "Mish": (lambda x: x * np.tanh(softplus(x)), 1e-35),
    "Gelu": (lambda x: x * special.ndtr(x), 3e-7),
    "HardSwish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), 3e-7),
    "Softsign": (lambda x: x / (1 + np.abs(x)), 0),
    "Relu": (lambda x: np.maximum(x, 0), 0),
    "Sign": (np.sign, 0),
    "Round": (np.rint, 0),
    "Floor": (np.floor, 0),
    "Ceil": (np.ceil, 0),
}


def assert_accurate(y, reference, absolute):
    with np.errstate(all="ignore"):
        expected = reference(POINTS.astype(np.float64))
        expected = np.where(np.isinf(expected.astype(np.float32)), expected * np.inf, expected)
    actual = tiler.eager(model(y), POINTS.reshape(1, -1, 1)).ravel()
    wrong = ~np.isclose(actual, expected, rtol=1e-6, atol=absolute, equal_nan=True)
    assert not wrong.any(), f"at {POINTS[wrong]}: {actual[wrong]}, and not {expected[wrong]}"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    assert_accurate(op(name, image(1)), *FUNCTIONS[name])


def test_silu():
    x = image(1)
    assert_accurate(x * x.Sigmoid(), lambda x: x * special.expit(x), 1e-35)


def test_gelu_by_tanh():
    def reference(x):
        return x * special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))

    assert_accurate(image(1).Gelu(approximate="tanh"), reference, 1e-7)


def test_power():
    assert_accurate(image(1).Pow(1.25), lambda x: x**1.25, TINY)


@pytest.mark.parametrize(("name", "reference"), [("Softmax", special.softmax), ("LogSoftmax", special.log_softmax)])
def test_softmax_of_extreme_scores(name, reference):
    scores = np.float32([[[1e30, 0, -1e30], [1000, 1001, 999], [-1000, -1001, -999], [0, -np.inf, 1], [0, np.nan, 1]]])
    actual = tiler.eager(model(op(name, image(3), axis=1)), scores)
    np.testing.assert_allclose(actual, reference(scores.astype(np.float64), axis=2), rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("bands", "kernel", "stride"), [(3, 3, 1), (16, 3, 1), (16, 5, 1), (16, 7, 1), (32, 3, 2)])
def test_a_bad_pixel_spoils_only_the_outputs_that_see_it(value, bands, kernel, stride):
    pixels = np.ones((24, 24, bands), np.float32)
    pixels[11, 12, 1] = value
    spoilt = ~np.isfinite(tiler.run(model(conv(image(bands), 4, kernel, stride)), pixels, core=6))
    rows, columns = (np.abs(np.arange(0, 24, stride) - at) <= kernel // 2 for at in (11, 12))
    assert (spoilt == np.outer(rows, columns)[..., None]).all()


def test_max_pool_keeps_nan():
    pixels = np.float32([[np.nan, 1, 1, 2], [3, 0, 5, np.nan]])
    assert np.isnan(tiler.eager(model(pool(image(1))), pixels)).all()
