"""Going through a raster's pixels on all threads, in pieces that are cut along its blocks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from tiler import arguments
from tiler.geometry import AXES, Box, Span
from tiler.io.missing import Feed, UsedBands
from tiler.io.raster import Raster
from tiler.machine import usable_cpus

T = TypeVar("T")
_SWATH_COLUMNS = 8192  # a resampled raster keeps the source's blocks for about this width


class Scan:
    """Numbered pieces of every plane, each of whole blocks and of about `piece_pixels`."""

    def __init__(self, raster: Raster, used: UsedBands, piece_pixels: int) -> None:
        self._used, self._size = used, raster.source.shape[:2]
        self._planes, self._plane = raster.shape[:-3], lru_cache(2)(raster.plane)
        blocks = raster.source.blocks or (raster.validity and raster.validity.blocks) or (1, 1)
        rows, columns = (min(blocks[axis], self._size[axis]) for axis in AXES)
        across = min(max(piece_pixels // (rows * columns), 1), -(-self._size[1] // columns))
        self._piece = rows * max(piece_pixels // (rows * columns * across), 1), columns * across
        self._counts = [-(-self._size[axis] // self._piece[axis]) for axis in AXES]
        self._swath = max(_SWATH_COLUMNS // self._piece[1], 1) if rows > 1 else self._counts[1]
        self.count = math.prod((*self._planes, *self._counts))

    def read(self, number: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Pixels x bands, and which pixels the masks call valid."""
        index, number = divmod(number, math.prod(self._counts))
        swath, number = divmod(number, self._swath * self._counts[0])
        row, column = divmod(number, min(self._swath, self._counts[1] - swath * self._swath))
        corner = row * self._piece[0], (swath * self._swath + column) * self._piece[1]
        box = Box(*(Span(corner[a], min(corner[a] + self._piece[a], self._size[a])) for a in AXES))
        plane = self._plane(tuple(np.unravel_index(index, self._planes)))
        pixels, valid = self._used.read(Feed(plane.source, self._used.to_read, plane.validity), box)
        return pixels.reshape(box.area, -1), None if valid is None else valid.ravel()

    def missing(self, pixels: np.ndarray) -> np.ndarray | None:
        """Which samples are nodata or NaN, if any is."""
        found = np.isnan(pixels) if pixels.dtype.kind == "f" else None
        if self._used.has_nodata:
            declared = self._used.is_nodata(pixels)
            found = declared if found is None else found | declared
        return found if found is not None and found.any() else None


def in_order(function: Callable[[int], T], numbers: Iterable[int], threads: Any) -> Iterator[T]:
    """As `map`. Only a few results wait at any time, and their order does not depend on the threads."""
    threads = usable_cpus() if threads is None else arguments.whole_number("threads", threads, 1)
    waiting: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads, "tiler")
    try:
        for number in numbers:
            waiting.append(pool.submit(function, number))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)
