"""tiler, as a user calls it."""

import importlib
from collections.abc import Sequence
from typing import Any

import tiler
from bench.contenders import Stats, Timed

STATS = ("tiles", "read_pixels", "max_read_shape", "max_read_bytes", "read_amplification")
STAGES = ("read", "compute", "write")


def prepare(
    model: Any,
    source: str,
    out: str,
    imports: Sequence[str] = (),
    more_stats: Sequence[str] = (),
    by_stage: bool = False,
    **options: Any,
) -> Timed:
    """`imports` are libraries that tiler would import during the run."""
    for name in imports:
        importlib.import_module(name)
    loaded = tiler.load(model, quality=options.pop("quality", None))
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}

    def run() -> Stats:
        plan = tiler.plan(loaded, source, out, progress=False, **options)
        stats = plan.run().stats
        stages = {f"{stage}_seconds": stats.seconds[stage] / plan.threads for stage in STAGES if by_stage}
        return {name: getattr(stats, name) for name in (*STATS, *more_stats)} | stages

    return run
