"""Direct convolutions: how their weights are packed, and their kernels' arguments."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tiler.geometry import Span, round_up
from tiler.models.epilogue import Epilogue
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.conv_parts import CACHED_FLOATS, Convolving, conv_of, group_sources, in_panels
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.target import Target, Tile
from tiler.models.operations import Conv, Taps

SLICE_FLOATS = 64 << 10  # of the weights for one panel of outputs
MAX_UNROLLED_TAPS = 13


class _Phase(NamedTuple):
    """A transposed convolution is an ordinary one for each remainder of its outputs modulo the stride."""

    taps: list[int]
    offsets: list[int]  # of the inputs that they read
    walk: abi.RowWalk


def _phases(taps: Taps, transposed: bool, pad: int) -> list[_Phase]:
    """By the remainder of output plus padding, so that weights can be packed before the padding is known."""
    if not transposed:
        used = list(range(taps.count))
        return [_Phase(used, [tap * taps.dilation - pad for tap in used], abi.RowWalk(taps.stride, 1, 0))]
    phases = []
    for remainder in range(taps.stride):
        used = [tap for tap in range(taps.count) if tap * taps.dilation % taps.stride == remainder]
        phase = (remainder - pad) % taps.stride
        offsets = [(phase + pad - tap * taps.dilation) // taps.stride for tap in used]
        phases.append(_Phase(used, offsets, abi.RowWalk(1, taps.stride, phase)))
    return phases


def _phase_weights(conv: Conv) -> list[np.ndarray]:
    """For each pair of phases, outputs x rows x columns x inputs."""
    pairs = itertools.product(*(_phases(taps, conv.transposed, 0) for taps in conv.taps))
    return [conv.weights[:, :, rows.taps][:, :, :, columns.taps].transpose(0, 2, 3, 1) for rows, columns in pairs]


@dataclass(frozen=True, eq=False)
class DirectLayer(Layer):
    weights: tuple[np.ndarray, ...]  # for each pair of phases, a row for each group
    pixel_reach: int
    unrolled_taps: int  # of a depthwise kernel, and 0 for a dense one

    @classmethod
    def dense(cls, job: Convolving, tile: Tile) -> DirectLayer:
        node, conv, source_channels, _, target = job
        packed = []
        for weights in _phase_weights(conv):
            parts = np.split(weights, np.cumsum(source_channels)[:-1], axis=3)
            matrix = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
            packed.append(in_panels(matrix, conv.groups, tile.outputs(target.lanes), tile.split))
        kernel = f"direct:{tile}"
        return cls(kernel, pack_constants(node, target), tuple(packed), tile.pixels * conv.taps[1].stride, 0)

    @classmethod
    def depthwise(cls, node: Node, conv: Conv, target: Target) -> DirectLayer:
        packed = tuple(
            in_panels(weights.reshape(len(weights), -1), 1, target.lanes) for weights in _phase_weights(conv)
        )
        columns, pixels = conv.taps[1], target.depthwise_pixels
        is_unrolled = not conv.transposed and columns.count <= MAX_UNROLLED_TAPS
        taps, stride, dilation = (columns.count, columns.stride, columns.dilation) if is_unrolled else (1, 1, 1)
        kernel = f"depthwise:{pixels}:{taps}:{stride}:{dilation}"
        return cls(kernel, pack_constants(node, target), packed, pixels * columns.stride, taps)

    @property
    def cost(self) -> float:
        return super().cost + sum(weights.size for weights in self.weights) / len(self.weights)

    @property
    def overreach(self) -> int:
        return self.pixel_reach

    def calls(self, site: Site) -> list[abi.Convolution]:
        conv, calls = conv_of(site), []
        pairs = itertools.product(*(_phases(taps, conv.transposed, taps.pad) for taps in conv.taps))
        for (rows, columns), weights in zip(pairs, self.weights, strict=True):
            channels = site.node.channels // len(weights)
            for group, own in enumerate(weights):
                out, views = (
                    self.destination(site, group * channels, channels),
                    group_sources(site, group, len(weights)),
                )
                calls.append(self._call(out, views, rows, columns, own))
        return calls

    def _call(
        self,
        out: abi.Destination,
        views: list[tuple[abi.View, int]],
        rows: _Phase,
        columns: _Phase,
        weights: np.ndarray,
    ) -> abi.Convolution:
        stride, period, phase = columns.walk
        start, stop = (-((phase - end) // period) for end in (out.start, out.stop))
        pixels, residual = (view.moved(phase).every(period) for view in (out.pixels, out.residual))
        runs = []
        for view, depth in views:
            # Adjacent pixels make one run, which matters where they have few channels.
            are_adjacent = view.step == depth and all(b - a == 1 for a, b in itertools.pairwise(columns.offsets))
            taps = self.unrolled_taps or (max(len(columns.taps), 1) if are_adjacent else 1)
            starts = [view.moved(offset).every(stride) for offset in columns.offsets[::taps]]
            length = self.unrolled_taps or taps * depth
            runs += [abi.TapRun(first, row, length) for row in rows.offsets for first in starts]
        depth = sum(run.depth for run in runs)
        sweep = round_up(max(CACHED_FLOATS // (2 * depth + 1), 96), self.pixel_reach)
        out = out._replace(pixels=pixels, residual=residual, start=start, stop=stop)
        return abi.Convolution(out, rows.walk, runs, len(runs), weights, depth, sweep)


@dataclass(frozen=True, eq=False)
class SlicedLayer(DirectLayer):
    """So deep that a panel's weights would not stay cached. Slices of its input channels add up in its output."""

    slices: tuple[tuple[int, int, int], ...]  # for each of the weights: a source, its first channel, and how many
    only_gain: np.ndarray  # the constants for all but the last

    @classmethod
    def of(cls, job: Convolving, tile: Tile) -> SlicedLayer:
        node, conv, source_channels, _, target = job
        panel, (weights,), slices, packed = tile.outputs(target.lanes), _phase_weights(conv), [], []
        most = round_up(max(SLICE_FLOATS // (panel * conv.weights[0, 0].size), 1), 8)
        for source, own in enumerate(np.split(weights, np.cumsum(source_channels)[:-1], axis=3)):
            count = own.shape[3]
            for span in Span(0, count).cut(round_up(math.ceil(count / math.ceil(count / most)), 8)):
                slices.append((source, span.start, span.size))
                packed.append(in_panels(own[..., span.slice].reshape(len(own), -1), 1, panel, tile.split))
        only_gain = pack_constants(replace(node, epilogue=Epilogue(gain=node.epilogue.gain)), target)
        kernel, reach = f"direct:{tile}", tile.pixels * conv.taps[1].stride
        return cls(kernel, pack_constants(node, target), tuple(packed), reach, 0, tuple(slices), only_gain)

    @property
    def cost(self) -> float:
        return super().cost * len(self.weights)

    def calls(self, site: Site) -> list[abi.Convolution]:
        (rows,), (columns,) = (_phases(taps, False, taps.pad) for taps in conv_of(site).taps)
        whole, calls = self.destination(site), []
        for index, ((source, first, count), (weights,)) in enumerate(zip(self.slices, self.weights, strict=True)):
            out = whole._replace(has_residual=True, residual=whole.pixels) if index else whole
            out = out._replace(constants=self.only_gain, activation=abi.FLOOR) if index + 1 < len(self.slices) else out
            view = site.view(site.node.inputs[source]).moved(channels=first)
            calls.append(self._call(out, [(view, count)], rows, columns, weights))
        return calls
