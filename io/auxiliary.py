"""Sidecars for what a file cannot hold itself. GDAL can write them too, but says nothing if that fails."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

from tiler.io.georeferencing import Georeferencing, Transform
from tiler.io.protocols import OutputSpec
from tiler.io.sidecars import AUXILIARY, beside, world_file

MAX_CATEGORIES = 1 << 16  # GDAL lists a name for every value from 0
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_world_file(path: Path, transform: Transform) -> None:
    a, b, c, d, e, f = map(float, transform)
    first_centre = c + (a + b) / 2, f + (d + e) / 2
    world_file(path).write_text("".join(f"{value!r}\n" for value in (a, d, b, e, *first_centre)))


def write_auxiliary(path: Path, spec: OutputSpec, where: Georeferencing | None, *, describes_bands: bool) -> None:
    """GDAL's `.aux.xml`, if there is anything to say. GDAL and QGIS look for class names nowhere else."""
    root = Element("PAMDataset")
    if where:
        _add_georeferencing(root, where)
    for index in range(spec.channels):
        band = Element("PAMRasterBand", band=str(index + 1))
        if describes_bands:
            _describe(band, spec, index)
        names = {label.value: label.name for label in spec.classes or ()}
        if names and min(names) >= 0 and max(names) < MAX_CATEGORIES:
            categories = SubElement(band, "CategoryNames")
            for value in range(max(names) + 1):
                _add(categories, "Category", names.get(value, ""))
        if len(band):
            root.append(band)
    if len(root):
        ElementTree(root).write(beside(path, AUXILIARY), encoding="utf-8", xml_declaration=False)


def _describe(band: Element, spec: OutputSpec, index: int) -> None:
    if spec.channel_names:
        _add(band, "Description", spec.channel_names[index])
    if spec.nodata is not None:
        _add(band, "NoDataValue", spec.nodata)
    for tag, value in zip(("Scale", "Offset"), spec.scale_and_offset or (), strict=False):
        _add(band, tag, value)


def _add_georeferencing(root: Element, where: Georeferencing) -> None:
    if where.crs:
        _add(root, "SRS", where.crs)
    if where.transform:
        a, b, c, d, e, f = where.transform
        _add(root, "GeoTransform", ", ".join(map(str, (c, a, b, f, d, e))))
    if where.gcps:
        points = SubElement(root, "GCPList", Projection=where.gcps_crs or "")
        for point in where.gcps:
            values = zip(("Line", "Pixel", "X", "Y", "Z", "Id", "Info"), map(str, point), strict=True)
            SubElement(points, "GCP", dict(values))
    if where.rpcs:
        metadata = SubElement(root, "Metadata", domain="RPC")
        for key, value in where.rpcs.items():
            if value is not None:
                _add(metadata, "MDI", " ".join(map(str, value)) if key.endswith("coeff") else value, key=key.upper())
    if where.units:
        _add(SubElement(root, "Metadata"), "MDI", where.units, key="TRANSFORM_UNITS")


def _add(parent: Element, tag: str, value: Any, **attributes: str) -> None:
    SubElement(parent, tag, attributes).text = NOT_IN_XML.sub(" ", str(value))
