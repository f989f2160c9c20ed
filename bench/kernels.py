"""Single operations through `plan.run()` on the native executor, beside torch and NumPy or the machine's peaks.

Arrays are in memory, and each call makes a new result. The clock leaves out loading the model, which packs its weights,
and planning. Every output is compared with float64, and uint8 byte for byte. Exits with 1 on a mismatch.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from bench import arguments
from bench.compare import TOLERANCE
from bench.kernel_cases import CONVOLUTION_SIDE, CONVOLUTIONS, FAMILIES
from bench.peaks import bandwidth_peak, multiply_add_peak
from bench.peer_jobs import peer_environment
from bench.report import cpu_name, print_table, write_json
from bench.runner import Job, interleaved, measure
from tiler.machine import usable_cpus

PEERS = {"matrices": ("torch", "numpy"), "rows": ("torch",), "convolutions": (), "uint8": ("torch", "numpy")}
Row = dict[str, Any]


def benchmark(family: str, threads: int, repeats: int) -> list[Row]:
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    ours: dict[str, Row] = {}
    for repeat, library in interleaved(["tiler", *PEERS[family]], repeats):
        options = {"family": family, "library": library, "threads": threads, "validates": repeat == 1}
        stats = measure(Job("kernels", options, peer_environment())).stats
        ours = ours or stats
        for name, one in stats.items():
            seconds[name, library].append(one["seconds"])
    rows = []
    for name, own in ours.items():
        row: Row = {"Case": name}
        row |= {f"{library} ms": 1e3 * min(seconds[name, library]) for library in ("tiler", *PEERS[family])}
        if PEERS[family]:
            row["Time over the fastest peer's"] = row["tiler ms"] / min(row[f"{peer} ms"] for peer in PEERS[family])
        rows.append(row | {"Error": own["error"]})
    if family == "convolutions":
        peaks = multiply_add_peak(threads), bandwidth_peak(threads)
        print(f"\nPeaks: {peaks[0] / 1e9:.0f} GFLOP/s of multiply-adds, and {peaks[1] / 1e9:.0f} GB/s of copying.")
        rows = [row | shares_of_peaks(row["Case"], row["tiler ms"] / 1e3, *peaks) for row in rows]
    return rows


def shares_of_peaks(name: str, seconds: float, flops: float, bandwidth: float) -> Row:
    """Operations are counted as direct convolution does them, so Winograd's share may pass 1."""
    bands, layer = CONVOLUTIONS[name]
    outputs = (CONVOLUTION_SIDE // layer.stride) ** 2 * layer.channels
    operations = 2 * outputs * layer.kernel**2 * (1 if layer.is_depthwise else bands)
    traffic = 4 * (CONVOLUTION_SIDE**2 * bands + outputs)
    return {"Of the FMA peak": operations / seconds / flops, "Of the bandwidth peak": traffic / seconds / bandwidth}


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=2)
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--threads", type=arguments.positive, default=usable_cpus())
    options = parser.parse_args(argv)
    print(f"{options.threads} thread(s), on {cpu_name()}")
    reports = {}
    for family in options.only:
        reports[family] = rows = benchmark(family, options.threads, options.repeats)
        print(f"\n{family}\n")
        print_table([{key: f"{v:.4g}" if isinstance(v, float) else v for key, v in row.items()} for row in rows])
        if PEERS[family] and len(rows) > 1:
            ratios = [row["Time over the fastest peer's"] for row in rows]
            print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, and at most {max(ratios):.2f}.")
    write_json(options.json, {"threads": options.threads, "families": reports})
    allowed = dict.fromkeys(reports, TOLERANCE) | {"uint8": 0.0}
    return int(not all(row["Error"] <= allowed[family] for family, rows in reports.items() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
