"""Draws a report of `bench.peers`."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

OURS, THEIRS = "#d9480f", "#495057"
TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch", "monai": "MONAI"} | {
    "onnxruntime-whole": "whole image",
    "tiler-high": 'tiler, "high"',
}


def draw_time_against_memory(reports: dict[str, Any], path: Path) -> None:
    figure = Figure((5 * len(reports), 3.6), dpi=100, layout="constrained")
    for axes, (name, report) in zip(figure.subplots(1, len(reports), squeeze=False)[0], reports.items(), strict=True):
        for one in (one for one in report["contenders"] if "runs" in one):
            place, colour = (one["peak_rss_mib_range"][1], one["median_wall_seconds"]), OURS if one["ours"] else THEIRS
            axes.plot(*place, "o", color=colour)
            label = TITLES.get(one["name"], one["name"])
            axes.annotate(label, place, (6, -3), textcoords="offset points", color=colour, fontsize=9)
        shape = "x".join(map(str, report["input"]["shape_hwb"]))
        axes.set(xscale="log", xlabel="Peak memory, MiB", ylabel="Seconds", title=f"{name}, {shape}")
        axes.set(xlim=(axes.get_xlim()[0], 2.5 * axes.get_xlim()[1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
