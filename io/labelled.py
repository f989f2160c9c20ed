"""Opening a variable among others that describe it: in NetCDF, HDF5, Zarr or xarray."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tiler.errors import SourceError, TilerError
from tiler.io.cf_georeferencing import cf_georeferencing
from tiler.io.cf_values import ENCODING, MISSING, declared_values
from tiler.io.coordinates import Coordinate
from tiler.io.georeferencing import Georeferencing
from tiler.io.layout import Layout, axis_named, find_layout, real_dtype
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import FurtherAxis
from tiler.io.raster import Raster
from tiler.io.urls import without_secrets
from tiler.io.values import Unpacking, with_values
from tiler.io.variables import Variable, raster_over

Find = Callable[[str], Variable | None]  # by name, among the variables beside one

SWATH_NAMES = ("lat", "lon", "latitude", "longitude", "Latitude", "Longitude")
CF_AXES = {"Y": "H", "X": "W", "T": "T", "Z": "Z"}
VALIDITY = "valid"  # the ancillary variable of our own quantised outputs


@contextmanager
def intact(name: str) -> Iterator[None]:
    """Around a library's calls on a container: bad metadata surfaces as almost any built-in error."""
    try:
        yield
    except TilerError:
        raise
    except Exception as error:
        raise SourceError(
            f"Cannot read {name}: {type(error).__name__}: {without_secrets(str(error))}. "
            "It or its metadata is truncated, corrupt or out of reach. Check it, or write it again."
        ) from error


def choose_variable(
    container: str, variables: Mapping[str, Variable], options: OpenOptions, others: Mapping[str, str] | None = None
) -> str:
    """Variables that only describe others are chosen by name alone. `others` are further choices, described."""
    choices: dict[str, tuple[int, ...] | str] = {
        path: tuple(each.array.shape)
        for path, each in sorted(variables.items())
        if len(each.array.shape or ()) > 1 and real_dtype(each.array.dtype)
    }
    if options.variable is None:
        keys = ("coordinates", "bounds", "ancillary_variables")
        labels = {*SWATH_NAMES, *(name for each in variables.values() for key in keys for name in _names(each, key))}
        choices = {path: shape for path, shape in choices.items() if _leaf(path) not in labels} or choices
    return options.choose(container, choices | dict(others or {}))


def open_labelled(
    name: str,
    variable: Variable,
    find: Find,
    options: OpenOptions,
    *,
    unpacks: bool = False,
    bands_last: bool = False,
    **details: Any,
) -> Raster:
    """`unpacks`: whether the format's usual reader applies the CF attributes. `details` are fields of Raster."""
    find, array = cache(find), variable.array
    known = [_axis_of(dimension, find) for dimension in variable.dimensions]
    layout = find_layout(name, array.shape, array.dtype, options.axes, known, bands_last=bands_last)
    raster = raster_over(name, variable, layout, **details)
    raster = replace(
        raster,
        georeferencing=raster.georeferencing or _georeferencing(name, variable, layout, find),
        further_axes=tuple(_with_coordinates(name, axis, find) for axis in raster.further_axes),
    )
    if valid := _validity(variable, find):
        raster = _with_validity(name, raster, layout, valid)
    mapping = _mapping_name(variable)
    if mapping and not find(mapping) and not (raster.georeferencing and raster.georeferencing.crs):
        raster.notes += (
            f"There is no CRS, since the grid mapping {mapping!r} is not with the data. "
            'In xarray, open it with decode_coords="all".',
        )
    overridden = () if options.nodata is None or unpacks else MISSING  # even if they are no numbers
    attributes = {key: value for key, value in variable.attributes.items() if key not in overridden}
    return with_values(raster, declared_values(name, attributes, layout.dtype, unpacks=unpacks), options)


class _CoordinateValues:
    """Read when sliced: unpacked, and with rows first."""

    def __init__(self, name: str, variable: Variable, is_transposed: bool) -> None:
        self._name, self._array, self._step = name, variable.array, -1 if is_transposed else 1
        stored = np.dtype(variable.array.dtype).newbyteorder("=") if real_dtype(variable.array.dtype) else None
        declared = stored and declared_values(name, variable.attributes, stored, unpacks=True)
        self._unpacking = Unpacking(declared, declared.unpacked_dtype) if declared and declared.unpacked_dtype else None
        self.shape = tuple(variable.array.shape)[:: self._step]
        self.dtype = self._unpacking.dtype if self._unpacking else stored or variable.array.dtype

    def __getitem__(self, parts: tuple[slice, ...]) -> np.ndarray:
        with intact(f"the coordinates of {self._name}"):
            values = np.asarray(self._array[parts[:: self._step]])
        values = self._unpacking(values[..., None])[..., 0] if self._unpacking else values
        return values.T if self._step < 0 else values


def _coordinate(name: str, variable: Variable, axes: tuple[int, ...]) -> Coordinate:
    attributes = {key: value for key, value in variable.attributes.items() if key not in ENCODING}
    coordinate = Coordinate(tuple(sorted(axes)), _CoordinateValues(name, variable, axes == (1, 0)), attributes)
    return coordinate if len(axes) == 2 else replace(coordinate, values=coordinate.read())


def _axis_of(dimension: str | None, find: Find) -> str | None:
    along = find(dimension) if dimension else None
    declared = CF_AXES.get(str(along.attributes.get("axis"))) if along else None
    return declared or axis_named(dimension)


def _georeferencing(name: str, variable: Variable, layout: Layout, find: Find) -> Georeferencing | None:
    rows, columns = (variable.dimension(layout.axes.index(axis)) for axis in "HW")
    mapping_name = _mapping_name(variable) or "spatial_ref"
    mapping = find(mapping_name)
    coordinates = {}
    if rows and columns:
        for key in dict.fromkeys((rows, columns, *map(_leaf, _names(variable, "coordinates")), *SWATH_NAMES)):
            found = None if key == mapping_name or (key == VALIDITY and _validity(variable, find)) else find(key)
            if found and (axes := _axes_on(found, (rows, columns), layout.shape)) is not None:
                coordinates[key] = _coordinate(name, found, axes)
    dimensions = (rows, columns) if rows and columns else Georeferencing().dimensions
    return cf_georeferencing(
        name, dimensions, coordinates, {**variable.attributes, **(mapping.attributes if mapping else {})}
    )


def _mapping_name(variable: Variable) -> str | None:
    return next((word.rstrip(":") for word in _names(variable, "grid_mapping")), None)


def _axes_on(variable: Variable, dimensions: tuple[str, str], size: Sequence[int]) -> tuple[int, ...] | None:
    """Which of rows and columns its axes are, or None if it is not on this grid."""
    if not set(variable.dimensions) <= set(dimensions):
        return None
    axes = tuple(dimensions.index(dimension) for dimension in variable.dimensions)
    return axes if tuple(size[axis] for axis in axes) == tuple(variable.array.shape) else None


def _with_coordinates(name: str, axis: FurtherAxis, find: Find) -> FurtherAxis:
    found = find(axis.name)
    if found is None or tuple(found.array.shape) != (axis.size,):
        return axis
    coordinate = _coordinate(name, found, (0,))
    return replace(axis, coordinates=coordinate.values, attributes=coordinate.attributes)


def _validity(variable: Variable, find: Find) -> Variable | None:
    is_named = VALIDITY in _names(variable, "ancillary_variables") + _names(variable, "coordinates")
    valid = find(VALIDITY) if is_named else None
    return valid if valid and np.dtype(valid.array.dtype).kind == "b" else None


def _with_validity(name: str, raster: Raster, layout: Layout, valid: Variable) -> Raster:
    name, shape = f"the mask of {name}", tuple(valid.array.shape)
    if shape != raster.shape[:-1]:
        return raster
    mask = raster_over(name, valid, find_layout(name, shape, bool, layout.axes.replace("B", "")))
    return replace(
        raster,
        validity=mask.source,
        plane_validity=mask.plane_source,
        bytes_per_reader=raster.bytes_per_reader + mask.bytes_per_reader,
    )


def _names(variable: Variable, key: str) -> list[str]:
    names = variable.attributes.get(key)
    return names.split() if isinstance(names, str) else list(map(str, names)) if isinstance(names, list) else []


def _leaf(path: str) -> str:
    return path.rpartition("/")[2]
