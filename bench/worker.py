"""The fresh process that `bench.runner` starts. Its memory is a result, so it imports next to nothing."""

import importlib
import json
import sys
import time
from pathlib import Path

from bench.memory import peak_meter


def main(contender: str, options: str, result: str) -> None:
    peak = peak_meter()
    module = importlib.import_module(f"bench.contenders.{contender}")
    baseline = peak()
    run = module.prepare(**json.loads(options))
    start = time.perf_counter()
    stats = run()
    seconds = time.perf_counter() - start
    measured = {"wall_seconds": seconds, "peak_rss_mib": peak(), "baseline_highwater_rss_mib": baseline, "stats": stats}
    Path(result).write_text(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
