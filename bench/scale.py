"""The reference network from .npy to GeoTIFF labels, on scenes far larger than the memory that it may use.

Every run is capped at 512 MiB by RLIMIT_DATA, past which allocation fails. Exits with 1 unless the whole process also
peaks below that, sampled windows of the output equal tiler.eager's, and ten times the rows or the columns keep the
time per pixel within 15% and the peak within 10%. Needs Linux, and disk for the large scene in TMPDIR.
"""

import math
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench import arguments
from bench.memory import MIB
from bench.networks import reference_network
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import METHOD, Job, Measurement, interleaved, measure, median_seconds
from bench.workloads import WORKLOADS
from tiler.geometry import Size
from tiler.machine import usable_cpus

CAP_BYTES = 512 * MIB
BUDGET = "384MiB"  # the interpreter and the libraries come on top
TIME_TOLERANCE, MEMORY_TOLERANCE = 0.15, 0.10
REFERENCE = WORKLOADS["reference"]
PIXEL_BYTES = 4 * REFERENCE.bands
_PERIOD = 31  # rows of noise, after which the scene repeats
_WINDOW = 64


def write_scene(path: Path, size: Size) -> Path:
    rows = np.random.default_rng(0).standard_normal((_PERIOD, size[1], REFERENCE.bands), np.float32)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (*size, REFERENCE.bands)}
        np.lib.format.write_array_header_1_0(file, header)
        for top in range(0, size[0], _PERIOD):
            rows[: size[0] - top].tofile(file)
    return path


def equals_eager(model: Path, source: Path, out: Path) -> bool:
    """In windows along the diagonal, from corner to corner."""
    scene, labels, margin = tiler.open(source), tiler.open(out), REFERENCE.halo // 2
    for top, left in np.linspace(0, np.array(scene.shape[:2]) // 2 - _WINDOW, 9, dtype=int):
        window = scene[2 * top : 2 * (top + _WINDOW), 2 * left : 2 * (left + _WINDOW)]
        actual = np.squeeze(labels[top : top + _WINDOW, left : left + _WINDOW])
        if (actual != tiler.eager(model, window, output="labels"))[margin:-margin, margin:-margin].any():
            return False
    return True


def benchmark(sizes: dict[str, Size], repeats: int) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="tiler-bench-") as name:
        folder = Path(name)
        if (needed := PIXEL_BYTES * sum(map(math.prod, sizes.values()))) > shutil.disk_usage(folder).free:
            sys.exit(f"The scenes need {needed / 1e9:.0f} GB in {folder.parent}. Set TMPDIR to a larger disk.")
        model = reference_network(folder)
        tiler.load(model)  # fills the cache
        common = {"model": model, "output": "labels", "memory": BUDGET, "threads": usable_cpus()}
        common |= {"cap_bytes": CAP_BYTES, "imports": ("rasterio", "tifffile", "imagecodecs")}
        files = {
            name: {"source": write_scene(folder / f"{name}.npy", size), "out": folder / f"{name}.tif"}
            for name, size in sizes.items()
        }
        runs: dict[str, list[Measurement]] = {name: [] for name in sizes}
        for _, name in interleaved(list(sizes), repeats):
            runs[name].append(measure(Job("capped", {**common, **files[name]})))
        return {
            name: {
                "shape": (*size, REFERENCE.bands),
                "seconds": median_seconds(runs[name]),
                "ns_per_pixel": 1e9 * median_seconds(runs[name]) / math.prod(size),
                "peak_rss_mib": max(run.peak_rss_mib for run in runs[name]),
                "equal": equals_eager(model, **files[name]),
            }
            for name, size in sizes.items()
        }


def faults(result: dict[str, Any], base: dict[str, Any] | None) -> list[str]:
    found = {"MISMATCH": not result["equal"], "OVER THE CAP": result["peak_rss_mib"] * MIB > CAP_BYTES}
    if base:
        found["SLOWER"] = result["ns_per_pixel"] > (1 + TIME_TOLERANCE) * base["ns_per_pixel"]
        found["LARGER"] = result["peak_rss_mib"] > (1 + MEMORY_TOLERANCE) * base["peak_rss_mib"]
    return [name for name, is_found in found.items() if is_found]


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=3)
    parser.add_argument("--shape", type=arguments.size, default=(2048, 2048), metavar="ROWSxCOLUMNS", help="at 1x")
    parser.add_argument("--gigabytes", type=float, default=20.0, help="of the large scene, which runs once")
    options = parser.parse_args(argv)
    (rows, columns), side = options.shape, math.ceil(math.sqrt(options.gigabytes * 1e9 / PIXEL_BYTES))
    sizes = {"1x": (rows, columns), "10x rows": (10 * rows, columns), "10x columns": (rows, 10 * columns)}
    results = benchmark(sizes, options.repeats) | benchmark({"large": (side, side)}, 1)
    found = {name: faults(result, results["1x"] if name in sizes else None) for name, result in results.items()}
    print(f"Under a cap of {CAP_BYTES // MIB} MiB, {usable_cpus()} thread(s), on {cpu_name()}\n")
    print_table(
        [
            {
                "Scene": name,
                "Shape": describe_shape(result["shape"]),
                "GB": f"{4 * math.prod(result['shape']) / 1e9:.1f}",
                "Seconds": f"{result['seconds']:.2f}",
                "ns per pixel": f"{result['ns_per_pixel']:.1f}",
                "Peak MiB": f"{result['peak_rss_mib']:.0f}",
                "Result": ", ".join(found[name]) or "ok",
            }
            for name, result in results.items()
        ]
    )
    write_json(options.json, {"method": {"cap_bytes": CAP_BYTES, "budget": BUDGET, **METHOD}, "scenes": results})
    return int(any(found.values()))


if __name__ == "__main__":
    sys.exit(main())
