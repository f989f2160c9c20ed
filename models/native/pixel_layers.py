"""Layers whose output pixel depends only on the same pixel of their inputs."""

from __future__ import annotations

from dataclasses import dataclass

from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.target import Target
from tiler.models.operations import AcrossChannels

PIXELS = 8


@dataclass(frozen=True, eq=False)
class PointwiseLayer(Layer):
    def calls(self, site: Site) -> list[abi.Elementwise]:
        operands = [abi.Operand(site.view(name), site.channels(name) == 1) for name in site.node.inputs]
        return [abi.Elementwise(self.destination(site), *(operands * 3)[:3])]


@dataclass(frozen=True, eq=False)
class AcrossChannelsLayer(Layer):
    @classmethod
    def of(cls, node: Node, operation: AcrossChannels, target: Target) -> AcrossChannelsLayer:
        return cls(f"across_channels:{operation.function}:{PIXELS}", pack_constants(node, target))

    @property
    def scratch_floats(self) -> int:
        return PIXELS * self.constants.shape[1]

    def calls(self, site: Site) -> list[abi.ChannelFunction]:
        assert isinstance(site.node.operation, AcrossChannels)
        (source,), epsilon = site.node.inputs, site.node.operation.epsilon
        return [
            abi.ChannelFunction(self.destination(site), site.view(source), site.channels(source), epsilon, site.scratch)
        ]
