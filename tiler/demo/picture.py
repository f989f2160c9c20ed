"""Class maps side by side, with a legend."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

ZOOM = 3
MARGIN = 20
LINE = 24
SWATCH = 16
BLANK = "#f0f0f0"


def draw_maps(maps: Mapping[str, np.ndarray], classes: Mapping[str, str], caption: str) -> Image.Image:
    """`maps` holds, by title, indices into `classes` (name to colour). The index -1 is left blank."""
    legend = {**classes, "No label": BLANK}  # last, where the index -1 finds it
    palette = np.array([ImageColor.getrgb(colour) for colour in legend.values()], np.uint8)
    panels = [Image.fromarray(palette[labels].repeat(ZOOM, 0).repeat(ZOOM, 1)) for labels in maps.values()]
    font = ImageFont.load_default(15)

    top = MARGIN + LINE
    bottom = top + max(LINE * len(legend), *(panel.height for panel in panels))
    legend_width = LINE + int(max(map(font.getlength, legend)))
    width = sum(panel.width + MARGIN for panel in panels) + legend_width + 2 * MARGIN
    picture = Image.new("RGB", (width, bottom + LINE + MARGIN), "white")
    pen = ImageDraw.Draw(picture)

    left = MARGIN
    for title, panel in zip(maps, panels, strict=True):
        pen.text((left, MARGIN), title, "black", font)
        picture.paste(panel, (left, top))
        left += panel.width + MARGIN
    for index, (name, colour) in enumerate(legend.items()):
        row = top + index * LINE
        pen.rectangle((left, row, left + SWATCH, row + SWATCH), colour, outline="gray")
        pen.text((left + LINE, row), name, "black", font)
    pen.text((MARGIN, bottom + LINE // 2), caption, "dimgray", ImageFont.load_default(13))
    return picture
