"""A trivial model through each format and layout, beside one sequential pass of that format's own library.

Also the same run under a mask that keeps a disc of a tenth of the scene, and that again with the reference network.
Outputs are compared in full. Exits with 1 on a mismatch.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tiler
from bench import arguments
from bench.networks import reference_network
from bench.report import cpu_name, describe_shape, print_table, write_json
from bench.runner import METHOD, Job, Measurement, interleaved, measure, median_seconds
from bench.scenes import LAYOUTS, Layout
from tiler.machine import usable_cpus

LIBRARIES = ("imagecodecs", "rasterio", "tifffile", "zarr")
KEPT_SHARE = 0.1
COMPARED_ROWS = 512


def write_disc(path: Path) -> Path:
    rows, columns = np.ogrid[-0.5:0.5:512j, -0.5:0.5:512j]
    np.save(path, np.pi * (rows**2 + columns**2) < KEPT_SHARE)
    return path


def are_equal(first: Path, second: Path) -> bool:
    a, b = tiler.open(first), tiler.open(second)
    parts = (slice(top, top + COMPARED_ROWS) for top in range(0, len(a), COMPARED_ROWS))
    return a.shape == b.shape and all(np.array_equal(a[part], b[part]) for part in parts)


def benchmark(layout: Layout, options: Any, folder: Path) -> dict[str, Any]:
    source, shape = folder / layout.file, layout.shape(int(options.gigabytes * 1e9))
    layout.write(source, shape)
    theirs, ours, other = (folder / f"{name}.{'zarr' if layout.library == 'zarr' else 'tif'}" for name in "abc")
    common = {"source": source, "threads": usable_cpus(), "imports": LIBRARIES}
    mask = {"mask": write_disc(folder / "mask.npy")}
    network = {**common, "model": reference_network(folder, layout.bands), "out": other, "output": "labels"}
    tiler.load(network["model"])  # fills the cache
    jobs = {
        "library": Job("sequential", {"library": layout.library, "source": source, "out": theirs}),
        "tiler": Job("trivial", {**common, "out": ours, "halo": options.halo}),
        "masked": Job("trivial", {**common, "out": other, "halo": options.halo, **mask}),
        "network": Job("ours", network),
        "network masked": Job("ours", {**network, **mask}),
    }
    runs: dict[str, list[Measurement]] = {name: [] for name in jobs}
    for _, name in interleaved(list(jobs), options.repeats):
        runs[name].append(measure(jobs[name]))
    return {
        "shape": shape,
        "seconds": {name: median_seconds(measured) for name, measured in runs.items()},
        "decode_amplification": max(run.stats["decode_amplification"] for run in runs["tiler"]),
        "peak_rss_mib": max(run.peak_rss_mib for run in runs["tiler"]),
        "equal": are_equal(ours, theirs),
    }


def table_row(name: str, result: dict[str, Any]) -> dict[str, str]:
    seconds = result["seconds"]
    return {
        "Layout": name,
        "Shape": describe_shape(result["shape"]),
        "Library s": f"{seconds['library']:.2f}",
        "tiler s": f"{seconds['tiler']:.2f}",
        "Ratio": f"{seconds['tiler'] / seconds['library']:.2f}",
        "Decode amplification": f"{result['decode_amplification']:.2f}",
        "Peak MiB": f"{result['peak_rss_mib']:.0f}",
        "Masked, trivial": f"{seconds['masked'] / seconds['tiler']:.2f}",
        "Masked, network": f"{seconds['network masked'] / seconds['network']:.2f}",
        "Output": "equal" if result["equal"] else "MISMATCH",
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = arguments.new_parser(__doc__)
    arguments.add_repeats(parser, default=3)
    parser.add_argument("--only", nargs="+", choices=list(LAYOUTS), default=list(LAYOUTS))
    parser.add_argument("--gigabytes", type=float, default=1.0, help="of each scene, uncompressed")
    parser.add_argument("--halo", type=int, default=4, help="that the trivial model declares")
    options = parser.parse_args(argv)
    results = {}
    for name in options.only:
        with tempfile.TemporaryDirectory(prefix="tiler-bench-") as folder:
            results[name] = benchmark(LAYOUTS[name], options, Path(folder))
    print(f"int16 scenes, halo {options.halo}, {usable_cpus()} thread(s), on {cpu_name()}\n")
    print_table([table_row(name, result) for name, result in results.items()])
    print("\nMasked: the time with a tenth of the scene kept, over the time without a mask.")
    write_json(
        options.json, {"method": {"repeats": options.repeats, "halo": options.halo, **METHOD}, "layouts": results}
    )
    return int(not all(result["equal"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
