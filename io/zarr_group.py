"""The arrays and attributes of a Zarr output, wherever it is stored."""

import base64
import json
import struct
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.extras import import_extra
from tiler.geometry import AXES, Span, round_up
from tiler.io.chunking import ZARR_POOL_BYTES, chunk_side
from tiler.io.labelling import VALID, VALID_ATTRIBUTES, Labelling, Variable, with_bands
from tiler.io.protocols import FORMAT_VERSION, OutputSpec
from tiler.io.urls import without_secrets
from tiler.io.zarr_pixels import ZarrPixels
from tiler.io.zarr_settling import settling

MARK = "tiler"  # the attribute by which we know a group for ours
ARRAY_NAME = "output"
COORDINATE_CHUNK_SIDES = {0: 1, 1: 1 << 16, 2: 256}  # by the number of dimensions
COORDINATE_BYTES = 8 << 20  # the peak while one such chunk is interpolated and stored


class ZarrGroup:
    """A Zarr 3 group that xarray opens. A chunk holds every band of its pixels, in one plane."""

    def __init__(self, location: str, spec: OutputSpec) -> None:
        self.spec, self._location, self._name = spec, location, without_secrets(location).rpartition("/")[2]
        side = chunk_side(spec)
        rows, columns = (int(round_up(min(side, spec.shape[axis]), spec.grid[axis])) for axis in AXES)
        self.chunks = rows, columns
        self.resident_bytes = COORDINATE_BYTES if spec.georeferencing and spec.georeferencing.coordinates else 0
        self.resident_bytes += ZARR_POOL_BYTES
        self._labelling = Labelling(spec)
        if np.dtype(spec.dtype).itemsize > 8:
            raise SinkError(f"Zarr cannot hold the {spec} output. Write a .npy.")
        if taken := self._labelling.variables().keys() & {ARRAY_NAME, *[VALID] * spec.has_mask}:
            raise SinkError(f"The input has a coordinate {taken.pop()!r}, a name that {self._name} needs. Rename it.")
        self._band_axis = len(spec.further_axes)  # just before the rows, as rioxarray needs
        self._fill = np.array(np.nan if np.dtype(spec.dtype).kind == "f" else spec.nodata or 0, spec.dtype)
        self._group: Any = None
        self._chunk_store: Any = None

    @property
    def names(self) -> set[str]:
        """Of its arrays."""
        return {ARRAY_NAME, *self._labelling.variables(), *[VALID] * self.spec.has_mask}

    @property
    def axes(self) -> str:
        """As `tiler.open` takes them."""
        return "".join(self._per_axis((*"T" * len(self.spec.further_axes), "H", "W"), "B"))

    @settling()
    def create(self, store: Any, chunk_store: Any = None) -> ZarrPixels:
        """With a `chunk_store`, only the metadata goes to `store`."""
        import zarr

        self._group = zarr.create_group(store, zarr_format=3, attributes={MARK: {"format_version": FORMAT_VERSION}})
        self._chunk_store = chunk_store
        array, valid = self._describe(), None
        if self.spec.has_mask:
            valid = self._create_array(
                VALID,
                shape=(*self.spec.further_shape, *map(int, self.spec.shape[:2])),
                dtype=bool,
                chunks=self._plane_chunks,
                dimension_names=self._labelling.plane_dimensions,
                attributes=VALID_ATTRIBUTES,
            )
        return self._pixels(array, valid)

    def reopen(self, store: Any) -> ZarrPixels:
        import zarr

        self._group = zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)
        try:
            return self._pixels(self._described(), self._group[VALID] if self.spec.has_mask else None)
        except KeyError as error:
            raise FileNotFoundError from error

    def finish(self) -> None:
        """Once every pixel has been written."""
        import zarr

        with warnings.catch_warnings():  # zarr warns of consolidated metadata, and xarray of its absence
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._group.store)

    def _pixels(self, array: Any, valid: Any) -> ZarrPixels:
        band_axis = self._band_axis if len(self.spec.shape) > 2 else None
        return ZarrPixels(self._location, array, self.chunks, band_axis, valid, is_blank=True)

    def _create_array(self, name: str, **options: Any) -> Any:
        import zarr
        from zarr.storage import StorePath

        array = self._group.create_array(name, **options)
        if self._chunk_store is None:
            return array
        return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(self._chunk_store, name)))

    def _described(self) -> Any:
        """The array that `_describe` returned."""
        return self._group[ARRAY_NAME]

    def _describe(self) -> Any:
        """Write the metadata, and return the array for the pixels."""
        variables, attributes = self._labelling.variables(), self._labelling.attributes()
        for name, variable in variables.items():
            _store_variable(self._create_array, name, variable)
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
        return self._create_array(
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


def _store_variable(create_array: Callable[..., Any], name: str, variable: Variable) -> None:
    """A chunk at a time, since a swath's coordinates are as large as the image."""
    coordinate = variable.coordinate
    shape = tuple(map(int, coordinate.values.shape))
    side = COORDINATE_CHUNK_SIDES[len(shape)]
    array = None
    for index in np.ndindex(*(-(-size // side) for size in shape)):
        parts = tuple(Span(at * side, (at + 1) * side).slice for at in index)
        values, encoding = _encoded(coordinate.read(*parts))
        if array is None:
            array = create_array(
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
