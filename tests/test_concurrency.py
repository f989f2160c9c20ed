"""One model or raster shared by threads, and by forked processes."""

import logging
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import threadpoolctl
import torch
import zarr
from sklearn.linear_model import LinearRegression

import tiler
from tests.children import output_of, start
from tests.graphs import conv, image, instance_norm, model, noise
from tests.io import writers
from tests.oracle import assert_same_bytes

NET = model(conv(conv(image(3), 4).Relu(), 2))
PIXELS = noise(300, 300, 6)
JOBS = [{"region": np.s_[n * 9 : 300 - n, : 200 + n], "bands": [n % 6, 1, 5 - n % 6]} for n in range(8)]


def at_once(function, items):
    barrier = threading.Barrier(len(items))

    def released(item):
        barrier.wait()
        return function(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(released, items))


def module(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(4, 2, 1))


MODELS = {
    "native": lambda: tiler.load(NET),
    "statistics": lambda: tiler.load(model(instance_norm(conv(image(3), 4)))),
    "onnxruntime": lambda: tiler.load(NET, executor="onnxruntime"),
    "torch": lambda: tiler.load(module(), executor="torch"),
    "estimator": lambda: tiler.load(LinearRegression().fit(noise(9, 3), noise(9))),
    "function": lambda: tiler.load(np.negative, halo=0),
    "patches": lambda: tiler.load(lambda patches: patches.max((1, 2)), patch=3, layout="NHWC"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_threads_share_a_model(kind):
    loaded, images = MODELS[kind](), [noise(40 + 7 * n, 90 - 5 * n, 3, seed=n) for n in range(6)]

    def run(pixels):
        return tiler.run(loaded, pixels, core=32, threads=2)

    for pixels, result in zip(images, at_once(run, images), strict=True):
        assert_same_bytes(result, run(pixels))


WRITERS = {
    "a.npy": np.save,
    "a.tif": lambda path, pixels: writers.gdal(path, pixels, compress="lzw"),
    "a.npz": lambda path, pixels: writers.npz(path, pixels, compress=True),
    "a.h5": lambda path, pixels: writers.hdf5(path, pixels, chunks=(50, 50, 6), compression="gzip"),
    "a.zarr": lambda path, pixels: zarr.create_array(path, data=pixels, chunks=(100, 100, 6)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_threads_share_a_raster(tmp_path, name):
    WRITERS[name](tmp_path / name, PIXELS)
    raster = tiler.open(tmp_path / name)
    results = at_once(lambda n: tiler.run(NET, raster, tmp_path / f"{n}.npy", **JOBS[n])[:], range(len(JOBS)))
    for job, result in zip(JOBS, results, strict=True):
        assert_same_bytes(result, tiler.run(NET, PIXELS, **job))


def test_threads_load_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    nets, pixels = [module(0), module(1), NET, NET], noise(30, 30, 3)
    for net, loaded in zip(nets, at_once(tiler.load, nets), strict=True):
        assert loaded.executor == "native"
        if net is not NET:
            expected = net(torch.from_numpy(pixels).permute(2, 0, 1)).detach().permute(1, 2, 0)
            np.testing.assert_allclose(tiler.run(loaded, pixels), expected, atol=1e-5)
    assert logging.root.manager.disable == logging.NOTSET


def test_runs_that_end_in_the_order_they_began_leave_the_process_as_it_was():
    began, ended = [threading.Event(), threading.Event()], threading.Event()

    def run(index):
        def waiting(pixels):
            if (pixels == 7).all():  # and not a probe
                began[index].set()
                (began[1], ended)[index].wait(60)
            return pixels

        began[0].wait(60 * index)
        tiler.run(waiting, np.full((9, 9, 1), 7.0), halo=0, preprocess=np.abs, threads=1, check=False)
        ended.set()

    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info(), warnings.showwarning
        at_once(run, [0, 1])
        assert (threadpoolctl.threadpool_info(), warnings.showwarning) == before


FORKING = """
import multiprocessing, sys, threading, numpy as np, tiler
from tiler.models.native import library
rasters = [tiler.open(path) for path in sys.argv[2:]]
models = [tiler.load(sys.argv[1]), tiler.load(sys.argv[1], executor="onnxruntime"), sys.argv[1]]
def results(_=None):
    return [tiler.run(net, raster, bands=[0, 1, 2], threads=2) for net in models for raster in rasters]
expected = results()
holder = threading.Thread(target=library._lock.__enter__)  # as if it were compiling
holder.start(), holder.join()
with multiprocessing.get_context("fork").Pool(3) as pool:
    assert all(np.array_equal(found, expected) for found in pool.map_async(results, range(3)).get(60))
assert all(np.array_equal(raster[:], rasters[0][:]) for raster in rasters)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_forked_processes_share_models_and_rasters(tmp_path):
    onnx.save(NET, tmp_path / "net.onnx")
    tiler.load(NET)
    for name, write in WRITERS.items():
        write(tmp_path / name, PIXELS)
    output_of(start(FORKING, tmp_path / "net.onnx", *(tmp_path / name for name in WRITERS)))
