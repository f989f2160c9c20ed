"""Outputs at URLs: on a server on loopback, and in fsspec's memory where the kind of store does not matter."""

import signal
import threading
import traceback
import uuid

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import tiler
from tests import children
from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import SinkError
from tiler.io import lease
from tiler.io.objects import UrlObjects

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

PIXELS = ramp(1100, 600, 1).astype("float32") + 1
OPTIONS = {"halo": 0, "core": 512, "threads": 1, "check": False, "resume": "key"}


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.05)


@pytest.fixture
def folder():
    url = f"memory://{uuid.uuid4().hex}"
    yield url
    UrlObjects(url).remove_folder("")


def objects_of(url):
    system, root = fsspec.url_to_fs(str(url))
    system.invalidate_cache()
    return {path.removeprefix(root): system.cat_file(path) for path in system.find(root)}


def at_last_window(action, factor=2):
    """Multiplies pixels, and acts before the last of the six windows."""

    def function(pixels):
        if pixels.shape[:2] == (76, 88) and pixels[-1, -1] == PIXELS[-1, -1]:
            action()
        return factor * pixels

    return function


def fail():
    raise RuntimeError("out of luck")


def leave_unfinished(out):
    with pytest.raises(RuntimeError, match="out of luck"):
        tiler.run(at_last_window(fail), PIXELS, out, **OPTIONS)


@pytest.mark.parametrize("name", ["a.zarr", "a.ome.zarr"])
def test_it_holds_what_a_folder_would(tmp_path, bucket, name):
    place = {} if "ome" in name else writers.UTM
    source = writers.gdal(tmp_path / "a.tif", PIXELS, nodata=3, **place)
    options = {"halo": 0, "dtype": "uint8", "value_range": (0, 500)}
    here, there = (tiler.run(np.sqrt, source, out, **options) for out in (tmp_path / name, f"{bucket}/{name}"))
    assert objects_of(f"{bucket}/{name}") == objects_of(tmp_path / name)
    assert_array_equal(there[...], here[...])


def test_after_a_kill_nothing_opens_and_the_run_resumes(bucket, monkeypatch):
    out = f"{bucket}/a.zarr"
    code = """
import os, sys, time, tiler
from tests.io.test_url_outputs import OPTIONS, PIXELS, UrlObjects, at_last_window
def die():
    while "journal.json" not in UrlObjects(sys.argv[1]).names("tiler.partial"):
        time.sleep(0.05)
    os.kill(os.getpid(), 9)
tiler.run(at_last_window(die), PIXELS, sys.argv[1], **OPTIONS)
"""
    child = children.start(code, out)
    printed, _ = child.communicate(timeout=120)
    assert child.returncode == -signal.SIGKILL, printed
    assert "/output/c/0/0/0" in objects_of(out)
    for read in (xr.open_zarr, lambda url: zarr.open(url, mode="r"), lambda url: zarr.open(f"{url}/output", mode="r")):
        with pytest.raises(FileNotFoundError):
            read(out)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.3)
    report = tiler.plan(at_last_window(lambda: None), PIXELS, out, **OPTIONS).run()
    assert report.resumed_regions and report.stats.tiles < 6
    assert_array_equal(xr.open_zarr(out)["output"][0], 2 * PIXELS[..., 0])
    assert not [key for key in objects_of(out) if "partial" in key]


def test_a_second_run_is_refused_while_the_first_lives(bucket):
    def second():
        with pytest.raises(SinkError, match="Another run is writing"):
            tiler.run(np.negative, PIXELS, f"{bucket}/a.zarr", **OPTIONS | {"resume": False})

    assert_array_equal(tiler.run(at_last_window(second), PIXELS, f"{bucket}/a.zarr", **OPTIONS)[...], 2 * PIXELS)


def test_one_of_several_gets_the_lease(bucket):
    held, refused, ready = [], [], threading.Barrier(4)

    def contend():
        ready.wait()
        try:
            held.append(lease.Lease(f"{bucket}/a.zarr", "leases", "a.zarr"))
        except SinkError as error:
            refused.append(error)

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    still_held = [one.is_held() for one in held]
    for one in held:
        one.release()
    assert sum(still_held) == 1 and refused


def test_a_run_that_stood_still_and_lost_its_lease_writes_no_more(folder, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)
    monkeypatch.setattr(lease.Lease, "_keep_renewing", lambda self: None)
    out = f"{folder}/a.zarr"

    def take_over():
        tiler.run(np.negative, PIXELS, out, **OPTIONS | {"resume": False})

    with pytest.raises(SinkError, match="no longer holds"):
        tiler.run(at_last_window(take_over), PIXELS, out, **OPTIONS)
    assert_array_equal(tiler.open(out)[...], -PIXELS)


def test_starting_over_leaves_nothing_of_the_earlier_run(bucket):
    leave_unfinished(f"{bucket}/a.zarr")
    found = tiler.run(lambda pixels: pixels * np.nan, PIXELS, f"{bucket}/a.zarr", **OPTIONS | {"resume": False})
    assert np.isnan(found[...]).all()
    assert set(objects_of(f"{bucket}/a.zarr")) == {"/zarr.json", "/output/zarr.json"}


def test_what_others_wrote_is_never_removed(folder):
    out, over = f"{folder}/a.zarr", OPTIONS | {"resume": False, "overwrite": True}
    leave_unfinished(out)
    UrlObjects(out).put({"output/notes.txt": b"mine", "notes.txt": b"mine"})
    with pytest.raises(SinkError, match=r"did not write its notes\.txt"):
        tiler.run(np.negative, PIXELS, out, **over)
    UrlObjects(out).remove(["notes.txt"])
    tiler.run(np.negative, PIXELS, out, **over)
    assert objects_of(out)["/output/notes.txt"] == b"mine"


@pytest.mark.parametrize("is_ours", [True, False])
def test_nothing_is_overwritten(folder, is_ours):
    out = f"{folder}/a.zarr"
    tiler.run(np.negative, PIXELS, out, halo=0) if is_ours else UrlObjects(out).put({"output/c/0/0/0": b"mine"})
    before = objects_of(out)
    with pytest.raises(SinkError, match="never overwritten"):
        tiler.run(np.sqrt, PIXELS, out, halo=0, overwrite=True)
    assert objects_of(out) == before


def test_a_run_that_cannot_resume_leaves_nothing(folder):
    with pytest.raises(RuntimeError):
        tiler.run(at_last_window(fail), PIXELS, f"{folder}/a.zarr", **OPTIONS | {"resume": True})
    assert not objects_of(folder)


def test_several_outputs_and_a_file_url(folder, tmp_path):
    out = {"logits": f"{folder}/a.zarr/", "labels": f"file://{tmp_path}/b.npy"}
    found = tiler.run(np.negative, PIXELS, out, halo=0, output=tuple(out))
    assert_array_equal(found["logits"][...], -PIXELS)
    assert not np.load(tmp_path / "b.npy").any()
    found = tiler.run(np.negative, PIXELS, f"{folder}/{{output}}.zarr", halo=0, output=tuple(out))
    assert UrlObjects(f"{folder}/labels.zarr").names() and not found["labels"][...].any()


@pytest.mark.parametrize(
    ("ending", "message"), [("/a.tif", "only Zarr"), ("/a*.zarr", "pattern"), ("-absent/a.zarr", "Cannot write s3://")]
)
def test_refusals(bucket, ending, message):
    with pytest.raises(SinkError, match=message):
        tiler.run(np.negative, PIXELS, bucket + ending, halo=0)


def test_secrets_stay_out_of_messages_and_journals(bucket, folder):
    secret = uuid.uuid4().hex
    for url in (f"{bucket.replace('//', f'//me:{secret}@')}/a.zarr", f"{bucket}/a.tif?signature={secret}"):
        with pytest.raises(SinkError) as raised:
            tiler.run(np.negative, PIXELS, url, halo=0)
        assert secret not in "".join(traceback.format_exception(raised.value))
    out = f"{folder.replace('//', f'//me:{secret}@')}/a.zarr"
    leave_unfinished(out)
    assert not any(secret.encode() in data for data in objects_of(out).values())
    with pytest.raises(SinkError, match="unfinished work") as raised:
        tiler.run(np.negative, PIXELS, out, **OPTIONS | {"resume": "another"})
    assert secret not in str(raised.value)
