"""Georeferencing from coordinate variables and a grid mapping, as CF, rioxarray, GDAL and GeoZarr write them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.io.coordinates import Coordinate
from tiler.io.foreign import is_instance
from tiler.io.georeferencing import ControlPoint, Georeferencing, Transform
from tiler.io.layout import axis_named

TOLERANCE = 0.01  # of a pixel, beyond the rounding of the coordinates' dtype
IDENTITY = (1, 0, 0, 0, 1, 0)  # what GDAL and rioxarray declare where there is no transform
KILOMETRES = ("km", "kilometer", "kilometers", "kilometre", "kilometres")
METRES = dict.fromkeys(KILOMETRES, 1000.0) | dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0)
RADIANS = {"rad": 1.0, "radian": 1.0, "radians": 1.0, "microradian": 1e-6}


def cf_georeferencing(
    name: str, dimensions: tuple[str, str], coordinates: Mapping[str, Coordinate], attributes: Mapping[str, Any]
) -> Georeferencing | None:
    """`attributes` are those of the variable and its grid mapping."""
    try:
        crs, gcps = _crs(attributes), _control_points(attributes)
        declared = _declared_transform(attributes)
        rpcs = json.loads(attributes["rpcs"]) if "rpcs" in attributes else None
        in_crs = {key: _in_units_of(crs, each) if key in dimensions else each for key, each in coordinates.items()}
    except (ValueError, TypeError, KeyError, RuntimeError) as error:  # the last is pyproj's
        raise SourceError(f"Cannot read the georeferencing of {name}: {error!r}. Correct its attributes.") from error
    transform = _transform(declared, dimensions, in_crs)
    others = {key: each for key, each in coordinates.items() if key not in dimensions}
    if transform and (from_corners := _from_corners(transform, attributes.get("transform"))):
        transform, coordinates = from_corners, others
    if gcps and declared == IDENTITY:  # any coordinates count the pixels of the image that the points were set on
        gcps, transform, coordinates = _on_grid(gcps, transform or IDENTITY), None, others
    is_for_points = bool(gcps) and transform is None
    along_rows = coordinates.get(dimensions[0])
    units = along_rows.attributes.get("units") if along_rows and transform and not crs else None
    if not (crs or transform or gcps or rpcs or coordinates) and dimensions == Georeferencing().dimensions:
        return None
    return Georeferencing(
        crs=None if is_for_points else crs,
        transform=transform,
        gcps=gcps,
        gcps_crs=crs if gcps else None,
        rpcs=rpcs,
        units=units,
        dimensions=dimensions,
        coordinates=coordinates,
    )


def inherited(group: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a GeoZarr group sets for its arrays. Those of a pyramid share only their CRS."""
    prefixes = ("proj:",) if "multiscales" in group else ("proj:", "spatial:")
    return {key: value for key, value in group.items() if key.startswith(prefixes)}


def _crs(attributes: Mapping[str, Any]) -> str | None:
    texts = (attributes.get(key) for key in ("crs_wkt", "spatial_ref", "proj:wkt2"))
    if wkt := next(filter(None, texts), None) or attributes.get("_CRS", {}).get("wkt"):
        return str(wkt)
    if code := attributes.get("proj:code") or attributes.get("proj:projjson"):
        return str(import_extra("pyproj", "geo").CRS.from_user_input(code).to_wkt())
    if "grid_mapping_name" in attributes:
        return str(import_extra("pyproj", "geo").CRS.from_cf(dict(attributes)).to_wkt())
    if attributes.get("crs") is not None:  # as stackstac sets it, and rioxarray reads it
        with suppress(RuntimeError):  # no convention reserves the name, so it may be anything
            return str(import_extra("pyproj", "geo").CRS.from_user_input(attributes["crs"]).to_wkt())
    return None


def _in_units_of(crs: str | None, coordinate: Coordinate) -> Coordinate:
    """CF lets a projection's coordinates be in kilometres, and a geostationary one's in radians of scan."""
    units = str(coordinate.attributes.get("units")).lower()
    if not crs or units not in METRES | RADIANS or np.dtype(coordinate.values.dtype).kind not in "iuf":
        return coordinate
    system = import_extra("pyproj", "geo").CRS(crs)
    if not system.is_projected:
        return coordinate
    metres = METRES.get(units) or RADIANS[units] * system.to_cf()["perspective_point_height"]
    factor = metres / system.axis_info[0].unit_conversion_factor
    return coordinate if factor == 1 else replace(coordinate, values=coordinate.read() * factor)


def _on_grid(points: tuple[ControlPoint, ...], grid: Transform) -> tuple[ControlPoint, ...]:
    a, _, c, _, e, f = grid
    return tuple(point._replace(row=(point.row - f) / e, column=(point.column - c) / a) for point in points)


def _control_points(attributes: Mapping[str, Any]) -> tuple[ControlPoint, ...]:
    collection = attributes.get("gcps", {"features": []})
    points = []
    for feature in (json.loads(collection) if isinstance(collection, str) else collection)["features"]:
        about, (x, y, z) = feature["properties"], (*feature["geometry"]["coordinates"], 0)[:3]
        points.append(ControlPoint(about["row"], about["col"], x, y, z or 0.0, about["id"] or "", about["info"] or ""))
    return tuple(points)


def _declared_transform(attributes: Mapping[str, Any]) -> Transform | None:
    if (numbers := attributes.get("GeoTransform")) is not None:
        c, a, b, f, d, e = map(float, numbers.split() if isinstance(numbers, str) else numbers)
    elif (numbers := attributes.get("spatial:transform")) is not None:
        a, b, c, d, e, f = map(float, numbers[:6])
        if attributes.get("spatial:registration") == "node":  # it gives centres
            c, f = c - (a + b) / 2, f - (d + e) / 2
    else:
        return None
    return a, b, c, d, e, f


def _transform(
    declared: Transform | None, dimensions: tuple[str, str], coordinates: Mapping[str, Coordinate]
) -> Transform | None:
    """Coordinates win over a declared transform, which outlives slicing and may belong to another grid."""
    numeric = {key: each for key, each in coordinates.items() if np.dtype(each.values.dtype).kind in "iuf"}
    if dimensions[0] in numeric and dimensions[1] in numeric:
        y, x = (numeric[dimension].read() for dimension in dimensions)
        if [axis_named(dimension) for dimension in dimensions] == ["W", "H"]:  # the caller's rows run along x
            turned = _grid_transform(None, y, x)
            return turned and (*turned[3:], *turned[:3])
        return _grid_transform(declared, y, x)
    if declared and (swaths := [each for each in numeric.values() if len(each.axes) == 2]):
        return declared if all(any(_is_on(row, s) for s in swaths) for row in (declared[:3], declared[3:])) else None
    return None if dimensions[0] in numeric or dimensions[1] in numeric else declared


def _grid_transform(declared: Transform | None, y: np.ndarray, x: np.ndarray) -> Transform | None:
    a, b, c, d, e, f = declared or (0, 0, 0, 0, 0, 0)
    if declared and _is_evenly(x, c + (a + b) / 2, a) and _is_evenly(y, f + (d + e) / 2, e):
        return declared
    x_first, y_first = float(x[0]), float(y[0])
    a = (float(x[-1]) - x_first) / (len(x) - 1) if len(x) > 1 else a
    e = (float(y[-1]) - y_first) / (len(y) - 1) if len(y) > 1 else e
    if b or d or not (_is_evenly(x, x_first, a) and _is_evenly(y, y_first, e)):
        return None
    return a, 0.0, x_first - a / 2, 0.0, e, y_first - e / 2


def _from_corners(centred: Transform, whole: Any) -> Transform | None:
    """stackstac's coordinates are the corners of pixels, as the `whole` image's Affine shows even after slicing."""
    a, b, c, d, e, f = centred
    if b or d or not is_instance(whole, "affine", "Affine"):
        return None
    first = np.array([(c - whole.c) / a, (f - whole.f) / e]) + 0.5
    is_corner = np.allclose((a, e), (whole.a, whole.e), atol=0) and np.abs(first - first.round()).max() <= TOLERANCE
    return (a, b, c + a / 2, d, e, f + e / 2) if is_corner else None


def _is_evenly(values: np.ndarray, first: float, step: float) -> bool:
    return bool(step) and _agree(values, first + step * np.arange(len(values)), step)


def _is_on(row: tuple[float, ...], swath: Coordinate) -> bool:
    """Whether one row of a transform gives the swath's corners."""
    corners = [(r, c) for r in (0, swath.values.shape[0] - 1) for c in (0, swath.values.shape[1] - 1)]
    values = np.concatenate([swath.read(slice(r, r + 1), slice(c, c + 1))[0] for r, c in corners])
    return _agree(values, (np.array(corners)[:, ::-1] + 0.5) @ row[:2] + row[2], np.hypot(row[0], row[1]))


def _agree(values: np.ndarray, expected: np.ndarray, step: float) -> bool:
    rounding = 2 * np.spacing(np.abs(values).max()) if values.dtype.kind == "f" else 0
    return bool(np.abs(values - expected).max() <= min(TOLERANCE * abs(step) + rounding, abs(step) / 4))
