"""Everyday jobs in one call, beside plain in-memory scripts. Outputs are compared in full. Exits with 1 on a mismatch.

tiler also runs each on a quarter of the pixels, to show whether its memory is flat.
"""

import importlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench import arguments
from bench.compare import TOLERANCE, compare
from bench.report import cpu_name, print_table, write_json
from bench.runner import METHOD, Job, Measurement, interleaved, measure, median_seconds
from tiler.machine import usable_cpus

JOBS = ("hybridsn", "padded_patches", "forest", "mixed_resolutions", "slide", "change")


def error_between(ours: Measurement, theirs: Measurement) -> float:
    """Both must leave out the same pixels."""
    actual, expected = (np.asarray(tiler.open(run.stats["result"]), np.float64) for run in (ours, theirs))
    if not np.array_equal(np.isnan(actual), np.isnan(expected)):
        return np.inf
    return compare(np.nan_to_num(actual), np.nan_to_num(expected)).relative_error


def benchmark(name: str, repeats: int, folder: Path) -> list[dict[str, Any]]:
    module, small = importlib.import_module(f"bench.jobs.{name}"), folder / "small"
    small.mkdir()
    module.write(folder, 1)
    module.write(small, 0.5)

    def job(way: str, place: Path) -> Job:
        options = {"job": name, "way": way, "folder": place, "out": place / f"{way}.npy", "threads": usable_cpus()}
        return Job("everyday", options)

    measure(job("tiler", small))  # fills the cache
    quarter = measure(job("tiler", small))
    runs: dict[str, list[Measurement]] = {way: [] for way in module.WAYS}
    for _, way in interleaved(list(runs), repeats):
        runs[way].append(measure(job(way, folder)))
    ours = runs.pop("tiler")
    return [
        {
            "Job": name,
            "Script": way,
            "Script s": median_seconds(measured),
            "tiler s": median_seconds(ours),
            "Speed-up": median_seconds(measured) / median_seconds(ours),
            "Script MiB": round(max(run.peak_rss_mib for run in measured)),
            "tiler MiB": round(max(run.peak_rss_mib for run in ours)),
            "On a quarter": round(quarter.peak_rss_mib),
            "Error": error_between(ours[-1], measured[-1]),
        }
        for way, measured in runs.items()
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=1)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args(argv)
    rows = []
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="tiler-bench-") as folder:
            rows += benchmark(name, options.repeats, Path(folder))
        print(rows[-1], file=sys.stderr)
    print(f"{usable_cpus()} thread(s), on {cpu_name()}\n")
    print_table([{key: f"{v:.3g}" if isinstance(v, float) else v for key, v in row.items()} for row in rows])
    write_json(options.json, {"method": {"repeats": options.repeats, **METHOD}, "jobs": rows})
    return int(not all(row["Error"] <= TOLERANCE for row in rows))


if __name__ == "__main__":
    sys.exit(main())
