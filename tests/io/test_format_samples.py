"""Files that other programs wrote give the pixels that their own libraries give."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import tiler
from tests.io.helpers import read
from tests.io.writers import open_quietly, read_with_rasterio
from tiler.geometry import Box

SAMPLES = Path(__file__).resolve().parents[3] / "shared/data/formats"
pytestmark = [
    pytest.mark.skipif(not SAMPLES.is_dir(), reason="the format samples are not beside this checkout"),
    pytest.mark.filterwarnings("ignore:Both zarr.json"),
]

MATLAB_ARRAYS = [{"variable": name} for name in ("a1x2", "a2x1", "a2x2", "a2x2x2")]
AMBIGUOUS = {
    "zarr/order_f_u1_3d.zarr": [{"axes": "HWB"}, {"axes": "BHW"}],
    "zarr/v3_sharded_3d.zarr": [{"axes": "HWB"}, {"axes": "BHW"}],
    "netcdf/fake_EMIT_L2A.nc": [{"variable": "reflectance"}],
    "hdf5/groups.h5": [{"variable": "MyGroup/dset1"}, {"variable": "MyGroup/Group_A/dset2"}],
    "mat/array_v6.mat": MATLAB_ARRAYS,
    "mat/array_v7.mat": MATLAB_ARRAYS,
    "mat/array_v7.3.mat": MATLAB_ARRAYS,
    "mat/partial_v7.3.mat": [{"variable": "var1"}, {"variable": "var2"}],
}


def samples(*folders):
    paths = (path for folder in folders for path in SAMPLES.glob(f"{folder}/*") if path.suffix != ".hdr")
    return sorted(path.relative_to(SAMPLES).as_posix() for path in paths)


def largest(arrays):
    return max(arrays, key=lambda array: (array.ndim, array.size))


def with_bands(array, has_them):
    return array if has_them else array[..., None]


def by_its_library(name, variable=None, axes=None):
    path, folder = SAMPLES / name, name.partition("/")[0]
    if folder in ("envi", "geotiff"):
        return read_with_rasterio(path)
    if folder == "ome-zarr":
        stored = zarr.open_group(path, mode="r")["0"][:]
        return np.moveaxis(stored, 0 if stored.ndim == 3 else 1, -1)
    if folder == "netcdf":
        with xr.open_dataset(path) as dataset:
            return with_bands(largest(dataset.data_vars.values()).values, "bands" in dataset.dims)
    if folder == "zarr":
        node = zarr.open(path, mode="r")
        stored = (node if isinstance(node, zarr.Array) else largest(node.array_values()))[:]
        return np.moveaxis(stored, axes.index("B"), -1) if axes else stored[..., None]
    if not h5py.is_hdf5(path):
        return np.atleast_3d(scipy.io.loadmat(path, mat_dtype=True)[variable or "test3dmatrix"])
    with h5py.File(path) as file:
        stored = (file[variable] if variable else largest(file.values()))[:]
    return np.atleast_3d(stored.T if folder == "mat" else stored)


def present(raster, pixels):
    """Where a plane has neither a missing sample nor a masked pixel."""
    found = np.ones(pixels.shape[:2], bool)
    for band, value in enumerate(raster.nodata or ()):
        found &= (pixels[:, :, band] != value) & (pixels[:, :, band] == pixels[:, :, band])
    if raster.validity:
        found &= read(raster.validity, Box.of(pixels.shape))[:, :, 0] != 0
    return found


@pytest.mark.parametrize("name", samples("envi", "geotiff", "zarr", "ome-zarr", "netcdf", "hdf5", "mat"))
def test_opening_and_an_identity_run_give_the_librarys_pixels(name):
    for options in AMBIGUOUS.get(name, [{}]):
        raster, expected = tiler.open(SAMPLES / name, **options), by_its_library(name, **options)
        assert raster.dtype == expected.dtype.newbyteorder("=")
        assert raster.shape == expected.shape
        assert_array_equal(raster[...], expected)
        for index in list(np.ndindex(expected.shape[:-3]))[::-9]:
            plane = raster.plane(index)
            kept = present(plane, expected[index])
            assert_array_equal(tiler.run(lambda x: x, plane, halo=0)[kept], expected[index][kept])


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_is_ambiguous_lists_the_choices(name):
    with pytest.raises(tiler.TilerError) as refusal:
        tiler.open(SAMPLES / name)
    for options in AMBIGUOUS[name]:
        for option, choice in options.items():
            assert f"{option}=" in str(refusal.value)
            assert repr(choice) in str(refusal.value)


@pytest.mark.parametrize("name", samples("envi", "geotiff"))
def test_georeferencing_and_missing_data_are_gdals(name):
    path = SAMPLES / name
    raster = tiler.open(path.with_suffix(".hdr") if name.startswith("envi") else path)
    where = raster.georeferencing
    with open_quietly(path) as dataset:
        assert ((where and where.transform) or (1, 0, 0, 0, 1, 0)) == tuple(dataset.transform)[:6]
        assert dataset.crs == (where and where.crs)
        assert (where and where.rpcs) == (dataset.rpcs and dataset.rpcs.to_dict())
        assert [point[:4] for point in (where.gcps if where else ())] == [
            (p.row, p.col, p.x, p.y) for p in dataset.gcps[0]
        ]
        assert set(raster.files) == set(map(Path, dataset.files))
        if raster.alpha_band is None:
            assert_array_equal(present(raster, raster[:]), dataset.read_masks().all(axis=0))


def test_a_swath_keeps_its_coordinates_and_not_the_transform_of_its_orthorectified_grid():
    path = SAMPLES / "netcdf/fake_EMIT_L2A.nc"
    where = tiler.open(path, variable="reflectance").georeferencing
    assert (where.transform, where.dimensions) == (None, ("downtrack", "crosstrack"))
    with h5py.File(path) as file:
        assert_array_equal(where.coordinates["lon"].read(), file["location/lon"])
