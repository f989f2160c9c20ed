"""A 3x3 layer on a map whose pixels were doubled, as in most decoders, needs 9 of Winograd's 16 products.

Where the middle two inputs of a patch are copies of one pixel, the products of their difference are zero.
"""

from collections.abc import Sequence

import numpy as np

from tiler.geometry import AXES
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.conv_parts import conv_of
from tiler.models.native.layer import Site
from tiler.models.operations import Resize
from tiler.models.resampling import Resampling


def may_double(node: Node) -> bool:
    """Whether it does can depend on the image's size."""
    resize = node.operation
    return (
        isinstance(resize, Resize)
        and resize.interpolation.mode == "nearest"
        and all(step.numerator == 1 and step.denominator % 2 == 0 for step in resize.steps)
        and not node.epilogue.residual
    )


def undoubled_vectors(site: Site, origin: Sequence[int], lanes: int) -> abi.VectorRange:
    """Of a layer's input vectors, all but the doubled ones at either end. `origin` is that of its patches."""
    conv, names = conv_of(site), site.node.inputs
    is_aligned = all(
        taps.dilation == 1 and (start - taps.pad) % 2 for taps, start in zip(conv.taps, origin, strict=True)
    )
    kept = [index for index, name in enumerate(names) if not (is_aligned and _is_doubled(site, name))]
    if not kept:
        return abi.VectorRange(0, 0, 0)
    channels = [site.channels(name) for name in names] if conv.groups == 1 else [conv.weights.shape[1]]
    vectors = [-(-count // lanes) for count in channels]
    return abi.VectorRange(sum(vectors[: kept[0]]), sum(vectors[: kept[-1] + 1]), sum(channels[: kept[0]]))


def _is_doubled(site: Site, name: str) -> bool:
    node = site.graph.nodes[name]
    return may_double(node) and all(_pairs_pixels(site.graph.axis_map(node, axis)) for axis in AXES)


def _pairs_pixels(resampling: object) -> bool:
    """Whether outputs 0 and 1 are equal, and so are 2 and 3, and so on."""
    assert isinstance(resampling, Resampling)
    if not resampling.is_periodic or resampling.output_size % 2:
        return False
    period = np.arange(resampling.step.denominator)
    first, _ = resampling.needs(period, period + 1)
    return bool((first[::2] == first[1::2]).all())
