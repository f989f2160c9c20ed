"""Models that use statistics of the whole image, which no halo can give."""

import gc

import numpy as np
import pytest

import tiler
from tests.graphs import conv, image, instance_norm, model, noise, resize, squeeze_excite
from tests.oracle import assert_close, assert_matches_onnxruntime, assert_same_bytes
from tiler.models.native.footprints import MAX_KEPT, Footprint

pytestmark = pytest.mark.usefixtures("kernels")


def test_group_norm_sees_both_halves():
    pixels = np.tile(np.float32([0, 10]).repeat(8), (8, 1))[..., None]
    proto = model(image(1).GroupNormalization([1.0], [0.0], num_groups=1))
    assert_close(tiler.run(proto, pixels, core=8), pixels / 5 - 1)


def test_second_statistics_depend_on_the_first():
    proto = model(instance_norm(conv(instance_norm(conv(image(1), 4)).Relu())))
    gradient = np.add.outer(np.arange(40), np.arange(50)).astype(np.float32)[..., None]
    assert_matches_onnxruntime(proto, gradient)
    assert tiler.plan(proto, gradient).stats.passes == 3


def test_the_mean_weighs_cores_by_their_size():
    x, pixels = image(1), np.tile(np.float32([1] * 8 + [4] * 4), (8, 1))[..., None]
    assert_same_bytes(tiler.run(model(x * x.ReduceMean()), pixels, core=8), 2 * pixels)


def test_a_large_mean_does_not_swamp_the_variance():
    pixels = noise(300, 300, 1) + 100
    exact = pixels.astype(np.float64)
    proto = model(image(1).InstanceNormalization([1.0], [0.0], epsilon=0.0))
    assert_close(tiler.run(proto, pixels, core=64), (exact - exact.mean()) / exact.std())


def test_threads_do_not_change_the_bytes():
    proto, pixels = model(instance_norm(conv(image(3), 8))), noise(60, 70, 3)
    assert_same_bytes(tiler.run(proto, pixels, core=8, threads=4), tiler.run(proto, pixels, core=8, threads=1))


def test_many_statistics_read_the_image_once_and_leave_no_scratch(tmp_path):
    x = image(3)
    for _ in range(6):
        x = squeeze_excite(conv(x, 8))
    plan = tiler.plan(model(x), noise(40, 50, 3), scratch=tmp_path)
    stats = plan.run().stats
    assert (stats.passes, stats.read_amplification) == (7, 1)
    assert plan.scratch_bytes <= 2 * 40 * 50 * 8 * 4
    assert "scratch disk" in repr(plan)
    assert not any(tmp_path.iterdir())


def test_the_totals_of_cores_are_added_exactly():
    x, pixels = image(1), np.float32([1e30, 1, -1e30, 2, 0, 0]).reshape(1, 6, 1)
    assert_same_bytes(tiler.run(model(x * 0 + x.ReduceSum()), pixels, core=1), np.full_like(pixels, 3))


@pytest.mark.parametrize(
    ("values", "total"), [([np.inf, 1], np.inf), ([np.inf, -np.inf], np.nan), ([1, np.nan], np.nan)]
)
def test_totals_that_are_not_finite(values, total):
    x, pixels = image(1), np.float32([0, *values]).reshape(1, 3, 1)
    np.testing.assert_equal(tiler.run(model(x + x.ReduceSum()), pixels, core=1)[0, 0, 0], total)


def test_a_plan_does_not_keep_something_for_each_core():
    def footprints():
        gc.collect()
        return sum(type(one) is Footprint for one in gc.get_objects())

    before, proto = footprints(), model(resize(image(1), 2, "linear", "align_corners"))
    plan = tiler.plan(proto, noise(4, 16 * MAX_KEPT, 1), core=4)
    plan.run()
    assert footprints() - before < 2 * MAX_KEPT
