"""Copying pixels into a buffer whose bands are adjacent, quickly from any layout."""

from collections.abc import Sequence

import numpy as np

FEW_BANDS = 8  # NumPy's inner loop runs over the bands, and a shorter one costs more than a pass for each band
PIECE_BYTES = 256 << 10  # stays in the processor's cache between passes
CACHE_LINE = 64
ALIASING_STRIDE = 256  # bands a multiple of this apart evict each other from the cache


def copy_bands(pixels: np.ndarray, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
    """Both are rows x columns x bands."""
    if not out.size:
        return
    if abs(pixels.strides[2]) <= abs(pixels.strides[1]) or pixels.shape[2] == 1:
        out[...] = pixels if bands is None else pixels[:, :, list(bands)]
    elif out.shape[2] <= FEW_BANDS:
        step = max(PIECE_BYTES // out[0].nbytes, 1)
        for first in range(0, len(out), step):
            for place, band in enumerate(range(out.shape[2]) if bands is None else bands):
                out[first : first + step, :, place] = pixels[first : first + step, :, band]
    elif bands is None and pixels.strides[2] % ALIASING_STRIDE:
        out[...] = pixels
    else:
        _copy_through_planes(pixels, out, slice(None) if bands is None else list(bands))


def spaced_planes(bands: int, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """An empty bands x rows x columns array whose bands are an odd number of cache lines apart."""
    lines = -(-rows * columns * dtype.itemsize // CACHE_LINE) | 1
    return np.empty((bands, lines * CACHE_LINE // dtype.itemsize), dtype)[:, : rows * columns].reshape(
        -1, rows, columns
    )


def _copy_through_planes(pixels: np.ndarray, out: np.ndarray, bands: slice | list[int]) -> None:
    rows, columns, count = out.shape
    step = min(max(PIECE_BYTES // (columns * count * pixels.itemsize), 1), rows)
    planes = spaced_planes(count, step, columns, pixels.dtype)
    for first in range(0, rows, step):
        part = out[first : first + step]
        planes[:, : len(part)] = pixels[first : first + step].transpose(2, 0, 1)[bands]
        part[...] = planes[:, : len(part)].transpose(1, 2, 0)
