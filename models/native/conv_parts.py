"""What all methods of convolution share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiler.geometry import round_up
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.layer import Site
from tiler.models.native.target import Target
from tiler.models.operations import Conv

CACHED_FLOATS = 96 << 10  # what stays in the second-level cache beside the rows that stream through it


class Convolving(NamedTuple):
    """A convolution that is to become a layer."""

    node: Node
    conv: Conv
    source_channels: Sequence[int]  # of one group
    first_column: int  # that a typical core needs of the node
    target: Target


def in_panels(weights: np.ndarray, groups: int, panel: int, split: int = 1) -> np.ndarray:
    """From outputs x depth to a row for each group, of [panel of outputs][depth / split][output][split]."""
    outputs, depth = len(weights) // groups, weights.shape[1]
    padded = np.zeros((groups, round_up(outputs, panel), depth), np.float32)
    padded[:, :outputs] = weights.reshape(groups, outputs, depth)
    panels = padded.reshape(groups, padded.shape[1] // panel, panel, depth // split, split)
    return np.ascontiguousarray(panels.swapaxes(2, 3)).reshape(groups, -1)


def conv_of(site: Site) -> Conv:
    assert isinstance(site.node.operation, Conv)
    return site.node.operation


def group_sources(site: Site, group: int, groups: int) -> list[tuple[abi.View, int]]:
    conv = conv_of(site)
    if conv.group_starts:
        return [(site.view(site.node.inputs[0]).moved(channels=conv.group_starts[group]), conv.weights.shape[1])]
    shares = [(name, site.channels(name) // groups) for name in site.node.inputs]
    return [(site.view(name).moved(channels=group * share), share) for name, share in shares]
