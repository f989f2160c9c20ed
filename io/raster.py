"""The lazy raster that `tiler.open` returns."""

import operator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import Box, Span
from tiler.io.protocols import Source


class RasterIndexError(OptionError, IndexError):
    """An index is out of range, or is not one of NumPy's basic kinds."""


@dataclass(frozen=True)
class OpenOptions:
    """What the caller says about the data. Every format's opener receives it."""

    axes: str | None = None
    variable: str | None = None

    def refuse_variable(self, name: str) -> None:
        if self.variable is not None:
            raise OptionError(f"variable={self.variable!r} chooses within a group, but {name} is one array. Omit it.")


class Raster:
    """HxWxB pixels that are read only when sliced.

    >>> scene = tiler.open("scene.npy")
    >>> scene[100:200, 300:400, :3].shape
    (100, 100, 3)
    """

    ndim = 3

    def __init__(self, source: Source, *, origin: Any = None, path: Path | None = None) -> None:
        self.source = source
        self.origin = origin  # the path or array that was opened
        self.path = path  # the file or folder that holds the pixels, if there is one

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        (rows, columns, bands), finish = _resolve(key, self.shape)
        out = np.empty((len(rows), len(columns), len(bands)), self.dtype)
        if out.size:
            self._read(rows, columns, None if len(bands) == self.shape[2] else bands, out)
        return out[finish]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise OptionError("A raster is read into a new array, so copy=False cannot be met. Omit it.")
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        where = f" from {self.path}" if self.path else ""
        return f"<Raster {'x'.join(map(str, self.shape))} {self.dtype}{where}>"

    def _read(self, rows: range, columns: range, bands: range | None, out: np.ndarray) -> None:
        across = Span(columns[0], columns[-1] + 1)
        if rows.step == columns.step == 1:
            self.source.read(Box(Span(rows.start, rows.stop), across), out, bands)
            return
        # With steps, one row of blocks at a time: memory stays bounded, and skipped rows are not read.
        block_rows = self.source.blocks[0] if self.source.blocks else 1
        for _, group in groupby(rows, lambda row: row // block_rows):
            wanted = list(group)
            box = Box(Span(wanted[0], wanted[-1] + 1), across)
            dense = np.empty((*box.shape, out.shape[2]), self.dtype)
            self.source.read(box, dense, bands)
            first = rows.index(wanted[0])
            out[first : first + len(wanted)] = dense[:: rows.step, :: columns.step]


def _resolve(key: Any, shape: tuple[int, ...]) -> tuple[list[range], tuple[Any, ...]]:
    """The ascending indices to read on each axis, and the index that then reverses, drops and adds axes."""
    items = list(key) if isinstance(key, tuple) else [key]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if spare < 0 or len(ellipses) > 1:
        raise RasterIndexError(f"{key!r} has too many indices. A raster has three axes: rows, columns and bands.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare

    wanted: list[range] = []
    finish: list[Any] = []
    for item in items:
        if item is None:
            finish.append(None)
            continue
        picked = _pick(item, shape[len(wanted)])
        if isinstance(picked, int):
            wanted.append(range(picked, picked + 1))
            finish.append(0)
        else:
            direction = slice(None, None, 1 if picked.step > 0 else -1)
            wanted.append(picked[direction])
            finish.append(direction)
    return wanted, tuple(finish)


def _pick(item: Any, size: int) -> int | range:
    try:
        if isinstance(item, bool):  # NumPy takes it for a mask, and Python for 0 or 1
            raise TypeError
        return range(size)[item] if isinstance(item, slice) else range(size)[operator.index(item)]
    except IndexError:
        raise RasterIndexError(f"Index {item} is outside an axis of size {size}.") from None
    except (TypeError, ValueError):
        raise RasterIndexError(
            f"A raster takes integers and slices, not {item!r}. Slice it first, then index the result."
        ) from None
