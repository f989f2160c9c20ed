"""What every source does. Each is seeded by NumPy or zarr, never by a sink of ours."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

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


SOURCES = {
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


def test_whole_raster(raster):
    assert (raster.shape, raster.ndim, raster.dtype) == (PIXELS.shape, 3, np.float32)
    assert_array_equal(np.asarray(raster), PIXELS, strict=True)


@pytest.mark.parametrize("buffer", BUFFERS)
@quick
@given(
    window=boxes(PIXELS.shape),
    bands=st.none() | st.lists(st.integers(0, 4), min_size=1, max_size=5),
    dtype=st.sampled_from(["float32", "float64", "int32"]),
)
def test_read_fills_its_buffer_and_nothing_else(raster, buffer, window, bands, dtype):
    expected = PIXELS[window.slices][:, :, bands or slice(None)]
    backing = np.full((40, 240, 6), -1, dtype)
    out = BUFFERS[buffer](backing, *expected.shape)
    raster.source.read(window, out, bands)
    assert np.array_equal(out, expected)
    assert np.count_nonzero(backing != -1) == out.size


def test_threads_read_at_once(raster):
    windows = cut(Box.of(PIXELS.shape), (10, 50))
    with ThreadPoolExecutor(4) as pool:
        for window, pixels in zip(windows, pool.map(lambda w: read(raster.source, w), windows), strict=True):
            assert_array_equal(pixels, PIXELS[window.slices])
