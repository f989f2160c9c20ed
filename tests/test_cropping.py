"""`blend="crop"`: a halo below the model's, and the seams that it leaves."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tiler
from tests.graphs import conv, image, instance_norm, model, noise, resize, unet

NETS = {
    "deep": lambda x: conv(conv(conv(x, 8, 5).Relu(), 8, 5).Relu(), 4, 5),
    "strided": lambda x: conv(conv(x, 8, stride=2), 4),
    "upscaler": lambda x: conv(resize(conv(x, 8), 2), 3),
    "unpadded": lambda x: conv(conv(x, 8, pads=0), 4, pads=0),
    "unet": unet,
    "normalised": lambda x: conv(instance_norm(conv(x, 8)), 4),
}


@cache
def net(name, executor="native"):
    return tiler.load(model(NETS[name](image(3))), executor=executor)


def centred(pixels):
    return pixels - pixels.mean(axis=(0, 1))


def by_loop(function, pixels, core, halo):
    rows = []
    for top in range(0, pixels.shape[0], core):
        rows.append([])
        for left in range(0, pixels.shape[1], core):
            above, before = min(top, halo), min(left, halo)
            result = function(pixels[top - above : top + core + halo, left - before : left + core + halo])
            rows[-1].append(result[above : above + core, before : before + core])
    return np.concatenate([np.concatenate(row, axis=1) for row in rows])


@pytest.mark.parametrize(("name", "halo"), list(itertools.product(["deep", "normalised", "function"], [0, 2])))
def test_each_window_is_an_image_of_its_own(name, halo):
    subject, pixels = centred if name == "function" else net(name), noise(70, 85, 3)
    plan = tiler.plan(subject, pixels, blend="crop", core=16, halo=halo, threads=2)
    report = plan.run()
    expected = by_loop(lambda window: tiler.eager(subject, window), pixels, 16, halo)
    assert_allclose(report.output, expected, atol=1e-5)
    assert replace(report.stats, seconds={}) == plan.stats
    assert f'approximate: blend="crop", core 16, halo {halo}' in str(plan)


@given(
    st.sampled_from(["deep", "strided", "upscaler", "unpadded", "unet"]),
    st.tuples(st.integers(5, 70), st.integers(5, 70)),
    st.sampled_from([8, 20, 32]),
    st.sampled_from(["native", "onnxruntime"]),
)
def test_the_true_halo_gives_the_exact_result(name, size, core, executor):
    pixels = noise(*size, 3)
    report = tiler.plan(net(name, executor), pixels, blend="crop", core=core, halo=net(name).geometry.halo).run()
    assert_allclose(report.output, tiler.eager(net(name), pixels), atol=1e-5, strict=True)
    assert report.seam_error < 1e-5


@given(st.sampled_from(list(NETS)), st.integers(5, 50), st.integers(0, 3), st.sampled_from([None, 24]))
def test_any_halo_fills_the_whole_output(name, side, halo, window):
    pixels = noise(side, 37, 3)
    out = np.full_like(tiler.eager(net(name), pixels), np.nan)
    tiler.run(net(name), pixels, out, blend="crop", core=16, halo=halo, window=window)
    assert np.isfinite(out).all()


def test_the_measured_seam_error_is_of_the_size_of_the_real_one():
    pixels = noise(200, 200, 3)
    report = tiler.plan(net("deep"), pixels, blend="crop", core=64, halo=2).run()
    real = np.abs(report.output - tiler.eager(net("deep"), pixels)).max()
    assert real / 3 < report.seam_error <= real * 1.001


def test_measuring_is_cheap_and_optional():
    areas = []

    def counted(pixels):
        areas.append(pixels.shape[0] * pixels.shape[1])
        return centred(pixels)

    def work(check):
        plan = tiler.plan(counted, noise(512, 512, 1), blend="crop", core=256, halo=10, check=check)
        areas.clear()
        assert (plan.run().seam_error is None) == (not check)
        return sum(areas)

    assert work(check=True) < 1.1 * work(check=False)


@pytest.mark.parametrize("size", [(70, 85), (24, 25), (5, 40)])
@pytest.mark.parametrize("options", [{"core": 16}, {"window": 24}], ids=str)
def test_windows_move_inward_for_a_model_of_one_size(size, options):
    def fixed(pixels):
        return pixels * np.ones((24, 24, 1), np.float32)

    pixels = noise(*size, 2)
    report = tiler.plan(fixed, pixels, blend="crop", halo=4, **options).run()
    assert_array_equal(report.output, pixels)
    assert report.seam_error == 0


@pytest.mark.parametrize(
    ("function", "alignment"),
    [
        (lambda x: x[::2, ::2], None),
        (lambda x: x[2:-2, 2:-2], None),
        (lambda x: x.reshape(len(x) // 8, 8, x.shape[1] // 8, 8, -1).mean(axis=(1, 3)), 8),
    ],
    ids=["strided", "unpadded", "multiples of 8"],
)
def test_a_functions_geometry_is_kept(function, alignment):
    subject, pixels = tiler.load(function, alignment=alignment), noise(51, 77, 2)
    result = tiler.run(subject, pixels, blend="crop", core=16, halo=1)
    assert_allclose(result, tiler.eager(subject, pixels), atol=1e-6, strict=True)


def test_the_sinks_chunks_do_not_move_the_seams():
    pixels = noise(8, 600, 1)
    out = zarr.zeros(pixels.shape, chunks=(8, 101, 1), dtype="f4")
    tiler.run(centred, pixels, out, blend="crop", core=32, halo=2)
    assert_allclose(out[:], by_loop(centred, pixels, 32, 2), atol=1e-6)
