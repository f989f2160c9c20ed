"""Tensors, and inputs and outputs that are one array behind different wrappers."""

import dask.array
import h5py
import numpy as np
import pytest
import rasterio
import rioxarray
import torch
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import tiler
from tests.io import writers
from tests.io.helpers import mapped, ramp
from tiler.errors import SinkError, SourceError

PIXELS = ramp(20, 30, 3)


def copy(source, out=None, **options):
    return tiler.run(np.asarray, source, out, halo=0, **options)


def labelled(array):
    return xr.DataArray(array, dims=("y", "x", "band"))


def test_a_tensor():
    tensor = torch.tensor(PIXELS, requires_grad=True)
    assert_array_equal(copy(tensor), PIXELS, strict=True)
    assert_array_equal(copy(tensor.permute(2, 0, 1), axes="BHW"), PIXELS)
    assert_array_equal(copy(tensor, mask=tensor[..., 0] > 0), np.where(PIXELS[..., :1] > 0, PIXELS, np.nan))


def test_a_tensor_with_its_bands_first_is_not_taken_for_three_rows():
    with pytest.raises(SourceError, match="axes='BHW'"):
        tiler.open(torch.zeros(3, 20, 30))


@pytest.mark.parametrize("kind", [{"dtype": torch.bfloat16}, {"device": "meta"}, {"layout": torch.sparse_coo}])
def test_a_tensor_that_numpy_cannot_read(kind):
    with pytest.raises(SourceError, match=r"tensor\.cpu\(\)\.float\(\)"):
        tiler.open(torch.zeros(20, 30, **kind))


@pytest.mark.parametrize("wrap_source", [np.asarray, labelled, torch.from_numpy])
@pytest.mark.parametrize("wrap_out", [np.asarray, labelled])
def test_out_is_not_the_input_in_memory(wrap_source, wrap_out):
    pixels = PIXELS.copy()
    with pytest.raises(SinkError, match="shares memory"):
        copy(wrap_source(pixels), wrap_out(pixels))
    assert_array_equal(copy(wrap_source(pixels), wrap_out(np.zeros_like(pixels))), PIXELS)


def test_out_is_not_the_file_under_a_data_array(tmp_path):
    with pytest.raises(SinkError, match="is the input"):
        copy(labelled(mapped(tmp_path / "a.npy", PIXELS, "r")), tmp_path / "a.npy", overwrite=True)


def test_out_is_not_the_input_dataset(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"], file["b"] = PIXELS, np.zeros_like(PIXELS)
        for source in (file["a"], dask.array.from_array(file["a"])):
            with pytest.raises(SinkError, match="shares memory"):
                copy(source, file["a"])
        assert_array_equal(copy(file["a"], file["b"]), PIXELS)
    raster = tiler.open(tmp_path / "a.h5", variable="a")
    with h5py.File(tmp_path / "a.h5", "r+") as file, pytest.raises(SinkError, match="is the input"):
        copy(raster, file["a"])


LAZY_READERS = {
    "Dataset": xr.open_zarr,
    "DataArray": lambda path: xr.open_zarr(path, chunks=None)["output"],
    "arithmetic": lambda path: xr.open_zarr(path)["output"] * 2,
    "dask": lambda path: dask.array.from_zarr(str(path), "output").transpose(1, 2, 0),
}


@pytest.mark.parametrize("reader", LAZY_READERS)
def test_out_is_not_the_store_that_is_read_lazily(tmp_path, reader):
    pixels, path = ramp(3, 3, 3), tmp_path / "a.zarr"
    copy(pixels, path)
    for out in (path, zarr.open_array(path / "output")):
        with pytest.raises(SinkError, match="the input"):
            copy(LAZY_READERS[reader](path), out, overwrite=True)
    assert_array_equal(tiler.open(path)[:], pixels)


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"chunks": 16}])
def test_gdals_cache_is_bounded_under_rioxarray(tmp_path, monkeypatch, options):
    scene = rioxarray.open_rasterio(writers.gdal(tmp_path / "a.tif", PIXELS, nodata=-1, **writers.UTM), **options)
    wrapper, limits = rioxarray._io.RasterioArrayWrapper, []
    read, before = wrapper._getitem, rasterio.env.get_gdal_config("GDAL_CACHEMAX")

    def spy(self, key):
        limits.append(rasterio.env.get_gdal_config("GDAL_CACHEMAX"))
        return read(self, key)

    monkeypatch.setattr(wrapper, "_getitem", spy)
    assert_array_equal(tiler.open(scene)[:], PIXELS)
    assert 0 < max(limits) <= 16 << 20
    assert rasterio.env.get_gdal_config("GDAL_CACHEMAX") == before
