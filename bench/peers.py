"""tiler against ONNX Runtime and OpenVINO, each in a core+halo loop at its best core, and on the whole image.

Every run is a fresh process, and every output is compared in full with that of an exact ONNX Runtime loop.
Exits with 1 if tiler fails, or if any output is outside the tolerance.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench import arguments
from bench.compare import TOLERANCE, compare_files
from bench.networks import adapt_for_peers
from bench.peer_jobs import ENGINES, THREADINGS, PeerJobs, Setting
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import METHOD, Job, JobError, Measurement, interleaved, measure, median_seconds, summarise
from bench.workloads import WORKLOADS, Fixture, Workload, fixture
from tiler.geometry import round_up

DEFAULT_PLAN = "tiler"
WHOLE_IMAGE = "onnxruntime-whole"
ORACLE_CORE = 512


@dataclass
class Entry:
    """A contender, and how it has done so far."""

    name: str
    setting: str
    job: Job
    sweep: dict[Setting, float] = field(default_factory=dict)
    runs: list[Measurement] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    absence: str = ""  # why it has no result

    @property
    def is_ours(self) -> bool:
        return self.job.contender == "ours"

    def run(self, expected: Path) -> None:
        if self.absence:
            return
        try:
            self.runs.append(measure(self.job))
        except JobError as error:
            self.absence = f"failed: {error.last_line}"
        else:
            self.errors.append(compare_files(self.job.options["out"], expected).relative_error)

    def report(self, fastest_peer: float | None, has_exact_oracle: bool) -> dict[str, Any]:
        report = {"name": self.name, "ours": self.is_ours, "setting": self.setting}
        if self.absence:
            return {**report, "status": self.absence}
        error = float(np.max(self.errors))  # unlike `max`, keeps a NaN
        return {
            **report,
            "status": "ok" if error <= TOLERANCE else "mismatch" if has_exact_oracle else "differs",
            **summarise(self.runs),
            "speed_over_fastest_peer": fastest_peer and fastest_peer / median_seconds(self.runs),
            "relative_error": error,
            "sweep_seconds": {str(setting): seconds for setting, seconds in self.sweep.items()},
            "runs": [asdict(run) for run in self.runs],
        }


def our_entries(workload: Workload, files: Fixture, out: Path, only: Sequence[str]) -> list[Entry]:
    common = {"model": files.model, "source": files.source, "out": out, "threads": workload.threads}
    entries = []
    for name, plan in {DEFAULT_PLAN: {}, **workload.plans}.items():
        if name in only:
            setting = ", ".join(f"{option} {value}" for option, value in plan.items()) or "default plan"
            entries.append(Entry(name, setting, Job("ours", {**common, **plan})))
    return entries


def loop_entry(engine: str, peers: PeerJobs, settings: Sequence[Setting], out: Path) -> Entry:
    sweep = peers.sweep(engine, settings, out) if len(settings) > 1 else {}
    best = min(sweep, key=sweep.__getitem__, default=settings[0])
    return Entry(engine, str(best), peers.job(engine, best, out), sweep)


def benchmark(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    with fixture(workload) as files:
        out, expected = files.folder / "out.npy", files.folder / "expected.npy"
        peers = PeerJobs(workload, adapt_for_peers(files.model, workload.layout, files.folder), files.source)
        side = round_up(max(ORACLE_CORE, 4 * workload.halo), workload.alignment)
        oracle = measure(
            peers.job("onnxruntime", Setting((side, side) if workload.loops_are_exact else workload.size), expected)
        )

        entries = our_entries(workload, files, out, options.only)
        for entry in entries:  # fills tiler's cache
            entry.run(expected)
            entry.runs.clear()
        cores = [*workload.peer_cores, workload.size] if workload.peer_cores else []
        settings = peers.settings(options.cores or cores, options.threading)
        engines = [name for name in ENGINES if name in options.only and (name != "torch" or workload.module)]
        entries += [loop_entry(engine, peers, settings, out) for engine in engines if settings]
        if WHOLE_IMAGE in options.only:
            absence = "" if peers.whole_image_fits(oracle, expected) else "skipped: would not fit in memory"
            job = peers.job("onnxruntime", Setting(workload.size), out)
            entries.append(Entry(WHOLE_IMAGE, "whole image", job, absence=absence))

        for _, entry in interleaved(entries, options.repeats):
            entry.run(expected)
    # A peer that misses the tolerance still sets the pace, so that strictness never flatters us.
    peer_seconds = [median_seconds(entry.runs) for entry in entries if not entry.is_ours and not entry.absence]
    return {
        "input": workload.describe_input(),
        "threads": workload.threads,
        "peer_halo": workload.halo,
        "contenders": [entry.report(min(peer_seconds, default=None), workload.loops_are_exact) for entry in entries],
    }


def table_row(contender: dict[str, Any]) -> dict[str, str]:
    row = {"Contender": contender["name"], "Setting": contender["setting"], "Status": contender["status"]}
    if "runs" not in contender:
        return row
    seconds = [run["wall_seconds"] for run in contender["runs"]]
    speed = contender["speed_over_fastest_peer"]
    return row | {
        "Median s": f"{contender['median_wall_seconds']:.3f}",
        "Range s": f"{min(seconds):.3f} to {max(seconds):.3f}",
        "Speed": f"{speed:.2f}x" if speed else "",
        "Peak MiB": f"{contender['peak_rss_mib_range'][1]:.0f}",
        "Read amplification": f"{contender['runs'][0]['stats']['read_amplification']:.3f}",
        "Error": f"{contender['relative_error']:.1e}",
    }


def is_acceptable(contender: dict[str, Any]) -> bool:
    return bool(contender["status"] in ("ok", "differs") if contender["ours"] else contender["status"] != "mismatch")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    plans = dict.fromkeys(name for workload in WORKLOADS.values() for name in workload.plans)
    names = [DEFAULT_PLAN, *plans, *ENGINES, WHOLE_IMAGE]
    parser = arguments.new_parser(__doc__)
    arguments.add_workloads(parser)
    arguments.add_repeats(parser, default=4)
    arguments.add_workload_overrides(parser)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the contenders to run")
    parser.add_argument(
        "--cores", nargs="+", type=arguments.size, help="the peers' cores to try, SIDE or ROWSxCOLUMNS; one: no sweep"
    )
    parser.add_argument(
        "--threading", nargs="+", choices=THREADINGS, default=THREADINGS, help="the peers' uses of threads to try"
    )
    options = parser.parse_args(argv)
    sides = [*(options.shape or ()), *(side for core in options.cores or () for side in core)]
    for name in options.workloads:
        if any(side % WORKLOADS[name].alignment for side in sides):
            parser.error(f"the peers need --shape and --cores in multiples of {WORKLOADS[name].alignment} for {name}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    reports = {}
    for name in options.workloads:
        reports[name] = report = benchmark(WORKLOADS[name].overridden(options.shape, options.threads), options)
        shape = describe_shape(report["input"]["shape_hwb"])
        print(f"\n{name}, {shape} float32, {report['threads']} thread(s), on {cpu_name()}\n")
        print_table([table_row(contender) for contender in report["contenders"]])
    print("\nSpeed: the fastest peer's median over this one's.")
    print(f"Error: the largest, over the largest magnitude of an exact ONNX Runtime loop; at most {TOLERANCE}.")
    print(f"Peak: {METHOD['peak']}.")
    method = {"repeats": options.repeats, **METHOD, "tolerance": TOLERANCE}
    write_json(options.json, {"method": method, "workloads": reports})
    return int(not all(is_acceptable(contender) for report in reports.values() for contender in report["contenders"]))


if __name__ == "__main__":
    sys.exit(main())
