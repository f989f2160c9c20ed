"""Lays pictures out side by side, each with its title and legend."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tiler.errors import SinkError
from tiler.files import expanded

Colour = tuple[int, ...] | str
SUFFIXES = (".png", ".jpg", ".jpeg")
_MARGIN, _LINE, _SWATCH = 20, 24, 16
_RAMP_ROWS = 160
_FONT, _SMALL_FONT = ImageFont.load_default(15), ImageFont.load_default(13)


class Ramp(NamedTuple):
    colours: np.ndarray  # from the low end to the high one
    low: str
    high: str


class Panel(NamedTuple):
    title: str
    pixels: np.ndarray  # rows x columns x RGB
    swatches: Sequence[tuple[str, Colour | None]] = ()
    ramp: Ramp | None = None


def draw_sheet(panels: Sequence[Panel], caption: str = "") -> Image.Image:
    drawn = list(map(_drawn, panels))
    width = max(
        sum(one.width + _MARGIN for one in drawn) + _MARGIN, round(_SMALL_FONT.getlength(caption)) + 2 * _MARGIN
    )
    bottom = _MARGIN + max(one.height for one in drawn)
    sheet, left = Image.new("RGB", (width, bottom + _MARGIN + _LINE * bool(caption)), "white"), _MARGIN
    for one in drawn:
        sheet.paste(one, (left, _MARGIN))
        left += one.width + _MARGIN
    ImageDraw.Draw(sheet).text((_MARGIN, bottom + _LINE // 2), caption, "dimgray", _SMALL_FONT)
    return sheet


def _drawn(panel: Panel) -> Image.Image:
    (rows, columns, _), ramp = panel.pixels.shape, panel.ramp
    labels = [name for name, _ in panel.swatches] + ([ramp.low, ramp.high] if ramp else [])
    legend_width = _MARGIN // 2 + _LINE + round(max(map(_FONT.getlength, labels))) if labels else 0
    first_swatch = _LINE + (_RAMP_ROWS + _LINE // 2 if ramp else 0)
    width = max(columns + legend_width, round(_FONT.getlength(panel.title))) + 1
    picture = Image.new("RGB", (width, max(_LINE + rows, first_swatch + _LINE * len(panel.swatches))), "white")
    pen, left = ImageDraw.Draw(picture), columns + _MARGIN // 2
    pen.text((0, 0), panel.title, "black", _FONT)
    picture.paste(Image.fromarray(panel.pixels), (0, _LINE))
    if ramp:
        picture.paste(Image.fromarray(ramp.colours[::-1, None]).resize((_SWATCH, _RAMP_ROWS)), (left, _LINE))
        pen.rectangle((left, _LINE, left + _SWATCH, _LINE + _RAMP_ROWS), outline="gray")
        pen.text((left + _LINE, _LINE), ramp.high, "black", _FONT)
        pen.text((left + _LINE, _LINE + _RAMP_ROWS - _SWATCH), ramp.low, "black", _FONT)
    for index, (name, colour) in enumerate(panel.swatches):
        row = first_swatch + index * _LINE
        if colour is not None:
            pen.rectangle((left, row, left + _SWATCH, row + _SWATCH), colour, outline="gray")
        pen.text((left + _LINE, row), name, "black", _FONT)
    return picture


def checked_path(path: str | os.PathLike[str], overwrite: bool) -> Path:
    place = expanded(path)
    if place.suffix.lower() not in SUFFIXES:
        raise SinkError(f"{place} names no kind of picture. End it in .png or .jpg.")
    if not place.parent.is_dir():
        raise SinkError(f"Cannot write {place}: the folder {place.parent} does not exist. Create it first.")
    if place.exists() and not overwrite:
        raise SinkError(f"{place} exists. Pass overwrite=True, or choose another name.")
    return place


def save(picture: Image.Image, path: Path) -> None:
    try:
        picture.save(path)
    except OSError as error:
        raise SinkError(
            f"Cannot write {path}: {error.strerror or error}. Check its folder's space and permissions."
        ) from error
