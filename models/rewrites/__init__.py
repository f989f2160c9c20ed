"""Rewrites that keep a graph's result and lower its cost."""

from tiler.models.graph import Graph
from tiler.models.rewrites.activations import recognise_activations
from tiler.models.rewrites.convolutions import (
    absorb_channel_permutations,
    absorb_channel_selections,
    absorb_concats,
    absorb_zero_padding,
)
from tiler.models.rewrites.epilogues import fuse_epilogues


def optimise(graph: Graph) -> Graph:
    graph = recognise_activations(graph)  # first: fusing hides the tensor that both branches start from
    graph = fuse_epilogues(graph)
    graph = absorb_channel_selections(graph)
    graph = fuse_epilogues(graph)  # again: a selection may have stood between a layer and its activation
    graph = absorb_channel_permutations(graph)
    graph = absorb_zero_padding(graph)
    return absorb_concats(graph)
