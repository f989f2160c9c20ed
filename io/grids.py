"""Whether rasters lie on one grid, and how to describe one that does not."""

import math

import numpy as np

from tiler.extras import import_extra
from tiler.io.georeferencing import Georeferencing
from tiler.io.raster import Raster

TOLERANCE = 1e-3  # of a pixel, at the image's corners


def on_one_grid(first: Raster, other: Raster) -> bool:
    ours, theirs = (raster.georeferencing or Georeferencing() for raster in (first, other))
    rows, columns, _ = first.source.shape
    if other.source.shape[:2] != (rows, columns) or ours.gcps != theirs.gcps or not same_crs(ours.crs, theirs.crs):
        return False
    if ours.transform is None or theirs.transform is None:
        return ours.transform == theirs.transform
    matrix = np.reshape(ours.transform, (2, 3))
    drift = (matrix - np.reshape(theirs.transform, (2, 3))) @ [[0, columns, 0, columns], [0, 0, rows, rows], [1] * 4]
    return bool(np.abs(drift).max() <= TOLERANCE * np.abs(matrix[:, :2]).max())


def same_crs(first: str | None, other: str | None) -> bool:
    if first == other or not (first and other):
        return first == other
    return bool(import_extra("pyproj", "geo").CRS(first).equals(other, ignore_axis_order=True))


def describe_grid(raster: Raster) -> str:
    where = raster.georeferencing or Georeferencing()
    parts = ["{}x{}".format(*raster.source.shape)]
    if where.transform:
        a, b, c, d, e, f = where.transform
        parts.append(f"pixels of {math.hypot(a, d):.10g} by {math.hypot(b, e):.10g}, corner ({c:.12g}, {f:.12g})")
    parts.append(where.crs.split('"')[1] if where.crs and '"' in where.crs else "no CRS")  # WKT opens with a name
    return ", ".join(parts)
