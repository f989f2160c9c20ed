"""Convolutions by Winograd's method: how their weights are packed, and their kernel's arguments."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from tiler.geometry import Size, Span, round_up
from tiler.models.native import abi
from tiler.models.native.conv_parts import CACHED_FLOATS, Convolving, conv_of, group_sources, in_panels
from tiler.models.native.doubling import undoubled_vectors
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.pairing import paired_weights
from tiler.models.native.target import Target, Tile
from tiler.models.native.winograd_schemes import Scheme, scheme
from tiler.models.operations import Conv

SHALLOW_CHANNELS = 48
SWEPT_CHANNELS = 128


@dataclass(frozen=True, eq=False)
class WinogradLayer(Layer):
    weights: np.ndarray  # a row for each group
    patch: int
    dilation: Size
    column_origin: int  # with `row_origin`, where the grid of patches starts; fixed, so that every plan rounds alike
    stride: int
    lanes: int
    tile: Tile
    swept_channels: int
    blocks: int  # of patches, that share a pass over the weights
    block_floats: int
    shares_planes: bool  # whether sums take the place of the transformed inputs
    factors: np.ndarray | None = None  # this and the next are those of paired products
    offsets: np.ndarray | None = None

    @classmethod
    def plain(cls, job: Convolving, patch: int, tile: Tile) -> WinogradLayer:
        if job.conv.weights.shape[1] <= SHALLOW_CHANNELS and tile.pixels * tile.vectors > 16 and tile.pixels % 4 == 0:
            # Still enough accumulators, and half the scratch to keep cached.
            tile = tile._replace(pixels=tile.pixels // 2)
        return cls._of(job, patch, tile, _transformed(job.conv, patch), "plain")

    @classmethod
    def paired(cls, job: Convolving, patch: int) -> WinogradLayer | None:
        """None if its weights do not suit paired products."""
        node, conv, source_channels, _, target = job
        tile, ends = target.paired_tile, _scheme_of(conv, patch).sum_ends()
        weights = paired_weights(_transformed(conv, patch), source_channels, ends, target.lanes)
        if not (tile and weights):
            return None
        node = replace(node, epilogue=replace(node.epilogue, gain=node.epilogue.gain * weights.gains))
        layer = cls._of(job._replace(node=node), patch, tile, weights.balanced, "paired")
        offsets = in_panels(weights.offsets, 1, tile.outputs(target.lanes))
        return replace(layer, factors=weights.factors, offsets=offsets)

    @classmethod
    def _of(cls, job: Convolving, patch: int, tile: Tile, weights: np.ndarray, way: str) -> WinogradLayer:
        node, conv, source_channels, first_column, target = job
        (rows, columns), panel, outputs = conv.taps, tile.outputs(target.lanes), len(weights) // conv.groups
        is_paired, input_vectors = way == "paired", sum(math.ceil(one / target.lanes) for one in source_channels)
        swept = round_up(min(outputs, SWEPT_CHANNELS), panel) if is_paired or target.streams_weights else panel
        block_vectors = max(input_vectors, math.ceil(swept / target.lanes)) + is_paired
        block_floats = block_vectors * _scheme_of(conv, patch).vector_floats(tile.pixels, target.lanes)
        packed = in_panels(weights.reshape(len(weights), -1), conv.groups, panel, tile.split)
        return cls(
            f"winograd:{rows.count}:{rows.stride}:{patch}:{tile}:{way}",
            pack_constants(node, target),
            packed,
            patch,
            (rows.dilation, columns.dilation),
            first_column % (patch * columns.dilation),
            rows.stride,
            target.lanes,
            tile,
            swept,
            _blocks_per_pass(packed.shape[1], block_floats, target),
            block_floats,
            outputs <= panel and not is_paired,
        )

    @property
    def cost(self) -> float:
        return 2 * super().cost + self.weights.size / self.patch**2

    @property
    def period(self) -> tuple[int, int]:
        return self.patch * self.dilation[0], self.patch * self.dilation[1]

    @property
    def overreach(self) -> int:
        return max(self.dilation) * self.stride

    @property
    def pixels_per_step(self) -> int:
        return max(self.blocks * self.tile.pixels * self.patch**2, super().pixels_per_step)

    @property
    def scratch_floats(self) -> int:
        return sum(self._scratch_parts)

    @property
    def _scratch_parts(self) -> list[int]:
        """Pending runs, transformed inputs, sums and results."""
        patches, planes = self.blocks * self.tile.pixels, self.blocks * self.block_floats
        pending = round_up(patches * len(abi.PatchRun._fields) * 2, self.lanes)
        return [pending, 0 if self.shares_planes else planes, planes, patches * self.patch**2 * self.lanes]

    def calls(self, site: Site) -> list[abi.Winograd]:
        rows, columns = conv_of(site).taps
        runs = _patch_runs(site.box.columns, columns.dilation, self.column_origin, self.patch)
        patches = sum(run.length for run in runs) * site.rows_per_step // self.patch
        blocks = math.ceil(patches / self.tile.pixels)
        capacity = math.ceil(blocks / math.ceil(blocks / self.blocks)) * self.tile.pixels  # no short last pass
        scratch = [site.scratch + 4 * floats for floats in itertools.accumulate(self._scratch_parts[:-1], initial=0)]
        groups = len(self.weights)
        channels = site.node.channels // groups
        undoubled = undoubled_vectors(site, (self.row_origin, self.column_origin), self.lanes)
        calls = []
        for group, weights in enumerate(self.weights):
            vectors = [
                abi.ChannelVector(view.moved(-columns.pad, first), min(self.lanes, depth - first))
                for view, depth in group_sources(site, group, groups)
                for first in range(0, depth, self.lanes)
            ]
            out, depth = self.destination(site, group * channels, channels), sum(part.channels for part in vectors)
            geometry = (rows.pad, self.row_origin, rows.dilation, columns.dilation)
            calls.append(
                abi.Winograd(
                    out,
                    vectors,
                    len(vectors),
                    depth,
                    undoubled,
                    weights,
                    self.factors,
                    self.offsets,
                    *geometry,
                    runs,
                    len(runs),
                    capacity,
                    self.swept_channels,
                    self.block_floats,
                    *scratch,
                )
            )
        return calls


def _blocks_per_pass(weight_floats: int, block_floats: int, target: Target) -> int:
    """Few where the weights stay cached or are streamed. Else as many as stay cached themselves."""
    if target.streams_weights:
        return 2 if weight_floats < 8 * CACHED_FLOATS else 3
    return 1 if weight_floats < CACHED_FLOATS // 3 else min(max(CACHED_FLOATS // block_floats, 8), 16)


def _scheme_of(conv: Conv, patch: int) -> Scheme:
    return scheme(conv.taps[0].count, conv.taps[0].stride, patch)


def _transformed(conv: Conv, patch: int) -> np.ndarray:
    """Its weights, as outputs x products x inputs."""
    transforms = _scheme_of(conv, patch)
    filters = np.kron(transforms.filter, transforms.filter)[np.concatenate(transforms.planes_of_sums())]
    return filters @ conv.weights.reshape(*conv.weights.shape[:2], -1).swapaxes(1, 2)


def _patch_runs(columns: Span, dilation: int, origin: int, patch: int) -> list[abi.PatchRun]:
    """The patches that touch these columns. A patch covers x, x + dilation and so on."""
    runs = []
    for first in range(columns.start, min(columns.start + dilation, columns.stop)):
        start = first - (first - origin) // dilation % patch * dilation
        runs.append(abi.PatchRun(0, start, len(range(start, columns.stop, patch * dilation))))
    return runs
