"""From values to colours. NaN is missing."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tiler.io.colours import class_colour
from tiler.io.protocols import LabelClass
from tiler.pictures.sheet import Colour, Panel, Ramp

MISSING = (240, 240, 240)
_MOST_LISTED = 20
_PERCENTILES = (2, 98)
_LEAST_MEDIAN = 0.3


def _ramp(*stops: tuple[int, int, int]) -> np.ndarray:
    places = np.linspace(0, len(stops) - 1, 256)
    return np.stack([np.interp(places, range(len(stops)), levels) for levels in zip(*stops, strict=True)], 1).astype(
        "u1"
    )


GREY = _ramp((0, 0, 0), (255, 255, 255))
HEAT = _ramp((15, 10, 60), (50, 70, 160), (30, 160, 150), (160, 210, 70), (255, 240, 120))


def in_colour(title: str, values: np.ndarray, ends: tuple[float, float] | None = None) -> Panel:
    """Three channels as red, green and blue, each stretched alone unless its `ends` are given."""
    levels = [_levels(channel, *(ends or _usual_range(channel))) for channel in np.moveaxis(values, 2, 0)]
    return _with_missing(Panel(title, np.dstack(levels)), np.isnan(values).all(axis=2))


def on_ramp(title: str, values: np.ndarray, colours: np.ndarray, ends: tuple[float, float] | None = None) -> Panel:
    low, high = ends or _usual_range(values)
    panel = Panel(title, colours[_levels(values, low, high)], ramp=Ramp(colours, f"{low:.4g}", f"{high:.4g}"))
    return _with_missing(panel, np.isnan(values))


def by_class(title: str, labels: np.ndarray, classes: Sequence[LabelClass]) -> Panel:
    """The legend lists the commonest classes that are in the picture, with their share of it."""
    missing, known = np.isnan(labels), {label.value: label for label in classes}
    values, places, counts = np.unique(labels[~missing].astype(np.int64), return_inverse=True, return_counts=True)
    present = [known.get(value, LabelClass(value, f"Class {value}")) for value in values.tolist()]
    palette = np.array(list(map(class_colour, present)), np.uint8).reshape(-1, 3)
    pixels = np.empty((*labels.shape, 3), np.uint8)
    pixels[~missing] = palette[places]
    swatches: list[tuple[str, Colour | None]] = [
        (f"{_legible(present[at])} ({counts[at] / counts.sum():.1%})", class_colour(present[at]))
        for at in sorted(np.argsort(-counts)[:_MOST_LISTED].tolist())
    ]
    if len(present) > _MOST_LISTED:
        swatches.append((f"and {len(present) - _MOST_LISTED:,} more", None))
    return _with_missing(Panel(title, pixels, swatches), missing)


def _legible(label: LabelClass) -> str:
    """Pillow's own font draws a box for any letter beyond ASCII."""
    name = "".join(one for one in unicodedata.normalize("NFKD", label.name) if not unicodedata.combining(one))
    if name.isascii():
        return name
    return f"Class {label.value}" + f": {name.encode('ascii', 'replace').decode()}" * bool(re.search("[A-Za-z]", name))


def as_seen(name: str, values: np.ndarray, bands: Sequence[int], is_photograph: bool) -> Panel:
    """An input's one or three bands."""
    ends = (0, 255) if is_photograph else None
    if len(bands) == 1:
        return on_ramp(f"{name}, band {bands[0]}", values[..., 0], GREY, ends)
    panel = in_colour(f"{name}, bands {', '.join(map(str, bands))}", values, ends)
    if not is_photograph:
        _brighten(panel.pixels, ~np.isnan(values).all(axis=2))
    return panel


def _brighten(pixels: np.ndarray, valid: np.ndarray) -> None:
    """Clouds or snow take up most of a linear stretch, and leave the ground black."""
    if valid.any() and 0 < (median := np.median(pixels[valid]) / 255) < _LEAST_MEDIAN:
        pixels[valid] = np.rint(255 * (pixels[valid] / 255) ** (np.log(_LEAST_MEDIAN) / np.log(median)))


def shown_bands(bands: Sequence[int], is_photograph: bool) -> list[int]:
    """Of many, three that lie far apart, with the longest waves as red."""
    if len(bands) == 4 and not is_photograph:  # satellites give blue, green, red and near infrared
        return list(bands[2::-1])
    if len(bands) <= 4:
        return list(bands[: 3 if len(bands) >= 3 else 1])
    return [bands[len(bands) * share // 6] for share in (3, 2, 1)]


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 1
    low, high = np.percentile(finite, _PERCENTILES)
    return (low, high) if low < high else (finite.min(), finite.max())


def _levels(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.rint(255 * np.nan_to_num(np.clip((values - low) / (high - low or 1), 0, 1))).astype(np.uint8)


def _with_missing(panel: Panel, missing: np.ndarray) -> Panel:
    panel.pixels[missing] = MISSING
    return panel._replace(swatches=[*panel.swatches, *[("No data", MISSING)] * bool(missing.any())])
