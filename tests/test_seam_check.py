"""A function's declared geometry is tested on the image before the run."""

import numpy as np
import pytest
from scipy import ndimage

import tiler
from tests.graphs import noise
from tests.oracle import assert_close
from tiler.errors import SeamError

TEXTURE = noise(200, 260, 1)
RAMP = np.add.outer(np.arange(200), np.arange(260)).astype(np.float32)[..., None]


def placed(rows, columns):
    pixels = np.zeros_like(TEXTURE)
    pixels[rows, columns] = TEXTURE[rows, columns]
    return pixels


IMAGES = {
    "texture": TEXTURE,
    "ramp": RAMP,
    "constant corner": placed(slice(120, None), slice(150, None)),
    "sparse texture": placed(slice(62, 66), slice(94, 98)),
    "stripes": TEXTURE[:1].repeat(200, axis=0),
    "constant": np.ones_like(TEXTURE),
    "mostly NaN": np.where(RAMP < 400, np.nan, TEXTURE),
    "tiny values": TEXTURE * 1e-12,
    "bytes": (np.abs(TEXTURE) * 50).astype(np.uint8),
    "one row": TEXTURE[:1],
}


def blur(pixels, rows=5, columns=5):
    return ndimage.correlate(pixels.astype(np.float32), np.ones((rows, columns, 1)), mode="constant")


def blocks(pixels):
    """Has a grid of 4 inside, which its output's size does not show."""
    return pixels[::4, ::4].repeat(4, 0).repeat(4, 1)[: len(pixels), : pixels.shape[1]]


@pytest.mark.parametrize("name", IMAGES)
def test_a_small_halo_is_refused(name, tmp_path):
    with pytest.raises(SeamError, match=r"halo=1, windows differ .* by up to (\d|inf).* Pass a larger halo"):
        tiler.run(blur, IMAGES[name], tmp_path / "out.npy", halo=1, core=32)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", IMAGES)
def test_a_right_halo_is_not_refused(name):
    report = tiler.plan(blur, IMAGES[name], halo=2, core=32).run()
    np.testing.assert_array_equal(report.output, blur(IMAGES[name]))
    assert report.seam_error == 0


@pytest.mark.parametrize("halo", [(1, 2), (2, 1)])
def test_each_axis_is_checked(halo):
    with pytest.raises(SeamError, match="across rows" if halo[0] == 1 else "across columns"):
        tiler.run(blur, TEXTURE, halo=halo, core=32)


@pytest.mark.parametrize(("core", "halo"), [(30, 4), (32, 6), (30, 6), (33, 5)])
def test_windows_off_the_functions_grid_are_refused(core, halo):
    with pytest.raises(SeamError, match="alignment="):
        tiler.run(blocks, TEXTURE, halo=halo, core=core)


def test_a_declared_alignment_keeps_windows_on_the_grid():
    np.testing.assert_array_equal(tiler.run(blocks, TEXTURE, halo=6, core=32, alignment=4), blocks(TEXTURE))


@pytest.mark.parametrize("pixels", [RAMP, TEXTURE], ids=["ramp", "texture"])
@pytest.mark.parametrize(
    "function",
    [lambda x: (x - x.min()) / np.ptp(x), lambda x: x - x.mean(), lambda x: x.cumsum(axis=1), lambda x: x[::-1]],
    ids=["min-max", "mean", "cumsum", "flip"],
)
def test_a_function_that_is_not_local_is_refused(function, pixels):
    with pytest.raises(SeamError, match="No halo helps"):
        tiler.run(function, pixels, halo=8, core=64)


@pytest.mark.parametrize(
    ("function", "halo"),
    [
        (lambda x: ndimage.uniform_filter(x, (7, 7, 1)), 3),  # its running sum rounds differently in each window
        (lambda x: ndimage.gaussian_filter(x, (2, 2, 0)), 8),
        (lambda x: ndimage.median_filter(x, (3, 3, 1), mode="nearest"), 1),
        (lambda x: np.gradient(x, axis=0), 1),
        (lambda x: blur(x) > 0, 2),
        (lambda x: x @ noise(1, 5), 0),
    ],
)
@pytest.mark.parametrize("core", [None, 37, (199, 1000)])
def test_local_functions_pass(function, halo, core):
    assert_close(tiler.run(function, TEXTURE, halo=halo, core=core), function(TEXTURE))


def test_the_check_can_be_turned_off():
    assert tiler.plan(blur, TEXTURE, halo=1, core=32, check=False).run().seam_error is None


@pytest.mark.parametrize("function", [lambda x: x / x.max(), lambda x: x - x.min()], ids=["max", "min"])
def test_scaling_by_an_extreme_that_every_textured_place_holds_is_refused(function):
    saturated = np.random.default_rng(0).choice(np.uint8([0, 255]), (300, 300, 1))
    with pytest.raises(SeamError, match="No halo helps"):
        tiler.run(function, np.concatenate([saturated, saturated // 4 + 100]), halo=0, core=128)
