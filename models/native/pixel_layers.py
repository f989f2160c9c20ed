"""Layers whose output pixel depends only on the same pixel of their inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.target import Target
from tiler.models.operations import AcrossChannels

PIXELS = 8


@dataclass(frozen=True, eq=False)
class PointwiseLayer(Layer):
    repeated_constants: np.ndarray | None  # for a vector's worth of pixels, where one pixel fills little of a vector

    @classmethod
    def of(cls, node: Node, function: str, target: Target) -> PointwiseLayer:
        constants, is_narrow = pack_constants(node, target), node.channels <= target.lanes // 2
        repeated = np.tile(constants[:, : node.channels], target.lanes) if is_narrow else None
        return cls(f"pointwise:{function}", constants, repeated)

    def calls(self, site: Site) -> list[abi.Elementwise]:
        operands = [abi.Operand(site.view(name), site.channels(name) == 1) for name in site.node.inputs]
        out = self.destination(site)
        views = (out.pixels, out.residual, *(operand.pixels for operand in operands))
        channels = {*map(site.channels, site.node.operands), *(view.step for view in views)}
        if self.repeated_constants is None or channels != {out.channels}:
            return [abi.Elementwise(out, *(operands * 3)[:3])]
        run = self.repeated_constants.shape[1] // out.channels
        runs, rest = divmod(out.stop - out.start, run)
        parts = (out.start, run, runs), (out.stop - rest, rest, 1)
        return [self._in_runs(out, operands, *part) for part in parts if min(part[1:])]

    def _in_runs(
        self, out: abi.Destination, operands: list[abi.Operand], start: int, run: int, count: int
    ) -> abi.Elementwise:
        """Takes each `run` of adjacent pixels for the channels of one."""
        assert self.repeated_constants is not None
        pixels, residual, *sources = (
            view.moved(start).every(run) for view in (out.pixels, out.residual, *(one.pixels for one in operands))
        )
        out = out._replace(pixels=pixels, residual=residual, start=0, stop=count, channels=run * out.channels)
        out = out._replace(room=out.channels, constants=self.repeated_constants, pitch=self.repeated_constants.shape[1])
        return abi.Elementwise(out, *(abi.Operand(view, False) for view in (sources * 3)[:3]))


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
