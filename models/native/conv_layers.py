"""Convolutions: which method each one takes, how its weights are packed, and its kernel's arguments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tiler.geometry import Size, Span, round_up
from tiler.models.epilogue import Epilogue
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.target import Target, Tile
from tiler.models.native.winograd_schemes import EXACT_PATCH, FAST_PATCH, scheme
from tiler.models.operations import Conv, Taps

CACHED_FLOATS = 96 << 10  # what stays in the second-level cache beside the rows that stream through it
SLICE_FLOATS = 64 << 10  # of the weights for one panel of outputs
MAX_UNROLLED_TAPS = 13
SHALLOW_CHANNELS = 48
# By (taps, stride): the fewest input channels at which the saved multiplications outweigh the transforms.
WINOGRAD_CHANNELS = {(3, 1): 8, (5, 1): 8, (7, 1): 8, (3, 2): 32}


def lower_conv(
    node: Node, conv: Conv, source_channels: Sequence[int], corner: Size, target: Target, quality: str
) -> Layer:
    """`corner` is the first row and column that a typical core needs of the node."""
    outputs, inputs = len(conv.weights) // conv.groups, conv.weights.shape[1]
    if conv.groups > 1 and inputs == outputs == 1 and not conv.group_starts:
        return DirectLayer.depthwise(node, conv, target)
    tile, source_channels = _best_tile(outputs, target), [inputs] if conv.groups > 1 else source_channels
    rows, columns = conv.taps
    is_square = (rows.count, rows.stride) == (columns.count, columns.stride) and not conv.transposed
    is_even = rows.stride == 1 or rows.dilation == columns.dilation == 1
    if is_square and is_even and inputs >= WINOGRAD_CHANNELS.get((rows.count, rows.stride), math.inf):
        patch = FAST_PATCH if quality == "high" else EXACT_PATCH
        return WinogradLayer.of(node, conv, source_channels, corner, patch, tile, target)
    if (
        conv.groups == 1
        and not conv.transposed
        and conv.weights[0].size * tile.vectors * target.lanes > 2 * SLICE_FLOATS
    ):
        return SlicedLayer.of(node, conv, source_channels, tile, target)
    return DirectLayer.dense(node, conv, source_channels, tile, target)


def _best_tile(channels: int, target: Target) -> Tile:
    """A tile one vector wide needs a load for every multiplication, and so runs slower."""
    return min(
        target.tiles, key=lambda t: round_up(channels, t.vectors * target.lanes) * (1.3 if t.vectors == 1 else 1)
    )


def _in_panels(weights: np.ndarray, groups: int, panel: int) -> np.ndarray:
    """From outputs x depth to a row for each group, of [panel of outputs][depth][output]."""
    outputs, depth = len(weights) // groups, weights.shape[1]
    padded = np.zeros((groups, round_up(outputs, panel), depth), np.float32)
    padded[:, :outputs] = weights.reshape(groups, outputs, depth)
    return np.ascontiguousarray(padded.reshape(groups, padded.shape[1] // panel, panel, depth).swapaxes(2, 3)).reshape(
        groups, -1
    )


def _conv_of(site: Site) -> Conv:
    assert isinstance(site.node.operation, Conv)
    return site.node.operation


def _group_sources(site: Site, group: int, groups: int) -> list[tuple[abi.View, int]]:
    conv = _conv_of(site)
    if conv.group_starts:
        return [(site.view(site.node.inputs[0]).moved(channels=conv.group_starts[group]), conv.weights.shape[1])]
    shares = [(name, site.channels(name) // groups) for name in site.node.inputs]
    return [(site.view(name).moved(channels=group * share), share) for name, share in shares]


class _Phase(NamedTuple):
    """A transposed convolution is an ordinary one for each remainder of its outputs modulo the stride."""

    taps: list[int]
    walk: abi.RowTaps


def _phases(taps: Taps, transposed: bool, pad: int) -> list[_Phase]:
    """By the remainder of output plus padding, so that weights can be packed before the padding is known."""
    if not transposed:
        return [_Phase(list(range(taps.count)), abi.RowTaps(taps.count, -pad, taps.dilation, taps.stride, 1, 0))]
    phases = []
    for remainder in range(taps.stride):
        used = [tap for tap in range(taps.count) if tap * taps.dilation % taps.stride == remainder]
        phase = (remainder - pad) % taps.stride
        first = (phase + pad - used[0] * taps.dilation) // taps.stride if used else 0
        spacing = -taps.dilation // math.gcd(taps.dilation, taps.stride)
        phases.append(_Phase(used, abi.RowTaps(len(used), first, spacing, 1, taps.stride, phase)))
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
    def dense(cls, node: Node, conv: Conv, source_channels: Sequence[int], tile: Tile, target: Target) -> DirectLayer:
        packed = []
        for weights in _phase_weights(conv):
            parts = np.split(weights, np.cumsum(source_channels)[:-1], axis=3)
            matrix = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
            packed.append(_in_panels(matrix, conv.groups, tile.vectors * target.lanes))
        kernel = f"direct:{tile.pixels}:{tile.vectors}"
        return cls(kernel, pack_constants(node, target), tuple(packed), tile.pixels * conv.taps[1].stride, 0)

    @classmethod
    def depthwise(cls, node: Node, conv: Conv, target: Target) -> DirectLayer:
        packed = tuple(
            _in_panels(weights.reshape(len(weights), -1), 1, target.lanes) for weights in _phase_weights(conv)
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
        conv, calls = _conv_of(site), []
        pairs = itertools.product(*(_phases(taps, conv.transposed, taps.pad) for taps in conv.taps))
        for (rows, columns), weights in zip(pairs, self.weights, strict=True):
            channels = site.node.channels // len(weights)
            for group, own in enumerate(weights):
                out, views = (
                    self.destination(site, group * channels, channels),
                    _group_sources(site, group, len(weights)),
                )
                calls.append(self._call(out, views, rows.walk, columns.walk, own))
        return calls

    def _call(
        self,
        out: abi.Destination,
        views: list[tuple[abi.View, int]],
        rows: abi.RowTaps,
        columns: abi.RowTaps,
        weights: np.ndarray,
    ) -> abi.Convolution:
        start, stop = (-((columns.phase - end) // columns.period) for end in (out.start, out.stop))
        pixels, residual = (view.moved(columns.phase).every(columns.period) for view in (out.pixels, out.residual))
        sources = []
        for view, depth in views:
            strided, spacing = view.moved(columns.first).every(columns.stride), columns.spacing * view.step
            if self.unrolled_taps:
                runs, length = columns.length // self.unrolled_taps, self.unrolled_taps
            elif spacing == depth:  # matters where there are few channels
                runs, length = 1, columns.length * depth
            else:
                runs, length = columns.length, depth
            sources.append(abi.ColumnTaps(strided, runs, spacing, length))
        depth = rows.length * sum(source.length * source.weights for source in sources)
        sweep = round_up(max(CACHED_FLOATS // (2 * depth + 1), 96), self.pixel_reach)
        out = out._replace(pixels=pixels, residual=residual, start=start, stop=stop)
        return abi.Convolution(out, rows, sources, len(sources), weights, depth, sweep)


@dataclass(frozen=True, eq=False)
class SlicedLayer(DirectLayer):
    """So deep that a panel's weights would not stay cached. Slices of its input channels add up in its output."""

    slices: tuple[tuple[int, int, int], ...]  # for each of the weights: a source, its first channel, and how many
    only_gain: np.ndarray  # the constants for all but the last

    @classmethod
    def of(cls, node: Node, conv: Conv, source_channels: Sequence[int], tile: Tile, target: Target) -> SlicedLayer:
        panel, (weights,), slices, packed = tile.vectors * target.lanes, _phase_weights(conv), [], []
        most = round_up(max(SLICE_FLOATS // (panel * conv.weights[0, 0].size), 1), 8)
        for source, own in enumerate(np.split(weights, np.cumsum(source_channels)[:-1], axis=3)):
            count = own.shape[3]
            for span in Span(0, count).cut(round_up(math.ceil(count / math.ceil(count / most)), 8)):
                slices.append((source, span.start, span.size))
                packed.append(_in_panels(own[..., span.slice].reshape(len(own), -1), 1, panel))
        only_gain = pack_constants(replace(node, epilogue=Epilogue(gain=node.epilogue.gain)), target)
        kernel, reach = f"direct:{tile.pixels}:{tile.vectors}", tile.pixels * conv.taps[1].stride
        return cls(kernel, pack_constants(node, target), tuple(packed), reach, 0, tuple(slices), only_gain)

    @property
    def cost(self) -> float:
        return super().cost * len(self.weights)

    def calls(self, site: Site) -> list[abi.Convolution]:
        (rows,), (columns,) = (_phases(taps, False, taps.pad) for taps in _conv_of(site).taps)
        whole, calls = self.destination(site), []
        for index, ((source, first, count), (weights,)) in enumerate(zip(self.slices, self.weights, strict=True)):
            out = whole._replace(has_residual=True, residual=whole.pixels) if index else whole
            out = out._replace(constants=self.only_gain, activation=0) if index + 1 < len(self.slices) else out
            view = site.view(site.node.inputs[source]).moved(channels=first)
            calls.append(self._call(out, [(view, count)], rows.walk, columns.walk, weights))
        return calls


@dataclass(frozen=True, eq=False)
class WinogradLayer(Layer):
    weights: np.ndarray  # a row for each group
    patch: int
    dilation: Size
    first_patch: Size  # where the image's grid of patches starts; fixed, so that every plan rounds alike
    stride: int
    lanes: int
    tile: Tile
    block_floats: int
    has_one_panel: bool

    @classmethod
    def of(
        cls,
        node: Node,
        conv: Conv,
        source_channels: Sequence[int],
        corner: Size,
        patch: int,
        tile: Tile,
        target: Target,
    ) -> WinogradLayer:
        rows, columns = conv.taps
        transforms = scheme(rows.count, rows.stride, patch)
        if conv.weights.shape[1] <= SHALLOW_CHANNELS and tile.pixels * tile.vectors > 16 and tile.pixels % 4 == 0:
            tile = Tile(
                tile.pixels // 2, tile.vectors
            )  # still enough accumulators, and half the scratch to keep cached
        filters = np.kron(transforms.filter, transforms.filter)[np.concatenate(transforms.planes_of_sums())]
        outputs, inputs = conv.weights.shape[:2]
        transformed = filters @ conv.weights.reshape(outputs, inputs, -1).swapaxes(1, 2)
        input_vectors = sum(math.ceil(channels / target.lanes) for channels in source_channels)
        return cls(
            f"winograd:{rows.count}:{rows.stride}:{patch}:{tile.pixels}:{tile.vectors}",
            pack_constants(node, target),
            _in_panels(transformed.reshape(outputs, -1), conv.groups, tile.vectors * target.lanes),
            patch,
            (rows.dilation, columns.dilation),
            (corner[0] % (patch * rows.dilation), corner[1] % (patch * columns.dilation)),
            rows.stride,
            target.lanes,
            tile,
            max(input_vectors, tile.vectors) * transforms.vector_floats(tile.pixels, target.lanes),
            outputs // conv.groups <= tile.vectors * target.lanes,
        )

    @property
    def cost(self) -> float:
        return 2 * super().cost + self.weights.size / self.patch**2

    @property
    def period(self) -> tuple[int, int]:
        return self.patch * self.dilation[0], self.patch * self.dilation[1]

    @property
    def row_origin(self) -> int:
        return self.first_patch[0]

    @property
    def overreach(self) -> int:
        return max(self.dilation) * self.stride

    @property
    def pixels_per_step(self) -> int:
        return max(self._blocks * self.tile.pixels * self.patch**2, super().pixels_per_step)

    @property
    def scratch_floats(self) -> int:
        return sum(self._scratch_parts)

    @property
    def _blocks(self) -> int:
        """Of patches that share a pass over the weights: one where weights stay cached, else all that themselves do."""
        if self.weights.shape[1] < CACHED_FLOATS // 3:
            return 1
        return min(max(CACHED_FLOATS // self.block_floats, 8), 16)

    @property
    def _scratch_parts(self) -> list[int]:
        """Pending runs, transformed inputs, sums and results."""
        patches, planes = self._blocks * self.tile.pixels, self._blocks * self.block_floats
        pending = round_up(patches * len(abi.PatchRun._fields) * 2, self.lanes)
        return [pending, 0 if self.has_one_panel else planes, planes, patches * self.patch**2 * self.lanes]

    def calls(self, site: Site) -> list[abi.Winograd]:
        rows, columns = _conv_of(site).taps
        runs = _patch_runs(site.box.columns, columns.dilation, self.first_patch[1], self.patch)
        patches = sum(run.length for run in runs) * site.rows_per_step // self.patch
        blocks = math.ceil(patches / self.tile.pixels)
        capacity = math.ceil(blocks / math.ceil(blocks / self._blocks)) * self.tile.pixels  # no short last pass
        scratch = [site.scratch + 4 * floats for floats in itertools.accumulate(self._scratch_parts[:-1], initial=0)]
        groups = len(self.weights)
        channels = site.node.channels // groups
        calls = []
        for group, weights in enumerate(self.weights):
            vectors = [
                abi.ChannelVector(view.moved(-columns.pad, first), min(self.lanes, depth - first))
                for view, depth in _group_sources(site, group, groups)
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
                    weights,
                    *geometry,
                    runs,
                    len(runs),
                    capacity,
                    self.block_floats,
                    *scratch,
                )
            )
        return calls


def _patch_runs(columns: Span, dilation: int, origin: int, patch: int) -> list[abi.PatchRun]:
    """The patches that touch these columns. A patch covers x, x + dilation and so on."""
    runs = []
    for first in range(columns.start, min(columns.start + dilation, columns.stop)):
        start = first - (first - origin) // dilation % patch * dilation
        runs.append(abi.PatchRun(0, start, len(range(start, columns.stop, patch * dilation))))
    return runs
