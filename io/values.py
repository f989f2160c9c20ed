"""Stored values and what they stand for: missing samples, scale and offset, and the caller's overrides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.geometry import Box
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import Source
from tiler.io.raster import Raster

PIECE_BYTES = 1 << 20

PerBand = tuple[Any, ...]  # a number or None for each band, or one for all


@dataclass(frozen=True)
class Declared:
    """What a file says about its stored values."""

    missing: tuple[PerBand, ...] = ()  # there may be several values that mean missing
    scale: PerBand = (1,)
    offset: PerBand = (0,)
    unpacked_dtype: np.dtype[Any] | None = None  # where the format's usual reader applies all this: what it returns
    is_unsigned: bool = False  # NetCDF 3 stores unsigned integers as signed ones


@dataclass(frozen=True)
class Unpacking:
    """`stored * scale + offset`, and NaN for what is missing."""

    declared: Declared
    dtype: np.dtype[Any]

    def __call__(self, stored: np.ndarray, bands: Sequence[int] | None = None) -> np.ndarray:
        def of_bands(values: PerBand) -> PerBand:
            return values if len(values) == 1 or bands is None else tuple(values[band] for band in bands)

        declared = self.declared
        values = (stored.astype(f"u{stored.itemsize}") if declared.is_unsigned else stored).astype(self.dtype)
        for function, operands, neutral in ((np.multiply, declared.scale, 1), (np.add, declared.offset, 0)):
            if set(operands) != {neutral}:
                function(values, operands[0] if len(operands) == 1 else np.array(of_bands(operands)), out=values)
        for missing in map(of_bands, declared.missing):
            if len(set(missing)) == 1 and missing[0] is not None:
                values[stored == missing[0]] = np.nan
            else:
                for band in (band for band, value in enumerate(missing) if value is not None):
                    values[..., band][stored[..., band] == missing[band]] = np.nan
        return values


class UnpackedSource:
    def __init__(self, source: Source, unpacking: Unpacking) -> None:
        self.shape, self.dtype, self.blocks = source.shape, unpacking.dtype, source.blocks
        self._source, self._unpacking = source, unpacking

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        step, block = max(PIECE_BYTES // out[0].nbytes, 1), self.blocks[0] if self.blocks else 1
        for rows in box.rows.cut(max(step // block, 1) * block):
            part = out[rows.shifted(-box.rows.start).slice]
            stored = np.empty(part.shape, self._source.dtype)
            self._source.read(Box(rows, box.columns), stored, bands)
            for first in range(0, len(part), step):
                part[first : first + step] = self._unpacking(stored[first : first + step], bands)


def with_values(raster: Raster, declared: Declared, options: OpenOptions) -> Raster:
    """`raster` gives stored values. The result gives those of the format's usual reader, or what `options` ask for."""
    count = raster.source.shape[2]
    missing = _missing(raster, declared, options)
    notes: tuple[str, ...]
    if declared.unpacked_dtype is None and options.scale is None and options.offset is None:
        notes = (
            (f"The file declares {_describe(declared)}, which is not applied. Pass scale= and offset= to apply it.",)
            if _rescales(declared)
            else ()
        )
        if len(missing) <= 1:
            nodata = (missing[0] * count)[:count] if missing else None
            return replace(raster, nodata=nodata, notes=raster.notes + notes)
        applied = Declared(missing)  # only NaN can stand for several values
    else:
        usual = Declared() if declared.unpacked_dtype is None else declared
        applied = replace(
            usual,
            missing=missing,
            scale=usual.scale if options.scale is None else _factors("scale", options.scale, count),
            offset=usual.offset if options.offset is None else _factors("offset", options.offset, count),
        )
        notes = _applied_notes(declared, applied)
    dtype = applied.unpacked_dtype or raster.dtype
    if missing or _rescales(applied) or applied.unpacked_dtype is None:
        dtype = np.result_type(dtype, np.float32)
    unpacking, plane_source = Unpacking(applied, dtype), raster.plane_source
    block_bytes = math.prod(raster.source.blocks or (0,)) * count * raster.dtype.itemsize
    return replace(
        raster,
        source=UnpackedSource(raster.source, unpacking),
        plane_source=plane_source and (lambda index: UnpackedSource(plane_source(index), unpacking)),
        nodata=_nan_where_missing(missing, count),
        alpha_band=_alpha_band(raster, applied),
        notes=raster.notes + notes,
        bytes_per_reader=raster.bytes_per_reader + block_bytes + 3 * PIECE_BYTES,
    )


def per_band(name: str, given: Any, count: int) -> PerBand:
    """The numbers of an option: one, or one for each band, where None stands for none."""
    values = tuple(np.atleast_1d(np.array(given, object)).tolist())
    is_number = (isinstance(value, int | float | np.integer | np.floating | None) for value in values)
    if len(values) not in (1, count) or not all(is_number) or any(isinstance(value, bool) for value in values):
        raise OptionError(f"{name}={given!r} does not fit. Pass one number, or one for each of the {count} bands.")
    return values


def as_stored(value: Any, dtype: np.dtype[Any]) -> Any:
    """The sample of `dtype` that `value` names, or None if there is none."""
    if value is None:
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = float(dtype.type(value))
        return nearest if math.isfinite(nearest) == math.isfinite(value) else None
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return int(value) if math.isfinite(value) and value == int(value) and low <= int(value) <= high else None


def _missing(raster: Raster, declared: Declared, options: OpenOptions) -> tuple[PerBand, ...]:
    if options.nodata is None:
        found = [tuple(as_stored(value, raster.dtype) for value in values) for values in declared.missing]
    else:
        given = per_band("nodata", options.nodata, raster.source.shape[2])
        found = [tuple(as_stored(value, raster.dtype) for value in given)]
        if found[0].count(None) != given.count(None):
            raise OptionError(
                f"nodata={options.nodata!r} is no value of the stored {raster.dtype}. Pass one from before any scale."
            )
    distinct = {repr(values): values for values in found if set(values) != {None}}  # by text, since NaN != NaN
    return tuple(distinct.values())


def _factors(name: str, given: Any, count: int) -> PerBand:
    values = per_band(name, given, count)
    if not all(value is not None and math.isfinite(value) and (value or name != "scale") for value in values):
        raise OptionError(f"{name}={given!r} cannot be used. Pass finite numbers, and no scale of 0.")
    return tuple(map(float, values))


def _nan_where_missing(missing: tuple[PerBand, ...], count: int) -> PerBand | None:
    by_band = zip(*((values * count)[:count] for values in missing), strict=True)
    return tuple(None if set(values) == {None} else math.nan for values in by_band) or None


def _alpha_band(raster: Raster, applied: Declared) -> int | None:
    """An alpha band masks where it is zero, which an offset would hide."""
    if raster.alpha_band is None or not applied.offset[raster.alpha_band % len(applied.offset)]:
        return raster.alpha_band
    if len(applied.offset) == 1:
        raise OptionError(
            f"Band {raster.alpha_band} of {raster.path} is tagged alpha, and offset= would change what it masks. "
            "Pass one offset for each band: 0 for that one if it is a mask."
        )
    return None


def _rescales(declared: Declared) -> bool:
    return set(declared.scale) != {1} or set(declared.offset) != {0}


def _applied_notes(declared: Declared, applied: Declared) -> tuple[str, ...]:
    if _describe(declared) == _describe(applied):
        return (f"The file declares {_describe(declared)}, which is applied.",) if _rescales(declared) else ()
    instead = f", in place of the file's {_describe(declared)}" if _rescales(declared) else ""
    return (f"Values are read with {_describe(applied)}{instead}.",)


def _describe(declared: Declared) -> str:
    def span(values: PerBand) -> str:
        return f"{values[0]:g}" if len(set(values)) == 1 else f"{min(values):g} to {max(values):g}"

    return f"scale {span(declared.scale)} and offset {span(declared.offset)}"
