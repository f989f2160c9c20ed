"""Peak memory and wall time of eager and tiled inference on the reference workload, each in a fresh process.

Exits with 1 unless the two outputs are identical.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench import arguments
from bench.compare import ATOL, RTOL, compare_files
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import METHOD, Job, JobError, interleaved, measure, summarise
from bench.workloads import WORKLOADS, Workload, fixture
from tiler.geometry import Size, round_up


def benchmark(workload: Workload, core: Size, halo: int, repeats: int) -> dict[str, Any]:
    whole_image = [round_up(side, workload.alignment) for side in workload.size]
    plans: dict[str, dict[str, Any]] = {"eager": {"core": whole_image}, "tiled": {"core": core, "halo": halo}}
    with fixture(workload) as files:
        outputs = {mode: files.folder / f"{mode}.npy" for mode in plans}
        common = {"model": files.model, "source": files.source, "threads": workload.threads}
        jobs = {mode: Job("ours", {**common, "out": outputs[mode], **plan}) for mode, plan in plans.items()}
        for job in jobs.values():
            measure(job)  # fills tiler's cache
        runs = [(mode, repeat, measure(jobs[mode])) for repeat, mode in interleaved(list(jobs), repeats)]
        difference = compare_files(outputs["tiled"], outputs["eager"])
    return {
        "input": workload.describe_input(),
        "method": {
            "core": core[0] if core[0] == core[1] else core,
            "halo": halo,
            "output_stride": int(workload.stride),
            "repeats": repeats,
            **METHOD,
            "comparison": "Full eager and tiled logits, compared after the last run",
        },
        "runs": [{"mode": mode, **asdict(run), "repeat": repeat} for mode, repeat, run in runs],
        "equivalence": {
            "max_abs_logit_error": difference.max_error,
            "mean_abs_logit_error": difference.mean_error,
            "label_disagreement_fraction": difference.label_disagreement,
            "allclose": difference.allclose,
            "atol": ATOL,
            "rtol": RTOL,
        },
        "summary": {mode: summarise([run for ran, _, run in runs if ran == mode]) for mode in jobs},
    }


def print_report(report: dict[str, Any]) -> None:
    print(f"reference, {describe_shape(report['input']['shape_hwb'])} float32, on {cpu_name()}\n")
    print_table(
        [
            {
                "Repeat": run["repeat"],
                "Mode": run["mode"],
                "Seconds": f"{run['wall_seconds']:.3f}",
                "Peak MiB": f"{run['peak_rss_mib']:.1f}",
                "Baseline MiB": f"{run['baseline_highwater_rss_mib']:.1f}",
                "Tiles": run["stats"]["tiles"],
                "Pixels read": f"{run['stats']['read_pixels']:,}",
                "Largest read": describe_shape(run["stats"]["max_read_shape"]),
                "Read amplification": f"{run['stats']['read_amplification']:.3f}",
            }
            for run in report["runs"]
        ]
    )
    print(f"\nPeak: {report['method']['peak']}.")
    for mode, summary in report["summary"].items():
        low, high = summary["peak_rss_mib_range"]
        print(f"{mode}: median {summary['median_wall_seconds']:.3f} s, peak {low:.1f} to {high:.1f} MiB")
    equivalence = report["equivalence"]
    print(
        f"Tiled against eager: largest logit error {equivalence['max_abs_logit_error']}, "
        f"{equivalence['label_disagreement_fraction']:.4%} of labels differ"
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=3)
    arguments.add_workload_overrides(parser)
    parser.add_argument("--core", type=arguments.size, default="96", help="SIDE or ROWSxCOLUMNS (default: 96)")
    parser.add_argument("--halo", type=int, default=4, help="default: 4")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    workload = WORKLOADS["reference"].overridden(options.shape, options.threads)
    try:
        report = benchmark(workload, options.core, options.halo, options.repeats)
    except JobError as error:
        print(error, file=sys.stderr)
        return 1
    print_report(report)
    write_json(options.json, report, library_thread_limits=workload.threads)
    if report["equivalence"]["max_abs_logit_error"] != 0:
        print("MISMATCH: the tiled output is not the eager one.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
