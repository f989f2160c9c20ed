"""What every source does. Each is seeded by its format's own library, never by a sink of ours."""

from concurrent.futures import ThreadPoolExecutor

import dask.array
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.io import writers
from tests.io.helpers import Lazy, boxes, cut, mapped, quick, ramp, read
from tiler.geometry import Box
from tiler.io.blocks import BlockCache
from tiler.io.opening import open_raster
from tiler.io.raster import Raster

PIXELS = ramp(37, 230, 5)  # rows of over 4 KiB, which are read one by one
BHW = np.ascontiguousarray(PIXELS.transpose(2, 0, 1))


def npy(folder, pixels, **options):
    np.save(folder / "a.npy", pixels)
    return open_raster(folder / "a.npy", **options)


def zarr_store(folder, pixels, **options):
    zarr.create_array(folder / "a.zarr", data=pixels, **options)
    return open_raster(str(folder / "a.zarr"))


def npy_without_preadv(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("os.preadv", raising=False)
        return npy(folder, PIXELS)


def written(write, name, pixels=PIXELS, opening=None, **options):
    return lambda folder: open_raster(write(folder / name, pixels, **options), **opening or {})


def band_files(folder):
    kinds = [{"tiled": True, "blockxsize": 32, "blockysize": 16}, {"blockysize": 3}] * 2
    files = [writers.gdal(folder / f"{at}.tif", PIXELS[:, :, at : at + 1], **kind) for at, kind in enumerate(kinds)]
    return open_raster([*files, writers.envi(folder / "4.img", PIXELS[:, :, 4:])])


def hdf5_dataset(folder):
    return open_raster(h5py.File(writers.hdf5(folder / "a.h5", PIXELS, chunks=(8, 64, 2)))["cube"])


def second_plane(open_series):
    return lambda folder: open_series(folder, np.stack([-BHW, BHW])).plane((1,))


WHOLE_NUMBERS = PIXELS.astype("uint16")
TILES = {"tiled": True, "blockxsize": 64, "blockysize": 16}

SOURCES = {
    "GeoTIFF striped": written(writers.gdal, "a.tif", blockysize=3, compress="deflate"),
    "GeoTIFF tiled": written(writers.gdal, "a.tif", **TILES, compress="zstd"),
    "GeoTIFF by band": written(writers.gdal, "a.TIFF", **TILES, interleave="band", endianness="big"),
    "GeoTIFF scaled": written(writers.gdal, "a.tif", WHOLE_NUMBERS + 8, {"offset": [-8] * 5}, **TILES),
    "COG": written(writers.gdal, "a.tif", driver="COG", blocksize=128),
    "JPEG 2000": written(writers.lossless_jpeg_2000, "a.jp2", WHOLE_NUMBERS, {"scale": 1}),
    "PNG": written(writers.gdal, "a.png", WHOLE_NUMBERS[:, :, :4], {"scale": 1}),
    "JPEG": written(writers.gdal, "a.jpg", (WHOLE_NUMBERS[:, :, :3] % 251).astype("uint8"), {"scale": 1}),
    "ENVI BSQ": written(writers.envi, "a.img", interleave="bsq"),
    "ENVI BIL": written(writers.envi, "a.img", interleave="bil", order=">", offset=3),
    "ENVI BIP": written(writers.envi, "a", interleave="bip"),
    "ENVI gzip": written(writers.envi, "a.dat", interleave="bil", offset=7, compress=True),
    "npz": written(writers.npz, "a.npz"),
    "npz compressed": written(writers.npz, "a.npz", np.asfortranarray(PIXELS), compress=True),
    "HDF5 contiguous": written(writers.hdf5, "a.h5", PIXELS.astype(">f4"), userblock_size=512),
    "HDF5 chunked": written(writers.hdf5, "a.h5", chunks=(16, 64, 2), compression="gzip"),
    "h5py dataset": hdf5_dataset,
    "NetCDF 4": written(writers.netcdf, "a.nc", zlib=True, chunksizes=(2, 16, 64)),
    "NetCDF classic": written(writers.netcdf, "a.nc", kind="NETCDF3_CLASSIC"),
    "NetCDF records": written(writers.netcdf, "a.nc", kind="NETCDF3_64BIT_OFFSET", unlimited=True),
    "MATLAB 7": written(writers.matlab, "a.mat"),
    "MATLAB 7.3": written(writers.matlab_hdf5, "a.mat"),
    "MATLAB 7.3 chunked": written(writers.matlab_hdf5, "a.mat", chunks=(5, 64, 16)),
    "OME-Zarr": written(writers.ome_zarr, "a.ome.zarr", BHW),
    "DataArray": lambda folder: open_raster(xr.DataArray(BHW, dims=("band", "y", "x"))),
    "dask": lambda folder: open_raster(dask.array.from_array(PIXELS, chunks=(20, 128, 5))),
    "band files": band_files,
    "plane of an npy": second_plane(lambda folder, series: npy(folder, series, axes="TBHW")),
    "plane of a zarr": second_plane(lambda folder, series: zarr_store(folder, series, dimension_names=list("tcyx"))),
    "ndarray": lambda folder: open_raster(PIXELS),
    "ndarray BHW": lambda folder: open_raster(BHW, axes="chw"),
    "ndarray big-endian": lambda folder: open_raster(PIXELS.astype(">f4")),
    "memmap": lambda folder: open_raster(mapped(folder / "a.npy", PIXELS, "r")),
    "memmap reversed": lambda folder: open_raster(mapped(folder / "a.npy", PIXELS[::-1], "r+")[::-1]),
    "memmap transposed": lambda folder: open_raster(mapped(folder / "a.npy", BHW, "c").transpose(1, 2, 0)),
    "sliceable": lambda folder: open_raster(Lazy(PIXELS)),
    "sliceable WBH": lambda folder: open_raster(Lazy(PIXELS.transpose(1, 2, 0), (9, 2, 4)), axes="WBH"),
    "npy": lambda folder: npy(folder, PIXELS),
    "npy big-endian": lambda folder: npy(folder, PIXELS.astype(">f4")),
    "npy Fortran": lambda folder: npy(folder, np.asfortranarray(PIXELS)),
    "npy Fortran BWH": lambda folder: npy(folder, PIXELS.T, axes="BWH"),
    "npy BHW": lambda folder: npy(folder, BHW, axes="BHW"),
    "npy HBW": lambda folder: npy(folder, PIXELS.transpose(0, 2, 1), axes="HBW"),
    "npy without preadv": npy_without_preadv,
    "zarr 2": lambda folder: zarr_store(folder, PIXELS, chunks=(16, 100, 5), zarr_format=2),
    "zarr 3": lambda folder: zarr_store(folder, BHW, chunks=(3, 20, 128), dimension_names=("band", "y", "x")),
    "zarr sharded": lambda folder: zarr_store(folder, PIXELS, chunks=(16, 64, 5), shards=(32, 128, 5)),
    "zarr array": lambda folder: open_raster(zarr.create_array({}, data=PIXELS, chunks=(20, 128, 5))),
    "block cache": lambda folder: Raster(BlockCache(open_raster(Lazy(PIXELS, (7, 9, 5))).source, 100_000)),
}

BUFFERS = {
    "contiguous": lambda backing, rows, columns, bands: backing.ravel()[: rows * columns * bands].reshape(
        rows, columns, bands
    ),
    "padded rows": lambda backing, rows, columns, bands: backing.reshape(len(backing), -1)[
        :rows, 3 : 3 + columns * bands
    ].reshape(rows, columns, bands),
    "padded pixels": lambda backing, rows, columns, bands: backing[:rows, :columns, :bands],
    "reversed": lambda backing, rows, columns, bands: backing[:rows, :columns, :bands][::-1, ::-1],
}


@pytest.fixture(scope="module", params=SOURCES)
def raster(request, tmp_path_factory):
    return SOURCES[request.param](tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def pixels(raster):
    """PNG holds at most four bands, and JPEG loses detail."""
    suffix = raster.path.suffix if raster.path else ""
    if suffix == ".jpg":
        return writers.read_with_rasterio(raster.path).astype("float32")
    return PIXELS[:, :, :4] if suffix == ".png" else PIXELS


def test_whole_raster(raster, pixels):
    assert (raster.shape, raster.ndim, raster.dtype) == (pixels.shape, 3, np.float32)
    assert_array_equal(np.asarray(raster), pixels, strict=True)
    assert all(file.is_absolute() and file.exists() for file in raster.files)


@pytest.mark.parametrize("buffer", BUFFERS)
@settings(quick, max_examples=8)
@given(
    window=boxes(PIXELS.shape),
    bands=st.none() | st.lists(st.integers(0, 4), min_size=1, max_size=5),
    dtype=st.sampled_from(["float32", "float64", "int32"]),
)
def test_read_fills_its_buffer_and_nothing_else(raster, pixels, buffer, window, bands, dtype):
    bands = bands and [band % pixels.shape[2] for band in bands]
    expected = pixels[window.slices][:, :, bands or slice(None)]
    backing = np.full((40, 240, 6), -1, dtype)
    out = BUFFERS[buffer](backing, *expected.shape)
    raster.source.read(window, out, bands)
    assert np.array_equal(out, expected)
    assert np.count_nonzero(backing != -1) == out.size


def test_threads_read_at_once(raster, pixels):
    windows = cut(Box.of(PIXELS.shape), (10, 50))
    with ThreadPoolExecutor(4) as pool:
        for window, found in zip(windows, pool.map(lambda w: read(raster.source, w), windows), strict=True):
            assert_array_equal(found, pixels[window.slices])
