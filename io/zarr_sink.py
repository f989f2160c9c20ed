"""Writing Zarr: a new group at a path, or the caller's own array."""

import base64
import json
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.extras import import_extra
from tiler.files import sync, sync_tree
from tiler.geometry import AXES, Box, Span, round_up
from tiler.io.array_sink import ArraySink, assign, index_of
from tiler.io.chunking import chunk_side, constant_pixel
from tiler.io.labelling import VALID, VALID_ATTRIBUTES, Labelling, Variable, with_bands
from tiler.io.path_sink import PathOptions, PathSink
from tiler.io.protocols import FORMAT_VERSION, OutputSpec, Plane

MARK = "tiler"  # the attribute by which we know a group for ours
ARRAY_NAME = "output"
COORDINATE_CHUNK_SIDES = {0: 1, 1: 1 << 16, 2: 256}  # by the number of dimensions
COORDINATE_BYTES = 8 << 20  # the peak while one such chunk is interpolated and stored


class ZarrArraySink(ArraySink):
    """The caller's Zarr array. What is stored as one object, a shard or else a chunk, must have one writer."""

    def __init__(self, array: Any, spec: OutputSpec) -> None:
        super().__init__(array, spec)
        self.chunks = (array.shards or array.chunks)[len(spec.further_axes) :][:2]

    def _store(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        assign(self._array, index_of(box, plane), pixels, f"{box} of {self._array.store_path}")


class ZarrSink(PathSink):
    """A Zarr 3 group that xarray opens. A chunk holds every band of its pixels, in one plane."""

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        side = chunk_side(spec)
        rows, columns = (int(round_up(min(side, spec.shape[axis]), spec.grid[axis])) for axis in AXES)
        self.chunks = rows, columns
        self.resident_bytes = COORDINATE_BYTES if spec.georeferencing and spec.georeferencing.coordinates else 0
        self._labelling = Labelling(spec)
        if np.dtype(spec.dtype).itemsize > 8:
            raise SinkError(f"Zarr cannot hold the {spec} output. Write a .npy.")
        if taken := self._labelling.variables().keys() & {ARRAY_NAME, *[VALID] * spec.has_mask}:
            raise SinkError(f"The input has a coordinate {taken.pop()!r}, a name that {path.name} needs. Rename it.")
        self._band_axis = len(spec.further_axes)  # just before the rows, as rioxarray needs
        self._fill = np.array(np.nan if np.dtype(spec.dtype).kind == "f" else spec.nodata or 0, spec.dtype)
        self._group: Any = None
        self._array: Any = None
        self._valid: Any = None
        self._unsynced: list[tuple[Box, Plane]] | None = None  # listed only once a journal is kept

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        name, pixels = f"{box} of {self.path}", pixels.astype(self.spec.dtype, copy=False)
        if constant_pixel(pixels) != self._fill.tobytes() * self.spec.channels:  # else it reads so already
            stored = np.moveaxis(pixels, 2, 0) if pixels.ndim > 2 else pixels
            assign(self._array, self._per_axis(index_of(box, plane), slice(None)), stored, name)
        if self._valid is not None and (valid is None or valid.any()):
            assign(self._valid, index_of(box, plane), np.ones(box.shape, bool) if valid is None else valid, name)
        if self._unsynced is not None:
            self._unsynced.append((box, plane))

    def _create(self, partial: Path) -> None:
        import zarr

        self._group = zarr.create_group(partial, zarr_format=3, attributes={MARK: {"format_version": FORMAT_VERSION}})
        self._array = self._describe()
        if self.spec.has_mask:
            self._valid = self._group.create_array(
                VALID,
                shape=(*self.spec.further_shape, *map(int, self.spec.shape[:2])),
                dtype=bool,
                chunks=self._plane_chunks,
                dimension_names=self._labelling.plane_dimensions,
                attributes=VALID_ATTRIBUTES,
            )

    def _reopen(self, partial: Path) -> None:
        import zarr

        for unfinished in list(partial.rglob("*.partial")):  # zarr writes each object under such a name first
            unfinished.unlink()
        self._group = zarr.open_group(partial, mode="r+", zarr_format=3, use_consolidated=False)
        try:
            self._array = self._described()
            self._valid = self._group[VALID] if self.spec.has_mask else None
        except KeyError as error:
            raise FileNotFoundError from error

    def _described(self) -> Any:
        """The array that `_describe` returned."""
        return self._group[ARRAY_NAME]

    def _sync(self) -> None:
        if self._unsynced is None:
            self._unsynced = []
            sync_tree(self._partial)
            return
        paths = set()
        for box, plane in (self._unsynced.pop() for _ in range(len(self._unsynced))):
            places = product(*(range(box[a].start // self.chunks[a], -(-box[a].stop // self.chunks[a])) for a in AXES))
            for place in places:
                paths |= self._chunk_and_folders(self._array, self._per_axis((*plane, *place), 0))
                paths |= self._chunk_and_folders(self._valid, (*plane, *place)) if self._valid is not None else set()
        for path in sorted(paths, reverse=True):
            with suppress(FileNotFoundError):  # a chunk of fill values is not stored
                sync(self._partial / path)

    @staticmethod
    def _chunk_and_folders(array: Any, place: tuple[int, ...]) -> set[Path]:
        chunk = Path(array.path, array.metadata.encode_chunk_key(place))
        return {chunk, *chunk.parents}

    def _describe(self) -> Any:
        """Write the metadata, and return the array for the pixels."""
        variables, attributes = self._labelling.variables(), self._labelling.attributes()
        for name, variable in variables.items():
            _store_variable(self._group, name, variable)
        others = [name for name, variable in variables.items() if variable.dimensions != (name,)]
        if self.spec.has_mask:
            others.append(VALID)
            attributes["ancillary_variables"] = VALID
        if others:
            attributes["coordinates"] = " ".join(others)
        if "_FillValue" in attributes and np.dtype(self.spec.dtype).kind == "f":  # as xarray spells it in Zarr 3
            attributes["_FillValue"] = base64.b64encode(struct.pack("<d", attributes["_FillValue"])).decode()
        return self._new_array(ARRAY_NAME, self.spec.shape, attributes)

    def _new_array(self, name: str, size: tuple[int, ...], attributes: Mapping[str, Any]) -> Any:
        return self._group.create_array(
            name,
            shape=self._per_axis((*self.spec.further_shape, *map(int, size[:2])), self.spec.channels),
            dtype=self.spec.dtype,
            fill_value=self._fill.item(),
            chunks=self._per_axis(self._plane_chunks, self.spec.channels),
            dimension_names=self._labelling.dimensions(self._band_axis),
            attributes=_as_json(attributes),
        )

    @property
    def _plane_chunks(self) -> tuple[int, ...]:
        return (1,) * len(self.spec.further_axes) + self.chunks

    def _per_axis(self, others: tuple[Any, ...], band: Any) -> tuple[Any, ...]:
        return with_bands(others, (band,) * (len(self.spec.shape) - 2), self._band_axis)

    def _finish(self, partial: Path) -> None:
        import zarr

        with warnings.catch_warnings():  # zarr warns of consolidated metadata, and xarray of its absence
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(partial)

    def _close(self) -> None:
        self._group = self._array = self._valid = None

    def _open_options(self) -> dict[str, Any]:
        return {"axes": "".join(self._per_axis((*"T" * len(self.spec.further_axes), "H", "W"), "B"))}

    def _may_replace(self, existing: Path) -> bool:
        import zarr

        try:
            return MARK in zarr.open_group(existing, mode="r").attrs
        except Exception:  # whatever zarr cannot open as a group, we did not write
            return False


def _store_variable(group: Any, name: str, variable: Variable) -> None:
    """A chunk at a time, since a swath's coordinates are as large as the image."""
    coordinate = variable.coordinate
    shape = tuple(map(int, coordinate.values.shape))
    side = COORDINATE_CHUNK_SIDES[len(shape)]
    array = None
    for index in np.ndindex(*(-(-size // side) for size in shape)):
        parts = tuple(Span(at * side, (at + 1) * side).slice for at in index)
        values, encoding = _encoded(coordinate.read(*parts))
        if array is None:
            array = group.create_array(
                name,
                shape=shape,
                dtype=values.dtype,
                chunks=tuple(min(side, size) for size in shape),
                dimension_names=variable.dimensions,
                attributes=_as_json({**coordinate.attributes, **encoding}),
            )
        array[parts] = values


def _encoded(values: np.ndarray) -> tuple[np.ndarray, dict[str, str]]:
    """In a dtype that Zarr 3 specifies, with the attributes that decode it. Every chunk gets the same."""
    if values.dtype.kind in "Mm":
        is_fine = np.datetime_data(values.dtype)[0] == "ns"
        units, dtype = ("nanoseconds", "ns") if is_fine else ("microseconds", "us")
        counts = values.astype(f"{values.dtype.kind}8[{dtype}]").view(np.int64)
        if values.dtype.kind == "m":
            return counts, {"units": units, "dtype": f"timedelta64[{dtype}]"}
        return counts, {"units": f"{units} since 1970-01-01", "calendar": "proleptic_gregorian"}
    if calendar := getattr(values.flat[0], "calendar", None):  # the dates of a climate model
        encoding = {"units": "microseconds since 1970-01-01", "calendar": calendar}
        return np.asarray(import_extra("cftime", "xarray").date2num(values, **encoding), np.int64), encoding
    if values.dtype.kind in "OSU":
        return values.astype(str).astype(np.dtypes.StringDType()), {}
    return values, {}


def _as_json(attributes: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return json.loads(json.dumps(dict(attributes), default=plain))
