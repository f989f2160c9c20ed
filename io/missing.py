"""The bands that are used of a raster, and which of their samples are missing: by nodata, a mask band or alpha."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tiler import limits
from tiler.errors import OptionError
from tiler.geometry import Box
from tiler.io.protocols import Source
from tiler.io.raster import Raster

_PIECE_BYTES = 1 << 20


class Feed(NamedTuple):
    """Where one plane's pixels come from in one pass: the file, a cache in front of it, or a copy in scratch."""

    source: Source
    bands: Sequence[int] | None
    validity: Source | None


class UsedBands:
    def __init__(self, raster: Raster, bands: Any) -> None:
        source = raster.source
        chosen = _checked_bands(bands, source.shape[2])
        used = range(source.shape[2]) if chosen is None else chosen
        self.numbers, self.count = used, len(used)
        self._masks_by_alpha = raster.alpha_band is not None and raster.alpha_band not in used
        self.to_read = [*used, raster.alpha_band or 0] if self._masks_by_alpha else chosen
        self._nodata = _nodata_groups([raster.nodata[band] for band in used] if raster.nodata else [], source.dtype)
        self.has_nodata, self.has_mask = bool(self._nodata), bool(self._masks_by_alpha or raster.validity)
        self.has_gaps = self.has_nodata or self.has_mask

    def read(self, feed: Feed, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The pixels in the source's own dtype, in which nodata is exact, with what its masks call valid."""
        pixels = np.empty((*box.shape, self.count + self._masks_by_alpha), feed.source.dtype)
        feed.source.read(box, pixels, feed.bands)
        valid = pixels[..., -1] != 0 if self._masks_by_alpha else None
        if feed.validity:
            marks = np.empty((*box.shape, 1), feed.validity.dtype)
            feed.validity.read(box, marks)
            valid = marks[..., 0] != 0 if valid is None else valid & (marks[..., 0] != 0)
        return pixels[..., : self.count], valid

    def pieces(self, feed: Feed, box: Box) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
        """The same, a few rows of the box at a time."""
        row_bytes = box.columns.size * (self.count + self._masks_by_alpha) * feed.source.dtype.itemsize
        for rows in box.rows.cut(max(_PIECE_BYTES // row_bytes, 1), box.rows.start):
            yield rows.shifted(-box.rows.start).slice, *self.read(feed, Box(rows, box.columns))

    def is_nodata(self, pixels: np.ndarray, first: int = 0) -> np.ndarray:
        """For all bands, or a few from the `first` on."""
        found = []
        for value, bands in self._nodata:
            equal = np.isnan(pixels) if np.isnan(value) else pixels == value
            found.append(equal if bands.all() else equal & bands[first : first + pixels.shape[-1]])
        return reduce(np.logical_or, found)


def holds(dtype: np.dtype[Any], values: Any) -> bool:
    with np.errstate(all="ignore"):
        return dtype.kind == "f" or np.array_equal(np.asarray(values).astype(dtype), values)


def _nodata_groups(nodata: Sequence[float | None], dtype: np.dtype[Any]) -> list[tuple[Any, np.ndarray]]:
    """Each value that occurs and that the dtype can hold, with the bands in which it means missing."""
    groups: dict[str, tuple[Any, np.ndarray]] = {}
    for band, value in enumerate(nodata):
        if value is not None and holds(dtype, value):
            with np.errstate(over="ignore"):
                typed = np.asarray(value).astype(dtype)[()]
            groups.setdefault(str(typed), (typed, np.zeros(len(nodata), bool)))[1][band] = True
    return list(groups.values())


def _checked_bands(bands: Any, count: int) -> list[int] | None:
    if bands is None:
        return None
    is_endless = isinstance(bands, range) and bands[limits.BANDS :]
    chosen = [] if is_endless else np.atleast_1d(np.array(bands, object)).tolist()
    if not chosen or not all(np.issubdtype(type(band), np.integer) and 0 <= band < count for band in chosen):
        raise OptionError(
            f"bands={bands!r} does not fit an input of {count} bands. Pass a list of numbers from 0 to {count - 1}."
        )
    return list(map(int, chosen))
