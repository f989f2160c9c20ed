"""tiler against ONNX Runtime, OpenVINO and PyTorch, each in a core+halo loop at its best core, and against the tilers
of dask and MONAI around ONNX Runtime.

Every run is a fresh process, in the order A B B A, and every output is compared in full with that of an exact ONNX
Runtime loop. Exits with 1 if tiler fails, or if an output that should be exact is outside the tolerance.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import arguments
from bench.compare import HIGH_TOLERANCE, TOLERANCE
from bench.entries import Entry
from bench.networks import adapt_for_peers
from bench.peer_jobs import ENGINES, THREADINGS, TILERS, PeerJobs, Setting
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.revisions import checked_out
from bench.runner import METHOD, Job, interleaved, measure, median_seconds
from bench.workloads import WORKLOADS, Fixture, Workload, fixture
from tiler.geometry import round_up

DEFAULT_PLAN, HIGH_QUALITY = "tiler", "tiler-high"
WHOLE_IMAGE = "onnxruntime-whole"
ORACLE_CORE = 512


def our_entries(workload: Workload, files: Fixture, out: Path, options: argparse.Namespace) -> list[Entry]:
    common = {"model": files.model, "source": files.source, "out": out, "threads": workload.threads, "by_stage": True}
    entries = []
    for name, plan in {DEFAULT_PLAN: {}, HIGH_QUALITY: {"quality": "high"}, **workload.plans}.items():
        if name in options.only:
            setting = ", ".join(f"{option} {value}" for option, value in plan.items()) or "default plan"
            tolerance = HIGH_TOLERANCE if name == HIGH_QUALITY else TOLERANCE
            entries.append(Entry(name, setting, Job("ours", {**common, **plan}), tolerance=tolerance))
    for index, revision in enumerate(options.revisions):
        job = Job("ours", common, checkout=checked_out(revision, files.folder / f"revision{index}"))
        entries.append(Entry(f"tiler@{revision}", "default plan", job))
    return entries


def loop_entry(engine: str, peers: PeerJobs, settings: Sequence[Setting], out: Path) -> Entry:
    sweep = peers.sweep(engine, settings, out) if len(settings) > 1 else {}
    best = min(sweep, key=sweep.__getitem__, default=settings[0])
    return Entry(engine, str(best), peers.job(engine, best, out), sweep, is_exact=engine != "monai")


def benchmark(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    with fixture(workload) as files:
        out, expected = files.folder / "out.npy", files.folder / "expected.npy"
        peers = PeerJobs(workload, adapt_for_peers(files.model, workload.layout, files.folder), files.source)
        side = round_up(max(ORACLE_CORE, 4 * workload.halo), workload.alignment)
        oracle = measure(
            peers.job("onnxruntime", Setting((side, side) if workload.loops_are_exact else workload.size), expected)
        )

        entries = our_entries(workload, files, out, options)
        for entry in entries:  # fills tiler's cache
            entry.run(expected)
            entry.forget()
        cores = [*workload.peer_cores, workload.size] if workload.peer_cores else []
        settings = peers.settings(options.cores or cores, options.threading)
        engines = [
            name for name in (*ENGINES, *TILERS) if name in options.only and (name != "torch" or workload.module)
        ]
        entries += [loop_entry(engine, peers, settings, out) for engine in engines if settings]
        if WHOLE_IMAGE in options.only:
            absence = "" if peers.whole_image_fits(oracle, expected) else "skipped: would not fit in memory"
            job = peers.job("onnxruntime", Setting(workload.size), out)
            entries.append(Entry(WHOLE_IMAGE, "whole image", job, absence=absence))

        for _, entry in interleaved(entries, options.repeats):
            entry.run(expected)
    # A peer that misses the tolerance still sets the pace, so that strictness never flatters us.
    finished = [entry for entry in entries if not entry.absence]
    pacers = [entry for entry in finished if not entry.is_ours] or [e for e in finished if "@" in e.name][:1]
    pace = min(pacers, key=lambda entry: median_seconds(entry.runs), default=None)
    return {
        "input": workload.describe_input(),
        "threads": workload.threads,
        "peer_halo": workload.halo,
        "pace": pace and pace.name,
        "contenders": [
            entry.report(pace, workload.loops_are_exact and workload.oracle_is_accurate) for entry in entries
        ],
    }


def table_row(contender: dict[str, Any]) -> dict[str, str]:
    row = {"Contender": contender["name"], "Setting": contender["setting"], "Status": contender["status"]}
    if "runs" not in contender:
        return row
    speeds = contender["speed_by_round"]
    return row | {
        "Compute s": f"{contender['median_compute_seconds']:.3f}",
        "End to end s": f"{contender['median_wall_seconds']:.3f}",
        "Speed": f"{statistics.median(speeds):.2f}x ({min(speeds):.2f} to {max(speeds):.2f})" if speeds else "",
        "Rounds won": f"{sum(speed > 1 for speed in speeds)} of {len(speeds)}",
        "Peak MiB": f"{contender['peak_rss_mib_range'][1]:.0f}",
        "Error": f"{contender['relative_error']:.1e}",
        "Other labels": f"{contender['label_disagreement']:.4%}",
        "SHA-256": " ".join(digest[:12] for digest in contender["sha256"]),
    }


def print_means(reports: dict[str, Any]) -> None:
    for name in (DEFAULT_PLAN, HIGH_QUALITY):
        ours = (one for report in reports.values() for one in report["contenders"] if one["name"] == name)
        speeds = [statistics.median(one["speed_by_round"]) for one in ours if one.get("speed_by_round")]
        if len(speeds) > 1:
            mean = statistics.geometric_mean(speeds)
            among = f"{len(speeds)} of {len(reports)} workloads"
            print(f"{name}: {mean:.2f}x as the geometric mean of {among}, and at least {min(speeds):.2f}x.")


def is_acceptable(contender: dict[str, Any]) -> bool:
    return bool(contender["status"] in ("ok", "differs") if contender["ours"] else contender["status"] != "mismatch")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    plans = dict.fromkeys(name for workload in WORKLOADS.values() for name in workload.plans)
    names = [DEFAULT_PLAN, HIGH_QUALITY, *plans, *ENGINES, *TILERS, WHOLE_IMAGE]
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
    parser.add_argument(
        "--revisions",
        nargs=2,
        default=[],
        metavar=("OLD", "NEW"),
        help="time these git revisions of tiler, and no peer",
    )
    parser.add_argument("--plot", type=Path, metavar="PICTURE.png", help="draw time against memory for each workload")
    options = parser.parse_args(argv)
    options.only = [] if options.revisions else options.only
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
        print(f"\n{name}, {shape} {report['input']['dtype']}, {report['threads']} thread(s), on {cpu_name()}\n")
        print_table([table_row(contender) for contender in report["contenders"]])
    print("\nSpeed: in each round, the time of the fastest peer, or else the old revision, over this one's.")
    print_means(reports)
    print(
        f"Error: the largest, over the largest magnitude of an exact ONNX Runtime loop; "
        f"at most {TOLERANCE}, or {HIGH_TOLERANCE} for {HIGH_QUALITY}."
    )
    print(f"Peak: {METHOD['peak']}.")
    if options.plot:
        from bench.plot import draw_time_against_memory

        draw_time_against_memory(reports, options.plot)
    method = {"repeats": options.repeats, **METHOD, "tolerance": TOLERANCE}
    write_json(options.json, {"method": method, "workloads": reports})
    return int(not all(is_acceptable(contender) for report in reports.values() for contender in report["contenders"]))


if __name__ == "__main__":
    sys.exit(main())
