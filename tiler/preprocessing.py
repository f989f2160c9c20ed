"""From a source's pixels to the model's: bands, mean and std, and the padding to a size that the model takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Span
from tiler.io.protocols import Source
from tiler.models.axis_maps import fold

_TILED_VALUES = 4096  # NumPy is slow on rows of a few bands, so statistics are repeated to about this length


class Preprocessing:
    def __init__(self, source: Source, bands: Any, mean: Any, std: Any) -> None:
        self.bands = _checked_bands(bands, source.shape[2])
        count = source.shape[2] if self.bands is None else len(self.bands)
        self.shape = (source.shape[0], source.shape[1], count)
        self._steps = [
            (function, np.tile(_per_band(name, values, count), -(-_TILED_VALUES // count)))
            for function, name, values in ((np.subtract, "mean", mean), (np.divide, "std", std))
            if values is not None
        ]
        self.dtype = source.dtype if source.dtype == np.float64 or not self._steps else np.dtype(np.float32)

    def read(self, source: Source, box: Box, out: np.ndarray, count: Callable[[Box], None]) -> None:
        """`box` may pass the bottom and right of the image, which is then mirrored."""
        if box.rows.stop <= self.shape[0] and box.columns.stop <= self.shape[1]:
            source.read(box, out, self.bands)
            count(box)
            self._normalise(out)
            return
        real = Box(*(self.source_span(axis, box[axis]) for axis in AXES))
        pixels = np.empty((*real.shape, self.shape[2]), out.dtype)
        self.read(source, real, pixels, count)
        rows, columns = (fold(np.arange(*box[axis]), self.shape[axis], "reflect") - real[axis].start for axis in AXES)
        out[...] = pixels.take(rows, axis=0).take(columns, axis=1)

    def source_span(self, axis: int, span: Span) -> Span:
        """What is read of the source for that span of the padded image."""
        if span.stop <= self.shape[axis]:
            return span
        mirrored = fold(np.arange(*span), self.shape[axis], "reflect")
        return Span(int(mirrored.min()), int(mirrored.max()) + 1)

    def _normalise(self, pixels: np.ndarray) -> None:
        if self._steps and pixels.dtype.kind != "f":
            raise OptionError(f"The model takes {pixels.dtype} pixels, which mean= and std= would spoil. Omit them.")
        for function, values in self._steps:
            rows = pixels.reshape(len(pixels), -1)  # a view: an executor's pixels are adjacent within a row
            typed = values.astype(pixels.dtype)
            for first in range(0, rows.shape[1], len(typed)):
                part = rows[:, first : first + len(typed)]
                function(part, typed[: part.shape[1]], out=part)


def _checked_bands(bands: Any, count: int) -> list[int] | None:
    if bands is None:
        return None
    chosen = np.atleast_1d(np.array(bands, object)).tolist()
    if not chosen or not all(np.issubdtype(type(band), np.integer) and 0 <= band < count for band in chosen):
        raise OptionError(
            f"bands={bands!r} does not fit an input of {count} bands. Pass a list of numbers from 0 to {count - 1}."
        )
    return list(map(int, chosen))


def _per_band(name: str, values: Any, count: int) -> np.ndarray:
    try:
        array = np.broadcast_to(np.squeeze(np.asarray(values, np.float64)), count)
    except (TypeError, ValueError):
        raise OptionError(
            f"{name}={values!r} does not fit. Pass one number, or one for each of the {count} bands used."
        ) from None
    unusable = ~np.isfinite(array) | ((array == 0) & (name == "std"))
    if unusable.any():
        raise OptionError(
            f"{name} is {array[unusable][0]} for band {unusable.argmax()}. Correct it, or leave that band out."
        )
    return array
