"""`Raster.sample`. Pieces are read in a random order, each valid pixel draws a lot, and the lowest lots win."""

import math
from typing import Any

import numpy as np

from tiler import arguments
from tiler.errors import SourceError
from tiler.io.missing import UsedBands
from tiler.io.raster import Raster
from tiler.io.scanning import Scan, in_order

POOL_BYTES = 128 << 20  # of valid pixels to draw from. The rest of a larger scene is not read
POOL_PIXELS = 16 << 20
FEWEST_PIECES = 64
POOL_PER_PIXEL = 4
_PIECE_BYTES = 64 << 10
_FEWEST_PIECE_PIXELS = 256
_MOST_PIECES = 1 << 20


def sample(raster: Raster, count: Any, seed: Any, bands: Any, threads: Any) -> np.ndarray:
    count, used = arguments.whole_number("n", count, 1), UsedBands(raster, bands)
    random = np.random.default_rng(arguments.whole_number("seed", seed, 0))
    pixel_bytes = raster.source.shape[2] * raster.dtype.itemsize
    piece = max(_PIECE_BYTES // pixel_bytes, _FEWEST_PIECE_PIXELS, math.prod(raster.shape[:-1]) // _MOST_PIECES)
    scan, pool = Scan(raster, used, piece), max(min(POOL_BYTES // pixel_bytes, POOL_PIXELS), POOL_PER_PIXEL * count)

    def valid_pixels(number: int) -> np.ndarray:
        pixels, valid = scan.read(number)
        if (missing := scan.missing(pixels)) is not None:
            valid = np.ones(len(pixels), bool) if valid is None else valid
            valid[np.flatnonzero(missing) // used.count] = False
        return pixels if valid is None else pixels.compress(valid, axis=0)

    drawn: list[tuple[np.ndarray, np.ndarray]] = []
    held, seen, pieces, highest = 0, 0, 0, 1.0
    for pixels in filter(len, in_order(valid_pixels, map(int, random.permutation(scan.count)), threads)):
        lucky = random.binomial(len(pixels), highest)  # only lots below the highest that is kept need be drawn
        drawn.append((random.uniform(0, highest, lucky), pixels[random.choice(len(pixels), lucky, replace=False)]))
        held, seen, pieces = held + lucky, seen + len(pixels), pieces + 1
        if held > 1.5 * count:
            drawn, held = [_lowest(drawn, count)], count
            highest = drawn[0][0][-1]
        if seen >= pool and pieces >= FEWEST_PIECES:
            break
    if not drawn:
        raise SourceError(
            f"{raster!r} has no pixel that is valid in every band. Leave out the bands that statistics().count shows "
            "to be empty, with bands=, or check nodata=."
        )
    return _lowest(drawn, count)[1]


def _lowest(drawn: list[tuple[np.ndarray, np.ndarray]], count: int) -> tuple[np.ndarray, np.ndarray]:
    lots, pixels = map(np.concatenate, zip(*drawn, strict=True))
    order = np.argsort(lots)[:count]
    return lots[order], pixels[order]
