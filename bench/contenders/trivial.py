"""tiler with a model that does next to nothing: it takes every band, and returns the first three."""

from typing import Any

import tiler
from bench.contenders import Stats, Timed
from bench.contenders.sequential import KEPT_BANDS  # which also imports the libraries, off the clock


def prepare(source: str, out: str, **options: Any) -> Timed:
    def run() -> Stats:
        plan = tiler.plan(lambda pixels: pixels[..., :KEPT_BANDS], source, out, progress=False, **options)
        return {"decode_amplification": plan.run().stats.decode_amplification}

    return run
