import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import tiler
from bench.crashes import SINKS, contents, survives_kills
from tests import children
from tests.graphs import conv, image, instance_norm, model, noise
from tests.oracle import assert_same_bytes
from tiler import checkpoints, runner
from tiler.io import partial, path_sink
from tiler.journal import Done

PIXELS = noise(384, 384, 3)
NET = model(conv(image(3), 3).Sigmoid())
BYTES = {"dtype": "uint8", "value_range": (0, 1)}


class Crash(Exception):
    pass


@pytest.fixture
def crash_after(monkeypatch):
    """Makes the next run fail once it has filled so many regions, over all passes."""
    fill, left = runner.PassRunner._fill, [None]

    def failing(self, *arguments):
        if left[0] == 0:
            left[0] = None
            raise Crash
        left[0] = left[0] and left[0] - 1
        fill(self, *arguments)

    def crashed(count, *arguments, **options):
        left[0] = count
        with pytest.raises(Crash):
            tiler.run(*arguments, **{"threads": 1} | options)

    monkeypatch.setattr(runner.PassRunner, "_fill", failing)
    return crashed


@pytest.fixture
def scene(tmp_path):
    np.save(tmp_path / "scene.npy", PIXELS)
    return tmp_path / "scene.npy"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_stopped_after_5_of_16_regions_it_does_11_more(crash_after, scene, folder):
    net, out = model(conv(image(3), 48)), folder / "a.npy"
    crash_after(5, net, scene, out, core=96)
    assert names(folder) == ["a.npy.partial"]
    plan = tiler.plan(net, scene, out, core=96)
    assert "5 of 16 regions are done" in str(plan)
    report = plan.run()
    assert (report.resumed_regions, report.stats.tiles) == (5, 11)
    assert_same_bytes(report.output[:], tiler.run(net, PIXELS))


@pytest.mark.parametrize("sink", SINKS)
@pytest.mark.parametrize("has_mask", [False, True])
def test_every_sink_resumes_to_the_same_pixels(crash_after, tmp_path, folder, sink, has_mask):
    np.save(tmp_path / "scene.npy", noise(1100, 1100, 3))
    name, options = SINKS[sink]
    options = options | BYTES | ({"mask": noise(11, 11) > -1} if has_mask else {}) | {"core": 256}
    (tmp_path / "whole").mkdir()
    whole = tiler.plan(NET, tmp_path / "scene.npy", tmp_path / "whole" / name, **options).run()
    for done in (1, 2):
        crash_after(1, NET, tmp_path / "scene.npy", folder / name, scratch=tmp_path, **options)
        assert names(folder) == [f"{name}.partial"]
        assert tiler.plan(NET, tmp_path / "scene.npy", folder / name, **options).finished_regions == done
    report = tiler.plan(NET, tmp_path / "scene.npy", folder / name, threads=3, **options).run()
    assert report.resumed_regions == 2 and report.stats.tiles < whole.stats.tiles
    assert contents(folder / name) == contents(tmp_path / "whole" / name)
    assert names(folder) == names(tmp_path / "whole")
    assert names(tmp_path) == ["out", "scene.npy", "whole"]


@pytest.mark.parametrize("sink", SINKS)
def test_a_failure_to_publish_loses_nothing(monkeypatch, scene, folder, tmp_path, sink):
    name, options = SINKS[sink]
    with monkeypatch.context() as patch:
        patch.setattr(path_sink.PathSink, "_publish", full_disk)
        patch.setattr(checkpoints, "SHORTEST_SAVED_RUN", 0)
        with pytest.raises(tiler.TilerError, match="No space left"):
            tiler.run(NET, scene, folder / name, **options, **BYTES)
    assert tiler.plan(NET, scene, folder / name, **options, **BYTES).run().stats.tiles == 0
    tiler.run(NET, scene, tmp_path / name, **options, **BYTES)
    assert contents(folder / name) == contents(tmp_path / name)


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def change_the_scene(scene):
    np.save(scene, -PIXELS)
    return NET, {}


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (lambda scene: (model(conv(image(3), 3, seed=1).Sigmoid()), {}), "model"),
        (change_the_scene, "input"),
        (lambda scene: (NET, {"mean": 1}), "options"),
        (lambda scene: (NET, {"resume": "mine"}), "key"),
    ],
)
@pytest.mark.parametrize("start_over", [{"resume": False}, {"overwrite": True}])
def test_a_changed_run_is_refused_until_told_to_start_over(crash_after, scene, folder, change, part, start_over):
    out = folder / "a.npy"
    crash_after(2, NET, scene, out, core=96)
    net, options = change(scene)
    with pytest.raises(tiler.TilerError, match=f"differs in its .*{part}.*resume=False"):
        tiler.run(net, scene, out, core=96, **options)
    assert (folder / "a.npy.partial" / "journal.json").exists()
    result = tiler.run(net, scene, out, core=96, **options | start_over)
    assert_same_bytes(result[:], tiler.run(net, scene, **options))


def test_a_function_starts_over_unless_the_run_is_named(crash_after, folder):
    crash_after(2, np.negative, PIXELS, folder / "a.npy", halo=0, core=96)
    assert names(folder) == []
    crash_after(2, np.negative, PIXELS, folder / "a.npy", halo=0, core=96, resume="first")
    with pytest.raises(tiler.TilerError, match="key"):
        tiler.run(np.negative, PIXELS, folder / "a.npy", halo=0, core=96, resume="second")
    report = tiler.plan(np.negative, PIXELS, folder / "a.npy", halo=0, core=96, resume="first").run()
    assert report.resumed_regions == 2
    assert_same_bytes(report.output[:], -PIXELS)


def test_a_plan_that_is_run_again_resumes(crash_after, scene, folder):
    plan = tiler.plan(NET, scene, folder / "a.npy", core=96, threads=4)
    crash_after(2, NET, scene, folder / "a.npy", core=96)
    report = plan.run()
    assert report.resumed_regions == 2
    assert_same_bytes(report.output[:], tiler.run(NET, PIXELS))


def test_a_smaller_budget_keeps_the_journalled_regions(crash_after, tmp_path, folder):
    net, pixels = model(conv(conv(image(3), 256, 5), 2, 5)), noise(96, 4000, 3)
    np.save(tmp_path / "wide.npy", pixels)
    first = tiler.plan(net, tmp_path / "wide.npy", folder / "a.npy", threads=1)
    crash_after(1, net, tmp_path / "wide.npy", folder / "a.npy")
    second = tiler.plan(net, tmp_path / "wide.npy", folder / "a.npy", threads=1, memory=first.projected_bytes - 2**21)
    assert second.core != first.core and (second.regions, second.finished_regions) == (first.regions, 1)
    assert_same_bytes(second.run().output[:], tiler.run(net, pixels))


def test_planes_and_several_outputs(crash_after, tmp_path, folder):
    np.save(tmp_path / "series.npy", noise(3, 600, 100, 3))
    options = {"axes": "THWB", "output": ("logits", "labels"), "core": 100}
    out = {"logits": folder / "a.npy", "labels": folder / "b.zarr"}
    per_plane = tiler.plan(NET, tmp_path / "series.npy", out, threads=1, **options).regions // 3
    crash_after(per_plane + 1, NET, tmp_path / "series.npy", out, **options)
    report = tiler.plan(NET, tmp_path / "series.npy", out, **options).run()
    assert report.resumed_regions == per_plane + 1
    for name, expected in tiler.run(NET, tmp_path / "series.npy", **options).items():
        assert_same_bytes(report.output[name][:].reshape(expected.shape), expected)


@pytest.mark.parametrize("has_restarted", [False, True])
@pytest.mark.parametrize("regions", [17, 33, 35])
def test_passes_for_statistics_are_not_repeated(crash_after, monkeypatch, scene, folder, regions, has_restarted):
    net = model(conv(instance_norm(conv(instance_norm(conv(image(3), 4)), 4)), 2))
    whole = tiler.plan(net, scene, core=96).run()
    crash_after(regions, net, scene, folder / "a.npy", core=96)
    if has_restarted:  # what was not synced may then be anything
        monkeypatch.setattr("tiler.models.native.executor.boot_identity", lambda: "another")
        for path in folder.glob("*/scratch/*"):
            path.write_bytes(bytes(path.stat().st_size))
    report = tiler.plan(net, scene, folder / "a.npy", core=96).run()
    assert_same_bytes(report.output[:], whole.output)
    assert report.stats.tiles == 48 - 16 * (regions // 16) * (not has_restarted) - 4 * report.resumed_regions
    assert names(folder) == ["a.npy"]


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.zarr"])
def test_work_that_has_gone_is_done_again(crash_after, scene, folder, name):
    crash_after(1, NET, scene, folder / name, core=96)
    stored = folder / f"{name}.partial" / "output" / name
    os.truncate(stored, 300) if stored.is_file() else stored.rename(folder / "moved")
    report = tiler.plan(NET, scene, folder / name, core=96).run()
    assert report.resumed_regions == 0
    assert_same_bytes(report.output[:], tiler.run(NET, PIXELS))


@pytest.mark.parametrize(("text", "message"), [("{", "damaged"), ('{"format_version": 2}', "newer tiler")])
def test_a_journal_that_cannot_be_read(crash_after, scene, folder, text, message):
    crash_after(1, NET, scene, folder / "a.npy", core=96)
    (folder / "a.npy.partial" / "journal.json").write_text(text)
    with pytest.raises(tiler.TilerError, match=message):
        tiler.run(NET, scene, folder / "a.npy", core=96)


def test_a_journal_of_format_1_resumes(crash_after, scene, folder):
    crash_after(1, NET, scene, folder / "a.npy", core=96)
    path = folder / "a.npy.partial" / "journal.json"
    grid = {"core": [96, 96], "region": [96, 192], "swath": None}
    fields = {"format_version": 1, "grid": grid, "done_before": 1, "also_done": [], "passes": None}
    path.write_text(json.dumps(fields | {"fingerprint": json.loads(path.read_text())["fingerprint"]}))
    report = tiler.plan(NET, scene, folder / "a.npy", core=96).run()
    assert report.stats.tiles == 14
    assert_same_bytes(report.output[:], tiler.run(NET, PIXELS))


@pytest.mark.parametrize("sink", SINKS)
def test_data_is_synced_before_the_journal_names_it(monkeypatch, tmp_path, folder, sink):
    """Each file's contents at its last sync stand for what a power cut would leave."""
    (name, options), synced, checked = SINKS[sink], {}, []
    np.save(tmp_path / "scene.npy", noise(1100, 600, 3))
    fsync, record, finished = os.fsync, partial.PartialFolder.record, checkpoints.Checkpoints.region_finished

    def remembering(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        synced[path] = path.read_bytes() if path.is_file() else None
        fsync(descriptor)

    def checking(self, journal):
        files = [path for path in self.path.glob("*/**/*") if path.is_file()]
        checked.append(bool(files) and all(synced.get(p) == p.read_bytes() and p.parent in synced for p in files))
        record(self, journal)

    def at_once(self, number, writes):
        [write.result() for write in writes]
        finished(self, number, writes)
        self._save()

    monkeypatch.setattr(os, "fsync", remembering)
    monkeypatch.setattr(partial.PartialFolder, "record", checking)
    monkeypatch.setattr(checkpoints.Checkpoints, "region_finished", at_once)
    monkeypatch.setattr(checkpoints, "SHORTEST_PAUSE", 600)
    tiler.run(NET, tmp_path / "scene.npy", folder / name, threads=1, core=256, **options, **BYTES)
    assert len(checked) > 1 and all(checked)


def test_a_region_whose_write_failed_is_not_journalled(monkeypatch, tmp_path, folder):
    pixels, store = noise(1600, 100, 3), zarr.Array.__setitem__
    np.save(tmp_path / "tall.npy", pixels)
    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__setitem__", lambda *a: full_disk() if a[1][1].start >= 600 else store(*a))
        with pytest.raises(tiler.TilerError, match="No space left"):
            tiler.run(NET, tmp_path / "tall.npy", folder / "a.zarr", core=100, threads=1)
    report = tiler.plan(NET, tmp_path / "tall.npy", folder / "a.zarr", core=100).run()
    assert report.resumed_regions > 0
    assert_same_bytes(report.output[:], tiler.run(NET, pixels))


def test_the_old_output_stays_whole_until_the_new_one_is(crash_after, scene, folder):
    old = tiler.run(np.negative, PIXELS, folder / "a.zarr", halo=0)
    crash_after(1, NET, scene, folder / "a.zarr", core=96, overwrite=True)
    assert_same_bytes(old[:], -PIXELS)
    assert_same_bytes(tiler.run(NET, scene, folder / "a.zarr", core=96, overwrite=True)[:], tiler.run(NET, PIXELS))


def test_a_folder_of_the_users_under_the_partial_name_is_left_alone(folder):
    (folder / "a.npy.partial").mkdir()
    (folder / "a.npy.partial" / "notes.txt").write_text("mine")
    with pytest.raises(tiler.TilerError, match="did not write it"):
        tiler.run(NET, PIXELS, folder / "a.npy", overwrite=True, resume=False)
    assert names(folder / "a.npy.partial") == ["notes.txt"]


def test_scratch_that_the_disk_cannot_hold_is_refused(folder):
    huge = np.broadcast_to(np.float32(0), (500_000, 500_000, 3))
    with pytest.raises(tiler.TilerError, match="MiB free"):
        tiler.plan(model(conv(instance_norm(conv(image(3), 64)), 1)), huge, folder / "a.zarr")


KILLED_WHILE_PUBLISHING = """
import os, sys, numpy as np, tiler
from pathlib import Path
from tiler import checkpoints
checkpoints.SHORTEST_SAVED_RUN = 0
rename, left = Path.rename, [int(sys.argv[2])]
def dying(source, destination):
    rename(source, destination)
    left[0] -= 1
    left[0] or os._exit(0)
Path.rename = dying
pixels = np.ones((64, 64, 1), np.float32)
options = {"halo": 0, "dtype": "uint8", "value_range": (-1, 2)}
tiler.run(np.negative, pixels, sys.argv[1], mask=np.eye(64) < 1, resume="k", overwrite=True, **options)
"""


@pytest.mark.parametrize("renames", [1, 2, 3])
def test_a_kill_between_renames_loses_neither_version(folder, renames):
    out, pixels = folder / "a.npy", np.ones((64, 64, 1), np.float32)
    options = {"halo": 0, "dtype": "uint8", "value_range": (-1, 2)}
    tiler.run(np.positive, pixels, out, mask=np.eye(64) > 0, **options)
    old = {path: path.read_bytes() for path in folder.iterdir()}
    children.output_of(children.start(KILLED_WHILE_PUBLISHING, out, renames))
    assert len(old) == 2 and not out.exists()
    with pytest.raises(tiler.TilerError, match="exists"):
        tiler.run(np.positive, pixels, out, resume=False, **options)
    assert {path: path.read_bytes() for path in old} == old
    report = tiler.plan(np.negative, pixels, out, mask=np.eye(64) < 1, resume="k", overwrite=True, **options).run()
    assert report.stats.tiles == 0 and not np.load(out).any()
    assert_same_bytes(np.load(folder / "a.npy.valid.npy"), np.eye(64) < 1)
    assert names(folder) == ["a.npy", "a.npy.valid.npy"]


@pytest.mark.parametrize("first", ["a.npy", "a.zarr"])
@pytest.mark.parametrize("has_old", [False, True])
def test_no_output_is_published_unless_all_are(monkeypatch, scene, folder, first, has_old):
    out, rename = {"logits": folder / first, "labels": folder / "b.zarr"}, Path.rename
    options = {"output": ("logits", "labels"), "overwrite": has_old}
    if has_old:
        tiler.run(np.negative, PIXELS, out["logits"], halo=0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SHORTEST_SAVED_RUN", 0)
        patch.setattr(Path, "rename", lambda *paths: full_disk() if paths[1] == out["labels"] else rename(*paths))
        with pytest.raises(tiler.TilerError, match="No space left"):
            tiler.run(NET, scene, out, **options)
    assert out["logits"].exists() == has_old
    if has_old:
        assert_same_bytes(tiler.open(out["logits"])[:], -PIXELS)
    report = tiler.plan(NET, scene, out, **options).run()
    assert report.stats.tiles == 0 and names(folder) == [first, "b.zarr"]
    assert_same_bytes(report.output["logits"][:], tiler.run(NET, PIXELS))


def test_what_lies_in_the_partial_folder_is_not_taken_for_ours(crash_after, scene, folder):
    crash_after(1, NET, scene, folder / "a.npy", core=96)
    inside = folder / "a.npy.partial" / "output" / "a.npy"
    with pytest.raises(tiler.TilerError, match="contains the input"):
        tiler.run(NET, inside, folder / "a.npy", overwrite=True)
    with pytest.raises(tiler.TilerError, match="scratch"):
        tiler.run(NET, scene, folder / "a.npy", overwrite=True, scratch=inside.parent)
    assert inside.exists()


def test_an_output_within_another_is_refused(scene, folder):
    tiler.run(NET, scene, folder / "a.zarr")
    out = {"logits": folder / "a.zarr", "labels": folder / "a.zarr" / "b.npy"}
    with pytest.raises(tiler.TilerError, match="place of its own"):
        tiler.plan(NET, scene, out, output=("logits", "labels"), overwrite=True)


def test_scratch_that_a_run_holds_already_counts_as_room(crash_after, monkeypatch, scene, folder, tmp_path):
    net = model(conv(instance_norm(conv(image(3), 32)), 1))
    crash_after(16, net, scene, folder / "a.zarr", core=96, scratch=tmp_path)
    usage = shutil.disk_usage(tmp_path)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    plan = tiler.plan(net, scene, folder / "a.zarr", core=96, scratch=tmp_path)
    assert plan.scratch_bytes > usage.free and plan.run().stats.tiles < 32


def test_a_long_name_with_scratch_elsewhere(scene, folder, tmp_path):
    out = folder / f"{'é' * 118}.png"
    assert_same_bytes(tiler.run(NET, scene, out, scratch=tmp_path, **BYTES)[:], tiler.run(NET, PIXELS, **BYTES))
    assert names(tmp_path) == ["out", "scene.npy"]


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.png", "a.zarr"])
def test_a_link_to_a_name_without_an_ending(scene, folder, tmp_path, name):
    (tmp_path / name).symlink_to(folder / "blob")
    assert_same_bytes(tiler.run(NET, scene, tmp_path / name, **BYTES)[:], tiler.run(NET, PIXELS, **BYTES))
    assert (tmp_path / name).is_symlink() and (folder / "blob").exists()


def test_sidecars_are_linked_under_the_name_of_the_link(scene, folder, tmp_path):
    (tmp_path / "a.npy").symlink_to(folder / "blob")
    tiler.run(NET, scene, tmp_path / "a.npy", mask=np.eye(384) > 0, **BYTES)
    assert_same_bytes(np.load(tmp_path / "a.npy.valid.npy"), np.eye(384) > 0)


def test_a_process_that_shares_the_lock_does_not_keep_it(folder):
    first, second = (partial.PartialFolder(folder / "a.npy", None) for _ in range(2))
    first.claim()
    first.record(b"{}")
    with os.fdopen(os.dup(first._lock.fileno()), "ab"):  # as a pool that the model forked would hold it
        first.release(keeps_work=True)
        second.claim()
    assert second.journal() == b"{}"
    second.release(keeps_work=False)


SLOW_RUN = """
import sys, time, numpy as np, tiler
def slow(pixels):
    time.sleep(float(sys.argv[2]))
    return -pixels
pixels = np.arange(2**20, dtype=np.float32).reshape(4096, 256, 1)
tiler.run(slow, pixels, sys.argv[1], halo=0, core=(8, 256), threads=2, resume="slow", check=False)
"""


def test_a_second_run_is_refused_and_ctrl_c_leaves_resumable_work(folder):
    out, child = folder / "a.npy", children.start(SLOW_RUN, folder / "a.npy", 0.2)
    while not (folder / "a.npy.partial" / "journal.json").exists():
        assert child.poll() is None
        time.sleep(0.02)
    with pytest.raises(tiler.TilerError, match="Another run is writing"):
        tiler.run(np.negative, PIXELS, out, halo=0, resume=False, overwrite=True)
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate()[0]
    assert 0 < json.loads((folder / "a.npy.partial" / "journal.json").read_text())["done_before"] < 256
    children.output_of(children.start(SLOW_RUN, out, 0))
    assert_same_bytes(np.load(out).ravel(), -np.arange(2**20, dtype=np.float32))


@pytest.mark.parametrize("sink", ["npy", "zarr", "tif"])
def test_kill_9(tmp_path, sink):
    onnx.save(NET, tmp_path / "net.onnx")
    assert survives_kills(sink, tmp_path / "net.onnx", 2, 1500, np.random.default_rng(0), tmp_path).faults == []


@given(st.sets(st.integers(0, 20)), st.sets(st.integers(0, 20)))
def test_done_is_a_set(first, second):
    both = Done().with_all(first) & Done().with_all(second)
    assert [number for number in range(22) if number in both] == sorted(first & second)
    assert len(both) == len(first & second)
