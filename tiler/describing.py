"""Plans, models and rasters in words."""

import math
import re
from collections.abc import Iterator, Sequence

from tiler.arguments import describe_bytes
from tiler.geometry import describe_pair
from tiler.io.georeferencing import Georeferencing
from tiler.io.raster import Raster
from tiler.models.executor import Model
from tiler.models.operations import Conv, Statistic
from tiler.models.reach import widest_layer
from tiler.work import Work

Line = tuple[str, str]
_STATISTICS_NOTE = (
    "The model uses statistics of the whole image. If it was trained on chips, it may score better with "
    'blend="gaussian" and their size as window=.'
)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def work_lines(model: Model, work: Work) -> Iterator[Line]:
    """What is computed, however it is cut up."""
    yield "executor", model.executor
    if description := work.executor.style.description:
        yield "mode", description
    yield from (("note", note) for note in model.notes)
    if len(work.executor.passes) > 1 and not description:
        yield "note", _STATISTICS_NOTE
    yield "halo", _halo(model, work.heads[0].geometry.halo)
    size, step = work.preprocessing.shape[:2], work.preprocessing.per_pixel
    padding = "" if work.executor.size == size else f", mirrored out to {shape_text(work.executor.size)}"
    planes = "".join(f", for each of {axis.size} along {axis.name}" for axis in work.source.further_axes)
    yield "input", f"{shape_text((*size, work.preprocessing.bands_used))} {work.source.dtype}{padding}{planes}"
    if step:
        yield "preprocess", f"{step.name}, which gives {step.bands} bands of {step.dtype}"
    yield from (("note", note) for note in work.source.notes)
    if work.mask:
        yield "mask", str(work.mask)
    for product, sink in work.outputs.planned:
        yield "output", f"{product.spec.name}: {product.spec}; {product.head.geometry}"
        yield from (("output grid", text) for text in _place(product.spec.georeferencing))
        yield from (("note", note) for note in sink.notes)


def model_lines(model: Model) -> Iterator[Line]:
    yield "executor", model.executor
    yield from (("note", note) for note in model.notes)
    if model.geometry:
        yield "halo", _halo(model, model.geometry.halo)
        yield from ((name, describe_pair(getattr(model.geometry, name))) for name in ("stride", "alignment", "offset"))
    else:
        yield "geometry", "known only once the model is planned on an input"
    if graph := model.graph:
        declared = f"; the file declares {shape_text(model.declared_size)} pixels" if model.declared_size else ""
        yield "input", f"{graph.image.channels} band{'s' * (graph.image.channels != 1)}{declared}"
        nodes = graph.by_name()
        for output in graph.outputs:
            count = nodes[output.node].channels
            yield "output", f"{output.name}: {count} channel{'s' * (count != 1)} of {output.returns}"
        convolutions, statistics = (
            sum(isinstance(n.operation, kind) for n in graph.nodes) for kind in (Conv, Statistic)
        )
        yield "layers", f"{convolutions} convolutions, {statistics} image-wide statistics"


def raster_lines(raster: Raster) -> Iterator[Line]:
    axes = ", ".join([*(axis.name for axis in raster.further_axes), "rows", "columns", "bands"])
    yield "shape", f"{shape_text(raster.shape)} ({axes})"
    yield "dtype", f"{raster.dtype}, {describe_bytes(math.prod(raster.shape) * raster.dtype.itemsize)} in all"
    yield "blocks", shape_text(raster.source.blocks) if raster.source.blocks else "none: any window is read as it is"
    nodata = list(dict.fromkeys(f"{value:.10g}" for value in raster.nodata or () if value is not None))
    marks = ["a mask band"] * bool(raster.validity) + [f"alpha in band {raster.alpha_band}"] * (
        raster.alpha_band is not None
    )
    yield "missing data", ", ".join(nodata + marks) or "none declared"
    yield "grid", next(_place(raster.georeferencing), "not georeferenced")
    yield from (("note", note) for note in raster.notes)


def _halo(model: Model, halo: tuple[int, int]) -> str:
    widest = widest_layer(model.graph) if model.graph and any(halo) else None
    if widest is None:
        return describe_pair(halo)
    return f"{describe_pair(halo)}; {widest[0]} adds the most, {float(widest[1]):g}"


def _place(where: Georeferencing | None) -> Iterator[str]:
    if where and where.transform:
        a, b, c, d, e, f = where.transform
        pixel = describe_pair((f"{math.hypot(b, e):.8g}", f"{math.hypot(a, d):.8g}"))
        name = re.search(r'"(.*?)"', where.crs or "")
        system = f"{name[1]}, " if name else ""
        yield f"{system}pixels of {f'{pixel} {where.units or str()}'.strip()}, corner ({c:.10g}, {f:.10g})"
    elif where and (where.gcps or where.rpcs or where.coordinates):
        kinds = {"control points": where.gcps, "RPCs": where.rpcs, "coordinates": where.coordinates}
        yield f"placed by {' and '.join(kind for kind, present in kinds.items() if present)}"
