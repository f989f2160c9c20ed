import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.io.helpers import box, full_disk, mapped, ramp, read, sink_for, store
from tiler.errors import SinkError
from tiler.io.opening import open_raster

PIXELS = ramp(60, 70, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npy"


@pytest.mark.parametrize("mode", ["c", "r+"])
@pytest.mark.parametrize("view", [lambda array: array, np.asarray])
def test_edits_are_read_and_survive(path, mode, view):
    array = mapped(path, PIXELS, mode)
    array[10:50] = -1
    expected = np.array(array)
    assert_array_equal(open_raster(view(array))[:], expected)
    assert_array_equal(array, expected)


def test_a_sink_of_mode_c_keeps_its_pixels_and_leaves_the_file(path):
    assert_array_equal(store(mapped(path, PIXELS, "c"), -PIXELS), -PIXELS)
    assert_array_equal(np.load(path), PIXELS)


@pytest.mark.parametrize("view", [lambda a: a[20:, 5:], lambda a: np.asarray(a)[1::2], lambda a: a.T[:, ::-1]])
def test_a_view_gives_its_own_pixels_and_knows_its_file(path, view):
    raster = open_raster(view(mapped(path, PIXELS, "r")))
    assert_array_equal(raster[:], view(PIXELS))
    assert raster.path == path


@pytest.mark.parametrize("copy", [lambda a: a.copy(), lambda a: a.astype("float64")])
def test_a_copy_has_no_file(path, copy):
    array = copy(mapped(path, PIXELS, "r"))
    array += 1
    raster = open_raster(array)
    assert raster.path is None
    assert_array_equal(raster[:], PIXELS + 1)


def test_an_offset_off_the_page_grid(path):
    path.write_bytes(bytes(70_001) + PIXELS.tobytes())
    array = np.memmap(path, "float32", "r+", 70_001, PIXELS.shape)
    assert_array_equal(open_raster(array)[:], PIXELS)
    store(array, -PIXELS)
    assert path.read_bytes() == bytes(70_001) + (-PIXELS).tobytes()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize("piece_bytes", [100, 3000])
def test_copying_piece_by_piece(path, monkeypatch, order, piece_bytes):
    monkeypatch.setattr("tiler.io.mapped.PIECE_BYTES", piece_bytes)
    array = mapped(path, np.zeros_like(PIXELS.transpose(order), order="C"), "r+").transpose(np.argsort(order))
    assert_array_equal(store(array, PIXELS), PIXELS)
    source = open_raster(array).source
    assert_array_equal(read(source, box(3, 50, 7, 66)), PIXELS[3:50, 7:66])
    assert_array_equal(read(source, box(3, 50, 7, 66), [2, 0]), PIXELS[3:50, 7:66, [2, 0]])


def test_a_full_disk_is_found_before_a_mapped_write(path, monkeypatch):
    monkeypatch.setattr(os, "posix_fallocate", full_disk, raising=False)
    sink = sink_for(mapped(path, PIXELS, "r+"), PIXELS)
    with pytest.raises(SinkError, match="No space left"):
        sink.open()
