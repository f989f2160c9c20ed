"""An output's dimensions, coordinates and attributes, in the CF conventions that xarray and rioxarray read."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tiler.io.coordinates import Coordinate
from tiler.io.georeferencing import ControlPoint, Georeferencing
from tiler.io.protocols import OutputSpec

GRID_MAPPING = "spatial_ref"
VALID = "valid"
VALID_ATTRIBUTES = {"long_name": "whether the pixel has a value"}

# They describe the source's values, or name variables that the output lacks.
_NOT_CARRIED = ("_FillValue", "_ARRAY_DIMENSIONS", "actual_range", "bounds", "coordinates", "GeoTransform")


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    coordinate: Coordinate


class Labelling:
    def __init__(self, spec: OutputSpec) -> None:
        self._spec = spec
        self._where = spec.georeferencing or Georeferencing()
        further = tuple(axis.name for axis in spec.further_axes)
        self.plane_dimensions = (*further, *self._where.dimensions)
        self.band = "channel" if "band" in self.plane_dimensions else "band"

    def dimensions(self, band_axis: int) -> tuple[str, ...]:
        return with_bands(self.plane_dimensions, (self.band,) * (len(self._spec.shape) - 2), band_axis)

    def attributes(self) -> dict[str, Any]:
        spec = self._spec
        attributes: dict[str, Any] = {"long_name": spec.name} if len(spec.shape) == 2 else {}  # rioxarray: per band
        if spec.nodata is not None:
            attributes["_FillValue"] = np.dtype(spec.dtype).type(spec.nodata)
        if spec.scale_and_offset:
            attributes["scale_factor"], attributes["add_offset"] = spec.scale_and_offset
        if spec.classes:
            attributes["flag_values"] = [int(label.value) for label in spec.classes]
            attributes["flag_meanings"] = " ".join("_".join(label.name.split()) for label in spec.classes)
            attributes["class_names"] = [label.name for label in spec.classes]  # CF's cannot hold spaces
        if self._grid_mapping():
            attributes["grid_mapping"] = GRID_MAPPING
        return attributes

    def variables(self) -> dict[str, Variable]:
        """The coordinates. Those of the source are still unread."""
        spec, where = self._spec, self._where
        found = self._pixel_centres()
        for name, coordinate in where.coordinates.items():
            is_superseded = name == self.band or (where.crs and "crs_wkt" in coordinate.attributes)
            if not is_superseded:
                carried = Coordinate(coordinate.axes, coordinate.values, _carried(coordinate.attributes))
                found[name] = Variable(tuple(where.dimensions[axis] for axis in coordinate.axes), carried)
        for axis in spec.further_axes:
            if axis.coordinates is not None:
                found[axis.name] = _along(axis.name, np.asarray(axis.coordinates), _carried(axis.attributes))
        if spec.channel_names and len(spec.shape) > 2:
            found[self.band] = _along(self.band, np.array(spec.channel_names), {})
        if grid_mapping := self._grid_mapping():
            found[GRID_MAPPING] = Variable((), Coordinate((), np.zeros((), np.int64), grid_mapping))
        return found

    def _pixel_centres(self) -> dict[str, Variable]:
        where = self._where
        if where.transform is None:
            return {}
        a, b, c, d, e, f = where.transform
        if b or d:  # on a rotated grid, x changes down a column too
            return {}
        units = {"units": where.units} if where.units else {}
        return {
            name: _along(name, corner + step * (np.arange(size) + 0.5), {"axis": letter, **units})
            for name, size, letter, corner, step in zip(
                where.dimensions, self._spec.shape, "YX", (f, c), (e, a), strict=False
            )
        }

    def _grid_mapping(self) -> dict[str, str]:
        where, attributes = self._where, {}
        if crs := where.crs or where.gcps_crs:
            attributes["crs_wkt"] = attributes["spatial_ref"] = crs
        if where.transform:
            a, b, c, d, e, f = map(float, where.transform)
            attributes["GeoTransform"] = " ".join(map(repr, (c, a, b, f, d, e)))
        if where.gcps:
            attributes["gcps"] = json.dumps({"type": "FeatureCollection", "features": list(map(_feature, where.gcps))})
        if where.rpcs:
            attributes["rpcs"] = json.dumps(dict(where.rpcs))
        return attributes


def with_bands(others: tuple[Any, ...], bands: tuple[Any, ...], band_axis: int) -> tuple[Any, ...]:
    """One item for each axis, where `bands` has one item or none."""
    return (*others[:band_axis], *bands, *others[band_axis:])


def _along(dimension: str, values: np.ndarray, attributes: Mapping[str, Any]) -> Variable:
    return Variable((dimension,), Coordinate((0,), values, attributes))


def _carried(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _NOT_CARRIED}


def _feature(point: ControlPoint) -> dict[str, Any]:
    return {
        "type": "Feature",
        "properties": {"id": point.id, "info": point.info, "row": point.row, "col": point.column},
        "geometry": {"type": "Point", "coordinates": [point.x, point.y, point.z]},
    }
