"""Choosing a level of a slide's pyramid, by its number or by the size of its pixels."""

import math
from collections.abc import Sequence

from tiler.errors import OptionError
from tiler.io.georeferencing import Georeferencing
from tiler.io.open_options import OpenOptions

TOLERANCE = 0.02  # scanners that are sold as 0.5 µm give about 0.49 to 0.51
MICROMETRE = "micrometer"  # as OME-Zarr spells it
MICROMETRES = {
    **dict.fromkeys(("Å", "Å", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "micron", MICROMETRE), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
}
PixelSize = tuple[float, float]  # height and width, in micrometres


def micrometres(where: Georeferencing) -> float | None:
    """How many there are in a unit of the transform, if it is that of a microscope's image."""
    return None if where.crs else MICROMETRES.get(where.units or "")


def is_close(pixel: Sequence[float], resolution: float) -> bool:
    return all(abs(side - resolution) <= TOLERANCE * resolution for side in pixel)


def choose_level(name: str, pixels: Sequence[PixelSize | None], options: OpenOptions) -> int:
    """For a resolution, the coarsest level that is fine enough, so that detail is never invented if it was scanned."""
    if options.level is None and options.resolution:
        most = options.resolution * (1 + TOLERANCE)
        return max((level for level, pixel in enumerate(pixels) if pixel and max(pixel) <= most), default=0)
    if (level := options.level or 0) >= len(pixels):
        raise OptionError(f"{name} has no level={level}. Pass one from 0, the finest, to {len(pixels) - 1}.")
    return level


def level_note(level: int, pixels: Sequence[PixelSize | None]) -> str:
    pixel = pixels[level]
    if pixel is None:
        size = "of unknown size"
    else:
        size = f"of {pixel[1]:.5g}{'' if math.isclose(*pixel, rel_tol=1e-3) else f' by {pixel[0]:.5g}'} µm"
    return f"Read from level {level} (of 0 to {len(pixels) - 1}), which has pixels {size}."
