"""The input of a run beside its results."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tiler.geometry import AXES, Box, Size, Span
from tiler.io.opening import open_raster
from tiler.io.protocols import LabelClass
from tiler.io.raster import Raster
from tiler.models.labels import SCORES
from tiler.pictures import painting
from tiler.pictures.decimating import decimated
from tiler.pictures.sheet import Panel, draw_sheet
from tiler.postprocessing import Product

LONGEST_SIDE = 640
_SHORTEST_SIDE = 16  # a strip is widened until it can be seen


def fitted(size: Size) -> Size:
    """A small image is enlarged by a whole factor, so that its pixels stay square."""
    scale = LONGEST_SIDE // max(size) or LONGEST_SIDE / max(size)
    return max(round(size[0] * scale), _SHORTEST_SIDE), max(round(size[1] * scale), _SHORTEST_SIDE)


def draw_preview(source: Raster, bands: Sequence[int], products: Sequence[Product], output: Any) -> Image.Image:
    area = _area_under(products[0]).intersect(Box.of(source.source.shape))
    size, results = fitted(area.shape), output if isinstance(output, Mapping) else {products[0].spec.name: output}
    panels = [*input_panels(source, bands, area, size)]
    classes = next((product.spec.classes for product in products if product.spec.classes), ())
    has_several_heads = len({product.kind for product in products}) < len(products)
    for product in products:
        title = "Result" if product.kind == "logits" else product.kind.capitalize()
        title += f" of {product.head.name}" * has_several_heads
        panels.append(_result_panel(title, product, results[product.spec.name], size, classes))
    planes = "".join(f"; the first along {axis.name}" for axis in source.further_axes)
    return draw_sheet(panels, "{}x{} input pixels".format(*area.shape) + planes)


def input_panels(source: Raster, bands: Sequence[int], area: Box, size: Size) -> Iterator[Panel]:
    """One for each input of a stack."""
    counts = [count for _, count in source.parts] or [len(bands)]
    for index, count in enumerate(counts):
        is_photograph = source.dtype == np.uint8 and count <= 4
        first, own = sum(counts[:index]), painting.shown_bands(range(count), is_photograph)
        values = decimated(source, area, size, [bands[first + band] for band in own])
        name = f"Input {index + 1}" if len(counts) > 1 else "Input"
        numbers = own if source.parts else [bands[band] for band in own]
        yield painting.as_seen(name, values, numbers, is_photograph)


def _area_under(product: Product) -> Box:
    geometry, part = product.head.geometry, product.part
    ends = ([geometry[axis].offset + end * geometry[axis].stride for end in part[axis]] for axis in AXES)
    return Box(*(Span(math.floor(start), math.ceil(stop)) for start, stop in ends))


def _result_panel(title: str, product: Product, result: Any, size: Size, classes: Sequence[LabelClass]) -> Panel:
    spec, head = product.spec, product.head
    raster = result if isinstance(result, Raster) else _opened(product, result)
    raster = raster if spec.nodata is None else replace(raster, nodata=(spec.nodata,) * raster.shape[-1])
    area, bands = Box.of(spec.shape), range(spec.channels)
    is_scores = head.returns in SCORES and spec.channels > 1
    is_picture = spec.channels == 3 and not spec.channel_names and head.returns != "probabilities"
    if is_scores and not (is_picture and product.kind == "logits"):
        given = {label.name: label.colour for label in classes}
        names = [LabelClass(at, name, given.get(name)) for at, name in enumerate(spec.channel_names or ())]
        return painting.by_class(f"{title}: the highest", decimated(raster, area, size, bands, _highest)[..., 0], names)
    values = decimated(raster, area, size, bands[: 3 if spec.channels == 3 else 1])
    if spec.is_labels:
        return painting.by_class(title, values[..., 0], spec.classes or ())
    if spec.channels == 3:
        return painting.in_colour(f"{title}, channels 0, 1, 2", values, (0, 255) if spec.dtype == np.uint8 else None)
    if spec.scale_and_offset and raster.dtype == spec.dtype:
        values = values * spec.scale_and_offset[0] + spec.scale_and_offset[1]
    is_share = product.kind != "logits" or head.returns == "probabilities"
    colours = painting.GREY if max(head.geometry.stride) < 1 else painting.HEAT
    title += ", channel 0" * (spec.channels > 1)
    return painting.on_ramp(title, values[..., 0], colours, (0, 1) if is_share else None)


def _opened(product: Product, array: Any) -> Raster:
    if hasattr(array, "dims"):
        return open_raster(array)
    plane = array[(0,) * len(product.spec.further_axes)] if product.spec.further_axes else array
    if not isinstance(plane, np.ma.MaskedArray):
        return open_raster(plane, axes="HWB"[: plane.ndim])
    valid = open_raster(~np.ma.getmaskarray(np.ma.atleast_3d(plane)[..., 0])).source
    return replace(open_raster(plane.data, axes="HWB"[: plane.ndim]), validity=valid)


def _highest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores).any(axis=2), np.nan, scores.argmax(axis=2))[..., None]
