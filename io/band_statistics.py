"""`Raster.statistics`. Pieces are centred on their own means and then merged, so a large mean loses no digits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiler.io.missing import UsedBands
from tiler.io.raster import Raster
from tiler.io.scanning import Scan, in_order

_PIECE_BYTES = 4 << 20
_CHUNK_VALUES = 1 << 17  # as float64, they stay in the processor's cache from one pass to the next
_FEWEST_CHUNK_PIXELS = 2048  # with fewer, merging covariances costs more than making them
_FEW_BANDS = 48  # NumPy is slow along a short axis, so each of these is made a row


@dataclass(frozen=True, eq=False)
class Statistics:
    """Each has a value for each band, over that band's valid samples, and NaN where there are none."""

    count: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    mean: np.ndarray
    std: np.ndarray  # as numpy.std gives it
    covariance: np.ndarray  # bands x bands, as numpy.cov gives it, over the pixels that are valid in every band


class _Moments(NamedTuple):
    count: Any  # one for all bands, or one for each
    minimum: np.ndarray
    maximum: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # summed deviations from the mean: squared, or as a matrix of products

    @classmethod
    def empty(cls, bands: int, ndim: int) -> _Moments:
        return cls(0, np.full(bands, np.nan), np.full(bands, np.nan), np.zeros(bands), np.zeros((bands,) * ndim))

    def merged(self, other: _Moments | None) -> _Moments:
        if other is None:
            return self
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        weighted = gap * (self.count * share)
        between = np.outer(gap, weighted) if self.squares.ndim == 2 else gap * weighted
        low, high = np.fmin(self.minimum, other.minimum), np.fmax(self.maximum, other.maximum)
        return _Moments(count, low, high, self.mean + gap * share, self.squares + other.squares + between)


_Sums = tuple[_Moments | None, _Moments | None]  # of the pixels that are valid in every band, and of the others


def statistics(raster: Raster, bands: Any, threads: Any) -> Statistics:
    from threadpoolctl import threadpool_limits

    used = UsedBands(raster, bands)
    scan = Scan(raster, used, _PIECE_BYTES // (raster.source.shape[2] * raster.dtype.itemsize))

    def total(parts: Iterator[_Sums]) -> tuple[_Moments, _Moments]:
        whole, partial = _Moments.empty(used.count, 2), _Moments.empty(used.count, 1)
        with np.errstate(all="ignore"):  # infinities give what they give in NumPy
            for more_whole, more_partial in parts:
                whole, partial = whole.merged(more_whole), partial.merged(more_partial)
        return whole, partial

    with threadpool_limits(1, "blas"):
        whole, partial = total(in_order(lambda number: total(_chunks(scan, number)), range(scan.count), threads))
    with np.errstate(all="ignore"):
        each = whole._replace(squares=whole.squares.diagonal()).merged(partial)
        count = np.full(used.count, each.count, np.int64)
        mean, std = np.where(count, each.mean, np.nan), np.sqrt(each.squares / count)
        return Statistics(count, each.minimum, each.maximum, mean, std, whole.squares / max(whole.count - 1, 0))


def _chunks(scan: Scan, number: int) -> Iterator[_Sums]:
    pixels, valid = scan.read(number)
    step = max(_CHUNK_VALUES // pixels.shape[1], _FEWEST_CHUNK_PIXELS)
    for first in range(0, len(pixels), step):
        chunk = pixels[first : first + step].T
        if len(chunk) <= _FEW_BANDS:
            chunk = np.ascontiguousarray(chunk)
        if valid is not None and not valid[first : first + step].all():
            chunk = chunk.compress(valid[first : first + step], axis=1)
        if (missing := scan.missing(chunk.T)) is None:
            yield _of_whole(chunk), None
            continue
        lacks_any = missing.any(axis=1)
        is_partial = lacks_any & ~missing.all(axis=1)
        partial = _of_partial(chunk.compress(is_partial, axis=1), missing.T.compress(is_partial, axis=1))
        yield _of_whole(chunk.compress(~lacks_any, axis=1)), partial


def _of_whole(samples: np.ndarray) -> _Moments | None:
    """They are bands x pixels."""
    if not samples.size:
        return None
    centred = samples.astype(np.float64)
    mean = centred.mean(axis=1)
    centred -= mean[:, None]
    return _Moments(samples.shape[1], samples.min(axis=1), samples.max(axis=1), mean, centred @ centred.T)


def _of_partial(samples: np.ndarray, missing: np.ndarray) -> _Moments | None:
    if not samples.size:
        return None
    centred, count = samples.astype(np.float64), samples.shape[1] - missing.sum(axis=1)
    np.copyto(centred, np.nan, where=missing)
    low, high = np.fmin.reduce(centred, axis=1), np.fmax.reduce(centred, axis=1)
    np.copyto(centred, 0, where=missing)
    mean = centred.sum(axis=1) / np.maximum(count, 1)
    centred -= mean[:, None]
    np.copyto(centred, 0, where=missing)
    return _Moments(count, low, high, mean, np.einsum("bp,bp->b", centred, centred))
