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
        if not isinstance(result, np.ndarray):
            return {"result": str(result.path)}
        atexit.register(np.save, out, result)  # off the clock
        return {"result": out}

    return timed
