"""A truncated or corrupt file is an error that names it, and never other pixels."""

from functools import partial

import numpy as np
import pytest
import zarr

from tests.io import writers
from tiler.errors import SourceError
from tiler.io.opening import open_raster

PIXELS = np.random.default_rng(0).integers(1, 100, (48, 80, 3)).astype("uint8")
FLOATS = PIXELS.astype("float32")
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def npy(path, pixels):
    np.save(path, pixels)
    return path


FILES = {
    "plain.tif": partial(writers.gdal, pixels=PIXELS, blockysize=1),
    "bands.tif": partial(writers.gdal, pixels=PIXELS, **TILES, interleave="band"),
    "deflate.tif": partial(writers.gdal, pixels=PIXELS, **TILES, compress="deflate"),
    "lzw.tif": partial(writers.gdal, pixels=PIXELS, blockysize=4, compress="lzw"),
    "jpeg.tif": partial(writers.gdal, pixels=PIXELS, **TILES, compress="jpeg"),
    "cog.tif": partial(writers.gdal, pixels=PIXELS, driver="COG"),
    "a.png": partial(writers.gdal, pixels=PIXELS),
    "a.jpg": partial(writers.gdal, pixels=PIXELS),
    "progressive.jpg": partial(writers.gdal, pixels=PIXELS, progressive=True),
    "a.jp2": partial(writers.lossless_jpeg_2000, pixels=PIXELS),
    "a.img": partial(writers.envi, pixels=PIXELS),
    "gzip.img": partial(writers.envi, pixels=PIXELS, compress=True),
    "a.npy": partial(npy, pixels=PIXELS),
    "a.npz": partial(writers.npz, pixels=PIXELS),
    "deflate.npz": partial(writers.npz, pixels=PIXELS, compress=True),
    "a.h5": partial(writers.hdf5, pixels=PIXELS),
    "deflate.h5": partial(writers.hdf5, pixels=FLOATS, chunks=(48, 40, 3), compression="gzip"),
    "deflate.nc": partial(writers.netcdf, pixels=np.tile(FLOATS, (4, 4, 1)) + np.arange(320)[:, None], zlib=True),
    "classic.nc": partial(writers.netcdf, pixels=FLOATS, kind="NETCDF3_CLASSIC"),
    "records.nc": partial(writers.netcdf, pixels=FLOATS, kind="NETCDF3_CLASSIC", unlimited=True),
    "a.mat": partial(writers.matlab, pixels=PIXELS, compress=False),
    "deflate.mat": partial(writers.matlab, pixels=PIXELS),
    "hdf5.mat": partial(writers.matlab_hdf5, pixels=FLOATS),
}
CHECKSUMMED = [name for name in FILES if name.startswith(("deflate", "gzip", "a.png"))]


def refusal(path):
    with pytest.raises(SourceError) as raised:
        open_raster(path)[...]
    return str(raised.value)


@pytest.mark.parametrize("name", FILES)
def test_truncated(tmp_path, name):
    path = FILES[name](tmp_path / name)
    data = path.read_bytes()
    for size in {0, 3, 40, 150, 200, 260, 330, *np.linspace(400, len(data) - 30, 12, dtype=int)}:
        path.write_bytes(data[:size])
        assert name in refusal(path), size


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_overwritten_in_the_middle(tmp_path, name):
    path = FILES[name](tmp_path / name)
    data = bytearray(path.read_bytes())
    middle = len(data) * 3 // 4
    data[middle : middle + 64] = bytes(range(64))
    path.write_bytes(data)
    assert name in refusal(path)


@pytest.mark.parametrize("compress", ["deflate", "lzw", "zstd", "jpeg"])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_geotiff_tile_that_is_overwritten(tmp_path, compress, filler):
    path = writers.gdal(tmp_path / "a.tif", PIXELS, **TILES, compress=compress)
    with writers.open_quietly(path) as dataset:
        offset, size = (int(dataset.get_tag_item(f"BLOCK_{item}_1_1", "TIFF", bidx=1)) for item in ("OFFSET", "SIZE"))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(filler * size)
    assert "a.tif" in refusal(path)


@pytest.mark.parametrize("name", ["a.jpg", "jpeg.tif"])
def test_jpeg_data_that_ends_early_is_not_painted_grey(tmp_path, name):
    path = FILES[name](tmp_path / name)
    data = bytearray(path.read_bytes())
    last_scan = data.rindex(b"\xff\xda")
    data[last_scan + 30 : last_scan + 32] = b"\xff\xd9"
    path.write_bytes(data)
    assert name in refusal(path)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".img")])
def test_another_kind_of_file(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>" * 50)
    assert name in refusal(tmp_path / name)


def test_a_mask_that_is_cut_off_is_not_dropped(tmp_path):
    path = writers.gdal(tmp_path / "a.tif", PIXELS, mask=PIXELS[:, :, 0] > 50)
    data = path.read_bytes()
    for size in range(PIXELS.nbytes, len(data) - 1, 37):
        path.write_bytes(data[:size])
        with pytest.raises(SourceError, match=r"a\.tif"):
            raster = open_raster(path)
            raster[:], type(raster)(raster.validity)[:]


@pytest.mark.parametrize("compressors", [None, "auto"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_chunk_of_zarr_2(tmp_path, compressors, kept):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(24, 80, 3), zarr_format=2, compressors=compressors)
    chunk = tmp_path / "a.zarr/1.0.0"
    chunk.write_bytes(chunk.read_bytes()[:kept])
    assert "a.zarr" in refusal(tmp_path / "a.zarr")


@pytest.mark.parametrize("name", ["plain.tif", "a.png", "a.img", "a.npz", "a.h5", "deflate.h5", "classic.nc", "a.mat"])
def test_truncated_after_it_was_opened(tmp_path, name):
    path = FILES[name](tmp_path / name)
    raster = open_raster(path)
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size // 2)
    with pytest.raises(SourceError, match=name):
        raster[:]


@pytest.mark.parametrize("layout", [TILES, {"blockysize": 8, "predictor": 2}, {**TILES, "interleave": "band"}])
def test_any_changed_byte_of_a_deflated_geotiff_is_noticed(tmp_path, layout):
    path = writers.gdal(tmp_path / "a.tif", pixels=PIXELS, compress="deflate", **layout)
    data = path.read_bytes()
    for at in range(len(data) // 2, len(data) - 500, 211):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x15]) + data[at + 1 :])
        assert "a.tif" in refusal(path)
