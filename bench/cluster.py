"""How a run scales over one-thread Dask workers on this machine.

Each count of workers has its own LocalCluster, and their runs take turns. The clock is around `tiler.run`, so it holds
sending and loading the model, but not starting the workers or their first run. Every output is compared with the
local one-thread run's.
"""

import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

import tiler
from bench.arguments import add_repeats, new_parser, positive, size
from bench.report import describe_shape, print_table, write_json
from bench.runner import interleaved
from bench.workloads import WORKLOADS, fixture

TARGET = 1.7  # two workers over one


@contextmanager
def local_client(workers: int, **options: Any) -> Iterator[Any]:
    """One-thread workers in processes of their own, with every port on loopback and no dashboard."""
    from distributed import Client, LocalCluster

    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}  # it serves its health there regardless
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit="4GiB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def main(argv: Sequence[str] | None = None) -> int:
    parser = new_parser(__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="unet")
    parser.add_argument("--shape", type=size, default=(4096, 4096), metavar="ROWSxCOLUMNS", help="default: 4096")
    parser.add_argument("--workers", type=positive, nargs="+", default=[1, 2], help="default: 1 2")
    add_repeats(parser, 2)
    options = parser.parse_args(argv)
    workload = replace(WORKLOADS[options.workload], size=options.shape)
    seconds: dict[int, list[float]] = {count: [] for count in (0, *options.workers)}
    differences = dict.fromkeys(seconds, 0.0)
    with fixture(workload) as files:
        out, expected = files.folder / "out.zarr", None
        run = partial(tiler.run, files.model, files.source, out, threads=1, progress=False, overwrite=True)
        for _, count in interleaved(list(seconds), options.repeats):
            with local_client(count) if count else nullcontext() as client:  # alone: an idle cluster takes CPU too
                run(client=client, region=np.s_[:1024, :1024])
                start = perf_counter()
                output = run(client=client)
                seconds[count].append(perf_counter() - start)
            expected = output[...] if expected is None else expected
            differences[count] = max(differences[count], float(np.abs(output[...] - expected).max()))
            shutil.rmtree(out)
    medians = {count: statistics.median(runs) for count, runs in seconds.items()}
    first = options.workers[0]
    print(f"{options.workload}, {describe_shape((*workload.size, workload.bands))}, .npy to .zarr")
    print_table(
        [
            {
                "Workers": count or "no Dask",
                "Seconds": f"{median:.2f}",
                f"Speed over {first}": f"{medians[first] / median:.2f}x",
                "Largest difference": f"{differences[count]:.3g}",
            }
            for count, median in medians.items()
        ]
    )
    body = {"workload": options.workload, "shape": workload.size, "seconds": seconds, "differences": differences}
    write_json(options.json, body)
    if {1, 2} <= medians.keys():
        print(f"Two workers reach {medians[1] / medians[2]:.2f}x one. The target is {TARGET}x.")
    return int(any(differences.values()))


if __name__ == "__main__":
    sys.exit(main())
