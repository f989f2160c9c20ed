"""The arrays and attributes of an OME-Zarr 0.5 image, with a pyramid."""

from typing import Any

import numpy as np

from tiler.errors import SinkError
from tiler.geometry import Box, Size, Span
from tiler.io.colours import class_colour
from tiler.io.georeferencing import Georeferencing
from tiler.io.labelling import VALID
from tiler.io.protocols import FurtherAxis, OutputSpec
from tiler.io.zarr_group import ZarrGroup

VERSION = "0.5"
SMALLEST_LEVEL_SIDE = 1024
AXIS_TYPES = {"t": "time", "time": "time", "z": "space"}
_LEVEL_CHUNKS = 28  # held while four become one of the next level, in the heaps of zarr's several threads


class OmeGroup(ZarrGroup):
    """Each level keeps every other pixel of the one before, which suits labels and nodata alike."""

    def __init__(self, location: str, spec: OutputSpec) -> None:
        super().__init__(location, spec)
        self._where = where = spec.georeferencing or Georeferencing()
        self._transform = where.transform or (1, 0, -0.5, 0, 1, -0.5)
        types = [_type_of(axis) for axis in spec.further_axes]
        if types not in ([], ["time"], ["space"], ["time", "space"]):
            names = ", ".join(axis.name for axis in spec.further_axes)
            raise SinkError(f"OME-Zarr holds time and then z, but the output has the axes {names}. Write a .npy.")
        is_rotated = self._transform[1] or self._transform[3]
        if where.crs or where.gcps or where.rpcs or is_rotated:
            raise SinkError(f"OME-Zarr cannot hold the input's georeferencing. End {self._name} in .zarr without .ome.")
        self._band_axis = types.count("time")
        if "c" not in self._labelling.plane_dimensions:
            self._labelling.band = "c"
        self._sizes: list[Size] = [(spec.shape[0], spec.shape[1])]
        while max(self._sizes[-1]) > SMALLEST_LEVEL_SIDE:
            rows, columns = self._sizes[-1]
            self._sizes.append(((rows + 1) // 2, (columns + 1) // 2))
        self.resident_bytes += _LEVEL_CHUNKS * self.chunks[0] * self.chunks[1] * spec.pixel_bytes

    @property
    def names(self) -> set[str]:
        return {*map(str, range(len(self._sizes))), *[VALID] * self.spec.has_mask}

    def _describe(self) -> Any:
        self._group.attrs["ome"] = {"version": VERSION, "multiscales": [self._multiscale()], **self._rendering()}
        attributes = self._labelling.attributes()
        kept = {name: attributes[name] for name in attributes.keys() & {"scale_factor", "add_offset"}}
        if self.spec.has_mask:
            kept["ancillary_variables"] = VALID
        if self.spec.is_labels and self.spec.nodata is not None:
            kept["_FillValue"] = attributes["_FillValue"]
        self._levels = [self._new_array(str(level), size, kept) for level, size in enumerate(self._sizes)]
        return self._levels[0]

    def _described(self) -> Any:
        self._levels = [self._group[str(level)] for level in range(len(self._sizes))]
        return self._levels[0]

    def finish(self) -> None:
        for finer, coarser, size in zip(self._levels, self._levels[1:], self._sizes[1:], strict=False):
            whole = Box.of(size)
            for plane in np.ndindex(self.spec.further_shape):
                for rows in whole.rows.cut(self.chunks[0]):
                    for columns in whole.columns.cut(self.chunks[1]):
                        doubled = (Span(2 * span.start, 2 * span.stop).slice for span in (rows, columns))
                        pixels = finer[self._per_axis((*plane, *doubled), slice(None))]
                        coarser[self._per_axis((*plane, rows.slice, columns.slice), slice(None))] = pixels[
                            ..., ::2, ::2
                        ]

    def _multiscale(self) -> dict[str, Any]:
        further, (a, _, c, _, e, f) = self.spec.further_axes, self._transform
        axes = [_axis(axis.name, _type_of(axis), axis.attributes.get("unit")) for axis in further]
        axes += [_axis(name, "space", self._where.units) for name in self._where.dimensions]
        scales = [axis.attributes.get("scale", 1) for axis in further]
        first_centre = (*(axis.attributes.get("translation", 0) for axis in further), f + e / 2, c + a / 2)

        def transformation(kind: str, values: tuple[float, ...], of_band: float) -> dict[str, Any]:
            return {"type": kind, kind: list(map(float, self._per_axis(values, of_band)))}

        datasets = [
            {
                "path": str(level),
                "coordinateTransformations": [
                    transformation("scale", (*scales, e * 2**level, a * 2**level), 1),
                    transformation("translation", first_centre, 0),
                ],
            }
            for level in range(len(self._sizes))
        ]
        every_axis = self._per_axis(tuple(axes), _axis(self._labelling.band, "channel", None))
        return {"name": self.spec.name, "type": "nearest", "axes": list(every_axis), "datasets": datasets}

    def _rendering(self) -> dict[str, Any]:
        spec = self.spec
        if spec.classes:
            colours = [{"label-value": int(c.value), "rgba": [*class_colour(c), 255]} for c in spec.classes]
            names = [{"label-value": int(c.value), "name": c.name} for c in spec.classes]
            return {"image-label": {"colors": colours, "properties": names}}
        if spec.channel_names:
            top = 1 if np.dtype(spec.dtype).kind in "fb" else int(np.iinfo(spec.dtype).max)
            shown = {"color": "FFFFFF", "window": {"min": 0, "start": 0, "end": top, "max": top}}
            return {"omero": {"channels": [{"label": name, **shown} for name in spec.channel_names]}}
        return {}


def _type_of(axis: FurtherAxis) -> str | None:
    return axis.attributes.get("type") or AXIS_TYPES.get(axis.name.lower())


def _axis(name: str, kind: str | None, unit: str | None) -> dict[str, Any]:
    return {"name": name, "type": kind} | ({"unit": unit} if unit else {})
