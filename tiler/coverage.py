"""Which output pixels are kept: those whose centre lies on the caller's mask, and on an input pixel that has data."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from tiler.decoding import Blocks
from tiler.errors import OptionError, TilerError
from tiler.geometry import AXES, AxisGeometry, Box, Geometry, Size, Span
from tiler.io.blocks import BlockCache, entry_size
from tiler.io.grids import same_crs
from tiler.io.missing import Feed
from tiler.io.opening import open_raster
from tiler.io.raster import Raster
from tiler.preprocessing import Preprocessing

_PIECE_PIXELS = 1 << 20
_MAX_CACHE_BYTES = 64 << 20
_COUNTED_PIXELS = 16 << 20
_SAMPLED_PIXELS = 64 << 20  # that are decoded
_IMAGE_GRID = Geometry(AxisGeometry(), AxisGeometry())
Flags = Callable[[Box], np.ndarray]  # a rows x columns bool array


class Mask:
    """The caller's `mask=`, over the same extent as the image."""

    def __init__(self, mask: Any, image: Raster) -> None:
        try:
            self.raster = open_raster(mask)
        except TilerError as error:
            raise type(error)(f"mask= cannot be used. {error}") from error
        source = self.raster.source
        self._colours = 1 if source.shape[2] == 1 or (source.shape[2], self.raster.alpha_band) == (2, 1) else 3
        is_picture = source.dtype == np.uint8 and source.shape[2] - self._colours in (0, 1)
        if self.raster.further_axes or not (source.shape[2] == 1 or is_picture):
            raise OptionError(f"mask= has the shape {self.raster.shape}. Pass one band, rows by columns.")
        self.size, self.grid = source.shape[:2], _grid_on(image, self.raster)
        mask_bytes = math.prod(source.shape) * source.dtype.itemsize
        self.cache_bytes = min(mask_bytes, _MAX_CACHE_BYTES) if source.blocks else 0
        piece = min(_PIECE_PIXELS * source.shape[2] * source.dtype.itemsize, mask_bytes)
        decoding = blocks.decoding_bytes if (blocks := Blocks.of(source)) else 0
        self.thread_bytes = self.raster.bytes_per_reader + decoding + 2 * piece
        self._feed = Feed(BlockCache(source, self.cache_bytes) if source.blocks else source, None, self.raster.validity)
        self._filled = Preprocessing(self.raster, {})  # its own missing pixels become 0
        if self._colours > 1:
            _ = self.share  # which refuses a picture in colour before any work

    @cached_property
    def share(self) -> float:
        """Of its pixels that are kept. A large mask is only sampled, at as many places as are cheap to decode."""
        whole = Box.of(self.size)
        if whole.area <= _COUNTED_PIXELS:
            boxes = [Box(rows, whole.columns) for rows in whole.rows.cut(_PIECE_PIXELS // self.size[1] + 1)]
        else:
            count = math.isqrt(_SAMPLED_PIXELS // math.prod(entry_size(self.raster.source)))
            places = np.arange(0.5, np.clip(count, 8, 48)) / np.clip(count, 8, 48)
            spans = ([Span(int(at), min(int(at) + 16, size)) for at in places * size] for size in self.size)
            boxes = list(itertools.starmap(Box, itertools.product(*spans)))
        return sum(int(np.count_nonzero(self.flags(box))) for box in boxes) / sum(box.area for box in boxes)

    def __str__(self) -> str:
        about = "about " * (math.prod(self.size) > _COUNTED_PIXELS)
        return f"{self.size[0]}x{self.size[1]}, keeps {about}{100 * self.share:.3g}% of the image"

    def keeps_any(self, box: Box) -> bool:
        """Within that box of the image."""
        scaled = (grid.outputs(span.grown(1)).grown(2) for grid, span in zip(self.grid, box, strict=True))
        rows, columns = Box(*scaled).intersect(Box.of(self.size))
        return any(self.flags(Box(some, columns)).any() for some in rows.cut(_PIECE_PIXELS // columns.size + 1))

    def flags(self, box: Box) -> np.ndarray:
        values = np.empty((*box.shape, self.raster.shape[2]), self._filled.dtype)
        self._filled.read(self._feed, box, values, lambda box: None)
        first = values[..., 0]
        is_opaque = values[..., -1] != 0 if values.shape[2] > self._colours else True
        if any(((values[..., band] != first) & is_opaque).any() for band in range(1, self._colours)):
            raise OptionError(
                "mask= is a picture in colour, so it is not clear which pixels to keep. Pass one band that is nonzero "
                "there, such as thumbnail.mean(axis=2) < 220 for tissue on white."
            )
        return (first != 0) & (first == first) & is_opaque


def _grid_on(image: Raster, mask: Raster) -> Geometry:
    """Where the mask's pixels lie on the image's. A georeferenced one may be off its extent by up to a pixel."""
    ours, theirs, size = image.georeferencing, mask.georeferencing, image.source.shape
    if not (ours and theirs and ours.transform and theirs.transform):
        return Geometry(*(AxisGeometry(stride=Fraction(size[a], mask.source.shape[a])) for a in AXES))
    advice = "Warp it to the input's extent, or pass its pixels alone as an array."
    if ours.crs and theirs.crs and not same_crs(ours.crs, theirs.crs):
        raise OptionError(f"mask= has another CRS than the input. {advice}")
    to_image, to_mask = (np.reshape([*each, 0, 0, 1], (3, 3)) for each in (ours.transform, theirs.transform))
    placed = np.linalg.solve(to_image, to_mask)[:2]  # columns, then rows
    corners, wanted = (np.array([[0, s[1], 0], [0, 0, s[0]], [1, 1, 1]]) for s in (mask.source.shape, size))
    steps = placed.diagonal()[:, None]
    # A slide's level rounds its size down, and resolution= rounds the image's by up to half a pixel.
    if steps.min() <= 0 or (np.abs(placed @ corners - wanted[:2]) > np.maximum(steps + 0.5, 1) + 1e-6).any():
        raise OptionError(
            f"mask= covers another area than the input: its corners are {(to_mask @ corners)[:2].T.tolist()}, "
            f"and the input's {(to_image @ wanted)[:2].T.tolist()}. {advice}"
        )
    strides = (Fraction(placed[1 - a, 1 - a]).limit_denominator(max(mask.source.shape[a], 64)) for a in AXES)
    offsets = (Fraction(placed[1 - a, 2]).limit_denominator(64) for a in AXES)
    return Geometry(*(AxisGeometry(stride=s, offset=o) for s, o in zip(strides, offsets, strict=True)))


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
            kept[used.slices] &= _under_centres(self._present, _IMAGE_GRID, self._size, geometry, outputs)
        return kept

    def masked_in(self, geometry: Geometry, box: Box) -> np.ndarray:
        if self._mask is None:
            return np.ones(box.shape, bool)
        return _under_centres(self._mask.flags, self._mask.grid, self._mask.size, geometry, box)


def _under_centres(flags: Flags, grid: Geometry, size: Size, geometry: Geometry, box: Box) -> np.ndarray:
    rows, columns = (_centres(geometry[axis], box[axis], grid[axis], size[axis]) for axis in AXES)
    across = Span(int(columns[0]), int(columns[-1]) + 1)
    step = max(_PIECE_PIXELS * len(rows) // (across.size * int(rows[-1] - rows[0] + 1)), 1)
    sampled = np.empty(box.shape, bool)
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        piece = flags(Box(Span(int(some[0]), int(some[-1]) + 1), across))
        sampled[first : first + step] = _taken(_taken(piece, some - some[0], 0), columns - across.start, 1)
    return sampled


def _centres(geometry: AxisGeometry, outputs: Span, grid: AxisGeometry, size: int) -> np.ndarray:
    """The pixel under each output's centre, in a raster of `size` that lies on the image as `grid` says."""
    step = geometry.stride / grid.stride
    first = (geometry.offset - grid.offset + (outputs.start + Fraction(1, 2)) * geometry.stride) / grid.stride
    unit = step.denominator * first.denominator // np.gcd(step.denominator, first.denominator)
    return np.clip((int(first * unit) + np.arange(outputs.size) * int(step * unit)) // unit, 0, size - 1)


def _taken(flags: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    return flags if np.array_equal(indices, np.arange(flags.shape[axis])) else flags.take(indices, axis)
