from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.io.helpers import full_disk, ramp, sink_for, store
from tiler.errors import SinkError, SourceError
from tiler.geometry import Box
from tiler.io.opening import open_raster

PIXELS = ramp(8, 12, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_needs_a_variable_only_when_it_holds_several_rasters(path, zarr_format):
    group = zarr.create_group(path, zarr_format=zarr_format)
    group.create_array("x", data=np.arange(12))
    with pytest.raises(SourceError, match="no array of two or more"):
        open_raster(path)
    group.create_array("raw", data=PIXELS)
    assert open_raster(path).path == path / "raw"
    group.create_array("masks/cloud", data=PIXELS[:, :, 0])
    with pytest.raises(SourceError, match=r"variable=.*'masks/cloud' \(8, 12\), 'raw' \(8, 12, 3\)"):
        open_raster(path)
    with pytest.raises(SourceError, match=r"no array 'masks'.*'raw'"):
        open_raster(path, variable="masks")
    assert_array_equal(open_raster(group, variable="masks/cloud")[:], PIXELS[:, :, :1])
    assert_array_equal(open_raster(path / "raw")[:], PIXELS)


def test_xarrays_dimension_names_in_format_2(path):
    names = {"_ARRAY_DIMENSIONS": ["band", "y", "x"]}
    zarr.create_array(path, data=PIXELS, chunks=(1, 6, 2), zarr_format=2, attributes=names)
    raster = open_raster(path)
    assert_array_equal(raster[:], PIXELS.transpose(1, 2, 0))
    assert raster.source.blocks == (6, 2)


def test_dimension_names_that_conflict_need_axes(path):
    zarr.create_array(path, data=PIXELS, dimension_names=("y", "lat", "x"))
    with pytest.raises(SourceError, match="axes="):
        open_raster(path)
    assert open_raster(path, axes="HWB").shape == PIXELS.shape


def test_what_is_no_store_is_refused(path):
    path.mkdir()
    with pytest.raises(SourceError, match="not a Zarr store"):
        open_raster(path)
    (path / "zarr.json").write_text("{")
    with pytest.raises(SourceError, match="metadata"):
        open_raster(path)


@pytest.mark.parametrize("shards", [None, (4, 12, 3)])
@pytest.mark.parametrize("kept", [0, 10])
def test_a_truncated_chunk_or_shard_is_an_error_and_not_fill_values(path, shards, kept):
    zarr.create_array(path, data=PIXELS, chunks=(4, 6, 3), shards=shards)
    damaged = path / "c/1/0/0"
    damaged.write_bytes(damaged.read_bytes()[:kept])
    raster = open_raster(path)
    assert_array_equal(raster[:4], PIXELS[:4])
    with pytest.raises(SourceError, match=r"\[4:8, 0:12\] of .*a\.zarr"):
        raster[4:]


def test_shards_that_were_never_stored_are_fill_values(path):
    zarr.create_array(path, shape=(8, 8), dtype="uint8", chunks=(2, 2), shards=(4, 4), fill_value=7)
    assert_array_equal(open_raster(path)[:], np.full((8, 8, 1), 7))


@pytest.mark.parametrize(("shape", "names"), [((2000, 3000), ("y", "x")), ((2000, 3000, 8), ("band", "y", "x"))])
@pytest.mark.parametrize("grid", [(1, 1), (48, 7)])
def test_our_outputs_are_named_marked_and_on_the_grid(path, shape, names, grid):
    sink = sink_for(path, np.broadcast_to(np.float32(0), shape), grid=grid)
    sink.open()
    sink.commit()
    array = zarr.open(path)["output"]
    assert array.metadata.dimension_names == names
    assert zarr.open(path).attrs["tiler"] == {"format_version": 1}
    assert array.chunks == (*shape[2:], *sink.chunks)
    assert (sink.chunks[0] % grid[0], sink.chunks[1] % grid[1]) == (0, 0)
    assert 2**18 <= np.prod(array.chunks) * 4 <= 2**22


@pytest.mark.parametrize("make", [lambda path: zarr.create_array(path, data=PIXELS), zarr.create_group, Path.mkdir])
def test_a_folder_that_we_did_not_write_is_never_replaced(path, make):
    make(path)
    (path / "notes.txt").write_text("mine")
    with pytest.raises(SinkError, match="did not write it"):
        store(path, PIXELS, overwrite=True)
    assert (path / "notes.txt").read_text() == "mine"


def test_a_disk_that_fills_up(path, monkeypatch):
    sink = sink_for(path, PIXELS)
    sink.open()
    monkeypatch.setattr("zarr.storage.LocalStore.set", full_disk)
    with pytest.raises(SinkError, match=r"a\.zarr.*No space left"):
        sink.write(Box.of(PIXELS.shape), PIXELS)
