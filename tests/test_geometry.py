"""Borders, cores and halos, with each model both as a graph and as a function."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import ndimage

import tiler
from tests.graphs import box, conv, conv_transpose, image, model, noise, pad, pool, resize, resize_like, unet
from tests.oracle import assert_close, assert_matches_onnxruntime, assert_same_bytes, onnxruntime_maps
from tiler.errors import GeometryError

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.fixture(params=["graph", "function"])
def either(request):
    def load(output, **declared):
        proto = model(output)
        if request.param == "graph":
            return tiler.load(proto)
        return tiler.load(lambda pixels: onnxruntime_maps(proto, pixels)[0], **declared)

    return load


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.rint(noise(*shape) * 8) + 0


def test_the_last_rows_and_columns_are_written(either):
    pixels = noise(600, 600, 3)
    assert_same_bytes(tiler.run(either(image(3).Identity(), halo=0), pixels, core=512), pixels)


@pytest.mark.parametrize(
    ("shape", "core", "side", "tiles"),
    [((56, 67, 4), 128, 9, 1), ((1, 1, 4), 128, 9, 1), ((100, 100, 1), 10, 41, 100), ((97, 97, 1), 96, 9, 4)],
)
def test_box_sums(either, shape, core, side, tiles):
    pixels = whole_numbers(*shape)
    report = tiler.plan(either(box(image(shape[2]), side)), pixels, core=core, halo=side // 2).run()
    np.testing.assert_array_equal(report.output, ndimage.correlate(pixels, np.ones((side, side, 1)), mode="constant"))
    assert report.stats.tiles == tiles


def test_a_halo_along_one_axis(either):
    loaded, pixels = either(conv(image(4), 7, (1, 5))), noise(30, 40, 4)
    report = tiler.plan(loaded, pixels, core=10, halo=(0, 2)).run()
    assert_close(report.output, tiler.eager(loaded, pixels))
    assert (report.output.shape, report.stats.max_read_shape) == ((30, 40, 7), (10, 14, 4))


def test_an_output_without_channels(either):
    pixels = whole_numbers(30, 40, 4)
    result = tiler.run(either(image(4).ReduceSum([1], keepdims=0), halo=0), pixels, core=16)
    np.testing.assert_array_equal(result, pixels.sum(axis=2))


def test_a_core_off_the_grid_is_refused(either):
    with pytest.raises(GeometryError, match=r"core=5 .* Pass 4 or 6"):
        tiler.run(either(resize(pool(image(1), "Average"), 2), halo=0, alignment=2), noise(20, 20, 1), core=5)


def test_an_odd_size_is_padded_once_then_cropped(either):
    output = conv(image(3).SpaceToDepth(blocksize=2, channels=12), 48, 1).DepthToSpace(blocksize=4)
    pixels = noise(337, 543, 3)
    (padded,) = onnxruntime_maps(model(output), np.pad(pixels, [(0, 1), (0, 1), (0, 0)], "reflect"))
    assert_close(tiler.run(either(output, halo=0, alignment=2), pixels, core=128), padded[:674, :1086])


@pytest.mark.parametrize("size", [(50, 80), (1, 1), (3, 17)])
def test_a_unet_takes_any_size(either, size):
    output, pixels = unet(image(3), 4), noise(*size, 3)
    padded = np.pad(pixels, [(0, -size[0] % 16), (0, -size[1] % 16), (0, 0)], "reflect")
    expected = onnxruntime_maps(model(output), padded)[0][: size[0], : size[1]]
    assert_close(tiler.run(either(output, halo=64, alignment=16), pixels, core=32), expected)


def test_a_border_that_the_model_adds_is_not_cropped():
    assert tiler.run(model(unet(pad(image(1), 2, 2, 2, 2))), noise(9, 10, 1)).shape == (13, 14, 8)


def test_a_halo_holds_real_pixels(either):
    loaded = either(image(1).Conv(np.ones((1, 1, 1, 3)), pads=[0, 1, 0, 1]))
    result = tiler.run(loaded, np.arange(8, dtype=np.float32)[None], core=4, halo=1)
    assert result.ravel().tolist() == [1, 3, 6, 9, 12, 15, 18, 13]


def test_each_layer_pads_at_the_true_border(either):
    assert tiler.run(either(box(box(image(1), 3), 3)), np.ones((8, 8), np.float32), core=4, halo=2)[0, 0] == 25


def test_an_odd_halo_at_stride_two(either):
    loaded, pixels = either(conv(image(2), kernel=7, stride=2)), noise(41, 46, 2)
    assert_close(tiler.run(loaded, pixels, core=8, halo=5), tiler.eager(loaded, pixels))


def test_the_published_window_counts(either):
    loaded = either(conv(conv(conv(image(1)), stride=2)))
    stats = tiler.plan(loaded, np.zeros((768, 1024, 1), np.float32), core=96, halo=4).run().stats
    assert (stats.tiles, stats.read_pixels, stats.max_read_shape) == (88, 909_696, (104, 104, 1))


def test_a_halo_below_the_models_is_refused():
    with pytest.raises(GeometryError, match=r"halo=3 is too small: Conv node .* Pass halo=4"):
        tiler.run(model(box(image(1), 9)), noise(20, 20, 1), halo=3)


x = image(1)


@pytest.mark.parametrize(
    ("output", "halo", "stride", "alignment", "offset"),
    [
        ((box(x, 9) - 100).Relu(), 4, 1, 1, 0),  # ignores a unit impulse
        (conv(conv(conv(x), stride=2)), 4, 2, 2, Fraction(-1, 2)),
        (pool(x, kernel=4, stride=4), 0, 4, 4, 0),
        (conv(x, kernel=5, pads=0), 2, 1, 1, 2),
        (conv(x, dilation=6), 6, 1, 1, 0),
        (conv_transpose(x, kernel=4, stride=4), 0, Fraction(1, 4), 1, 0),
        (resize(x, 1.5), 0, Fraction(2, 3), 2, 0),
        (conv(x, stride=2, auto_pad="SAME_UPPER"), 1, 2, 2, Fraction(1, 2)),  # odd sizes are padded at the start too
        (conv(pad(x, 1, 1, 1, 1, "reflect"), pads=0), 1, 1, 1, 0),
    ],
)
def test_derived_geometry(output, halo, stride, alignment, offset):
    geometry = tiler.load(model(output)).geometry
    assert [geometry.halo, geometry.stride, geometry.alignment, geometry.offset] == [
        (value, value) for value in (halo, stride, alignment, offset)
    ]


@pytest.mark.parametrize("size", [(23, 29), (101, 7), (257, 259)])
def test_resizing_to_a_skip_connection_keeps_the_grid_at_odd_sizes(size):
    proto = model(conv(resize_like(pool(pool(x)), x, "linear") + x))
    assert_matches_onnxruntime(proto, (*size, 1))
    geometry = tiler.plan(proto, noise(*size, 1), core=4).geometry
    assert (geometry.stride, geometry.alignment) == ((1, 1), (4, 4))


def test_a_declared_size_is_ignored():
    assert_matches_onnxruntime(model(unet(image(3, size=(256, 256)))), (36, 52, 3))


def _resized_back(x, size, coordinates="half_pixel"):
    half = conv(x, stride=2)
    if size is None:
        return resize_like(half, x, "linear", coordinates)
    return half.Resize(None, None, [1, 1, size, size], mode="linear", coordinate_transformation_mode=coordinates)


SIZE_BOUND = {  # the declared size, the model with that size or None, and the size that 21x30 is padded to
    "whole factor": (16, _resized_back, (22, 30)),
    "skip connection": (17, lambda x, size: _resized_back(x, size, "align_corners"), (21, 31)),
    "cut to the image": (16, lambda x, size: resize(pool(x), 2).Slice([0, 0], [size or 2**62] * 2, [2, 3]), (22, 30)),
    "centre crop": (
        16,
        lambda x, size: x.Slice([2, 2], [(size or 0) - 2] * 2, [2, 3]) + conv(x, 1, 5, pads=0),
        (21, 30),
    ),
    "image pooling": (
        16,
        lambda x, size: x + x.GlobalMaxPool().Expand([1, 1, size, size] if size else x.Shape()),
        (21, 30),
    ),
}


@pytest.mark.parametrize("name", SIZE_BOUND)
def test_constants_that_were_worked_out_for_the_declared_size(name):
    size, network, (rows, columns) = SIZE_BOUND[name]
    pixels = noise(21, 30, 1)
    padded = np.pad(pixels, [(0, rows - 21), (0, columns - 30), (0, 0)], "reflect")
    plan = tiler.plan(model(network(image(1, size=(size, size)), size)), pixels, core=8, executor="native")
    assert plan.padded_size == (rows, columns)
    assert_close(plan.run().output, onnxruntime_maps(model(network(x, None)), padded)[0][:21, :30])


def test_an_image_smaller_than_an_unpadded_kernel_is_refused():
    with pytest.raises(GeometryError, match="no output for 3x20"):
        tiler.run(model(conv(x, kernel=5, pads=0)), noise(3, 20, 1))
