"""Layers that move, pool or interpolate pixels. All run on the resample kernel, and differ only in their tables."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiler.geometry import AXES
from tiler.models.axis_maps import Padding
from tiler.models.graph import Node
from tiler.models.native import abi
from tiler.models.native.layer import Layer, Site, pack_constants
from tiler.models.native.target import Target
from tiler.models.operations import Concat, DepthToSpace, Pad, Pool, Resize, SelectChannels, SpaceToDepth
from tiler.models.resampling import TAPS, Resampling

_SAMPLE = np.dtype(list(abi.Sample.__annotations__.items()))
_MAX_UNROLLED_TAPS = 4


class _Table(NamedTuple):
    """Along one axis, each outputs x taps."""

    indices: np.ndarray
    weights: np.ndarray | float = 1.0
    channel_offsets: np.ndarray | int = 0


class _Part(NamedTuple):
    """Channels that are adjacent in both a source and the output."""

    source: abi.View
    first_channel: int
    channels: int
    first_row: int = 0


@dataclass(frozen=True, eq=False)
class SamplingLayer(Layer):
    run: int  # neighbouring output pixels that are also neighbours in the source, and fit in one vector

    @classmethod
    def of(cls, node: Node, target: Target) -> SamplingLayer:
        match node.operation:
            case Pool(kind=kind, taps=(rows, columns)):
                is_unrolled = rows.count == columns.count <= _MAX_UNROLLED_TAPS
                variant = f"{'max' if kind == 'max' else 'sum'}:{rows.count if is_unrolled else 0}"
            case Resize(interpolation=interpolation) if interpolation.mode != "nearest":
                variant = f"sum:{TAPS[interpolation.mode]}"
            case _:
                variant = "copy:1"
        block = node.operation.block[1] if isinstance(node.operation, DepthToSpace) else 1
        run = block if node.channels <= target.lanes // max(block, 2) and not node.epilogue.residual else 1
        constants = pack_constants(node, target)
        constants[:, : run * node.channels] = np.tile(constants[:, : node.channels], run)
        return cls(f"resample:{variant}", constants, run)

    def calls(self, site: Site) -> list[abi.Resample]:
        rows, columns = (_table(site, axis) for axis in AXES)
        fill = site.node.operation.value if isinstance(site.node.operation, Pad) else 0.0
        calls = []
        for source, first_channel, channels, first_row in _parts(site):
            row_samples = _samples(rows, rows.indices + first_row, 0, site.box.rows.start)
            column_samples = _samples(columns, 0, columns.indices * source.step, site.box.columns.start)
            out = self.destination(site, first_channel, channels)
            calls.append(
                abi.Resample(
                    out, source, row_samples, rows.indices.shape[1], column_samples, columns.indices.shape[1], fill
                )
            )
        return self._in_runs(calls[0]) if self.run > 1 else calls

    def _in_runs(self, call: abi.Resample) -> list[abi.Resample]:
        """Copies each whole run as one pixel of more channels, and the pixels at both ends singly."""
        out, run = call.out, self.run
        first, end = math.ceil(out.start / run), out.stop // run
        if first >= end or out.pixels.step != out.channels:
            return [call]
        samples = call.columns.array[first * run - call.columns.first :: run].copy()
        runs = out._replace(
            pixels=out.pixels.every(run), start=first, stop=end, channels=run * out.channels, room=run * out.channels
        )
        ends = out._replace(stop=first * run), out._replace(start=end * run)
        return [
            call._replace(out=runs, columns=abi.Table(samples, first)),
            *(call._replace(out=one) for one in ends if one.start < one.stop),
        ]


def _samples(table: _Table, rows: np.ndarray | int, offsets: np.ndarray | int, first_output: int) -> abi.Table:
    samples = np.empty(table.indices.shape, _SAMPLE)
    samples["row"], samples["offset"], samples["weight"] = rows, offsets + table.channel_offsets, table.weights
    return abi.Table(samples, first_output)


def _table(site: Site, axis: int) -> _Table:
    outputs = np.arange(*site.box[axis])
    column = outputs[:, None]
    match site.node.operation, site.graph.axis_map(site.node, axis):
        case Pool() as pool, _:
            return _pool_table(pool, axis, column, site.graph.sizes[site.node.inputs[0]][axis])
        case _, Resampling() as resampling:
            return _Table(*resampling.samples(outputs))
        case _, Padding() as padding:
            sources = padding.sources(column)
            is_inside = sources == column * padding.stride - padding.pad
            return _Table(sources, is_inside if padding.mode == "constant" else 1.0)
        case DepthToSpace(block=block), _:
            channels = site.node.channels * (block[1] if axis == 0 else 1)
            return _Table(column // block[axis], channel_offsets=column % block[axis] * channels)
        case SpaceToDepth(block=block), _:
            return _Table(column * block[axis])
    return _Table(column)


def _pool_table(pool: Pool, axis: int, outputs: np.ndarray, size: int) -> _Table:
    taps = pool.taps[axis]
    indices = outputs * taps.stride - taps.pad + np.arange(taps.count) * taps.dilation
    is_inside = (indices >= 0) & (indices < size)
    if pool.kind == "max":  # a tap outside repeats one inside
        return _Table(np.where(is_inside, indices, np.take_along_axis(indices, is_inside.argmax(1)[:, None], 1)))
    is_counted = indices < size + taps.pad_end if pool.counts_padding else is_inside
    return _Table(indices, 1 / np.maximum(is_counted.sum(axis=1, keepdims=True), 1))


def _parts(site: Site) -> list[_Part]:
    source, channels = site.view(site.node.inputs[0]), site.channels(site.node.inputs[0])
    match site.node.operation:
        case Concat():
            counts = [site.channels(name) for name in site.node.inputs]
            return [_Part(site.view(name), sum(counts[:i]), counts[i]) for i, name in enumerate(site.node.inputs)]
        case SelectChannels(indices=indices):
            firsts = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1)]
            runs = zip(firsts, [*firsts[1:], len(indices)], strict=True)
            return [_Part(source.moved(channels=indices[first]), first, end - first) for first, end in runs]
        case SpaceToDepth(block=block):
            places = enumerate(np.ndindex(block))
            return [_Part(source.moved(column), i * channels, channels, row) for i, (row, column) in places]
    return [_Part(source, 0, site.node.channels)]
