"""Class maps side by side, with a legend."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageColor

from tiler.pictures.sheet import Panel, draw_sheet

ZOOM = 3
BLANK = "#f0f0f0"


def draw_maps(maps: Mapping[str, np.ndarray], classes: Mapping[str, str], caption: str) -> Image.Image:
    """`maps` holds, by title, indices into `classes` (name to colour). The index -1 is left blank."""
    legend = {**classes, "No label": BLANK}  # last, where the index -1 finds it
    palette = np.array([ImageColor.getrgb(colour) for colour in legend.values()], np.uint8)
    *others, last = (Panel(title, palette[labels].repeat(ZOOM, 0).repeat(ZOOM, 1)) for title, labels in maps.items())
    return draw_sheet([*others, last._replace(swatches=list(legend.items()))], caption)
