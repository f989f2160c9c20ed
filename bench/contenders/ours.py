"""tiler, as a user calls it."""

import importlib
from collections.abc import Sequence
from typing import Any

import tiler
from bench.contenders import Stats, Timed

STATS = ("tiles", "read_pixels", "max_read_shape", "max_read_bytes", "read_amplification")


def prepare(
    model: Any, source: str, out: str, imports: Sequence[str] = (), more_stats: Sequence[str] = (), **options: Any
) -> Timed:
    """`imports` are libraries that tiler would import during the run."""
    for name in imports:
        importlib.import_module(name)
    loaded = tiler.load(model)
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}

    def run() -> Stats:
        stats = tiler.plan(loaded, source, out, progress=False, **options).run().stats
        return {name: getattr(stats, name) for name in (*STATS, *more_stats)}

    return run
