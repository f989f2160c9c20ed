"""From a source's pixels to the model's: bands, fill, mean and std, and the padding to a size that the model takes."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Span
from tiler.io.protocols import Source
from tiler.io.raster import Raster
from tiler.models.axis_maps import fold
from tiler.options import Options

_TILED_VALUES = 4096  # NumPy is slow on rows of a few bands, so statistics are repeated to about this length
_PIECE_BYTES = 1 << 20


class Feed(NamedTuple):
    """Where one plane's pixels come from in one pass: the file, a cache in front of it, or a copy in scratch."""

    source: Source
    bands: Sequence[int] | None
    validity: Source | None


class Preprocessing:
    def __init__(self, raster: Raster, options: Options) -> None:
        source = raster.source
        chosen = _checked_bands(options.get("bands"), source.shape[2])
        used = range(source.shape[2]) if chosen is None else chosen
        self.shape = (source.shape[0], source.shape[1], len(used))
        self._masks_by_alpha = raster.alpha_band is not None and raster.alpha_band not in used
        self.bands = [*used, raster.alpha_band or 0] if self._masks_by_alpha else chosen  # what is read
        self._nodata = _nodata_groups([raster.nodata[band] for band in used] if raster.nodata else [], source.dtype)
        self.has_gaps = bool(self._nodata or self._masks_by_alpha or raster.validity)
        mean, std, fill = (_per_band(name, options.get(name), len(used)) for name in ("mean", "std", "fill"))
        self._fill = next(values for values in (fill, mean, np.zeros(len(used))) if values is not None)
        steps = ((np.subtract, mean), (np.divide, std))
        self._steps = [
            (function, np.tile(values, -(-_TILED_VALUES // len(used))))
            for function, values in steps
            if values is not None
        ]
        keeps_dtype = not self._steps and (not self.has_gaps or _holds(source.dtype, self._fill))
        self.dtype = source.dtype if keeps_dtype or source.dtype == np.float64 else np.dtype(np.float32)

    def read(self, feed: Feed, box: Box, out: np.ndarray, count: Callable[[Box], None]) -> None:
        """`box` may pass the bottom and right of the image, which is then mirrored."""
        if box.rows.stop > self.shape[0] or box.columns.stop > self.shape[1]:
            self._read_mirrored(feed, box, out, count)
            return
        if self.has_gaps:
            self._read_filled(feed, box, out)
        else:
            feed.source.read(box, out, feed.bands)
        count(box)
        self._normalise(out)

    def present(self, feed: Feed, box: Box) -> np.ndarray:
        """Which pixels have at least one band that is not missing."""
        present = np.empty(box.shape, bool)
        for rows, pixels, valid in self._pieces(feed, box):
            present[rows] = True if valid is None else valid
            if self._nodata:
                candidates = self._is_nodata(pixels[..., :1])[..., 0]
                if candidates.any():
                    present[rows][candidates] &= ~self._is_nodata(pixels[candidates]).all(axis=-1)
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

    def _read_filled(self, feed: Feed, box: Box, out: np.ndarray) -> None:
        for rows, pixels, valid in self._pieces(feed, box):
            with np.errstate(over="ignore", invalid="ignore"):  # nodata is often the most negative float64
                out[rows] = pixels
            if self._nodata and (missing := self._is_nodata(pixels)).any():
                np.copyto(out[rows], self._fill, "unsafe", where=missing)
            if valid is not None and not valid.all():
                out[rows][~valid] = self._fill

    def _pieces(self, feed: Feed, box: Box) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
        """Rows of the box in the source's own dtype, in which nodata is exact, with what its masks call valid."""
        bands, dtype = self.shape[2] + self._masks_by_alpha, feed.source.dtype
        step = max(_PIECE_BYTES // (box.columns.size * bands * dtype.itemsize), 1)
        for rows in box.rows.cut(step, box.rows.start):
            piece = Box(rows, box.columns)
            pixels = np.empty((*piece.shape, bands), dtype)
            feed.source.read(piece, pixels, feed.bands)
            valid = pixels[..., -1] != 0 if self._masks_by_alpha else None
            if feed.validity:
                marks = np.empty((*piece.shape, 1), feed.validity.dtype)
                feed.validity.read(piece, marks)
                valid = marks[..., 0] != 0 if valid is None else valid & (marks[..., 0] != 0)
            yield piece.relative_to(box).rows.slice, pixels[..., : self.shape[2]], valid

    def _is_nodata(self, pixels: np.ndarray) -> np.ndarray:
        """For all bands, or the first few."""
        found = []
        for value, bands in self._nodata:
            equal = np.isnan(pixels) if np.isnan(value) else pixels == value
            found.append(equal if bands.all() else equal & bands[: pixels.shape[-1]])
        return reduce(np.logical_or, found)

    def _normalise(self, pixels: np.ndarray) -> None:
        for function, values in self._steps:
            rows = pixels.reshape(len(pixels), -1, copy=False)  # an executor's pixels are adjacent within a row
            typed = values.astype(pixels.dtype)
            for first in range(0, rows.shape[1], len(typed)):
                part = rows[:, first : first + len(typed)]
                function(part, typed[: part.shape[1]], out=part)


def _holds(dtype: np.dtype[Any], values: Any) -> bool:
    with np.errstate(all="ignore"):
        return dtype.kind == "f" or np.array_equal(np.asarray(values).astype(dtype), values)


def _nodata_groups(nodata: Sequence[float | None], dtype: np.dtype[Any]) -> list[tuple[Any, np.ndarray]]:
    """Each value that occurs and that the dtype can hold, with the bands in which it means missing."""
    groups: dict[str, tuple[Any, np.ndarray]] = {}
    for band, value in enumerate(nodata):
        if value is not None and _holds(dtype, value):
            with np.errstate(over="ignore"):
                typed = np.asarray(value).astype(dtype)[()]
            groups.setdefault(str(typed), (typed, np.zeros(len(nodata), bool)))[1][band] = True
    return list(groups.values())


def _checked_bands(bands: Any, count: int) -> list[int] | None:
    if bands is None:
        return None
    chosen = np.atleast_1d(np.array(bands, object)).tolist()
    if not chosen or not all(np.issubdtype(type(band), np.integer) and 0 <= band < count for band in chosen):
        raise OptionError(
            f"bands={bands!r} does not fit an input of {count} bands. Pass a list of numbers from 0 to {count - 1}."
        )
    return list(map(int, chosen))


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
