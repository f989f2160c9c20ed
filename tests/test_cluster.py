"""client=, on worker processes. The local run is the reference: other tests hold that to the model's framework."""

import os
import signal
import threading
import time

import numpy as np
import onnx
import pytest
import xarray as xr
import zarr

import tiler
from bench.cluster import local_client
from tests.graphs import conv, image, instance_norm, model, noise, pad, squeeze_excite, unet
from tests.io import writers
from tests.oracle import assert_same_bytes
from tests.s3 import environment_for
from tiler.cluster import worker as worker_module
from tiler.cluster.backlog import Backlog, Item
from tiler.cluster.tensors import ClientSession
from tiler.errors import BudgetError, ClusterError, OptionError, SinkError, SourceError

pytestmark = [pytest.mark.usefixtures("kernels"), pytest.mark.filterwarnings("ignore:Consolidated metadata")]

PIXELS = noise(600, 1100, 3)
NET = model(conv(conv(image(3), 8).Relu(), 2))
NORMED = model(conv(squeeze_excite(instance_norm(conv(conv(image(3), 8).Relu(), stride=2))), 2))


@pytest.fixture(scope="module")
def client(s3_server, kernels):
    with local_client(2, env=environment_for(s3_server)) as client:
        yield client


@pytest.fixture
def scene(tmp_path):
    np.save(tmp_path / "scene.npy", PIXELS)
    return tmp_path / "scene.npy"


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_as_local(client, tmp_path, network, source, **options):
    """Every file of the output. Returns both reports."""
    here = tiler.plan(network, source, tmp_path / "here.zarr", **options).run()
    there = tiler.plan(network, source, tmp_path / "there.zarr", client=client, **options).run()
    assert files_of(tmp_path / "there.zarr") == files_of(tmp_path / "here.zarr")
    assert not list(tmp_path.glob("*.partial"))
    return here, there


def held_by_workers(client):
    return sum(client.run(lambda: len(worker_module._runs)).values())


def failing_after(calls, log, fail):
    """Doubles pixels, and adds a line to `log` for each window of 64. The call that makes `calls` of them fails."""

    def double(pixels):
        if pixels.shape[:2] == (64, 64):
            with log.open("ab", buffering=0) as file:
                file.write(b"\n")
                if file.tell() == calls:
                    fail()
        return 2 * pixels

    return double


def raising():
    def fail():
        raise RuntimeError("out of luck") from KeyError("the cause")

    return fail


def test_bytes_and_stats_equal_the_local_runs(client, tmp_path, scene, capsys):
    here, there = assert_as_local(client, tmp_path, NET, scene, core=128, progress=True)
    for name in ("tiles", "read_pixels", "max_read_shape", "compute_amplification", "decode_amplification"):
        assert getattr(there.stats, name) == getattr(here.stats, name)
    assert capsys.readouterr().err.rstrip().rpartition("\r")[2].startswith("tiler: 100%")
    assert held_by_workers(client) == 0


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (model(unet(image(3))), {"mean": 0.5, "std": [1, 2, 3], "threads": 2}),
        (NET, {"mask": np.eye(3, dtype=bool), "output": "probabilities", "dtype": "uint8"}),
        (
            NET,
            {
                "region": np.s_[33:590, 7:1001],
                "preprocess": lambda pixels: pixels[..., ::-1],
                "executor": "onnxruntime",
            },
        ),
        (lambda pixels: pixels - pixels.mean(), {"blend": "gaussian", "window": 96}),
        (NORMED, {"core": 200}),
        (NORMED, {"core": (600, 300), "threads": 2, "mask": np.eye(2, dtype=bool)}),
        (model(conv(pad(conv(image(3), 4), 1, 1, 1, 1, "wrap"), pads=0)), {}),
    ],
    ids=["unet", "mask", "region", "blend", "statistics", "masked statistics", "wrap"],
)
def test_what_runs_locally_runs_there(client, tmp_path, scene, network, options):
    assert_as_local(client, tmp_path, network, scene, **options)


def test_further_axes_several_inputs_and_several_outputs(client, tmp_path):
    cube = noise(3, 70, 90, 2)
    np.save(tmp_path / "a.npy", cube)
    xr.DataArray(cube[::-1], dims=("t", "y", "x", "band"), name="b").to_zarr(tmp_path / "b.zarr")
    sources = {"a": np.load(tmp_path / "a.npy", mmap_mode="r")[:, ::-1], "b": xr.open_zarr(tmp_path / "b.zarr")["b"]}
    out = {name: tmp_path / f"{name}.zarr" for name in ("logits", "labels")}
    found = tiler.run(lambda b, a: a - b, sources, out, halo=0, axes="THWB", output=tuple(out), client=client)
    expected = cube[:, ::-1] - cube[::-1]
    assert_same_bytes(found["logits"][...], expected)
    assert np.array_equal(found["labels"][...][..., 0], expected.argmax(-1))


def test_each_plane_has_its_own_statistics(client, tmp_path):
    np.save(tmp_path / "a.npy", noise(2, 70, 90, 3) * np.float32([1, 9])[:, None, None, None])
    assert_as_local(client, tmp_path, NORMED, tiler.open(tmp_path / "a.npy", axes="THWB"), core=32)


def test_the_callers_sharded_array(client, tmp_path, scene, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere
    out = zarr.create_array("out.zarr", shape=(300, 550, 2), dtype="f4", chunks=(32, 32, 1), shards=(96, 96, 2))
    assert tiler.run(NORMED, "scene.npy", out, core=64, client=client.scheduler.address) is out
    assert_same_bytes(out[...], tiler.run(NORMED, PIXELS, core=64))


def test_from_and_to_an_object_store(client, bucket):
    zarr.create_array(f"{bucket}/in.zarr", data=PIXELS[:200, :300], chunks=(100, 100, 3))
    found = tiler.run(NORMED, f"{bucket}/in.zarr", f"{bucket}/out.zarr", core=128, client=client)
    assert_same_bytes(found[...], tiler.run(NORMED, PIXELS[:200, :300], core=128))
    assert set(zarr.open_group(f"{bucket}/out.zarr", mode="r", use_consolidated=False)) == {"output"}


def test_workers_need_none_of_the_models_files(client, tmp_path, scene):
    proto = model(conv(image(3), 2, seed=7))
    expected = tiler.run(proto, PIXELS)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=64)
    plan = tiler.plan(tmp_path / "m.onnx", scene, tmp_path / "out.zarr", client=client)
    for name in ("m.onnx", "m.data"):
        (tmp_path / name).unlink()
    assert_same_bytes(plan.run().output[...], expected)


def test_the_model_is_loaded_once_by_each_worker(client, tmp_path, scene):
    log = tmp_path / "loads"

    def loaded():
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return np.negative

    class Counted:
        def __call__(self, pixels):
            return -pixels

        def __reduce__(self):
            return loaded, ()

    assert_same_bytes(tiler.run(Counted(), scene, tmp_path / "out.zarr", halo=0, core=64, client=client)[...], -PIXELS)
    assert sorted(map(int, log.read_text().split())) == sorted(client.run(os.getpid).values())


@pytest.mark.parametrize(
    ("blocks", "copies"), [({"tiled": True, "blockxsize": 256, "blockysize": 256}, False), ({"blockysize": 1}, True)]
)
def test_blocks_are_decoded_about_once(client, tmp_path, blocks, copies, monkeypatch):
    if copies:
        monkeypatch.setattr("tiler.planner.largest_cache", lambda halo: 0)
    pixels = np.tile((PIXELS[:, :700] * 9).astype("int16"), (14, 1, 1))
    source = writers.gdal(tmp_path / "a.tif", pixels, compress="deflate", zlevel=1, **blocks, **writers.UTM)
    plan = tiler.plan(NET, source, tmp_path / "out.zarr", core=128, client=client)
    report = plan.run()
    assert ("after a copy" in str(plan)) == copies
    assert 1 <= report.stats.decode_amplification < 1.5  # it grows each time that one worker helps another out
    assert_same_bytes(report.output[...], tiler.run(NET, pixels))


def test_an_error_keeps_its_cause_and_the_run_resumes_locally(client, tmp_path, scene):
    log, options = tmp_path / "log", {"halo": 0, "core": 64, "check": False, "resume": "key", "threads": 1}
    function = failing_after(140, log, raising())
    with pytest.raises(RuntimeError, match="out of luck") as raised:
        tiler.run(function, scene, tmp_path / "out.zarr", client=client, **options)
    assert isinstance(raised.value.__cause__, KeyError)
    assert "on the window" in raised.value.__notes__[0]
    assert held_by_workers(client) == 0
    report = tiler.plan(function, scene, tmp_path / "out.zarr", **options).run()
    assert report.resumed_regions
    assert_same_bytes(report.output[...], 2 * PIXELS)


def test_a_local_run_resumes_on_the_cluster(client, tmp_path, scene):
    options = {"halo": 0, "core": 64, "check": False, "resume": "key", "threads": 1}
    function = failing_after(140, tmp_path / "log", raising())
    with pytest.raises(RuntimeError):
        tiler.run(function, scene, tmp_path / "out.zarr", **options)
    report = tiler.plan(function, scene, tmp_path / "out.zarr", client=client, **options).run()
    assert report.resumed_regions and report.stats.tiles < 100
    assert_same_bytes(report.output[...], 2 * PIXELS)


@pytest.mark.parametrize("is_local", [False, True])
def test_finished_passes_are_kept(client, tmp_path, scene, monkeypatch, is_local):
    def interrupt(session, index):
        if index == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ClientSession, "drop_dead", interrupt)
        tiler.run(NORMED, scene, tmp_path / "out.zarr", core=200, client=client)
    report = tiler.plan(NORMED, scene, tmp_path / "out.zarr", core=200, client=None if is_local else client).run()
    assert bool(report.stats.read_pixels) == is_local
    assert_same_bytes(report.output[...], tiler.run(NORMED, PIXELS, core=200))


def test_ctrl_c_stops_the_workers(client, tmp_path, scene):
    log, here = tmp_path / "log", os.getpid()

    def interrupt():
        os.kill(here, signal.SIGINT)
        time.sleep(0.5)

    with pytest.raises(KeyboardInterrupt):
        tiler.run(
            failing_after(1, log, interrupt), scene, tmp_path / "o.zarr", halo=0, core=64, check=False, client=client
        )
    assert held_by_workers(client) == 0
    assert not list(tmp_path.glob("o.zarr*")) or (tmp_path / "o.zarr.partial" / "journal.json").exists()
    assert not (tmp_path / "o.zarr").exists()


def test_a_worker_lets_go_of_a_silent_client_and_is_sent_the_job_again(client, tmp_path, scene, monkeypatch):
    scheduler, add, tasks = client.cluster.scheduler, ClientSession.add, []

    def dawdle(session, totals):
        tasks.append(sum(task.state != "memory" for task in scheduler.tasks.values()))
        while any(client.run(lambda: any(run.loaded for run in worker_module._runs.values())).values()):
            time.sleep(0.01)
        add(session, totals)

    monkeypatch.setattr(ClientSession, "add", dawdle)
    client.run(lambda: setattr(worker_module, "IDLE_SECONDS", 0))
    try:
        assert_as_local(client, tmp_path, model(instance_norm(conv(image(3), 8))), scene, core=(600, 300))
    finally:
        client.run(lambda seconds: setattr(worker_module, "IDLE_SECONDS", seconds), worker_module.IDLE_SECONDS)
    assert tasks and max(tasks) <= 2


def test_refusals(client, tmp_path, scene):
    out = tmp_path / "out.zarr"
    for sink in (None, tmp_path / "a.npy", np.zeros((600, 1100, 2), "f4"), zarr.zeros((600, 1100, 2), dtype="f4")):
        with pytest.raises(SinkError, match="only Zarr"):
            tiler.plan(NET, scene, sink, client=client)
    lazy = xr.DataArray(PIXELS).chunk(100)
    for source in (PIXELS, zarr.array(PIXELS), xr.DataArray(PIXELS), lazy, np.load(scene, mmap_mode="c")):
        with pytest.raises(ClusterError, match="in this process's memory"):
            tiler.plan(NET, source, out, client=client)
    lock = threading.Lock()
    with pytest.raises(ClusterError, match="The model cannot be sent"):
        tiler.plan(lambda pixels: lock and pixels, scene, out, halo=0, client=client)
    with pytest.raises(OptionError, match="client= cannot be a bool"):
        tiler.plan(NET, scene, out, client=True)
    with pytest.raises(BudgetError, match="memory="):
        tiler.plan(NET, scene, out, memory="1MiB", client=client)


def test_what_only_the_client_sees_is_refused(client, tmp_path, scene):
    with pytest.raises(ClusterError, match="A worker cannot see memory://"):
        tiler.run(NET, scene, f"memory://{tmp_path.name}/out.zarr", client=client)
    plan = tiler.plan(NET, scene, tmp_path / "out.zarr", client=client)
    scene.rename(tmp_path / "moved.npy")
    with pytest.raises(SourceError, match=r"scene\.npy"):
        plan.run()
    np.save(scene, PIXELS[:500])
    with pytest.raises(ClusterError, match="the same files"):
        plan.run()
    assert not list(tmp_path.glob("out.zarr*"))


def test_a_killed_worker_changes_no_byte(client, tmp_path, scene):
    """Its task is repeated, in the pass that adds up statistics. Last, since its successor has yet to warm up."""
    log, here = tmp_path / "log", os.getpid()

    def preprocess(pixels):
        if os.getpid() != here:
            with log.open("ab", buffering=0) as file:
                file.write(b"\n")
                if file.tell() == 60:
                    os.kill(os.getpid(), signal.SIGKILL)
        return pixels

    workers = set(client.nthreads())
    here_report, there = assert_as_local(client, tmp_path, NORMED, scene, core=64, preprocess=preprocess)
    assert workers - set(client.nthreads())
    assert there.stats.tiles == here_report.stats.tiles


def test_a_million_regions_are_never_listed(tmp_path, scene):
    plan = tiler.plan(NET, scene, core=64)._schedule.passes[0]
    items = (Item(0, (), number, None) for number in range(10**6))
    backlog = Backlog(items, 10**6, plan, None)
    taken = [item.number for worker in "abab" for item in backlog.take(worker, 8 * plan.threads, "ab")]
    assert taken == list(range(next(items).number)) == list(range(32 * plan.threads))
