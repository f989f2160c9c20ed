"""One way to do a job of `bench.jobs`."""

import atexit
import importlib
from pathlib import Path

import numpy as np

from bench.contenders import Stats, Timed


def prepare(job: str, way: str, folder: str, out: str, threads: int) -> Timed:
    run = importlib.import_module(f"bench.jobs.{job}").WAYS[way](Path(folder))

    def timed() -> Stats:
        result = run()
        atexit.register(lambda: np.save(out, result[:]))  # off the clock, and after the peak is read
        return {}

    return timed
