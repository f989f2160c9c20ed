"""tiler, as a user calls it."""

from typing import Any

import tiler
from bench.contenders import Stats, Timed

STATS = ("tiles", "read_pixels", "max_read_shape", "max_read_bytes", "read_amplification")


def prepare(model: str, source: str, out: str, **options: Any) -> Timed:
    loaded = tiler.load(model)
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}

    def run() -> Stats:
        stats = tiler.plan(loaded, source, out, progress=False, **options).run().stats
        return {name: getattr(stats, name) for name in STATS}

    return run
