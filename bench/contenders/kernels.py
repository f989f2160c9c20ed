"""Every case of one family of `bench.kernel_cases`, by one library. Each is timed alone, from memory to new memory."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench.compare import compare
from bench.contenders import Stats, Timed
from bench.kernel_cases import FAMILIES, Case

SECONDS_PER_CASE = 0.5
LEAST_CALLS = 2


def prepare(family: str, library: str, threads: int, validates: bool) -> Timed:
    def measured(case: Case) -> Stats:
        if library != "tiler":
            return {"seconds": fastest(case.peers[library])} if library in case.peers else {}
        with tempfile.TemporaryDirectory() as folder:
            model = tiler.load(case.model(Path(folder)), executor="native")
            plan = tiler.plan(model, case.pixels, threads=threads, progress=False, **case.options)
            stats: Stats = {"seconds": fastest(plan.run)}
            if validates:
                stats["error"] = compare(plan.run().output.astype(np.float64), case.exact()).relative_error
        return stats

    return lambda: {name: measured(make()) for name, make in FAMILIES[family].items()}


def fastest(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < SECONDS_PER_CASE:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
