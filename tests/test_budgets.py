"""`memory=` is a promise. `python -m bench.budgets` runs the whole grid, of which this is a slice."""

import sys
import threading

import numpy as np
import pytest

import tiler
from bench import budgets
from tests.graphs import box, conv, image, model, noise
from tests.test_memory import MIB, Endless
from tiler import prediction
from tiler.errors import BudgetError
from tiler.geometry import Span
from tiler.io.blocks import BlockCache
from tiler.models.measuring import measured


@pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM")
@pytest.mark.parametrize("case", ["native-passes", "function", "onnxruntime", "to-zarr"])
def test_growth_is_within_the_projection_and_that_within_the_budget(tmp_path, case):
    runs = list(budgets.runs(budgets.job_for(budgets.CASES[case], tmp_path, (701, 2203)), [128]))
    assert all(run["growth_mib"] <= run["projected_mib"] <= run["budget_mib"] for run in runs), runs


def hungry(pixels):
    return np.repeat(pixels[..., None].astype(np.float32), 100, axis=3).max(axis=3)


def test_what_a_function_allocates_is_measured():
    source, out = Endless(4000, 4000, 2), Endless(4000, 4000, 2, dtype="float32")
    plans = [tiler.plan(f, source, out, halo=0, core=500, threads=1, check=False) for f in (hungry, np.float32)]
    inside = 500 * 500 * 2 * 100 * 4
    assert 0.9 * inside <= plans[0].projected_bytes - plans[1].projected_bytes <= 2.2 * inside


def test_a_burst_in_another_thread_is_not_taken_for_the_calls():
    asked, made, freed, calls = threading.Event(), threading.Event(), threading.Event(), []

    def other():
        asked.wait()
        burst = np.ones(64 * MIB, np.uint8)
        made.set()
        freed.wait()
        del burst

    def call():
        calls.append(None)
        if len(calls) == 1:
            asked.set()
            made.wait()
        else:
            freed.set()
            thread.join()

    thread = threading.Thread(target=other)
    thread.start()
    assert measured(call)[1] < 8 * MIB


class Chunked(Endless):
    chunks = 512, 512, 3


@pytest.mark.parametrize("source", [Endless(3000, 9000, 3), Chunked(3000, 9000, 3)], ids=["raw", "blocks"])
@pytest.mark.parametrize("threads", [1, 6])
def test_the_budget_that_is_named_is_the_smallest(source, threads):
    net, out = tiler.load(model(conv(conv(image(3), 200, 5), 1, 5))), Endless(3000, 9000, 1, dtype="float32")
    with pytest.raises(BudgetError) as refusal:
        tiler.plan(net, source, out, threads=threads, memory=1)
    named = int(str(refusal.value).split('"')[1].removesuffix("MiB")) * MIB
    for budget in range(named, 4 * named, named // 2):
        assert tiler.plan(net, source, out, threads=threads, memory=budget).projected_bytes <= budget
    with pytest.raises(BudgetError):
        tiler.plan(net, source, out, threads=threads, memory=named - MIB)


def test_passes_that_do_not_read_the_image_decode_none_of_it(monkeypatch):
    x, keep, kept = conv(image(3), 16), BlockCache._keep, []
    monkeypatch.setattr(BlockCache, "_keep", lambda self, key, pixels: (kept.append(key), keep(self, key, pixels)))
    report = tiler.plan(model(conv(x * x.GlobalMaxPool(), 1)), Chunked(600, 1100, 3)).run()
    assert len(kept) == len(set(kept)) and report.stats.decode_amplification == 1


JOBS = {
    "native": lambda: (model(conv(image(3), 1)), {}),
    "small cores": lambda: (model(conv(image(3), 1)), {"core": 64}),
    "tight": lambda: (model(conv(image(3), 1)), {"memory": "128MiB"}),
    "function": lambda: (np.copy, {"halo": 2}),
    "blend": lambda: (np.copy, {"blend": "gaussian", "window": 128}),
    "crop": lambda: (np.copy, {"blend": "crop", "halo": 2}),
    "patches": lambda: (lambda patch: patch.mean(axis=(0, 1)), {"patch": 5}),
    "mask": lambda: (np.copy, {"halo": 2, "mask": np.eye(100, dtype=bool)}),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("kind", "out"), [(Chunked, "a.zarr"), (Endless, "a.ome.zarr")])
def test_planning_a_trillion_pixels_costs_no_more_than_a_hundredth_of_them(tmp_path, monkeypatch, job, kind, out):
    def spans_made(side):
        count, new = 0, Span.__new__

        def counted(*arguments, **options):
            nonlocal count
            count += 1
            return new(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Span, "__new__", counted)
            assert "windows" in str(tiler.plan(network, kind(side, side, 3), tmp_path / out, threads=2, **options))
        return count

    network, options = JOBS[job]()
    assert 0 < spans_made(10**6) <= 1.5 * spans_made(10**5) < 100_000


def test_counts_from_a_sample_of_regions_equal_those_of_all(monkeypatch):
    def stats():
        return tiler.plan(model(box(image(1), 9)), noise(3001, 2003, 1), core=(50, 32), threads=4).stats

    sampled = stats()
    monkeypatch.setattr(prediction, "_ALL_COUNTED", 10**9)
    assert sampled == stats()
