"""A model's several inputs, and their time steps, as the bands of one raster."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import AXES, AXIS_NAMES, Box, Size, Span
from tiler.io import series
from tiler.io.blocks import entry_size
from tiler.io.grids import describe_grid, on_one_grid
from tiler.io.layout import axis_named, find_layout
from tiler.io.missing import Feed, UsedBands
from tiler.io.protocols import FurtherAxis, Plane, Source
from tiler.io.raster import Raster
from tiler.io.recipe import Recipe
from tiler.io.spool import Spool
from tiler.io.variables import DECODED_AGAIN

_PIECE_BYTES = 1 << 20
_LARGEST_SHARED_BLOCK = 1 << 20  # pixels


@dataclass(frozen=True)
class Member:
    """One input of the model."""

    name: str | None  # None for a lone raster
    raster: Raster
    bands: Any  # the caller's choice
    takes_time: bool
    copies: tuple[Spool, ...] = ()  # of its used bands and of its mask, which are then read instead

    @cached_property
    def used(self) -> UsedBands:
        return UsedBands(self.raster, self.bands)

    @cached_property
    def time(self) -> FurtherAxis | None:
        """The axis that is given to the model: the one that is called time, or else the only one."""
        axes = self.raster.further_axes if self.takes_time else ()
        named = [axis for axis in axes if axis_named(axis.name) == "T" or axis.attributes.get("type") == "time"]
        if len(axes) > 1 and len(named) != 1:
            raise SourceError(
                f"It is not clear which of the axes {_describe(axes)} is time. Name that dimension time, "
                'or mark it alone with T in axes=, as in "ZTBHW".'
            )
        return next(iter(named or axes), None)

    @property
    def steps(self) -> int:
        return self.time.size if self.time else 1

    @property
    def channels(self) -> int:
        return self.steps * self.used.count

    @property
    def notes(self) -> list[str]:
        kept = [note for note in self.raster.notes if self.looped_axes or not note.endswith(DECODED_AGAIN)]
        return [f"{self.name!r}: {note}" if self.name else note for note in kept]

    @property
    def looped_axes(self) -> tuple[FurtherAxis, ...]:
        return tuple(axis for axis in self.raster.further_axes if axis is not self.time)

    def feeds(self, plane: Plane) -> list[Feed]:
        """One for each time step. An input without looped axes serves every plane."""
        if self.copies:
            pixels, *mask = (copy.source(find_layout("", copy.shape, copy.dtype, "HWB")) for copy in self.copies)
            return [Feed(pixels, None, next(iter(mask), None))]
        index = dict(zip(self.looped_axes, plane, strict=False))
        axes = self.raster.further_axes
        planes = [self.raster.plane(tuple(index.get(axis, step) for axis in axes)) for step in range(self.steps)]
        return [Feed(one.source, self.used.to_read, one.validity) for one in planes]

    def nodata(self, dtype: np.dtype[Any]) -> list[float | None]:
        """For each band of a step. What a mask excludes is given the band's nodata, or one that no data holds."""
        spare = float(np.finfo(dtype).min) if self.used.has_mask else None
        declared = [self.raster.nodata[band] if self.raster.nodata else None for band in self.used.numbers]
        return [spare if value is None else value for value in declared]

    def read(self, feed: Feed, box: Box, dtype: np.dtype[Any]) -> np.ndarray:
        pixels, valid = self.used.read(feed, box)
        if valid is not None and not valid.all():
            pixels = pixels.astype(dtype)
            pixels[~valid] = self.nodata(dtype)
        return pixels

    def __str__(self) -> str:
        steps = f"{self.time.size} steps along {self.time.name} of " if self.time else ""
        return f"{steps}{self.used.count} {self.raster.dtype} band{'s' * (self.used.count > 1)}"


def stacked(members: Sequence[Member], least_dtype: np.dtype[Any]) -> Raster:
    """The used bands of each step of each member, in that order."""
    rasters = {member.name: member.raster for member in members}
    placed = next((raster for raster in rasters.values() if _is_placed(raster)), members[0].raster)
    _require_one_grid(rasters, placed)
    members = [_apart_if_striped(member, rasters.values()) for member in members]
    floats = [np.float32] * any(member.used.has_mask for member in members)
    dtype = np.result_type(least_dtype, *floats, *(raster.dtype for raster in rasters.values()))
    axes = _looped_axes(members)
    source = _StackSource(members, dtype, (0,) * len(axes))
    nodata = tuple(value for member in members for value in member.nodata(dtype) * member.steps)
    contents = (f"{member} as {member.name!r}" if member.name else str(member) for member in members)
    notes = (note for member in members for note in member.notes)
    piece_bytes = max(math.prod(source.blocks or (0,)) * source.shape[2] * dtype.itemsize, _PIECE_BYTES)
    return Raster(
        source,
        origin=placed.origin,
        files=tuple(dict.fromkeys(file for raster in rasters.values() for file in raster.files)),
        georeferencing=placed.georeferencing,
        nodata=None if set(nodata) == {None} else nodata,
        notes=(f"The model is given {', and '.join(contents)}.", *notes),
        resident_bytes=sum(raster.resident_bytes for raster in rasters.values()),
        bytes_per_reader=sum(raster.bytes_per_reader for raster in rasters.values()) + 2 * piece_bytes,
        spools=tuple(spool for member in members for spool in (*member.raster.spools, *member.copies)),
        further_axes=axes,
        plane_source=(lambda plane: _StackSource(members, dtype, plane)) if axes else None,
        is_data_array=placed.is_data_array,
        parts=tuple((member.raster, member.channels) for member in members),
        recipe=Recipe([(member.name, list(member.used.numbers)) for member in members], {}),
    )


class _StackSource:
    """Its blocks cover the largest of its members' blocks."""

    def __init__(self, members: Sequence[Member], dtype: np.dtype[Any], plane: Plane) -> None:
        self._members = [(member, member.feeds(plane)) for member in members]
        self.shape = (*members[0].raster.source.shape[:2], sum(member.channels for member in members))
        self.dtype = dtype
        self.blocks = _covering_blocks(
            one for _, feeds in self._members for one in (feeds[0].source, feeds[0].validity)
        )

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        block_rows = self.blocks[0] if self.blocks else 1
        row_bytes = box.columns.size * self.shape[2] * self.dtype.itemsize
        for rows in box.rows.cut(max(_PIECE_BYTES // (row_bytes * block_rows), 1) * block_rows):
            piece = out[rows.shifted(-box.rows.start).slice]
            every = piece if bands is None else np.empty((*piece.shape[:2], self.shape[2]), out.dtype)
            self._read_all(Box(rows, box.columns), every)
            if bands is not None:
                piece[...] = every[..., list(bands)]

    def _read_all(self, box: Box, out: np.ndarray) -> None:
        first = 0
        for member, feeds in self._members:
            count = member.used.count
            item = np.dtype((np.void, count * out.itemsize))  # a whole pixel: NumPy is slow on rows of a few bands
            with series.along(member.raster.further_axes.index(member.time) if member.time else None):
                for feed in feeds:
                    pixels = member.read(feed, box, self.dtype).astype(out.dtype, copy=False)
                    out[..., first : (first := first + count)].view(item)[...] = pixels.view(item)


def _covering_blocks(sources: Iterable[Source | None]) -> Size | None:
    blocks = [source.blocks for source in sources if source and source.blocks]
    return (max(rows for rows, _ in blocks), max(columns for _, columns in blocks)) if blocks else None


def _apart_if_striped(member: Member, rasters: Iterable[Raster]) -> Member:
    """Strips beside tiles would make blocks of a whole row of tiles, so the strips are decoded to scratch instead."""
    raster, shared = member.raster, _covering_blocks(one.source for one in rasters)
    rows, columns = raster.source.blocks or (0, 0)
    is_striped = shared and columns >= raster.source.shape[1] and rows < shared[0]
    if not (shared and is_striped and math.prod(shared) > _LARGEST_SHARED_BLOCK) or raster.further_axes:
        return member
    read = [(raster.source, member.used.to_read), (raster.validity, None)]
    return replace(member, copies=tuple(_copy(f"The input {member.name!r}", *one) for one in read if one[0]))


def _copy(name: str, source: Any, bands: Sequence[int] | None) -> Spool:
    rows, columns, count = source.shape[0], source.shape[1], len(bands) if bands else source.shape[2]

    def decode() -> Iterator[np.ndarray]:
        for some in Span(0, rows).cut(entry_size(source)[0]):
            pixels = np.empty((some.size, columns, count), source.dtype)
            source.read(Box(some, Span(0, columns)), pixels, bands)
            yield pixels

    return Spool(name, (rows, columns, count), source.dtype, decode, by_rows=True)


def _is_placed(raster: Raster) -> bool:
    return bool(raster.georeferencing and (raster.georeferencing.transform or raster.georeferencing.gcps))


def _require_one_grid(rasters: Mapping[str | None, Raster], placed: Raster) -> None:
    """A raster that does not say where it lies, such as an array, need only have the same size."""
    for raster in rasters.values():
        located = raster if _is_placed(raster) else replace(raster, georeferencing=placed.georeferencing)
        if not on_one_grid(placed, located):
            grids = "".join(f"\n  {name!r}: {describe_grid(one)}" for name, one in rasters.items())
            raise SourceError(
                "The inputs lie on different grids. Pass resolution= if only their pixel sizes differ. Otherwise "
                f"resample them to one, as with gdalwarp, or check axes=:{grids}"
            )
    listed = {name: one.georeferencing for name, one in rasters.items() if one.georeferencing and not _is_placed(one)}
    for axis in AXES:  # unevenly spaced coordinates make no transform
        found = ((name, where.coordinates.get(where.dimensions[axis])) for name, where in listed.items())
        values = {name: np.asarray(coordinate.values) for name, coordinate in found if coordinate}
        if not all(np.array_equal(*pair) for pair in pairwise(values.values())):
            each = "".join(f"\n  {name!r}: {np.array2string(one, threshold=6)}" for name, one in values.items())
            raise SourceError(f"The inputs' {AXIS_NAMES[axis]} have different coordinates. Align them first:{each}")


def _looped_axes(members: Sequence[Member]) -> tuple[FurtherAxis, ...]:
    looped = [member for member in members if member.looped_axes]
    if len({tuple((axis_named(a.name) or a.name, a.size) for a in member.looped_axes) for member in looped}) > 1:
        each = "; ".join(f"{member.name!r} has {_describe(member.looped_axes)}" for member in looped)
        raise SourceError(f"The inputs differ in the axes that are looped over: {each}. Give each the same, or none.")
    return looped[0].looped_axes if looped else ()


def _describe(axes: Sequence[FurtherAxis]) -> str:
    return ", ".join(f"{axis.name} ({axis.size})" for axis in axes)
