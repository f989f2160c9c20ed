"""What a command prints on stdout: aligned lines, or JSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

import click

from tiler.arguments import as_table
from tiler.cli.failures import with_flags
from tiler.geometry import Geometry
from tiler.io.georeferencing import Georeferencing

json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    click.echo(as_table((name, with_flags(text)) for name, text in lines))


def print_json(fields: dict[str, Any]) -> None:
    click.echo(json.dumps(_plain(fields)))


def geometry_fields(geometry: Geometry | None) -> dict[str, Any]:
    return {name: geometry and getattr(geometry, name) for name in ("halo", "stride", "alignment", "offset")}


def place_fields(where: Georeferencing | None) -> dict[str, Any]:
    return {name: where and getattr(where, name) for name in ("crs", "transform", "units")}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become text."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "__float__") and math.isfinite(value):
        return int(value) if hasattr(value, "__index__") else float(value)
    return str(value)
