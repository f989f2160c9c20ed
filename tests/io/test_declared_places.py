"""The ways in which files and xarray say where their pixels lie."""

import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine
from rasterio.control import GroundControlPoint

import tiler
from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import OptionError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = ramp(20, 31, 1)
NORTH_UP = writers.UTM["transform"]
POINTS = [GroundControlPoint(0, 0, 10, 50), GroundControlPoint(20, 0, 10, 49), GroundControlPoint(0, 30, 11, 50)]
GEOSTATIONARY = "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80"


def copy(source, out=None, **options):
    return tiler.run(np.asarray, source, out, halo=0, **options)


def place_of(source, folder):
    """As a GeoTIFF has it, written directly and by way of Zarr."""
    places = []
    for each in (source, copy(source, folder / "out.zarr", overwrite=True)):
        copy(each, folder / "out.tif", overwrite=True)
        with rasterio.open(folder / "out.tif") as out:
            places.append((out.crs, out.transform, [(p.row, p.col, p.x, p.y) for p in out.gcps[0]], out.gcps[1]))
    assert places[0] == places[1]
    return places[0]


def on_grid(x, y, **attributes):
    coordinates = {"y": ("y", y, {"axis": "Y", **attributes}), "x": ("x", x, {"axis": "X", **attributes})}
    return xr.DataArray(PIXELS[..., 0], coordinates, ("y", "x"))


@pytest.mark.parametrize(
    ("crs", "units", "step", "pixel"),
    [
        ("EPSG:3413", "km", 25, 25000),
        ("EPSG:3413", "m", 25, 25),
        ("EPSG:2263", "m", 1200, 3937),  # in US survey feet
        (GEOSTATIONARY, "rad", 5.6e-5, 2004.017288),
    ],
)
def test_coordinates_in_other_units_than_the_crs(tmp_path, crs, units, step, pixel):
    array = on_grid(step * (np.arange(31) + 4.5), -step * (np.arange(20) + 0.5), units=units)
    dataset = xr.Dataset({"a": array.assign_attrs(grid_mapping="crs"), "crs": ((), 0, pyproj.CRS(crs).to_cf())})
    dataset.to_netcdf(tmp_path / "a.nc")
    assert_allclose(place_of(tmp_path / "a.nc", tmp_path)[1][:6], (pixel, 0, 4 * pixel, 0, -pixel, 0), atol=1e-6)
    assert_array_equal(xr.open_zarr(tmp_path / "out.zarr")["x"], array["x"])


@pytest.mark.parametrize("within_pixel", [0, 0.5])
def test_a_crs_and_transform_in_attributes_as_stackstac_sets_them(tmp_path, within_pixel):
    array = on_grid(500000 + 10.0 * (np.arange(31) + within_pixel), 4000000 - 10.0 * (np.arange(20) + within_pixel))
    array.attrs = {"crs": "epsg:32633", "transform": NORTH_UP}
    assert place_of(array[2:, 3:], tmp_path)[:2] == ("EPSG:32633", NORTH_UP * Affine.translation(3, 2))


def test_an_attribute_that_is_only_called_crs():
    assert (
        tiler.open(on_grid(np.arange(31), np.arange(20)).assign_attrs(crs="see the paper")).georeferencing.crs is None
    )


def test_a_grid_mapping_wherever_xarray_leaves_it(tmp_path):
    scene = rioxarray.open_rasterio(writers.gdal(tmp_path / "a.tif", PIXELS, **writers.UTM)).rename(spatial_ref="crs")
    assert place_of(scene * 2, tmp_path)[:2] == ("EPSG:32633", NORTH_UP)
    scene.encoding, scene.attrs = {}, {"grid_mapping": "crs"}
    dataset = scene.to_dataset(name="a").reset_coords("crs")
    assert place_of(dataset, tmp_path)[:2] == ("EPSG:32633", NORTH_UP)
    assert 'decode_coords="all"' in repr(tiler.plan(np.asarray, dataset["a"], halo=0))


def test_a_geozarr_group_places_its_arrays(tmp_path):
    attributes = {"proj:code": "EPSG:32633", "spatial:transform": NORTH_UP[:6]}
    zarr.create_group(tmp_path / "a.zarr", attributes=attributes).create_array("a", data=PIXELS[..., 0])
    assert place_of(tmp_path / "a.zarr", tmp_path)[:2] == ("EPSG:32633", NORTH_UP)


def test_control_points_through_rioxarray(tmp_path):
    scene = rioxarray.open_rasterio(writers.gdal(tmp_path / "a.tif", PIXELS, gcps=POINTS, crs="EPSG:4326"))
    expected = [(p.row, p.col, p.x, p.y) for p in POINTS]
    assert place_of(scene, tmp_path) == (None, Affine.identity(), expected, "EPSG:4326")
    counted = scene.assign_coords(y=np.arange(20) + 0.5, x=np.arange(31) + 0.5)
    assert place_of(counted[:, 2:, 3:], tmp_path)[2] == [(row - 2, col - 3, x, y) for row, col, x, y in expected]


def test_what_gdal_keeps_beside_an_envi_file(tmp_path):
    path = writers.gdal(tmp_path / "a.img", PIXELS, driver="ENVI", gcps=POINTS, crs="EPSG:4326")
    assert place_of(path, tmp_path)[2:] == ([(p.row, p.col, p.x, p.y) for p in POINTS], "EPSG:4326")
    assert tmp_path / "a.img.aux.xml" in tiler.open(path).files


def test_a_world_file_that_gdal_ignores_is_noted(tmp_path):
    path = writers.gdal(tmp_path / "a.png", PIXELS.astype("uint8"))
    for encoding, is_read in (("ascii", True), ("utf-8-sig", False)):
        (tmp_path / "a.pgw").write_text("10\r\n0\r\n0\r\n-10\r\n500005\r\n3999995\r\n", encoding)
        raster = tiler.open(path)
        assert bool(raster.georeferencing) == is_read != ("a.pgw" in "".join(raster.notes))


@pytest.mark.parametrize(("stride", "corner"), [(3, 0), (3, -1), (1, -1), (0.5, 0)])
def test_a_georeferenced_mask_is_not_stretched_to_fit(tmp_path, stride, corner):
    size = [int(np.ceil((side - corner) / stride)) for side in PIXELS.shape[:2]]
    keeps = np.random.default_rng(0).integers(0, 2, (*size, 1), np.uint8)
    transform = NORTH_UP * Affine.translation(corner, corner) * Affine.scale(stride)
    mask = writers.gdal(tmp_path / "mask.tif", keeps, crs="EPSG:32633", transform=transform)
    result = copy(writers.gdal(tmp_path / "a.tif", PIXELS, **writers.UTM), mask=mask)
    under = (((np.arange(side) + 0.5 - corner) // stride).astype(int) for side in PIXELS.shape[:2])
    assert_array_equal(result, np.where(keeps[np.ix_(*under)], PIXELS, np.nan))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"crs": "EPSG:32634"}, "another CRS"),
        ({"transform": NORTH_UP * Affine.translation(2, 0)}, "another area"),
        ({"transform": NORTH_UP * Affine.translation(0, 20) * Affine.scale(1, -1)}, "another area"),
    ],
)
def test_a_mask_of_another_place_is_refused(tmp_path, change, message):
    mask = writers.gdal(tmp_path / "mask.tif", PIXELS, **writers.UTM | change)
    with pytest.raises(OptionError, match=message):
        copy(writers.gdal(tmp_path / "a.tif", PIXELS, **writers.UTM), mask=mask)
