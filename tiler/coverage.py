"""Which output pixels are kept: those whose centre lies on the caller's mask, and on an input pixel that has data."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from tiler.errors import OptionError, TilerError
from tiler.geometry import AXES, AxisGeometry, Box, Geometry, Size, Span
from tiler.io.blocks import BlockCache, cache_bytes
from tiler.io.opening import open_raster
from tiler.io.raster import Raster
from tiler.preprocessing import Feed, Preprocessing

_PIECE_PIXELS = 1 << 20
_MAX_CACHE_BYTES = 64 << 20
Flags = Callable[[Box], np.ndarray]  # a rows x columns bool array


class Mask:
    """The caller's `mask=`, over the same extent as the image."""

    def __init__(self, mask: Any, image: Raster) -> None:
        try:
            self.raster = open_raster(mask)
        except TilerError as error:
            raise type(error)(f"mask= cannot be used. {error}") from error
        source = self.raster.source
        if self.raster.further_axes or source.shape[2] != 1:
            raise OptionError(f"mask= has the shape {self.raster.shape}. Pass one band, rows by columns.")
        _require_same_extent(self.raster, image)
        self.size, self._image_size = source.shape[:2], image.source.shape[:2]
        self.cache_bytes = min(cache_bytes(source, (2048, self.size[1]), 1), _MAX_CACHE_BYTES)
        self._feed = Feed(BlockCache(source, self.cache_bytes) if source.blocks else source, None, self.raster.validity)
        self._filled = Preprocessing(self.raster, {})  # its own missing pixels become 0

    def keeps_any(self, box: Box) -> bool:
        """Within that box of the image."""
        scaled = (
            AxisGeometry(stride=Fraction(self._image_size[a], self.size[a])).outputs(box[a]).grown(1) for a in AXES
        )
        rows, columns = Box(*scaled).intersect(Box.of(self.size))
        return any(self.flags(Box(some, columns)).any() for some in rows.cut(_PIECE_PIXELS // columns.size + 1))

    def flags(self, box: Box) -> np.ndarray:
        values = np.empty((*box.shape, 1), self._filled.dtype)
        self._filled.read(self._feed, box, values, lambda box: None)
        return (values[..., 0] != 0) & (values[..., 0] == values[..., 0])


def _require_same_extent(mask: Raster, image: Raster) -> None:
    corners, pixel = [], 0.0
    for raster in (mask, image):
        if not (raster.georeferencing and raster.georeferencing.transform):
            return
        matrix, (rows, columns, _) = np.reshape(raster.georeferencing.transform, (2, 3)), raster.source.shape
        corners.append(matrix @ [[0, columns, 0], [0, 0, rows], [1, 1, 1]])
        pixel = max(pixel, np.abs(matrix[:, :2]).max())
    if np.abs(corners[0] - corners[1]).max() > pixel:
        raise OptionError(
            f"mask= covers another area than the input: its corners are {corners[0].T.tolist()}, and the input's "
            f"{corners[1].T.tolist()}. Warp it to the input's extent, or pass its pixels alone as an array."
        )


class Coverage:
    def __init__(self, preprocessing: Preprocessing, feed: Feed, mask: Mask | None) -> None:
        self._size, self._mask = preprocessing.shape[:2], mask
        self._present = partial(preprocessing.present, feed) if preprocessing.has_gaps else None

    def kept(self, geometry: Geometry, box: Box) -> np.ndarray:
        """For that box of a head. The input is read only as far as the mask keeps something."""
        kept = self.masked_in(geometry, box)
        if self._present and kept.any():
            rows, columns = (np.flatnonzero(kept.any(axis=1 - axis)) for axis in AXES)
            used = Box(Span(rows[0], rows[-1] + 1), Span(columns[0], columns[-1] + 1))
            outputs = used.shifted(box.rows.start, box.columns.start)
            kept[used.slices] &= self._under_centres(self._present, self._size, geometry, outputs)
        return kept

    def masked_in(self, geometry: Geometry, box: Box) -> np.ndarray:
        if self._mask is None:
            return np.ones(box.shape, bool)
        return self._under_centres(self._mask.flags, self._mask.size, geometry, box)

    def _under_centres(self, flags: Flags, size: Size, geometry: Geometry, box: Box) -> np.ndarray:
        rows, columns = (_centres(geometry[axis], box[axis], self._size[axis], size[axis]) for axis in AXES)
        across = Span(int(columns[0]), int(columns[-1]) + 1)
        step = max(_PIECE_PIXELS * len(rows) // (across.size * int(rows[-1] - rows[0] + 1)), 1)
        sampled = np.empty(box.shape, bool)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            piece = flags(Box(Span(int(some[0]), int(some[-1]) + 1), across))
            sampled[first : first + step] = _taken(_taken(piece, some - some[0], 0), columns - across.start, 1)
        return sampled


def _centres(geometry: AxisGeometry, outputs: Span, image: int, size: int) -> np.ndarray:
    """The pixel under each output's centre, in a raster of `size` that covers the image."""
    step = geometry.stride * Fraction(size, image)
    first = (geometry.offset + (outputs.start + Fraction(1, 2)) * geometry.stride) * Fraction(size, image)
    unit = step.denominator * first.denominator // np.gcd(step.denominator, first.denominator)
    return np.clip((int(first * unit) + np.arange(outputs.size) * int(step * unit)) // unit, 0, size - 1)


def _taken(flags: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return flags if np.array_equal(indices, np.arange(flags.shape[axis])) else flags.take(indices, axis)
