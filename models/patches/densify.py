"""Rewrites the graph of one patch as a graph of the whole image, in which overlapping patches share their work.

Every tensor of a patch is a lattice of image positions. The dense tensor holds that lattice for all patches at once,
on the coarsest grid that has all of their positions. So strides become dilation, as far as the step does not take them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tiler.errors import UnsupportedError
from tiler.geometry import AXES, Size
from tiler.models.epilogue import Epilogue
from tiler.models.formula import IMAGE_SIZE
from tiler.models.graph import Graph, Node
from tiler.models.operations import (
    AcrossChannels,
    Concat,
    Conv,
    Operation,
    Pad,
    Pointwise,
    Pool,
    SelectChannels,
    Statistic,
    Taps,
)
from tiler.models.patches.grid import PatchGrid
from tiler.models.specialise import SizedGraph

_POOLS = ("mean", "max", "sum")
MOST_EXTRA_WORK = 1.5  # the native executor makes up for this much


class _Lattice(NamedTuple):
    """A patch's tensor along one axis."""

    length: int
    spacing: int  # in image pixels, and 0 if there is only one element

    def grid(self, step: int) -> int:
        return math.gcd(step, self.spacing)


def densify(graph: Graph, patches: PatchGrid) -> Graph:
    """UnsupportedError says why that would not be exact, or would not pay."""
    dense = _Densifying(SizedGraph(graph, patches.patch), patches)
    nodes = [made for node in dense.sized.nodes.values() for made in dense.nodes_for(node)]
    if dense.dense_work > MOST_EXTRA_WORK * dense.patch_work:
        raise UnsupportedError(f"Patches that far apart share too little work, with {patches}.")
    return Graph(tuple(nodes), graph.outputs)


class _Densifying:
    def __init__(self, sized: SizedGraph, patches: PatchGrid) -> None:
        self.sized, self._patches = sized, patches
        self._lattices: dict[str, tuple[_Lattice, ...]] = {}  # of what depends on the patch
        self.dense_work = self.patch_work = 0.0  # for each output

    def nodes_for(self, node: Node) -> Iterator[Node]:
        operation, sources = node.operation, {self._lattices[name] for name in node.operands if name in self._lattices}
        if node is self.sized.image:
            yield from self._padded_image(node)
        elif not sources:
            yield node
        elif len(sources) > 1:
            raise UnsupportedError(f"{node.label} combines a patch's pixels with what is pooled from that patch.")
        elif isinstance(operation, Pointwise | Concat | SelectChannels | AcrossChannels):
            yield self._placed(node, sources.pop())
        elif isinstance(operation, Statistic) and operation.kind in _POOLS and operation.group_size == 1:
            yield from self._whole_pool(node, operation.kind, sources.pop())
        else:
            yield self._sliding(node, sources.pop(), self.sized.sizes[node.name])

    def _padded_image(self, image: Node) -> Iterator[Node]:
        patch, step = self._patches
        lattices = tuple(_Lattice(count, int(count > 1)) for count in patch)
        if patch == step == (1, 1):
            yield self._placed(image, lattices)
            return
        rows, columns = (lattices[axis].grid(step[axis]) for axis in AXES)
        pad = Pad((self._patches.before(0), self._patches.before(1)), strides=(rows, columns))
        yield replace(image, name="image", size=IMAGE_SIZE)
        yield self._placed(replace(image, operation=pad, inputs=("image",)), lattices)

    def _whole_pool(self, node: Node, kind: str, source: tuple[_Lattice, ...]) -> Iterator[Node]:
        """Down and then across, which takes the sum of the sides and not their product."""
        rows, columns = (lattice.length for lattice in source)
        if rows == columns == 1:
            yield self._placed(replace(node, operation=Pointwise()), source)
            return
        down, across = (
            Pool("max" if kind == "max" else "mean", taps) for taps in ((Taps(rows), Taps()), (Taps(), Taps(columns)))
        )
        first = self._sliding(replace(node, name=f"{node.name}/down", operation=down), source, (1, columns))
        epilogue = Epilogue(gain=float(rows * columns) if kind == "sum" else 1.0)
        second = replace(node, operation=across, inputs=(first.name,), epilogue=epilogue)
        yield from (first, self._sliding(second, self._lattices[first.name], (1, 1)))

    def _sliding(self, node: Node, source: tuple[_Lattice, ...], size: Size) -> Node:
        lattices, dense = [], []
        for taps, given, count, step in zip(_taps_of(node), source, size, self._patches.step, strict=True):
            if taps.pad > 0 or (count - 1) * taps.stride - taps.pad + taps.extent > given.length:
                raise UnsupportedError(f"{node.label} pads each patch, so patches cannot share its result.")
            made, grid = _Lattice(count, given.spacing * taps.stride if count > 1 else 0), given.grid(step)
            spread = given.spacing // grid
            dilation = taps.dilation * spread if taps.count > 1 else 1
            dense.append(Taps(taps.count, made.grid(step) // grid, dilation, taps.pad * spread))
            lattices.append(made)
        operation: Any = node.operation
        rows, columns = dense
        if isinstance(operation, Pad):
            operation = Pad((rows.pad, columns.pad), strides=(rows.stride, columns.stride))
        else:
            operation = replace(operation, taps=(rows, columns))
        return self._placed(replace(node, operation=operation), tuple(lattices))

    def _placed(self, node: Node, lattices: tuple[_Lattice, ...]) -> Node:
        self._lattices[node.name] = lattices
        size, dense_pixels, work = [], 1, _work_per_pixel(node.operation, node.channels)
        for axis, (lattice, step) in enumerate(zip(lattices, self._patches.step, strict=True)):
            grid, patches = lattice.grid(step), self._patches.cells(axis, IMAGE_SIZE[axis])
            size.append((patches - 1) * (step // grid) + ((lattice.length - 1) * lattice.spacing // grid + 1))
            dense_pixels *= step // grid
        self.patch_work += work * math.prod(lattice.length for lattice in lattices)
        self.dense_work += work * dense_pixels
        return replace(node, size=(size[0], size[1]))


def _taps_of(node: Node) -> tuple[Taps, ...]:
    match node.operation:
        case Conv(taps=taps, transposed=False) | Pool(taps=taps):
            return taps
        case Pad(pads=pads, strides=strides):
            return tuple(Taps(1, stride, 1, pad) for pad, stride in zip(pads, strides, strict=True))
    raise UnsupportedError(f"{node.label} works on each patch as a whole.")


def _work_per_pixel(operation: Operation, channels: int) -> float:
    return operation.weights.size if isinstance(operation, Conv) else channels
