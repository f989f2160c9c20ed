"""What the run loop costs: a cheap NumPy function beside a hand-written loop and dask, two threads beside one, and the
API beside the command line.

Outputs are compared in full. Exits with 1 on a mismatch.
"""

import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import arguments
from bench.compare import compare_files
from bench.report import cpu_name, print_table, write_json
from bench.runner import Job, compile_bytecode, interleaved, measure
from bench.workloads import WORKLOADS, fixture, write_scene

SCENE = (8192, 8192, 3)
PEER_CORES = ((256, 256), (512, 512), (1024, 1024), (2048, 2048), (32, SCENE[1]), (256, SCENE[1]))
THREADED = {"reference": (4096, 4096), "unet": (2048, 4096)}


def raced(title: str, other: str, jobs: Mapping[str, Job], repeats: int) -> dict[str, Any]:
    """The job "tiler" against that other one."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    measure(jobs["tiler"])  # fills the cache
    for _, name in interleaved(list(jobs), repeats):
        seconds[name].append(measure(jobs[name]).wall_seconds)
    speeds = [theirs / ours for theirs, ours in zip(seconds[other], seconds["tiler"], strict=True)]
    is_equal = compare_files(*(job.options["out"] for job in jobs.values())).max_error == 0
    return {
        "Case": title,
        "tiler s": f"{statistics.median(seconds['tiler']):.3f}",
        "Against": other,
        "s": f"{statistics.median(seconds[other]):.3f}",
        "Speed": f"{statistics.median(speeds):.2f}x ({min(speeds):.2f} to {max(speeds):.2f})",
        "Output": "equal" if is_equal else "MISMATCH",
    }


def function_rows(folder: Path, repeats: int) -> list[dict[str, Any]]:
    write_scene(folder / "scene.npy", *SCENE)

    def job(way: str, threads: int, core: Sequence[int] | None = None) -> Job:
        return Job(
            "cheap",
            {
                "way": way,
                "source": folder / "scene.npy",
                "out": folder / f"{way}.npy",
                "threads": threads,
                "core": core,
            },
        )

    rows = []
    for way, threads in (("loop", 1), ("map_overlap", 2)):
        best = min(
            (job(way, threads, core) for core in PEER_CORES),
            key=lambda one: min(measure(one).wall_seconds for _ in range(2)),
        )
        other = "{}, core {}x{}".format(way, *best.options["core"])
        rows.append(
            raced(f"3x3 filter, {threads} thread(s)", other, {"tiler": job("tiler", threads), other: best}, repeats)
        )
    return rows


def network_rows(name: str, repeats: int) -> list[dict[str, Any]]:
    with fixture(WORKLOADS[name].overridden(THREADED[name], None)) as files:

        def job(contender: str, threads: int) -> Job:
            out = files.folder / f"{contender}{threads}.npy"
            return Job(contender, {"model": files.model, "source": files.source, "out": out, "threads": threads})

        title = "{}, {}x{}, 2 threads".format(name, *THREADED[name])
        others = {"one thread": job("ours", 1), "tiler run": job("command", 2)}
        return [raced(title, other, {"tiler": job("ours", 2), other: one}, repeats) for other, one in others.items()]


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=4)
    options = parser.parse_args(argv)
    compile_bytecode()
    with tempfile.TemporaryDirectory(prefix="tiler-bench-") as folder:
        rows = function_rows(Path(folder), options.repeats)
    rows += [row for name in THREADED for row in network_rows(name, options.repeats)]
    print(f"On {cpu_name()}\n")
    print_table(rows)
    write_json(options.json, {"cases": rows})
    return int(any(row["Output"] != "equal" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
