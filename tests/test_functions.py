"""Functions as models: their geometry is declared or probed, and every window's result is checked."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import tiler
from tests.graphs import noise
from tests.oracle import assert_same_bytes
from tiler.errors import GeometryError, ModelError

PIXELS = noise(45, 58, 3)


def dilate(pixels, reach=1):
    return ndimage.maximum_filter(pixels, (2 * reach + 1, 2 * reach + 1, 1), mode="constant")


def enlarge(pixels, factor):
    return pixels.repeat(factor, 0).repeat(factor, 1)


def pool(pixels, side):
    """Drops what is left over."""
    rows, columns = (length // side for length in pixels.shape[:2])
    return pixels[: rows * side, : columns * side].reshape(rows, side, columns, side, -1).max(axis=(1, 3))


@given(
    st.tuples(st.integers(16, 70), st.integers(16, 70)),
    st.integers(0, 3),
    st.sampled_from(["same", "valid", "full"]),
    st.sampled_from([1, 2, 3, 5, 7]),
    st.sampled_from([pool, lambda pixels, step: pixels[::step, ::step]]),
    st.integers(1, 3),
    st.integers(1, 9),
    st.integers(1, 3),
)
def test_tiled_equals_the_function(size, reach, border, step, shrink, factor, cores, threads):
    def function(pixels):
        filtered = dilate(np.pad(pixels, [(reach, reach)] * 2 + [(0, 0)]) if border == "full" else pixels, reach)
        filtered = filtered[reach : -reach or None, reach : -reach or None] if border == "valid" else filtered
        return enlarge(shrink(filtered, step), factor)

    pixels = noise(*size, 2)
    plan = tiler.plan(function, pixels, halo=reach + step, alignment=step, core=cores * step, threads=threads)
    report = plan.run()
    assert_same_bytes(report.output, function(pixels))
    assert {**vars(plan.stats), "seconds": 0} == {**vars(report.stats), "seconds": 0}


@pytest.mark.parametrize("stride", [None, 1 / 3, Fraction(1, 3)])
def test_an_upscaler(stride):
    plan = tiler.plan(lambda x: enlarge(dilate(x), 3), PIXELS, halo=1, stride=stride, core=7)
    assert plan.geometry.stride == (Fraction(1, 3),) * 2
    assert_same_bytes(plan.run().output, enlarge(dilate(PIXELS), 3))


@pytest.mark.parametrize("step", [2, 3, 5, 7, 14, 16, 32])
@pytest.mark.parametrize("shrink", [pool, lambda pixels, step: pixels[::step, ::step]], ids=["floor", "ceil"])
def test_the_stride_is_read_off_probes(step, shrink):
    pixels = noise(200, 215, 1)
    assert_same_bytes(tiler.run(lambda x: shrink(x, step), pixels, halo=0, core=2 * step), shrink(pixels, step))


@pytest.mark.parametrize("step", [20, 64])
def test_a_stride_that_the_probes_miss_is_asked_for(step):
    pixels = noise(200, 215, 1)
    with pytest.raises(tiler.TilerError, match="stride"):
        tiler.run(lambda x: pool(x, step), pixels, halo=0)
    assert_same_bytes(tiler.run(lambda x: pool(x, step), pixels, halo=0, stride=step, core=step), pool(pixels, step))


def test_a_stride_for_each_axis():
    assert_same_bytes(tiler.run(lambda x: x[::2].repeat(2, 1), PIXELS, halo=0, core=8), PIXELS[::2].repeat(2, 1))


def test_an_unpadded_filter_has_an_offset():
    plan = tiler.plan(lambda x: dilate(x, 2)[2:-2, 2:-2], PIXELS, halo=2, core=10)
    assert plan.geometry.offset == (2, 2)
    assert_same_bytes(plan.run().output, dilate(PIXELS, 2)[2:-2, 2:-2])


@pytest.mark.parametrize("layout", ["HWC", "NHWC", "CHW", "NCHW"])
@pytest.mark.parametrize("keepdims", [False, True])
def test_layouts(layout, keepdims):
    def function(tensor):
        assert (tensor.ndim, tensor.shape[layout.index("C")]) == (len(layout), 3)
        return tensor.max(axis=layout.index("C"), keepdims=keepdims)

    assert_same_bytes(tiler.run(function, PIXELS, halo=0, layout=layout, core=16), PIXELS.max(2, keepdims=keepdims))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float64", "bool"])
def test_dtypes_pass_through(dtype):
    pixels = np.abs(PIXELS * 9).astype(dtype)
    assert_same_bytes(tiler.run(lambda x: x, pixels, halo=0, core=16), pixels)


def test_several_results_at_different_strides():
    result = tiler.run(lambda x: {"fine": dilate(x), "coarse": pool(x, 4)}, PIXELS, halo=1, core=8)
    assert_same_bytes(result["fine"], dilate(PIXELS))
    assert_same_bytes(result["coarse"], pool(PIXELS, 4))


def test_a_function_may_overwrite_its_window():
    pixels = PIXELS.copy()
    assert_same_bytes(tiler.run(lambda x: np.negative(x, out=x), pixels, halo=2, core=8), -PIXELS)
    assert_same_bytes(pixels, PIXELS)


def test_a_size_that_it_cannot_take_is_mirrored_out():
    def strict(pixels):
        return pixels - enlarge(pool(pixels, 8), 8)

    expected = strict(np.pad(PIXELS, [(0, 3), (0, 6), (0, 0)], "reflect"))[:45, :58]
    assert_same_bytes(tiler.run(strict, PIXELS, halo=0, alignment=8, core=16), expected)
    assert_same_bytes(tiler.eager(strict, PIXELS, alignment=8), expected)


def test_eager_needs_no_halo():
    assert_same_bytes(tiler.eager(lambda x: x - x.min(), PIXELS), PIXELS - PIXELS.min())


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (dilate, {}, GeometryError, "Pass halo="),
        (tiler.load(dilate, halo=3), {"halo": 2}, GeometryError, "loaded with halo=3"),
        (lambda x: x[::2, ::2], {"halo": 0, "stride": 4}, GeometryError, "have stride 2"),
        (lambda x: x[3:-3, 3:-3], {"halo": 1}, GeometryError, "Pass halo=3"),
        (lambda x: x.mean(axis=(0, 1)), {"halo": 0}, ModelError, "not a map"),
        (lambda x: x[:4, :4], {"halo": 0}, ModelError, "does not grow"),
        (lambda x: None, {"halo": 0}, ModelError, "Return an array"),
        (lambda x: x * 1j, {"halo": 0}, ModelError, "not real numbers"),
        (lambda x: x[1:] if len(x) == 13 else x, {"halo": 0, "check": False}, ModelError, r"window \[32:45, 0:16\]"),
    ],
)
def test_refusals(function, options, error, message):
    with pytest.raises(error, match=message):
        tiler.run(function, PIXELS, core=16, threads=1, **options)


@pytest.mark.parametrize("classes", [1, 5])
def test_a_look_up_table_is_not_probed_with_values_that_it_lacks(classes):
    table, pixels = noise(5), np.random.default_rng(0).integers(0, classes, (45, 58, 1))
    assert_same_bytes(tiler.run(lambda x: table[x], pixels, halo=0, core=16), table[pixels])


def test_a_function_of_one_plane():
    def gradients(plane):
        return np.dstack(np.gradient(plane))

    options = {"halo": 1, "layout": "HW", "core": 16}
    assert_same_bytes(tiler.run(ndimage.laplace, PIXELS[..., 0], **options), ndimage.laplace(PIXELS[..., 0]))
    assert_same_bytes(tiler.run(gradients, PIXELS, bands=[1], **options), gradients(PIXELS[..., 1]))


@pytest.mark.parametrize("layout", ["HW", "NHW"])
def test_bands_are_not_dropped_silently(layout):
    with pytest.raises(ModelError, match="takes one band, not 3"):
        tiler.run(np.abs, PIXELS, halo=0, layout=layout)
