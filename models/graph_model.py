"""What follows from a model's graph alone, whichever executor runs it."""

from collections.abc import Mapping

import numpy as np

from tiler.errors import GeometryError, ModelError
from tiler.geometry import AXES, Geometry, describe_pair
from tiler.models.executor import Head, Job, cropped
from tiler.models.graph import Graph
from tiler.models.specialise import SizedGraph, next_size_taken


def specialise(graph: Graph, geometries: Mapping[str, Geometry], job: Job) -> tuple[SizedGraph, list[Head]]:
    """The graph at the next size that it takes, and its heads, less what the padding added to them."""
    require_bands(graph.image.channels, job)
    sized = SizedGraph(graph, next_size_taken(graph, job.padded or job.shape[:2]))
    heads = []
    for output in graph.outputs:
        geometry = geometries[output.name]
        _check_halo(graph, output.node, geometry, job)
        whole = sized.sizes[output.node]
        shape = tuple(cropped(whole[a], geometry[a].stride, job.shape[a], sized.size[a]) for a in AXES)
        if min(shape) < 1:
            raise GeometryError(
                f"The model gives no output for {job.shape[0]}x{job.shape[1]} pixels. "
                f"Pass an image of at least {sized.size[0]}x{sized.size[1]}."
            )
        channels = (sized.nodes[output.node].channels,) if output.has_channel_axis else ()
        heads.append(Head(output.name, shape + channels, np.dtype(output.dtype), geometry, output.returns))
    return sized, heads


def require_bands(bands: int, job: Job) -> None:
    if job.shape[2] != bands:
        raise ModelError(
            f"The model takes {bands} bands, but the {'x'.join(map(str, job.shape))} input has "
            f'{job.shape[2]}. Choose them with bands=, or pass axes="BHW" if the bands come first.'
        )


def _check_halo(graph: Graph, output: str, geometry: Geometry, job: Job) -> None:
    if job.halo and any(job.halo[axis] < geometry.halo[axis] for axis in AXES):
        reach = describe_pair(geometry.halo)
        raise GeometryError(
            f"halo={describe_pair(job.halo)} is too small: {graph.by_name()[output].label} reaches {reach} px. "
            f"Pass halo={reach}, or omit it."
        )
