"""A small picture of a raster of any size, read a few blocks at a time."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tiler.geometry import AXES, Box, Size, Span
from tiler.io.blocks import entry_size
from tiler.io.missing import Feed, UsedBands
from tiler.io.raster import Raster
from tiler.machine import usable_cpus

_PIECE_BYTES = 4 << 20
_MOST_THREADS = 4


def decimated(
    raster: Raster,
    area: Box,
    size: Size,
    bands: Sequence[int] | None = None,
    reduce: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The pixel under each centre of a grid of `size`, in float64 with NaN where it is missing.

    `reduce` takes such pixels, so that many channels are never held for the whole picture.
    """
    raster = raster.plane((0,) * len(raster.further_axes))
    used, source = UsedBands(raster, bands), raster.source
    feed, picks = Feed(source, used.to_read, raster.validity), [_centres(area[axis], size[axis]) for axis in AXES]
    rows, columns = entry_size(source) if source.blocks else (1, 1)
    columns *= max(_PIECE_BYTES // (rows * columns * source.shape[2] * source.dtype.itemsize), 1)
    picture = np.empty((*size, reduce(np.zeros((1, 1, used.count))).shape[2]))

    def fill(down: slice, across: slice) -> None:
        wanted = picks[0][down], picks[1][across]
        box = Box(*(Span(int(some[0]), int(some[-1]) + 1) for some in wanted))
        pixels, valid = used.read(feed, box)
        index = np.ix_(*(some - some[0] for some in wanted))
        values = pixels[index].astype(np.float64)
        if used.has_nodata:
            values[used.is_nodata(pixels[index]).all(axis=2)] = np.nan
        if valid is not None:
            values[~valid[index]] = np.nan
        picture[down, across] = reduce(values)

    with ThreadPoolExecutor(min(usable_cpus(), _MOST_THREADS)) as pool:
        list(pool.map(fill, *zip(*itertools.product(_runs(picks[0], rows), _runs(picks[1], columns)), strict=True)))
    return picture


def _centres(span: Span, count: int) -> np.ndarray:
    return span.start + (2 * np.arange(count) + 1) * span.size // (2 * count)


def _runs(picks: np.ndarray, block: int) -> list[slice]:
    """Of the picks that lie in one block."""
    starts = [0, *(np.flatnonzero(np.diff(picks // block)) + 1).tolist(), len(picks)]
    return list(itertools.starmap(slice, itertools.pairwise(starts)))
