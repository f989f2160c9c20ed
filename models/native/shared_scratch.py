"""Tensors that wait between passes where several machines reach them.

Machines cannot share a file: each would write back whole pages, and an object cannot be written in part. So a tensor is
cut into tiles that each lie within one core. A tile is stored whole, and a repeated core stores the same again.
"""

import itertools
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tiler.geometry import AXES, Box, Span
from tiler.models.native.scratch import Scratch, ScratchPlan
from tiler.models.native.stream_pass import StreamPass

_ROW_BYTES = 2 << 20  # of the tiles that lie side by side in a core
_TILES_ACROSS = 4  # a core's neighbours read one of them each, for their halo
_NARROWEST_TILE = 64
_ROWS_HELD = 5  # of tiles, for one tensor: two of them with the neighbours' tiles, and one on its way


class Store(Protocol):
    def get(self, keys: Sequence[str]) -> list[bytes]: ...

    def put(self, objects: Mapping[str, Any]) -> None: ...


def thread_bytes(passes: Sequence[Any]) -> int:
    return _ROWS_HELD * _ROW_BYTES * max(len(one.stage.recalled) + len(one.stage.written) for one in passes)


def dead_after(passes: Sequence[StreamPass], index: int) -> list[str]:
    """The folders of the tensors which that pass is the last to read."""
    last_use = {name: at for at, one in enumerate(passes) for name in one.stage.recalled}
    return [folder for name, (_, folder) in _origins(passes).items() if last_use[name] == index]


def _origins(passes: Sequence[StreamPass]) -> dict[str, tuple[int, str]]:
    """The pass that writes each tensor, and its folder. Its own name is the user's text."""
    written = (enumerate(one.stage.written) for one in passes[:-1])
    return {name: (index, f"{index}-{at}") for index, names in enumerate(written) for at, name in names}


class SharedScratch(Scratch):
    def __init__(
        self, plan: ScratchPlan, passes: Sequence[StreamPass], cores: Callable[[int], list[list[Span]]], store: Store
    ) -> None:
        """`cores` gives those of a pass, along each axis."""
        self._plan, self._passes, self._cores, self._store, self._files = plan, passes, cores, store, []
        self._origins = _origins(passes)
        self._edges: dict[str, list[list[int]]] = {}
        self._unfinished: dict[str, tuple[np.ndarray, int]] = {}  # with how many pixels have yet to arrive
        self._last_read: dict[tuple[int, str], dict[str, bytes]] = {}  # by thread and tensor

    def write(self, name: str, box: Box, pixels: np.ndarray) -> None:
        finished = {}
        for key, tile in self._tiles(name, box).items():
            part = tile.intersect(box)
            if key not in self._unfinished:
                self._unfinished[key] = np.empty((*tile.shape, pixels.shape[2]), "f4"), tile.area
            values, missing = self._unfinished.pop(key)
            values[part.relative_to(tile).slices] = pixels[part.relative_to(box).slices]
            if missing > part.area:
                self._unfinished[key] = values, missing - part.area
            else:
                finished[key] = values.data
        if finished:
            self._store.put(finished)

    def _read_stored(self, name: str, box: Box, pixels: np.ndarray) -> None:
        tiles, reader = self._tiles(name, box), (threading.get_ident(), name)
        held = {key: data for key, data in self._last_read.pop(reader, {}).items() if key in tiles}
        if missing := [key for key in tiles if key not in held]:
            held.update(zip(missing, self._store.get(missing), strict=True))
        self._last_read[reader] = held  # the next rows mostly lie in the same tiles
        for key, tile in tiles.items():
            part, values = tile.intersect(box), np.frombuffer(held[key], "f4").reshape(*tile.shape, pixels.shape[2])
            pixels[part.relative_to(box).slices] = values[part.relative_to(tile).slices]

    def _tiles(self, name: str, box: Box) -> dict[str, Box]:
        spans = []
        for edges, span in zip(self._edges_of(name), box, strict=True):
            touched = edges[bisect_right(edges, span.start) - 1 : bisect_left(edges, span.stop) + 1]
            spans.append(list(itertools.starmap(Span, itertools.pairwise(touched))))
        folder = self._origins[name][1]
        return {
            f"{folder}/{columns.start}/{rows.start}": Box(rows, columns) for rows, columns in itertools.product(*spans)
        }

    def _edges_of(self, name: str) -> list[list[int]]:
        if name not in self._edges:
            index = self._origins[name][0]
            cores = self._cores(index)
            owned = [[self._passes[index].wanted(axis, core)[name] for core in cores[axis]] for axis in AXES]
            widest = max(span.size for span in owned[1])
            rows = max(_ROW_BYTES // (4 * widest * self._plan.graph.nodes[name].channels), 1)
            steps = rows, max(-(-widest // _TILES_ACROSS), _NARROWEST_TILE)
            self._edges[name] = [
                [*(edge for span in owned[axis] for edge in range(*span, steps[axis])), owned[axis][-1].stop]
                for axis in AXES
            ]
        return self._edges[name]
