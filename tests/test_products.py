"""`output`, `classes`, `threshold`, `dtype` and `value_range`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import tiler
from tests.graphs import conv, image, model, noise, pool

PIXELS = noise(37, 45, 3)


def run(pixels=PIXELS, function=lambda x: x, out=None, **options):
    return tiler.run(function, pixels, out, halo=0, core=16, **options)


@pytest.mark.parametrize("channels", [2, 5, 40])
def test_several_outputs_at_once(channels):
    logits = noise(37, 45, channels) * 30
    results = run(logits, output=("logits", "probabilities", "labels", "confidence"))
    assert list(results) == ["logits", "probabilities", "labels", "confidence"]
    assert_array_equal(results["logits"], logits)
    assert_allclose(results["probabilities"], softmax(logits, axis=2), atol=3e-7)
    assert_array_equal(results["labels"], logits.argmax(2))
    assert_allclose(results["confidence"], softmax(logits, axis=2).max(2), atol=3e-7)


def test_one_channel_is_a_yes_or_no():
    logits = PIXELS[..., :1] * 100
    results = run(logits, output=["probabilities", "labels", "confidence"])
    assert_allclose(results["probabilities"], expit(logits), atol=2e-7)
    assert_array_equal(results["labels"], logits[..., 0] > 0)
    assert_allclose(results["confidence"], expit(np.abs(logits[..., 0])), atol=2e-7)
    assert_array_equal(run(logits, output="labels", threshold=30), logits[..., 0] > 30)
    assert_array_equal(run(logits, output="labels", threshold=30, returns="values"), logits[..., 0] > 30)


def test_probabilities_are_not_squashed_twice():
    network = model(conv(image(3), 4).Softmax(axis=1))
    assert_array_equal(tiler.run(network, PIXELS, output="probabilities"), tiler.run(network, PIXELS))


def test_heads_and_outputs_together_are_named_by_both(tmp_path):
    x = conv(image(3), 4)
    network = model(x, pool(x))
    names = [f"{head}.{kind}" for head in ("y0", "y1") for kind in ("labels", "logits")]
    tiler.run(network, PIXELS, {name: tmp_path / f"{name}.npy" for name in names}, output=("labels", "logits"), core=8)
    for head, expected in tiler.eager(network, PIXELS).items():
        assert_array_equal(np.load(tmp_path / f"{head}.logits.npy"), expected)
        assert_array_equal(np.load(tmp_path / f"{head}.labels.npy"), expected.argmax(2))


@pytest.mark.parametrize(
    ("classes", "values", "dtype"),
    [
        (["a", "b", "c"], [0, 1, 2], np.uint8),
        ([2, 0, 0], [2, 0, 0], np.uint8),
        ({10: "a", 20: ("b", "#ff0000"), 255: "c"}, [10, 20, 255], np.uint16),
        ([(-1, "a"), (0, "b", (1, 2, 3)), (1, "c")], [-1, 0, 1], np.int16),
    ],
)
def test_classes_give_the_label_values(classes, values, dtype):
    pixels = PIXELS.copy()
    pixels[3, 4, 1] = np.nan
    expected = np.array(values, dtype)[PIXELS.argmax(2)]
    expected[3, 4] = np.iinfo(dtype).max
    labels = run(pixels, output="labels", classes=classes)
    assert labels.dtype == dtype
    assert_array_equal(labels, expected)


@pytest.mark.parametrize("dtype", ["uint8", np.uint16])
def test_codes_on_both_sides_of_every_rounding_edge(dtype):
    top = np.iinfo(dtype).max
    edges = ((np.arange(top) + 0.5) / top).astype(np.float32)
    values = np.stack([np.nextafter(edges, -1), edges, np.nextafter(edges, 2), edges * 3 - 1]).reshape(-1, 20, 1)
    expected = np.rint(np.clip(values, 0, 1) * np.float32(top)).astype(dtype)
    assert_array_equal(tiler.run(lambda x: x, values, halo=0, dtype=dtype, value_range=(0, 1)), expected, strict=True)


def test_a_value_range_maps_values_and_never_labels_or_probabilities():
    results = run(output=("logits", "labels", "probabilities"), dtype="uint8", value_range=(-2, 2))
    assert_array_equal(results["logits"], np.rint(np.clip((PIXELS + 2) / 4, 0, 1) * 255))
    assert_array_equal(results["labels"], PIXELS.argmax(2))
    assert_allclose(results["probabilities"], softmax(PIXELS, axis=2) * 255, atol=0.501)


def test_float16():
    assert_array_equal(run(dtype="float16"), PIXELS.astype(np.float16), strict=True)


def test_nan_never_becomes_a_code():
    pixels = PIXELS.copy()
    pixels[20, 20, 0] = np.nan
    with pytest.raises(tiler.TilerError, match="NaN, which uint8 cannot hold"):
        run(pixels, dtype="uint8", output="probabilities")


def test_a_models_own_labels_are_narrowed_only_if_they_fit():
    network = model(conv(image(3), 4).ArgMax(axis=1, keepdims=0))
    labels = tiler.run(network, PIXELS, output="labels", dtype="uint8")
    assert_array_equal(labels, tiler.run(network, PIXELS).astype(np.uint8), strict=True)
    with pytest.raises(tiler.TilerError, match="labels from 300 to 300"):
        run(function=lambda x: np.full(x.shape[:2], 300), output="labels", dtype="uint8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "uint8"}, "value_range"),
        ({"dtype": "int8"}, "Pass one of"),
        ({"value_range": (0, 1)}, 'Pass dtype="uint8"'),
        ({"dtype": "uint8", "value_range": (1, 1)}, r"\(low, high\)"),
        ({"threshold": 0.5}, 'output="labels"'),
        ({"threshold": 0.5, "output": "labels"}, "gives 3"),
        ({"output": "labels", "classes": ["a", "b"]}, "2 entries.*3 classes"),
        ({"output": "labels", "classes": [("a", "reddish"), "b", "c"]}, "#0044ff"),
        ({"output": "labels", "classes": [0, 1, 255], "dtype": "uint8"}, "cannot hold"),
        ({"output": "confidence", "returns": "values"}, "needs class scores"),
        ({"output": ()}, "Pass one of"),
        ({"output": ("labels", "logits"), "out": "one.npy"}, "pass a dict"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tiler.TilerError, match=message):
        run(**options)
