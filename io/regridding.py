"""`resolution=`: the grid that it asks for, and a raster put on that grid."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tiler import arguments
from tiler.errors import OptionError, SourceError
from tiler.geometry import AXES, Box, Size
from tiler.io import pyramids
from tiler.io.gdal_handles import import_rasterio
from tiler.io.georeferencing import Georeferencing, Transform
from tiler.io.grids import describe_grid, on_one_grid, same_crs
from tiler.io.raster import Raster
from tiler.io.warping import REACH, WarpedSource, covers, footprint


class _Grid(NamedTuple):
    size: Size
    where: Georeferencing
    transform: Transform

    @property
    def micrometres(self) -> float | None:
        return pyramids.micrometres(self.where)

    @property
    def pixel(self) -> tuple[float, float]:
        """Height and width, in the units of `resolution`."""
        (a, b, _, d, e, _), unit = self.transform, self.micrometres or 1
        return math.hypot(b, e) * unit, math.hypot(a, d) * unit

    def has(self, resolution: float) -> bool:
        if self.micrometres:
            return pyramids.is_close(self.pixel, resolution)
        return all(math.isclose(side, resolution) for side in self.pixel)

    def rescaled(self, resolution: float) -> "_Grid":
        """From the same corner, with every pixel whose centre lies on this grid."""
        (a, b, c, d, e, f), (height, width) = self.transform, self.pixel
        transform = (
            a / width * resolution,
            b / height * resolution,
            c,
            d / width * resolution,
            e / height * resolution,
            f,
        )
        rows, columns = (math.ceil(self.size[axis] * self.pixel[axis] / resolution - 0.5 - 1e-6) for axis in AXES)
        scalars = {name: one for name, one in self.where.coordinates.items() if not one.axes}
        where = replace(self.where, transform=transform, gcps=(), rpcs=None, coordinates=scalars)
        return _Grid((rows, columns), where, transform)

    def to_pixels_of(self, other: "_Grid") -> Any:
        """The corners are subtracted first, since they are large and nearly equal."""
        affine, (a, b, c, d, e, f) = import_rasterio().Affine, other.transform
        units = affine.scale((self.micrometres or 1) / (other.micrometres or 1))
        return ~affine(a, b, 0, d, e, 0) @ (affine.translation(-c, -f) @ units @ affine(*self.transform))


def at_resolution(rasters: Sequence[Raster], names: Sequence[str], resolution: float, resampling: Any) -> list[Raster]:
    """All on one grid: that of the first which has such pixels already, or else one from the first one's corner."""
    methods = list(resampling) if isinstance(resampling, list | tuple) else [resampling] * len(rasters)
    if len(methods) != len(rasters):
        raise OptionError(f"resampling={resampling!r} does not fit. Pass one name, or one for each file.")
    methods = [arguments.choice("resampling", method, (None, *REACH)) for method in methods]
    grids = list(map(_grid_of, rasters, names))
    listed = [f"{name} ({describe_grid(_first_plane(raster))})" for name, raster in zip(names, rasters, strict=True)]
    anchor = next((at for at, grid in enumerate(grids) if grid.has(resolution)), 0)
    target = grids[anchor] if grids[anchor].has(resolution) else grids[anchor].rescaled(resolution)
    if min(target.size) < 1:
        raise OptionError(
            f"resolution={resolution:g} is larger than {listed[0]}. "
            "Pass it in the units of the CRS, which may be degrees, or for a slide in micrometres."
        )
    results = []
    for raster, grid, method, name in zip(rasters, grids, methods, listed, strict=True):
        if not same_crs(grid.where.crs, target.where.crs):
            raise SourceError(f"{name} is in another CRS than {listed[anchor]}. Reproject it, as with gdalwarp.")
        if target is grids[anchor] and on_one_grid(_first_plane(raster), _first_plane(rasters[anchor])):
            results.append(raster)
        elif footprint(target.to_pixels_of(grid), Box.of(target.size), 0).intersect(Box.of(grid.size)).area:
            results.append(_warped(raster, grid, target, method))
        else:
            raise SourceError(f"{name} lies outside {listed[anchor]}. Pass the bands of one scene.")
    return results


def _grid_of(raster: Raster, name: str) -> _Grid:
    where = raster.georeferencing
    if not (where and where.transform) or (where.is_ome and not pyramids.micrometres(where)):
        raise OptionError(
            f"{name} does not say how large its pixels are, which resolution= needs. "
            "Omit it. For a slide, pass level= instead."
        )
    return _Grid(raster.source.shape[:2], where, where.transform)


def _first_plane(raster: Raster) -> Raster:
    return replace(raster, further_axes=())


def _warped(raster: Raster, grid: _Grid, target: _Grid, method: str | None) -> Raster:
    method = method or ("average" if grid.micrometres and not raster.is_labels else "nearest")
    to_source, nodata = target.to_pixels_of(grid), raster.nodata or (None,) * raster.source.shape[2]
    needs_nan = bool(raster.validity) or (None in nodata and not covers(to_source, target.size, grid.size))
    nodata = (math.nan,) * len(nodata) if needs_nan else nodata

    def warped(plane: Raster) -> WarpedSource:
        source = _NanWhereMissing(plane) if needs_nan else plane.source
        return WarpedSource(source, to_source, target.size, method, nodata)

    source, unit = warped(raster), " µm" if grid.micrometres else ""
    note = f"Pixels of {grid.pixel[1]:.5g}{unit} are resampled to {target.pixel[1]:.5g}{unit}, by {method}."
    return replace(
        raster,
        source=source,
        plane_source=raster.plane_source and (lambda index: warped(raster.plane(index))),
        validity=None,
        plane_validity=None,
        georeferencing=target.where,
        nodata=nodata if needs_nan else raster.nodata,
        notes=(*raster.notes, note) + ("What is masked or not covered is read as NaN.",) * needs_nan,
        resident_bytes=raster.resident_bytes + source.cache_bytes,
        bytes_per_reader=raster.bytes_per_reader + source.working_bytes,
    )


class _NanWhereMissing:
    """The warper takes one nodata value, which a mask band or an uncovered margin does not have."""

    def __init__(self, raster: Raster) -> None:
        self.shape, self.dtype = raster.source.shape, np.result_type(raster.dtype, np.float32)
        self.blocks: Size | None = raster.source.blocks
        self._raster = raster

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        raster = self._raster
        raster.source.read(box, out, bands)
        for at, band in enumerate(range(self.shape[2]) if bands is None else bands):
            if raster.nodata and raster.nodata[band] is not None:
                out[..., at][out[..., at] == raster.nodata[band]] = np.nan
        if raster.validity:
            valid = np.empty((*box.shape, 1), bool)
            raster.validity.read(box, valid)
            np.copyto(out, np.nan, where=~valid)
