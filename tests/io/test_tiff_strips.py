"""An OME-TIFF in huge deflated strips is streamed."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import tiler
from tiler.errors import SourceError
from tiler.io import tiff_strips

PIXELS = np.random.default_rng(0).integers(0, 200, (301, 130, 3))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(tiff_strips, "LARGEST_STRIP_BYTES", 1000)
    monkeypatch.setattr(tiff_strips, "PIECE_BYTES", 5000)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "<f4", ">f4"])
@pytest.mark.parametrize("predictor", [False, True])
@pytest.mark.parametrize("rowsperstrip", [200, 301])
@pytest.mark.parametrize("stored", [{"planarconfig": "contig"}, {"planarconfig": "separate"}, {}], ids=str)
def test_pixels(tmp_path, dtype, predictor, rowsperstrip, stored):
    data = (PIXELS if stored.get("planarconfig") == "contig" else PIXELS.transpose(2, 0, 1)).astype(dtype)
    options = {"photometric": "rgb" if stored else "minisblack", "predictor": predictor, "rowsperstrip": rowsperstrip}
    tifffile.imwrite(tmp_path / "a.ome.tif", data, compression="zlib", **options, **stored)
    scene = tiler.open(tmp_path / "a.ome.tif")
    assert scene.scratch_bytes == data.nbytes
    assert_array_equal(scene[:], PIXELS)


@pytest.mark.usefixtures("small_pieces")
def test_damage_is_an_error(tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, PIXELS.astype("u1"), compression="zlib", rowsperstrip=301)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(SourceError, match="damaged"):
        tiler.open(path)[:1]


def test_the_strip_is_never_held(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", np.ones((4000, 8000), "u2"), compression="zlib", rowsperstrip=4000)
    scene = tiler.open(tmp_path / "a.ome.tif")
    tracemalloc.start()
    try:
        assert scene[-1:].all()
        assert tracemalloc.get_traced_memory()[1] <= scene.bytes_per_reader < 8 << 20
    finally:
        tracemalloc.stop()
