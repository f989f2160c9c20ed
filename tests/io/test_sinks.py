"""What `make_sink` refuses, and how a path is published."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.io.helpers import Lazy, full_disk, mapped, ramp, sink_for, store
from tiler import machine
from tiler.errors import BudgetError, SinkError
from tiler.geometry import Box
from tiler.io.opening import open_raster

PIXELS = ramp(6, 8, 2)


@pytest.fixture(params=["a.npy", "a.zarr"])
def path(request, tmp_path):
    return tmp_path / request.param


def written(path, pixels, **options):
    sink = sink_for(path, pixels, **options)
    sink.open()
    sink.write(Box.of(pixels.shape), pixels)
    return sink


def test_a_path_appears_only_on_commit(path):
    sink = written(path, PIXELS)
    assert not path.exists()
    assert sink.commit().shape == PIXELS.shape
    assert list(path.parent.iterdir()) == [path]


def test_an_existing_output_needs_overwrite_and_stays_whole_until_commit(path):
    store(path, PIXELS)
    with pytest.raises(SinkError, match="overwrite=True"):
        sink_for(path, PIXELS)
    written(path, -PIXELS, overwrite=True).abort()
    sink = written(path, -PIXELS[:3], overwrite=True)
    assert_array_equal(open_raster(path)[:], PIXELS)
    assert_array_equal(sink.commit()[:], -PIXELS[:3])
    assert list(path.parent.iterdir()) == [path]


def test_an_output_that_appears_during_the_run_is_kept(path):
    slow = written(path, -PIXELS)
    store(path.with_stem("other"), PIXELS)
    path.with_stem("other").rename(path)
    with pytest.raises(SinkError, match="exists"):
        slow.commit()
    assert_array_equal(open_raster(path)[:], PIXELS)


def test_a_failed_rename_leaves_the_old_output(path, monkeypatch):
    store(path, PIXELS)
    sink = written(path, -PIXELS, overwrite=True)
    rename = Path.rename
    monkeypatch.setattr(Path, "replace", full_disk)
    monkeypatch.setattr(Path, "rename", lambda old, new: (full_disk if ".partial" in str(old) else rename)(old, new))
    with pytest.raises(SinkError, match="No space"):
        sink.commit()
    assert_array_equal(open_raster(path)[:], PIXELS)


def test_a_link_is_written_through(path):
    store(path, PIXELS)
    link = path.with_stem("link")
    link.symlink_to(path)
    store(link, -PIXELS, overwrite=True)
    assert link.is_symlink()
    assert_array_equal(open_raster(path)[:], -PIXELS)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xyz", ".npy, .zarr, .tif"), ("missing/a.npy", "does not exist"), ("folder.npy", "did not write")],
)
def test_bad_paths(tmp_path, name, message):
    (tmp_path / "folder.npy").mkdir()
    with pytest.raises(SinkError, match=message):
        sink_for(tmp_path / name, PIXELS, overwrite=True)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((6, 8), "float32"), r"\(6, 8, 2\)"),
        (np.zeros((6, 8, 2), "float16"), "lose values"),
        (np.zeros((6, 8, 2), "int64"), "lose values"),
        (np.broadcast_to(np.float32(0), (6, 8, 2)), "read-only"),
        (zarr.open_array(zarr.create_array({}, data=PIXELS).store, mode="r"), "read-only"),
        (open_raster(PIXELS), "to a Raster"),
        ([], "to a list"),
        ("scheme://bucket/a.zarr", "URL"),
    ],
)
def test_bad_outputs(out, message):
    with pytest.raises(SinkError, match=message):
        sink_for(out, PIXELS)


def test_float64_cannot_hold_int64():
    with pytest.raises(SinkError, match="lose values"):
        sink_for(np.zeros(PIXELS.shape), PIXELS.astype("int64"))


def test_an_array_larger_than_ram_is_refused():
    with pytest.raises(BudgetError, match="path"):
        sink_for(None, np.broadcast_to(np.float32(0), (10**7, 10**7)))


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert machine.available_bytes() == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.available_bytes() > 1000


def test_the_input_is_never_the_output(path):
    store(path, PIXELS)
    link = path.with_stem("link")
    link.symlink_to(path)
    opened = np.load(path, mmap_mode="r+") if path.suffix == ".npy" else zarr.open_array(path / "output")
    for source, out in [(path, path), (path, link), (link, path), (opened, path), (path, opened)]:
        with pytest.raises(SinkError, match=r"(is|contains|lies inside) the input"):
            sink_for(out, opened if out is opened else PIXELS, overwrite=True, source=source)


def test_an_output_around_or_inside_the_input(tmp_path):
    scene = tmp_path / "scene.zarr"
    zarr.create_group(scene).create_array("raw", data=PIXELS)
    with pytest.raises(SinkError, match="contains the input"):
        sink_for(scene, PIXELS, overwrite=True, source=scene / "raw")
    with pytest.raises(SinkError, match="lies inside the input"):
        sink_for(scene / "raw/out.npy", PIXELS, source=scene)
    assert_array_equal(store(scene / "beside.zarr", PIXELS, source=scene)[:], PIXELS)


@pytest.mark.parametrize("in_file", [False, True])
def test_views_of_one_array_must_be_disjoint(tmp_path, in_file):
    both = mapped(tmp_path / "a.npy", ramp(6, 8, 4), "r+") if in_file else ramp(6, 8, 4)
    with pytest.raises(SinkError, match="shares memory"):
        sink_for(both[:, :, 1:3], PIXELS, source=both[:, :, :2])
    assert_array_equal(store(both[:, :, 2:], PIXELS, source=both[:, :, :2]), PIXELS)


def test_one_object_cannot_be_both():
    lazy, array = Lazy(PIXELS), zarr.create_array({}, data=PIXELS)
    for out, source in [(lazy, lazy), (array, zarr.open_array(array.store))]:
        with pytest.raises(SinkError, match="shares memory"):
            sink_for(out, PIXELS, source=source)
