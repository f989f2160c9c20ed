"""Tables for people, and JSON that says where it was measured."""

import datetime
import json
import os
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = ("numpy", "halo-tiler", "onnxruntime", "openvino")


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Markdown, so that it can go into the docs as it is. The keys are the headings."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([str(row.get(heading, "")) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|")


def describe_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def write_json(path: Path | None, body: Mapping[str, Any], **environment: Any) -> None:
    if path is not None:
        stamp = {"measurement_date": datetime.date.today().isoformat(), "environment": _machine() | environment}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**stamp, **body}, indent=2) + "\n")


def cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _machine() -> dict[str, Any]:
    return {
        "cpu": cpu_name(),
        "architecture": platform.machine(),
        "os": platform.system(),
        "python": platform.python_version(),
        **{name: found.version for name in PACKAGES for found in metadata.distributions(name=name)},
        "visible_logical_cpus": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "gpu_used": False,
    }
