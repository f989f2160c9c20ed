"""Where a verification found its errors."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from tiler.geometry import Box
from tiler.io.raster import Raster
from tiler.pictures import painting
from tiler.pictures.preview import fitted, input_panels
from tiler.pictures.sheet import draw_sheet


def draw_error_maps(crop: Raster, errors: Mapping[str, np.ndarray], caption: str) -> Image.Image:
    """`errors` holds a rows x columns map for each title."""
    area = Box.of(crop.source.shape)
    size = fitted(area.shape)
    panels = [*input_panels(crop, range(crop.shape[-1]), area, size)]
    for title, error in errors.items():
        largest = float(error[np.isfinite(error)].max(initial=0))
        title += ": none" * (not error.any())
        panels.append(painting.on_ramp(title, _largest_under(error, size), painting.HEAT, (0, largest)))
    return draw_sheet(panels, caption)


def _largest_under(error: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Sampling could miss a seam that is one pixel wide."""
    for axis, count in enumerate(size):
        error = np.maximum.reduceat(error, np.arange(count) * error.shape[axis] // count, axis)
    return error
