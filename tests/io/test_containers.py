"""NetCDF, HDF5, MATLAB, .npz, OME-Zarr and xarray: choosing an array, its axes, and where it lies."""

import h5py
import numpy as np
import pytest
import rasterio
import rioxarray
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import OptionError, SourceError
from tiler.io.opening import open_raster

PIXELS = ramp(6, 8, 3)
SERIES = ramp(2, 3, 6, 8)


def as_netcdf(path, dataset, **options):
    dataset.to_netcdf(path / "a.nc", **options)
    return path / "a.nc"


def as_zarr(path, dataset, **options):
    dataset.to_zarr(path / "a.zarr", consolidated=False, **options)
    return path / "a.zarr"


CONTAINERS = {
    "NetCDF 4": as_netcdf,
    "NetCDF classic": lambda path, dataset: as_netcdf(path, dataset, format="NETCDF3_64BIT"),
    "Zarr 2": lambda path, dataset: as_zarr(path, dataset, zarr_format=2),
    "Zarr 3 by its array": lambda path, dataset: as_zarr(path, dataset) / "a",
    "Dataset": lambda path, dataset: dataset,
    "DataArray": lambda path, dataset: dataset["a"],
}


@pytest.fixture(params=CONTAINERS)
def opened(request, tmp_path):
    return lambda dataset, **options: open_raster(CONTAINERS[request.param](tmp_path, dataset), **options)


def on_a_grid(**changed):
    centres = {"y": 3999995.0 - 10 * np.arange(6), "x": 500005.0 + 10 * np.arange(8), "time": [5.0, 7.0]}
    dataset = xr.Dataset({"a": (("time", "band", "y", "x"), SERIES)}, centres | changed)
    return dataset.rio.write_crs("EPSG:32633").rio.write_transform(writers.UTM["transform"])


def test_a_grid_with_a_further_axis(opened):
    raster = opened(on_a_grid())
    assert_array_equal(raster[...], SERIES.transpose(0, 2, 3, 1), strict=True)
    (time,) = raster.further_axes
    assert (time.name, time.coordinates.tolist()) == ("time", [5, 7])
    assert raster.georeferencing.transform == tuple(writers.UTM["transform"])[:6]
    assert rasterio.CRS.from_wkt(raster.georeferencing.crs).to_epsg() == 32633


def test_coordinates_win_over_a_transform_that_slicing_has_left_behind(opened):
    raster = opened(on_a_grid().isel(x=slice(2, None, 2), y=slice(None, None, -1)))
    assert raster.georeferencing.transform == (20, 0, 500015, 0, 10, 3999940)


def test_uneven_coordinates_are_carried_and_give_no_transform(opened):
    where = opened(on_a_grid(x=np.arange(8.0) ** 2)).georeferencing
    assert where.transform is None
    assert_array_equal(where.coordinates["x"].read(), np.arange(8) ** 2)


def test_a_swath_never_takes_another_grids_transform(opened):
    longitudes = ramp(8, 6) ** 2
    dataset = xr.Dataset(
        {"a": (("scan", "detector", "band"), PIXELS, {"grid_mapping": "crs"})},
        {"lon": (("detector", "scan"), longitudes), "crs": ((), 0, {"GeoTransform": "1 1 0 4 0 -1"})},
    )
    where = opened(dataset).georeferencing
    assert (where.transform, where.dimensions, list(where.coordinates)) == (None, ("scan", "detector"), ["lon"])
    assert_array_equal(where.coordinates["lon"].read(slice(1, 3), slice(2, 7)), longitudes.T[1:3, 2:7])


def test_cf_axis_attributes_give_the_order(opened):
    along = {"u": ("u", np.arange(6.0), {"axis": "X"}), "v": ("v", np.arange(8.0), {"axis": "Y"})}
    assert_array_equal(opened(xr.Dataset({"a": (("u", "v", "k"), PIXELS)}, along))[:], PIXELS.transpose(1, 0, 2))


def test_two_axes_that_could_be_the_bands_need_axes(opened):
    with pytest.raises(SourceError, match="axes='TBHW'"):
        opened(xr.Dataset({"a": (("member", "quantity", "y", "x"), SERIES)}))


def test_time_can_be_taken_as_bands(opened):
    assert opened(on_a_grid(), axes="BFHW").shape == (3, 6, 8, 2)


@pytest.mark.parametrize("turn", [0, 30])
@pytest.mark.parametrize("masked", [False, True])
def test_a_data_array_from_rioxarray(tmp_path, turn, masked):
    transform = writers.UTM["transform"] @ rasterio.Affine.rotation(turn)
    path = writers.gdal(tmp_path / "a.tif", PIXELS, nodata=4, crs="EPSG:32633", transform=transform)
    with rioxarray.open_rasterio(path, masked=masked) as array:
        raster = open_raster(array)
        assert (raster.is_data_array, raster.files) == (True, (path,))
        assert_array_equal(raster[:], array.values.transpose(1, 2, 0))
        assert_array_equal(raster.nodata, [np.nan if masked else 4] * 3)
        assert_allclose(raster.georeferencing.transform, tuple(transform)[:6])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_levels_axes_and_scales(tmp_path, zarr_format):
    stored = ramp(2, 3, 4, 6, 8)
    path = writers.ome_zarr(tmp_path / "a.ome.zarr", stored, "tczyx", zarr_format)
    assert open_raster(path).georeferencing.transform == (0.5, 0, 10, 0, 0.5, 10)
    for raster in (open_raster(path, level=1), open_raster(path / "1"), open_raster(open_raster(path), level=1)):
        assert_array_equal(raster[...], np.moveaxis(stored[..., ::2, ::2], 1, -1))
        where, z = raster.georeferencing, raster.further_axes[1]
        assert (where.transform, where.units, where.is_ome) == ((1, 0, 10, 0, 1, 10), "micrometer", True)
        assert (z.name, z.attributes) == ("z", {"type": "space", "unit": "micrometer", "scale": 2, "translation": 0})
    with pytest.raises(OptionError, match="from 0, the finest, to 1"):
        open_raster(path, level=2)


def test_a_store_of_several_ome_images_lists_them(tmp_path):
    zarr.create_group(tmp_path)
    for name in "AB":
        writers.ome_zarr(tmp_path / name, SERIES[int(name == "B")])
    with pytest.raises(SourceError, match=r"one of: 'A' \(OME-Zarr\), 'B' \(OME-Zarr\)\."):
        open_raster(tmp_path)
    assert_array_equal(open_raster(tmp_path, variable="B", level=1)[:], SERIES[1, :, ::2, ::2].transpose(1, 2, 0))


def test_a_cube_without_names_is_taken_for_bands_last_only_if_they_are_its_shortest_axis(tmp_path):
    assert open_raster(writers.hdf5(tmp_path / "a.h5", PIXELS)).shape == (6, 8, 3)
    with pytest.raises(SourceError, match=r"\(3, 6, 8\).*axes='HWB', axes='BHW', axes='HBW'"):
        open_raster(writers.hdf5(tmp_path / "b.h5", SERIES[0]))


@pytest.mark.parametrize("name", ["link", "stored", "virtual"])
@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_hdf5_never_reaches_other_files_unasked(tmp_path, name, suffix):
    other, path = writers.hdf5(tmp_path / "other.h5", PIXELS), tmp_path / f"a{suffix}"
    PIXELS.tofile(tmp_path / "other.bin")
    layout = h5py.VirtualLayout(PIXELS.shape, PIXELS.dtype)
    layout[:] = h5py.VirtualSource(other, "cube", PIXELS.shape)
    with h5py.File(path, "w") as file:
        file["link"] = h5py.ExternalLink(other, "cube")
        file["alias"] = h5py.SoftLink("/link")
        file.create_dataset("stored", PIXELS.shape, PIXELS.dtype, external=str(tmp_path / "other.bin"))
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(SourceError, match="other files are not read"):
        open_raster(path, variable=name)
    with pytest.raises(SourceError, match="has no array 'alias'"):
        open_raster(path, variable="alias")
    with h5py.File(path) as file:
        assert_array_equal(open_raster(file[name])[:], PIXELS)


def test_an_hdf5_dataset_that_was_never_written_is_its_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("a", (4, 5), "int16", fillvalue=7)
    assert_array_equal(open_raster(tmp_path / "a.h5")[:], np.full((4, 5, 1), 7))


def test_cdf_5_says_how_to_convert_it(tmp_path):
    with pytest.raises(SourceError, match="nccopy"):
        open_raster(writers.netcdf(tmp_path / "a.nc", PIXELS, "NETCDF3_64BIT_DATA"))


def test_a_matlab_file_is_loaded_once_on_the_first_read(tmp_path, monkeypatch):
    loads, load = [], scipy.io.matlab.loadmat
    monkeypatch.setattr("scipy.io.matlab.loadmat", lambda *args, **options: loads.append(1) or load(*args, **options))
    raster = open_raster(writers.matlab(tmp_path / "a.mat", PIXELS))
    assert (loads, raster.resident_bytes >= PIXELS.nbytes) == ([], True)
    assert_array_equal(np.vstack([raster[:2], raster[2:]]), PIXELS)
    assert loads == [1]


def test_a_complex_matlab_array_does_not_lose_its_imaginary_part(tmp_path):
    with pytest.raises(SourceError, match=r"a\.mat.*complex"):
        open_raster(writers.matlab(tmp_path / "a.mat", PIXELS * 1j))[:]


def test_an_npz_lists_its_rasters_and_unpickles_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", image=PIXELS, labels=PIXELS[:, :, 0], notes=np.full((2, 2), None))
    for variable in (None, "notes"):
        with pytest.raises(SourceError, match=r"one of: 'image' \(6, 8, 3\), 'labels' \(6, 8\)\."):
            open_raster(tmp_path / "a.npz", variable=variable)
    assert_array_equal(open_raster(tmp_path / "a.npz", variable="labels")[:], PIXELS[:, :, :1])


def test_attributes_that_are_not_used_do_not_keep_hdf5_shut(tmp_path):
    pixels = ramp(20, 30, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = pixels
        file["a"].attrs.update(nodata="none", add_offset=h5py.Empty("f"), scale_factor=[1.0, 2.0, 3.0])
    raster = open_raster(tmp_path / "a.h5", nodata=0)
    assert_array_equal(raster[:], pixels)
    assert raster.nodata == (0, 0, 0) and "scale 1 to 3" in raster.notes[0]
