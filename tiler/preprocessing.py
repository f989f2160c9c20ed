"""From a source's pixels to the model's: bands, fill, mean, std, preprocess, and padding to a size that it takes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Span
from tiler.io.missing import Feed, UsedBands, holds
from tiler.io.raster import Raster
from tiler.models.axis_maps import fold
from tiler.options import Options
from tiler.per_pixel import PerPixel

_TILED_VALUES = 4096  # NumPy is slow on rows of a few bands, so statistics are repeated to about this length
_STAGED_BYTES = 4 << 20


class Preprocessing:
    def __init__(self, raster: Raster, options: Options) -> None:
        source = raster.source
        self._used = used = UsedBands(raster, options.get("bands"))
        self.bands, self.bands_used, self.has_gaps = used.to_read, used.count, used.has_gaps
        mean, std, fill = (_per_band(name, options.get(name), used.count) for name in ("mean", "std", "fill"))
        self._fill = next(values for values in (fill, mean, np.zeros(used.count)) if values is not None)
        self.per_band = {"fill": self._fill, "mean": mean, "std": std}
        self._inputs = list(pairwise(accumulate([count for _, count in raster.parts] or [used.count], initial=0)))
        steps = ((np.subtract, mean), (np.divide, std))
        self._steps = [
            (function, np.tile(values, -(-_TILED_VALUES // used.count)))
            for function, values in steps
            if values is not None
        ]
        keeps_dtype = not self._steps and (not self.has_gaps or holds(source.dtype, self._fill))
        normalised = source.dtype if keeps_dtype or source.dtype == np.float64 else np.dtype(np.float32)

        given = options.get("preprocess")
        per_pixel = given if isinstance(given, PerPixel | None) else PerPixel(given, used.count, source.dtype)
        self.per_pixel = per_pixel
        self.dtype = per_pixel.dtype if per_pixel else normalised  # like the shape, of what the model is given
        self.shape = (source.shape[0], source.shape[1], per_pixel.bands if per_pixel else used.count)
        # A mean is subtracted before the values are rounded to the model's dtype, or a large one would cost digits.
        exact = per_pixel.input_dtype if per_pixel else np.promote_types(source.dtype, np.float32)
        self._is_staged = per_pixel is not None or (mean is not None and exact.itemsize > 4)
        self._staged_dtype = source.dtype if keeps_dtype else exact
        pixel_bytes = used.count * self._staged_dtype.itemsize + self.shape[2] * self.dtype.itemsize
        unit, block_bytes = (per_pixel.block_pixels, per_pixel.block_bytes) if per_pixel else (1, 0)
        self._staged_pixels = max(_STAGED_BYTES // (pixel_bytes * unit), 1) * unit
        self.thread_bytes = self._is_staged * self._staged_pixels * pixel_bytes + block_bytes

    def running(self) -> AbstractContextManager[Any]:
        return self.per_pixel.pools.for_run() if self.per_pixel else nullcontext()

    def read(self, feed: Feed, box: Box, out: np.ndarray, count: Callable[[Box], None]) -> None:
        """`box` may pass the bottom and right of the image, which is then mirrored."""
        if box.rows.stop > self.shape[0] or box.columns.stop > self.shape[1]:
            self._read_mirrored(feed, box, out, count)
            return
        if self._is_staged:
            for columns in box.columns.cut(self._staged_pixels, box.columns.start):
                for rows in box.rows.cut(self._staged_pixels // columns.size, box.rows.start):
                    out[Box(rows, columns).relative_to(box).slices] = self._staged(feed, Box(rows, columns))
        else:
            self._read_normalised(feed, box, out)
        count(box)

    def present(self, feed: Feed, box: Box) -> np.ndarray:
        """Which pixels have at least one band that is not missing, in each of the model's inputs."""
        present = np.empty(box.shape, bool)
        for rows, pixels, valid in self._used.pieces(feed, box):
            present[rows] = True if valid is None else valid
            for first, stop in self._inputs if self._used.has_nodata else ():
                candidates = self._used.is_nodata(pixels[..., first : first + 1], first)[..., 0]
                if candidates.any():
                    present[rows][candidates] &= ~self._used.is_nodata(pixels[candidates])[:, first:stop].all(axis=-1)
        return present

    def source_span(self, axis: int, span: Span) -> Span:
        """What is read of the source for that span of the padded image."""
        if span.stop <= self.shape[axis]:
            return span
        mirrored = fold(np.arange(*span), self.shape[axis], "reflect")
        return Span(int(mirrored.min()), int(mirrored.max()) + 1)

    def _read_mirrored(self, feed: Feed, box: Box, out: np.ndarray, count: Callable[[Box], None]) -> None:
        real = Box(*(self.source_span(axis, box[axis]) for axis in AXES))
        pixels = np.empty((*real.shape, self.shape[2]), out.dtype)
        self.read(feed, real, pixels, count)
        rows, columns = (fold(np.arange(*box[axis]), self.shape[axis], "reflect") - real[axis].start for axis in AXES)
        out[...] = pixels.take(rows, axis=0).take(columns, axis=1)

    def _staged(self, feed: Feed, box: Box) -> np.ndarray:
        pixels = np.empty((*box.shape, self.bands_used), self._staged_dtype)
        self._read_normalised(feed, box, pixels)
        return self.per_pixel.apply(pixels.reshape(box.area, -1)).reshape(*box.shape, -1) if self.per_pixel else pixels

    def _read_normalised(self, feed: Feed, box: Box, out: np.ndarray) -> None:
        if self.has_gaps:
            self._read_filled(feed, box, out)
        else:
            feed.source.read(box, out, feed.bands)
        self._normalise(out)

    def _read_filled(self, feed: Feed, box: Box, out: np.ndarray) -> None:
        for rows, pixels, valid in self._used.pieces(feed, box):
            with np.errstate(over="ignore", invalid="ignore"):  # nodata is often the most negative float64
                out[rows] = pixels
            if self._used.has_nodata and (missing := self._used.is_nodata(pixels)).any():
                np.copyto(out[rows], self._fill, "unsafe", where=missing)
            if valid is not None and not valid.all():
                out[rows][~valid] = self._fill

    def _normalise(self, pixels: np.ndarray) -> None:
        for function, values in self._steps:
            rows = pixels.reshape(len(pixels), -1, copy=False)  # an executor's pixels are adjacent within a row
            typed = values.astype(pixels.dtype)
            for first in range(0, rows.shape[1], len(typed)):
                part = rows[:, first : first + len(typed)]
                function(part, typed[: part.shape[1]], out=part)


def _per_band(name: str, values: Any, count: int) -> np.ndarray | None:
    if values is None:
        return None
    try:
        array = np.broadcast_to(np.squeeze(np.asarray(values, np.float64)), count)
    except (TypeError, ValueError):
        raise OptionError(
            f"{name}={values!r} does not fit. Pass one number, or one for each of the {count} bands used."
        ) from None
    unusable = (~np.isfinite(array) & (name != "fill")) | ((array == 0) & (name == "std"))
    if unusable.any():
        raise OptionError(
            f"{name} is {array[unusable][0]} for band {unusable.argmax()}. Correct it, or leave that band out."
        )
    return array
