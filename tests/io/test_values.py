"""Nodata, scale and offset: what files declare, and what the caller says instead."""

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import OptionError
from tiler.io.opening import open_raster

PIXELS = ramp(6, 7, 2, dtype="int16") - 5


def test_a_geotiffs_scale_is_applied_only_on_request(tmp_path):
    raster = open_raster(writers.gdal(tmp_path / "a.tif", PIXELS, nodata=-5, scales=(0.5, 0.5), offsets=(3, 3)))
    assert_array_equal(raster[:], PIXELS, strict=True)
    assert raster.nodata == (-5, -5)
    assert "scale 0.5 and offset 3, which is not applied" in raster.notes[0]
    scaled = open_raster(raster, scale=0.5, offset=3)
    assert_array_equal(scaled[:], np.where(PIXELS == -5, np.nan, PIXELS * 0.5 + 3).astype("float32"), strict=True)
    assert np.isnan(scaled.nodata).all()
    assert "which is applied" in scaled.notes[0]
    assert_array_equal(open_raster(scaled, nodata=[None, -4], scale=[1, 2])[0, 0], [-2, np.nan])


def test_the_callers_scale_replaces_a_netcdfs(tmp_path):
    path = writers.netcdf(tmp_path / "a.nc", PIXELS, attributes={"scale_factor": 0.5, "add_offset": 3.0})
    assert "which is applied" in open_raster(path).notes[0]
    assert_allclose(open_raster(path, scale=2)[:], PIXELS * 2 + 3)
    assert "scale 2 and offset 3, in place of the file's scale 0.5" in open_raster(path, scale=2).notes[0]
    assert_array_equal(open_raster(path, scale=1, offset=0, nodata=-4)[0, 0], [-5, np.nan])


@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values", "ignore:variable .* has _Unsigned")
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float32", "float64"])
def test_netcdf_is_decoded_as_xarray_decodes_it(tmp_path, kind, dtype):
    fill, single = {"_FillValue": np.dtype(dtype).type(-3)}, np.float32(0.1)
    for at, attributes in enumerate(
        [
            {},
            fill,
            fill | {"missing_value": np.dtype(dtype).type(4)},
            fill | {"scale_factor": single, "add_offset": single},
            {"scale_factor": single},
            {"add_offset": single},
            {"scale_factor": single, "add_offset": 0.1},
            fill | {"scale_factor": 0.1, "add_offset": 273.15},
            {"_Unsigned": "true"},
            fill | {"_Unsigned": "true", "scale_factor": 0.1},
        ]
    ):
        path = writers.netcdf(tmp_path / f"{at}.nc", PIXELS.astype(dtype), kind, attributes=attributes)
        with xr.open_dataset(path) as dataset:
            expected = dataset["cube"].values.transpose(1, 2, 0)
        assert_array_equal(open_raster(path)[:], expected, str(attributes), strict=True)


def test_nodata_is_the_nearest_stored_value():
    assert open_raster(PIXELS.astype("float32"), nodata=-9999.9).nodata == (float(np.float32(-9999.9)),) * 2
    assert open_raster(PIXELS.astype("uint64"), nodata=2**64 - 1).nodata == (2**64 - 1,) * 2


@pytest.mark.parametrize(
    "options",
    [
        {"nodata": 1e6},
        {"nodata": 0.5},
        {"nodata": np.nan},
        {"nodata": "0"},
        {"nodata": True},
        {"scale": 0},
        {"scale": [1, 2, 3]},
        {"offset": np.inf},
    ],
)
def test_values_that_cannot_be_used(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        open_raster(PIXELS, **options)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarrs_default_fill_value_is_not_nodata(tmp_path, zarr_format):
    zarr.create_array(tmp_path, data=PIXELS, zarr_format=zarr_format, attributes={"_ARRAY_DIMENSIONS": ["y", "x", "c"]})
    assert open_raster(tmp_path).nodata is None


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_the_nodata_that_xarray_writes_to_zarr(tmp_path, zarr_format, dtype):
    dataset = xr.Dataset({"a": (("y", "x", "band"), PIXELS.astype(dtype))})
    dataset.to_zarr(
        tmp_path / "a.zarr", zarr_format=zarr_format, consolidated=False, encoding={"a": {"_FillValue": -5}}
    )
    assert open_raster(tmp_path / "a.zarr").nodata == (-5, -5)
