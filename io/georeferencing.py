"""Where a raster's pixels lie in the world, and where a model's output then lies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from tiler.geometry import Size
from tiler.io.coordinates import Coordinate, Sampling

Transform = tuple[float, float, float, float, float, float]
Pair = tuple[Fraction, Fraction]


class ControlPoint(NamedTuple):
    """A ground control point. `row` and `column` count from the corner of the first pixel, as in GDAL."""

    row: float
    column: float
    x: float
    y: float
    z: float = 0.0
    id: str = ""
    info: str = ""


@dataclass(frozen=True)
class Georeferencing:
    """Any part may be absent.

    The corner of the pixel (row, column) lies at `x = a * column + b * row + c`, `y = d * column + e * row + f`.
    Coordinate variables, and OME-Zarr's translations, give the centres of pixels.
    """

    crs: str | None = None  # WKT
    transform: Transform | None = None  # a, b, c, d, e, f
    gcps: tuple[ControlPoint, ...] = ()
    gcps_crs: str | None = None
    rpcs: Mapping[str, Any] | None = None  # as rasterio's RPC.to_dict() gives them: line_off, samp_num_coeff, ...
    units: str | None = None  # of the transform, where there is no crs: "micrometer"
    dimensions: tuple[str, str] = ("y", "x")  # the source's names for rows and columns
    is_ome: bool = False
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)

    def resampled(self, stride: Pair, offset: Pair, size: Size) -> Georeferencing:
        """That of an output of `size`, whose first corner lies at `offset` and whose pixels are `stride` wide."""
        rows, columns = (Sampling(Fraction(stride[axis]), Fraction(offset[axis]), size[axis]) for axis in (0, 1))
        return replace(
            self,
            transform=self.transform and _resampled_transform(self.transform, rows, columns),
            gcps=tuple(
                point._replace(row=rows.to_output(point.row), column=columns.to_output(point.column))
                for point in self.gcps
            ),
            rpcs=self.rpcs and _resampled_rpcs(self.rpcs, rows, columns),
            coordinates={name: values.resampled(name, (rows, columns)) for name, values in self.coordinates.items()},
        )


def _resampled_transform(transform: Transform, rows: Sampling, columns: Sampling) -> Transform:
    a, b, c, d, e, f = transform
    c, f = c + a * columns.offset + b * rows.offset, f + d * columns.offset + e * rows.offset
    return a * columns.stride, b * rows.stride, c, d * columns.stride, e * rows.stride, f


def _resampled_rpcs(rpcs: Mapping[str, Any], rows: Sampling, columns: Sampling) -> dict[str, Any]:
    resampled = dict(rpcs)
    for name, sampling in (("line", rows), ("samp", columns)):
        resampled[f"{name}_off"] = sampling.to_output(rpcs[f"{name}_off"] + 0.5) - 0.5  # RPCs count from a centre
        resampled[f"{name}_scale"] = rpcs[f"{name}_scale"] / float(sampling.stride)
    return resampled
