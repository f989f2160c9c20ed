"""`statistics` and `sample` against NumPy on the valid samples."""

import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiler
from tests.io import writers
from tests.io.helpers import Lazy, ramp
from tiler.errors import OptionError, SourceError
from tiler.io import pixel_sample


def correlated(*shape):
    return np.random.default_rng(0).normal(size=shape).cumsum(axis=-1)


def assert_statistics(found, values):
    """`values` has NaN for what is missing."""
    values = values.reshape(-1, values.shape[-1]).astype(np.float64)
    assert_array_equal(found.count, (~np.isnan(values)).sum(axis=0))
    assert_array_equal(found.minimum, np.nanmin(values, axis=0))
    assert_array_equal(found.maximum, np.nanmax(values, axis=0))
    assert_allclose(found.mean, np.nanmean(values, axis=0), rtol=1e-9)
    assert_allclose(found.std, np.nanstd(values, axis=0), rtol=1e-9)
    assert_allclose(found.covariance, np.atleast_2d(np.cov(values[~np.isnan(values).any(axis=1)].T)), rtol=1e-9)


@pytest.mark.parametrize("shape", [(700, 900, 1), (500, 400, 3), (90, 110, 70), (1, 2, 2)])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_equals_numpy(shape, dtype):
    pixels = (correlated(*shape) * 100).astype(dtype)
    assert_statistics(tiler.open(pixels).statistics(), pixels)


def test_a_large_mean_loses_no_digits():
    small = np.round(correlated(900, 900, 2) * 64) / 64
    found = tiler.open(small + 2**30).statistics()
    assert_allclose(found.covariance, np.cov(small.reshape(-1, 2).T), rtol=1e-8)


@pytest.mark.parametrize("bands", [4, 60])
def test_nodata_nan_and_masks_are_left_out(tmp_path, bands):
    pixels, valid = correlated(130, 300, bands).astype("float32"), np.ones((130, 300), bool)
    pixels[:40], pixels[50:60, :, 1], pixels[55:70, 20:, 2], valid[65:90, 100:] = -9999, -9999, np.nan, False
    scene = tiler.open(writers.gdal(tmp_path / "a.tif", pixels, mask=valid, nodata=-9999, tiled=True))
    expected = np.where(valid[..., None] & (pixels != -9999), pixels, np.nan)
    assert_statistics(scene.statistics(), expected)
    assert_statistics(scene.statistics(bands=[3, 1]), expected[..., [3, 1]])
    whole = expected[~np.isnan(expected).any(axis=2)]
    assert_array_equal(np.sort(scene.sample(10**6), axis=0), np.sort(whole, axis=0), strict=True)


def test_alpha_masks_when_it_is_left_out(tmp_path):
    pixels = ramp(20, 30, 4, dtype="uint8")
    pixels[:5, :, 3] = 0
    scene = tiler.open(writers.gdal(tmp_path / "a.png", pixels))
    assert_statistics(scene.statistics(), pixels)
    assert_statistics(scene.statistics(bands=range(3)), pixels[5:, :, :3])


def test_an_empty_band():
    scene = tiler.open(np.dstack([ramp(4, 5), np.full((4, 5), np.nan)]))
    found = scene.statistics()
    assert_array_equal([found.count, found.minimum, found.mean], [[20, 0], [0, np.nan], [9.5, np.nan]])
    assert np.isnan(found.covariance).all()
    with pytest.raises(SourceError, match="bands="):
        scene.sample(3)
    assert scene.sample(3, bands=[0]).shape == (3, 1)


def test_planes_are_pooled():
    pixels = correlated(3, 20, 30, 2)
    scene = tiler.open(pixels, axes="THWB")
    assert_statistics(scene.statistics(), pixels)
    assert_statistics(scene.plane((1,)).statistics(), pixels[1])
    assert_array_equal(np.sort(scene.sample(1800), axis=0), np.sort(pixels.reshape(-1, 2), axis=0))


def test_each_block_is_read_once_and_threads_change_no_byte():
    lazy = Lazy(correlated(130, 20_000, 2), chunks=(100, 700, 2))
    one = tiler.open(lazy).statistics(threads=1)
    assert (lazy.touched == 1).all()
    assert all(rows.start % 100 == columns.start % 700 == 0 for rows, columns, _ in lazy.calls)
    for ours, theirs in zip(astuple(one), astuple(tiler.open(lazy).statistics(threads=3)), strict=True):
        assert ours.tobytes() == theirs.tobytes()


def test_memory_is_flat():
    scene = tiler.open(np.broadcast_to(ramp(5000, 1), (5000, 5000, 1)))
    tracemalloc.start()
    count, peak = scene.statistics(threads=2).count, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000**2
    assert peak < 16 << 20


def test_a_sample_is_seeded_uniform_and_without_repeats():
    pixels = ramp(600, 500, 1, dtype="int32")
    pixels[:300, 50:] = -1  # so that pieces differ in how many valid pixels they have
    scene = tiler.open(pixels, nodata=-1)
    drawn = scene.sample(11_000)
    assert len(np.unique(drawn)) == 11_000
    counts = np.histogram(drawn, np.arange(0, 300_001, 50_000))[0]
    expected = np.repeat([1000 / 3, 10_000 / 3], 3)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected)).all()
    assert_array_equal(drawn, scene.sample(11_000, threads=1))
    assert not np.array_equal(drawn, scene.sample(11_000, seed=1))


def test_a_sample_reads_little_of_a_large_scene(monkeypatch):
    monkeypatch.setattr(pixel_sample, "POOL_BYTES", 1 << 20)
    lazy = Lazy(np.broadcast_to(ramp(4096, 1, 1), (4096, 2048, 1)), chunks=(128, 128, 1))
    drawn = tiler.open(lazy).sample(1000, threads=2)
    assert len(lazy.calls) <= pixel_sample.FEWEST_PIECES + 4
    assert np.histogram(drawn, 4, (0, 4096))[0].min() > 100


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 1e3}, {"seed": None}, {"bands": [2]}, {"threads": 0}])
def test_bad_options(options):
    with pytest.raises(OptionError, match=f"{next(iter(options))}="):
        tiler.open(ramp(4, 5, 2)).sample(**{"n": 3} | options)
