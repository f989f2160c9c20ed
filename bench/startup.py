"""Start-up, in fresh processes: the first ever run, with an empty cache; then `import tiler` and `load`, warm."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench import arguments
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import Job, compile_bytecode, measure, summarise
from bench.workloads import WORKLOADS, Workload, fixture

SCENE = (256, 256)  # small, so that the first run's time is that of getting ready


def benchmark(workload: Workload, repeats: int) -> dict[str, Any]:
    with fixture(workload) as files:
        environment = {**os.environ, "TILER_CACHE_DIR": str(files.folder / "cache")}
        paths = {"model": files.model, "source": files.source, "out": files.folder / "out.npy"}
        first = measure(Job("startup", paths, environment))
        warm = [measure(Job("startup", {"model": files.model}, environment)) for _ in range(repeats)]
    return {"first_run": asdict(first), "warm": {**summarise(warm), "runs": [asdict(run) for run in warm]}}


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_workloads(parser)
    arguments.add_repeats(parser, default=7)
    options = parser.parse_args(argv)
    compile_bytecode()
    reports = {}
    for name in options.workloads:
        reports[name] = benchmark(WORKLOADS[name].overridden(SCENE, None), options.repeats)
        print(f"The first run of {name} printed:\n{reports[name]['first_run']['printed'].strip() or '(nothing)'}\n")
    print(f"On {cpu_name()}. A first run is import, load, compilation and a {describe_shape(SCENE)} scene.\n")
    print_table(
        [
            {
                "Workload": name,
                "First run s": f"{report['first_run']['wall_seconds']:.1f}",
                "Warm import and load, median s": f"{report['warm']['median_wall_seconds']:.3f}",
                "Warm peak MiB": f"{report['warm']['peak_rss_mib_range'][1]:.0f}",
                "Heavy imports when warm": ", ".join(report["warm"]["runs"][0]["stats"]["heavy_imports"]) or "none",
            }
            for name, report in reports.items()
        ]
    )
    write_json(options.json, {"workloads": reports})
    return 0


if __name__ == "__main__":
    sys.exit(main())
