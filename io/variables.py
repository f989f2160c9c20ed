"""An array with whatever names and attributes its container gives it, and the raster that it makes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiler.io.array_source import source_over
from tiler.io.layout import FURTHER_AXES, Layout, axis_named, chunk_shape, find_layout
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import FurtherAxis, Source
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray
from tiler.io.spool import Spool
from tiler.io.values import Declared, with_values

SMALLEST_READ_BYTES = 2 << 20  # small blocks are decoded in groups
COPIES_WHILE_DECODING = 3  # compressed, decoded, and gathered into the slice
DECODED_AGAIN = "and is decoded again for each of them."


@dataclass(frozen=True)
class Variable:
    array: Any  # has .shape, .dtype and slicing
    dimensions: tuple[str | None, ...] = ()  # a name or None for each axis; empty where none has a name
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def dimension(self, at: int) -> str | None:
        return self.dimensions[at] if self.dimensions else None


def open_plain(name: str, array: Any, options: OpenOptions, *, bands_last: bool = True, **details: Any) -> Raster:
    """An array that has no attributes. `details` are fields of Raster."""
    dimensions = getattr(array, "dims", None)
    variable = Variable(array, dimensions if isinstance(dimensions, tuple) else ())
    known = list(map(axis_named, variable.dimensions))
    layout = find_layout(name, array.shape, array.dtype, options.axes, known, bands_last=bands_last)
    return with_values(raster_over(name, variable, layout, **details), Declared(), options)


def raster_over(name: str, variable: Variable, layout: Layout, **details: Any) -> Raster:
    """Its stored values, with its further axes. `details` are fields of Raster."""
    array = variable.array

    def plane_source(index: tuple[int, ...]) -> Source:
        plane = layout._replace(plane=index)
        return array.source(plane) if isinstance(array, RawArray | Spool) else source_over(array, plane, name)

    names = [variable.dimension(at) or _unnamed(layout, at) for at in layout.further]
    raster = Raster(
        plane_source(layout.plane),
        further_axes=tuple(FurtherAxis(n, int(array.shape[at])) for n, at in zip(names, layout.further, strict=True)),
        plane_source=plane_source if names else None,
        spools=(array,) if isinstance(array, Spool) else (),
        stored_axes=layout.axes,
        **details,
    )
    if chunks := chunk_shape(getattr(array, "chunks", None), len(layout.axes)):
        planes = math.prod(min(chunks[at], array.shape[at]) for at in layout.further)
        area = math.prod(chunks[layout.axes.index(axis)] for axis in "HW")
        block_bytes = planes * area * layout.shape[2] * np.dtype(array.dtype).itemsize
        raster.bytes_per_reader = COPIES_WHILE_DECODING * max(block_bytes, SMALLEST_READ_BYTES)
        if planes > 1:
            raster.notes += (f"Each chunk spans {planes} planes, {DECODED_AGAIN}",)
    return raster


def _unnamed(layout: Layout, at: int) -> str:
    letter = layout.axes[at]
    return FURTHER_AXES[letter] + (f"_{at}" if layout.axes.count(letter) > 1 else "")


def plain_attribute(value: Any) -> Any:
    """Files have several kinds of text, and may store one number as a list of one."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
