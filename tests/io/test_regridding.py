"""`resolution=` equals GDAL's warp of the whole image, whichever window is read."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray
from affine import Affine
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.warp import Resampling, reproject

import tiler
from tests.io import writers
from tests.io.helpers import boxes, quick, read
from tiler.errors import OptionError, SourceError
from tiler.io.gdal_source import GdalSource
from tiler.io.warping import REACH

CRS = "EPSG:32633"
TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}


def grid(pixel, east=500_000, north=4_000_000):
    return Affine(pixel, 0, east, 0, -pixel, north)


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(shape).uniform(1, 250, shape).astype(dtype)


def band(path, pixels, transform, crs=CRS, **options):
    return writers.gdal(path, np.atleast_3d(pixels), transform=transform, crs=crs, **options)


def warped(pixels, old, new, size, method, nodata=None):
    planes = np.zeros((np.atleast_3d(pixels).shape[2], *size), pixels.dtype)
    scale = np.hypot(old.a, old.d) / np.hypot(new.a, new.d)
    for source, plane in zip(np.atleast_3d(pixels).transpose(2, 0, 1), planes, strict=True):
        places = {"src_transform": old, "dst_transform": new, "src_crs": CRS, "dst_crs": CRS}
        reproject(
            source.copy(), plane, resampling=Resampling[method], src_nodata=nodata, XSCALE=scale, YSCALE=scale, **places
        )
    return planes.transpose(1, 2, 0)


@pytest.mark.parametrize("method", REACH)
@pytest.mark.parametrize(("old", "new"), [(20, 10), (10, 20)])
def test_equals_the_warp_of_the_whole_image(tmp_path, method, old, new):
    pixels = noise(1200 // old, 12000 // old) * 4  # so that no mean is a tie, which the warper rounds either way
    pixels[20:30, 100:140] = 0
    scene = tiler.open(
        band(tmp_path / "a.tif", pixels, grid(old), nodata=0, **TILED), resolution=new, resampling=method
    )
    assert_array_equal(scene[:], warped(pixels, grid(old), grid(new), (1200 // new, 12000 // new), method, 0))
    assert (scene.georeferencing.transform, scene.nodata) == (grid(new)[:6], (0,))


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic", "average"])
@pytest.mark.parametrize(("new", "size"), [(7, (431, 1001)), (23, (131, 305))])
@pytest.mark.parametrize("angle", [0, 30])
def test_uneven_ratios_and_rotated_grids(tmp_path, method, new, size, angle):
    pixels, turn = noise(302, 701, 2, dtype="float32"), Affine.rotation(angle)
    pixels[100:130, 350:400, 1] = np.nan
    path = band(tmp_path / "a.tif", pixels, grid(10, 0, 0) @ turn, nodata=np.nan)
    scene = tiler.open(path, resolution=new, resampling=method)
    expected = warped(pixels, grid(10, 0, 0), grid(new, 0, 0), size, method, np.nan)
    assert_allclose(scene[:], expected, rtol=1e-6)
    assert_allclose(scene.georeferencing.transform, (grid(new, 0, 0) @ turn)[:6])


@pytest.mark.parametrize("method", ["cubic", "average"])
def test_any_window_and_bands_have_the_same_bytes(tmp_path, method):
    pixels = noise(400, 500, 3, dtype="float32")
    pixels[50:90, 60:200, 0] = -1
    scene = tiler.open(band(tmp_path / "a.tif", pixels, grid(10), nodata=-1), resolution=11.3, resampling=method)
    whole = scene[:]

    @settings(quick, max_examples=10)
    @given(boxes(scene.shape))
    def check(window):
        assert read(scene.source, window, [2, 0]).tobytes() == whole[window.slices][..., [2, 0]].tobytes()

    check()


def test_bands_as_delivered_run_in_one_call(tmp_path, monkeypatch):
    sizes = {"B11": 20, "B02": 10, "B01": 60}
    pixels = {name: noise(12_000 // side, 13_200 // side) for name, side in sizes.items()}
    files = [band(tmp_path / f"{n}.tif", pixels[n], grid(sizes[n]), compress="lzw", **TILED) for n in sizes]
    methods = ["bilinear", "cubic", "nearest"]
    expected = np.dstack(
        [warped(pixels[n], grid(sizes[n]), grid(10), (1200, 1320), m) for n, m in zip(sizes, methods, strict=True)]
    )
    assert_array_equal(expected[..., 1], pixels["B02"])
    decoded, decode = Counter(), GdalSource.read

    def counted(self, box, *arguments):
        decoded[self.shape[:2]] += box.area
        decode(self, box, *arguments)

    monkeypatch.setattr(GdalSource, "read", counted)
    options = {"resolution": 10, "resampling": methods, "halo": 3, "core": 200, "check": False, "threads": 2}
    plan = tiler.plan(np.copy, files, tmp_path / "out.tif", **options)
    assert "Pixels of 20 are resampled to 10, by bilinear" in str(plan)
    plan.run()
    assert decoded == {one.shape: one.size for one in pixels.values()}
    assert_array_equal(writers.read_with_rasterio(tmp_path / "out.tif"), expected)
    with rasterio.open(tmp_path / "out.tif") as result:
        assert (result.transform, result.crs) == (grid(10), CRS)


def test_the_grid_is_that_of_a_band_which_has_the_resolution(tmp_path):
    """As in Landsat, whose panchromatic band starts a quarter of a pixel further in."""
    colour, pan, inset = noise(21, 31), noise(41, 61), grid(15, 500_007.5, 3_999_992.5)
    files = [band(tmp_path / "B4.tif", colour, grid(30)), band(tmp_path / "B8.tif", pan, inset)]
    scene = tiler.open(files, resolution=15, resampling="bilinear")
    assert_array_equal(scene[:], np.dstack([warped(colour, grid(30), inset, pan.shape, "bilinear"), pan]))


def test_what_is_masked_or_not_covered_is_missing(tmp_path):
    valid = np.ones((20, 20), bool)
    valid[5:10] = False
    files = [
        band(tmp_path / "full.tif", np.ones((40, 1200), "uint8"), grid(10)),
        band(tmp_path / "masked.tif", np.where(valid, 7, 200).astype("uint8"), grid(20), mask=valid),
        band(tmp_path / "short.tif", np.full((10, 20), 9, "uint8"), grid(20)),
        band(tmp_path / "declared.tif", np.full((10, 20), 9, "uint8"), grid(20), nodata=255),
    ]
    expected = np.full((40, 1200, 4), [1, -1, -1, -1], "float32")
    expected[:10, :40, 1] = expected[20:, :40, 1] = 7
    expected[:20, :40, 2:] = 9
    assert_array_equal(tiler.run(np.copy, files, halo=0, fill=-1, resolution=10, resampling="bilinear"), expected)


def test_a_valid_result_is_never_nodata(tmp_path):
    pixels = np.tile(np.array([-1, 1], "int16"), (8, 4))
    assert tiler.open(band(tmp_path / "a.tif", pixels, grid(10), nodata=0), resolution=20, resampling="average")[
        :
    ].all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM")
def test_peak_memory_is_within_what_is_declared(tmp_path):
    shapes = {"small.tif": (256, 256), "large.tif": (16384, 2048)}
    files = [band(tmp_path / n, np.ones(s, "uint16"), grid(20), compress="lzw", **TILED) for n, s in shapes.items()]
    command = [sys.executable, "-m", "tests.io.read_in_child", *files, "15"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    growth, declared = map(float, output.split())
    assert growth <= declared <= 24


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float64"])
def test_an_array_with_coordinates(dtype):
    pixels = noise(6, 8, 1).astype("int8").astype(dtype)
    places = {"y": 55.0 - 10 * np.arange(6), "x": 5.0 + 10 * np.arange(8)}
    result = tiler.run(np.copy, xarray.DataArray(pixels, places, ("y", "x", "band")), halo=0, resolution=5)
    assert_array_equal(result.values, pixels.repeat(2, 0).repeat(2, 1), strict=True)
    assert_array_equal(result.x, 2.5 + 5 * np.arange(16))


def test_each_plane_is_resampled(tmp_path):
    stored = noise(2, 3, 8, 12) > 125
    scene = tiler.open(writers.ome_zarr(tmp_path / "a.zarr", stored, "tcyx"), resolution=0.25, resampling="nearest")
    assert_array_equal(scene[:], stored.transpose(0, 2, 3, 1).repeat(2, 1).repeat(2, 2), strict=True)


@pytest.mark.parametrize(
    ("second", "options", "error", "message"),
    [
        ({}, {}, SourceError, r"different grids\. Pass resolution=.*\n.*a\.tif: 8x8, pixels of 10.*\n.*b\.tif: 4x4"),
        ({"crs": "EPSG:32634"}, {"resolution": 10}, SourceError, r"b\.tif .*zone 34N.* another CRS .*zone 33N"),
        ({"transform": grid(20, 600_000)}, {"resolution": 10}, SourceError, r"b\.tif .* lies outside"),
        ({"transform": None}, {"resolution": 10}, OptionError, r"b\.tif does not say how large"),
        ({}, {"resolution": 1000}, OptionError, "larger than"),
        ({}, {"resolution": -1}, OptionError, "resolution=-1"),
        ({}, {"resolution": "10m"}, OptionError, "resolution='10m'"),
        ({}, {"resampling": "cubic"}, OptionError, "Pass that too"),
        ({}, {"resolution": 10, "resampling": "bicubic"}, OptionError, "Pass one of 'nearest'"),
        ({}, {"resolution": 10, "resampling": ["cubic"]}, OptionError, "one for each file"),
    ],
)
def test_refusals(tmp_path, second, options, error, message):
    first = band(tmp_path / "a.tif", noise(8, 8), grid(10))
    with pytest.raises(error, match=message):
        tiler.open([first, band(tmp_path / "b.tif", noise(4, 4), **{"transform": grid(20)} | second)], **options)
