"""Draws a report of `bench.peers`."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

OURS, THEIRS = "#d9480f", "#495057"
STYLES = {  # a title and a marker
    "tiler": ("tiler", "o"),
    "tiler-high": ('tiler, "high"', "*"),
    "onnxruntime": ("ONNX Runtime", "s"),
    "openvino": ("OpenVINO", "D"),
    "torch": ("PyTorch", "P"),
    "dask": ("dask", "^"),
    "monai": ("MONAI", "v"),
    "onnxruntime-whole": ("whole image", "x"),
}


def draw_time_against_memory(reports: dict[str, Any], path: Path) -> None:
    figure, points = Figure((4.2 * len(reports) + 1.6, 3.4), dpi=100, layout="constrained"), {}
    for axes, (name, report) in zip(figure.subplots(1, len(reports), squeeze=False)[0], reports.items(), strict=True):
        for one in (one for one in report["contenders"] if "runs" in one):
            title, marker = STYLES.get(one["name"], (one["name"], "+"))
            place, colour = (one["peak_rss_mib_range"][1], one["median_wall_seconds"]), OURS if one["ours"] else THEIRS
            (points[title],) = axes.plot(*place, marker, color=colour)
        shape = "x".join(map(str, report["input"]["shape_hwb"]))
        axes.set(xlabel="Peak memory, MiB", ylabel="Seconds", title=f"{name}, {shape}")
        axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(points.values(), points.keys(), loc="outside right center", frameon=False)
    figure.savefig(path)
