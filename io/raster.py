"""The lazy raster that `tiler.open` returns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import groupby, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import Box, Span
from tiler.io.georeferencing import Georeferencing
from tiler.io.protocols import FurtherAxis, Source
from tiler.io.recipe import Recipe
from tiler.io.spool import Spool

if TYPE_CHECKING:
    from tiler.io.band_statistics import Statistics


class RasterIndexError(OptionError, IndexError):
    """An index is out of range, or is not one of NumPy's basic kinds."""


@dataclass(eq=False, repr=False)
class Raster:
    """HxWxB pixels that are read only when sliced. Further axes, such as time, come in front of those three.

    >>> scene = tiler.open("scene.npy")
    >>> scene[100:200, 300:400, :3].shape
    (100, 100, 3)
    """

    source: Source  # with further axes, the first plane's
    _: KW_ONLY
    origin: Any = None  # the path or array that was opened
    path: Path | None = None  # the file or folder that holds the pixels, if there is one
    files: tuple[Path, ...] = ()  # `path`, and every other that is read: headers, masks, the files of other bands
    georeferencing: Georeferencing | None = None
    nodata: tuple[float | None, ...] | None = None  # for each band, among the values that `source` gives
    validity: Source | None = None  # HxWx1, zero where a mask band marks the pixel missing
    alpha_band: int | None = None
    notes: tuple[str, ...] = ()  # for the plan
    resident_bytes: int = 0  # held from the first read on, whatever is read
    bytes_per_reader: int = 0  # what each reading thread adds
    spools: tuple[Spool, ...] = ()  # the decoded copies of what only decodes forwards
    further_axes: tuple[FurtherAxis, ...] = ()
    plane_source: Callable[[tuple[int, ...]], Source] | None = None  # from an index on each further axis
    plane_validity: Callable[[tuple[int, ...]], Source] | None = None
    is_data_array: bool = False
    level: int | None = None  # of a slide's pyramid
    is_labels: bool = False  # whether the file says that its values are labels, which must not be averaged
    parts: tuple[tuple[Raster, int], ...] = ()  # of a stack of a model's inputs: each, and how many bands it gives
    reopen: Callable[..., Raster] | None = None  # takes the options of `tiler.open` that are to change
    recipe: Recipe | None = None
    stored_axes: str | None = None  # where `axes=` may say them
    zarr_nodes: tuple[Any, ...] = ()  # the arrays that are read, and the groups whose attributes are

    def __post_init__(self) -> None:
        if self.path and self.path not in self.files:
            self.files = (self.path, *self.files)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(axis.size for axis in self.further_axes), *self.source.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def scratch_bytes(self) -> int:
        """The disk that reading all of it takes."""
        return sum(spool.nbytes for spool in self.spools)

    def use_scratch(self, folder: Path | None) -> None:
        """Where those bytes go, if it is told before the first read. None is the system's temporary folder."""
        for spool in self.spools:
            spool.folder = folder

    def plane(self, index: tuple[int, ...]) -> Raster:
        """The HxWxB raster at one index on each further axis."""
        if not isinstance(index, tuple) or len(index) != len(self.further_axes):
            names = ", ".join(axis.name for axis in self.further_axes)
            raise RasterIndexError(f"{index!r} names no plane. Pass a tuple of one index for each of ({names}).")
        if not index or self.plane_source is None:
            return self
        at = tuple(_pick(item, axis.size) for item, axis in zip(index, self.further_axes, strict=True))
        reopen = self.reopen
        return replace(
            self,
            source=self.plane_source(at),
            validity=self.plane_validity(at) if self.plane_validity else self.validity,
            further_axes=(),
            plane_validity=None,
            plane_source=None,
            recipe=self.recipe and self.recipe._replace(plane=at),
            reopen=reopen and (lambda **options: reopen(**options).plane(at)),
        )

    def statistics(self, *, bands: Sequence[int] | None = None, threads: int | None = None) -> Statistics:
        """Each band's count, minimum, maximum, mean and std, and their covariance, without what is missing or NaN.

        >>> found = scene.statistics()
        >>> tiler.run(model, scene, mean=found.mean, std=found.std)
        """
        from tiler.io.band_statistics import statistics

        return statistics(self, bands, threads)

    def sample(
        self, n: int, *, seed: int = 0, bands: Sequence[int] | None = None, threads: int | None = None
    ) -> np.ndarray:
        """`n` x B random pixels that are valid in every band, or all of them if there are fewer.

        >>> pca = PCA(30).fit(scene.sample(100_000))
        """
        from tiler.io.pixel_sample import sample

        return sample(self, n, seed, bands, threads)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        wanted, finish = _resolve(key, self.shape)
        *further, rows, columns, bands = wanted
        out = np.empty([len(indices) for indices in wanted], self.dtype)
        if out.size:
            chosen = None if len(bands) == self.shape[-1] else bands
            for place, index in zip(np.ndindex(out.shape[:-3]), product(*further), strict=True):
                self.plane(index)._read(rows, columns, chosen, out[place])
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
        raise RasterIndexError(f"{key!r} has too many indices. The raster has shape {shape}.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare

    wanted: list[range] = []
    finish: list[Any] = []
    for item in items:
        if item is None:
            finish.append(None)
            continue
        if isinstance(item, slice):
            picked = _pick(item, shape[len(wanted)], slices=True)
            direction = slice(None, None, 1 if picked.step > 0 else -1)
            wanted.append(picked[direction])
            finish.append(direction)
        else:
            index = _pick(item, shape[len(wanted)])
            wanted.append(range(index, index + 1))
            finish.append(0)
    return wanted, tuple(finish)


def _pick(item: Any, size: int, slices: bool = False) -> Any:
    try:
        if isinstance(item, bool):  # NumPy takes it for a mask, and Python for 0 or 1
            raise TypeError
        return range(size)[item] if slices else range(size)[operator.index(item)]
    except IndexError:
        raise RasterIndexError(f"Index {item} is outside an axis of size {size}.") from None
    except (TypeError, ValueError):
        raise RasterIndexError(
            f"A raster takes integers and slices, not {item!r}. Slice it first, then index the result."
        ) from None
