"""`nodata`, `fill`, `mask` and `region`, and skipping what they exclude."""

import math
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

import tiler
from tests.graphs import box, conv, conv_transpose, image, model, noise, pool

BOX3 = model(box(image(1), 3))


def ones_with(value):
    pixels = np.ones((192, 192, 1), np.float32)
    pixels[95, 95] = value
    return pixels


def test_undeclared_nan_spreads_and_is_never_class_0():
    assert np.isnan(tiler.run(BOX3, ones_with(np.nan), core=96)).sum() == 9
    labels = tiler.run(BOX3, ones_with(np.nan), core=96, output="labels")
    assert dict(zip(*np.unique(labels, return_counts=True), strict=True)) == {1: 192 * 192 - 9, 255: 9}


@pytest.mark.parametrize("value", [-9999, np.nan])
def test_declared_nodata_never_reaches_the_model(value):
    result = tiler.run(BOX3, ones_with(value), core=96, nodata=value)[..., 0]
    assert np.isnan(result).sum() == 1
    assert_array_equal(result[94:97, 94:97], [[8, 8, 8], [8, np.nan, 8], [8, 8, 8]])


@pytest.mark.parametrize(
    ("options", "neighbour"), [({"fill": 5}, 13), ({"mean": 3}, -16), ({"fill": 1, "mean": 3}, -18)]
)
def test_fill_comes_before_mean_and_defaults_to_it(options, neighbour):
    assert tiler.run(BOX3, ones_with(-9999), nodata=-9999, **options)[95, 94, 0] == neighbour


def test_a_pixel_is_missing_only_if_all_its_used_bands_are():
    pixels = np.full((4, 4, 3), 7.0)
    pixels[0, 0], pixels[1, 1, 0], pixels[2, 2, :2] = -1.7e308, -1.7e308, -1.7e308
    network = model(image(2).Relu())
    result = tiler.run(network, pixels, nodata=-1.7e308, bands=[0, 1])
    assert_array_equal(result[range(4), range(4)], [[np.nan] * 2, [0, 7], [np.nan] * 2, [7, 7]])


def test_nodata_is_compared_before_float32_rounds_it():
    pixels = np.array([[2**31 - 1, 2**31 - 2]], np.int32)
    assert_array_equal(np.isnan(tiler.run(model(image(1).Relu()), pixels, nodata=2**31 - 1)).ravel(), [True, False])


def test_alpha_is_a_mask_only_when_the_model_does_not_take_it():
    pixels = np.full((4, 4, 2), 9, np.float32)
    pixels[1, 1, 1] = 0
    raster = replace(tiler.open(pixels), alpha_band=1)
    assert_array_equal(tiler.run(lambda x: x, raster, halo=0), pixels)
    result = tiler.run(BOX3, raster, bands=[0])[..., 0]
    assert np.isnan(result[1, 1]) and result[2, 2] == 72


def test_integer_results_keep_every_code_and_get_a_mask():
    pixels = np.array([[0, 255, 7]], np.uint8)
    result = tiler.run(lambda x: x, pixels, halo=0, nodata=7)
    assert result[..., 0].tolist() == [[0, 255, None]]


def test_quantised_results_mask_nodata_and_nan():
    pixels = np.array([[0, 1, -9, np.nan]], np.float32)
    result = tiler.run(lambda x: x, pixels, halo=0, nodata=-9, dtype="uint8", value_range=(0, 1))
    assert result[..., 0].tolist() == [[0, 255, None, None]]


def strided(x):
    return ndimage.uniform_filter(x.astype(np.float64), (3, 3, 1))[::2, ::2].round(4)


def networks():
    x = conv(image(2), 4)
    return {
        "same": (model(x), {}),
        "unpadded": (model(conv(x, 3, kernel=5, pads=0)), {}),
        "strided": (model(conv(conv(x, stride=2), stride=2)), {}),
        "u-net": (model(conv_transpose(conv(pool(x))) + x), {}),
        "upscaler": (model(conv_transpose(x, 2, 3, 3)), {}),
        "two heads": (model(x, pool(x, kernel=4, stride=4)), {}),
        "statistics": (model(x * x.GlobalMaxPool()), {}),
        "windows": (model(pool(x).Sin()), {}),
        "function": (strided, {"halo": 1}),
    }


NETWORKS = {name: (network, options) for name, (network, options) in networks().items()}
PIXELS = noise(150, 171, 2)


def centres(geometry, count):
    return np.array([math.floor(geometry.offset + (index + 0.5) * geometry.stride) for index in range(count)])


def spans(size):
    return st.tuples(st.integers(0, size - 12), st.integers(12, size)).map(lambda pair: (pair[0], min(sum(pair), size)))


@pytest.mark.parametrize("name", NETWORKS)
@settings(max_examples=12)
@given(
    region=st.none() | st.tuples(spans(150), spans(171)),
    mask_shape=st.none() | st.tuples(st.sampled_from([1, 3, 7, 150, 400]), st.sampled_from([2, 5, 171, 300])),
    has_nodata=st.booleans(),
    core=st.sampled_from([None, 16, 44]),
    chunks=st.sampled_from([None, 5, 16]),
)
def test_a_part_equals_that_part_of_the_whole(name, region, mask_shape, has_nodata, core, chunks):
    network, options = NETWORKS[name]
    loaded, pixels = tiler.load(network, **options), PIXELS.copy()
    missing = np.zeros(PIXELS.shape[:2], bool)
    missing[20:110, :90] = has_nodata
    pixels[missing] = 0
    whole = tiler.plan(loaded, pixels)
    results = whole.run().output
    mask = mask_shape and noise(*mask_shape) > 0.3
    expected = {}
    for head in whole.heads:
        values = (results[head.name] if len(whole.heads) > 1 else results).copy()
        rows, columns = (centres(head.geometry[axis], values.shape[axis]) for axis in (0, 1))
        values[missing[np.ix_(rows.clip(0, 149), columns.clip(0, 170))]] = np.nan
        if mask_shape:
            at = [
                [float((g.offset + (i + 0.5) * g.stride) * m / n + 1e-9) for i in range(c)]
                for g, m, n, c in zip(head.geometry, mask_shape, PIXELS.shape, values.shape, strict=False)
            ]
            values[
                ~mask[
                    np.ix_(
                        *(np.clip(np.floor(one).astype(int), 0, m - 1) for one, m in zip(at, mask_shape, strict=True))
                    )
                ]
            ] = np.nan
        if region:
            values = values[
                np.ix_(
                    *((start <= one) & (one < stop) for one, (start, stop) in zip((rows, columns), region, strict=True))
                )
            ]
        expected[head.name] = values
    pixels[missing] = -9
    out = {
        head: zarr.create_array({}, shape=values.shape, chunks=(chunks, chunks, 4), dtype=values.dtype, fill_value=77)
        if chunks
        else np.full_like(values, 77)
        for head, values in expected.items()
    }
    tiler.run(loaded, pixels, out, region=region, mask=mask, nodata=-9 if has_nodata else None, core=core, threads=3)
    for head, values in expected.items():
        assert_array_equal(out[head][...], values)


def test_a_region_has_its_true_context_in_eager_too():
    part = tiler.eager(lambda x: x - x.mean(), PIXELS, region=np.s_[100:, 30:40])
    assert_array_equal(part, (PIXELS - PIXELS.mean())[100:, 30:40])


def test_a_small_region_reads_little():
    stats = tiler.plan(BOX3, np.ones((900, 900), np.float32), region=((100, 110), (200, 220))).run().stats
    assert stats.read_pixels == 12 * 22


@pytest.mark.parametrize("core", [None, 64])
@pytest.mark.parametrize("excluded_by", ["mask", "nodata"])
def test_what_is_excluded_is_not_computed(core, excluded_by):
    rows, columns = np.ogrid[:1500, :1500]
    kept = np.hypot(rows - 700, columns - 900) < 268  # a tenth
    options = {"mask": kept} if excluded_by == "mask" else {"nodata": 0}
    report = tiler.plan(BOX3, kept.astype(np.float32), core=core, **options).run()
    assert_array_equal(~np.isnan(report.output[..., 0]), kept)
    assert report.stats.compute_amplification < 0.17


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": ((0, 10), (5, 5))}, "not a part of the 192x192"),
        ({"region": np.s_[:300, :]}, "not a part"),
        ({"region": np.s_[::2, :]}, "not a part"),
        ({"region": (0, 0, 10, 10)}, "first row, end row"),
        ({"mask": np.ones((4, 4, 3))}, "one band"),
        ({"mask": "absent.npy"}, "mask= cannot be used.*absent.npy"),
        ({"fill": [1, 2]}, "each of the 1 bands"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.run(BOX3, ones_with(1), **options)


def test_the_mask_is_never_overwritten(tmp_path):
    np.save(tmp_path / "mask.npy", np.ones((4, 4)))
    with pytest.raises(tiler.TilerError, match=r"mask\.npy"):
        tiler.run(BOX3, ones_with(1), tmp_path / "mask.npy", mask=tmp_path / "mask.npy", overwrite=True)
