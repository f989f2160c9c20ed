"""The metadata of an OME-Zarr image, of versions 0.1 to 0.5."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tiler.io import pyramids
from tiler.io.georeferencing import Georeferencing
from tiler.io.layout import Layout, axis_named
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import FurtherAxis
from tiler.io.raster import Raster

FIRST_VERSIONS_AXES = "tczyx"
LETTERS = {"channel": "B", "time": "T"}


class Multiscale:
    def __init__(self, metadata: Mapping[str, Any], is_labels: bool) -> None:
        self._metadata, self._is_labels = metadata, is_labels
        axes = metadata.get("axes", FIRST_VERSIONS_AXES)
        self._axes = [{"name": axis} if isinstance(axis, str) else axis for axis in axes]
        self.dimensions = tuple(axis["name"] for axis in self._axes)
        self.paths = [dataset["path"] for dataset in metadata["datasets"]]

    @classmethod
    def all_of(cls, group: Any) -> list[Multiscale]:
        attributes = {} if group is None else dict(group.attrs)
        attributes = attributes.get("ome", attributes)
        found, is_labels = attributes.get("multiscales"), "image-label" in attributes
        return [cls(each, is_labels) for each in found if "datasets" in each] if isinstance(found, list) else []

    @property
    def letters(self) -> str:
        """The last two axes are space: rows and then columns, unless their names say otherwise."""
        *others, _, _ = (LETTERS.get(axis.get("type", "")) or axis_named(axis["name"]) or "F" for axis in self._axes)
        named = "".join(axis_named(name) or "F" for name in self.dimensions)
        return named if {"H", "W"} & set(others) or named.endswith("WH") else "".join(others) + "HW"

    def path_of(self, name: str, options: OpenOptions) -> str:
        return str(self.paths[pyramids.choose_level(name, self._pixel_sizes(), options)])

    def placed(self, raster: Raster, path: str, layout: Layout) -> Raster:
        """The level at `path`, with its pixel size and position."""
        scale, centre = self._scale_and_translation(path)
        rows, columns = (layout.axes.index(axis) for axis in "HW")
        a, e = scale[columns], scale[rows]
        georeferencing = Georeferencing(
            transform=(a, 0.0, centre[columns] - a / 2, 0.0, e, centre[rows] - e / 2),
            units=self._axes[columns].get("unit"),
            dimensions=(self.dimensions[rows], self.dimensions[columns]),
            is_ome=True,
        )
        further_axes = tuple(
            FurtherAxis(
                axis.name,
                axis.size,
                centre[at] + scale[at] * np.arange(axis.size),
                {key: self._axes[at][key] for key in ("type", "unit") if key in self._axes[at]}
                | {"scale": scale[at], "translation": centre[at]},
            )
            for axis, at in zip(raster.further_axes, layout.further, strict=True)
        )
        level = self.paths.index(path)
        return replace(
            raster,
            georeferencing=georeferencing,
            further_axes=further_axes,
            level=level,
            is_labels=self._is_labels,
            notes=(pyramids.level_note(level, self._pixel_sizes()), *raster.notes),
        )

    def _pixel_sizes(self) -> list[pyramids.PixelSize | None]:
        rows, columns = (self.letters.index(axis) for axis in "HW")
        unit = pyramids.MICROMETRES.get(self._axes[columns].get("unit", ""))
        scales = (self._scale_and_translation(path)[0] for path in self.paths)
        return [(abs(scale[rows]) * unit, abs(scale[columns]) * unit) if unit else None for scale in scales]

    def _scale_and_translation(self, path: str) -> tuple[list[float], list[float]]:
        scale, translation = np.ones(len(self._axes)), np.zeros(len(self._axes))
        for owner in (self._metadata["datasets"][self.paths.index(path)], self._metadata):
            for step in owner.get("coordinateTransformations") or ():
                scale = scale * step.get("scale", 1)
                translation = translation * step.get("scale", 1) + step.get("translation", 0)
        return scale.tolist(), translation.tolist()
