"""Which worker gets which regions. None is listed before a worker is ready for it."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from tiler.decoding import Blocks
from tiler.geometry import Box, round_up
from tiler.io.protocols import Plane
from tiler.planner import PassPlan

_HALOS_PER_STRETCH = 16  # in whole blocks, so that the two which its neighbours decode too add an eighth at most
_LONGEST_STRETCH = 4096  # regions: the journal lists each one that is finished out of order


class Item(NamedTuple):
    plane_number: int
    plane: Plane
    number: int  # within the plane
    box: Box


class Backlog:
    """Neighbours share blocks, so a worker is set a whole stretch of regions, and takes it a task at a time."""

    def __init__(self, items: Iterator[Item], count: int, plan: PassPlan, blocks: Blocks | None) -> None:
        """`blocks` are those that the pass decodes."""
        self._items, self._count, self.left = items, count, count
        self._stretches: dict[str, deque[Item]] = defaultdict(deque)
        self._threads, self._per_row, self._stretch = plan.threads, 1, 1
        if blocks:
            rows = _HALOS_PER_STRETCH * round_up(max(plan.halo[0], 1), blocks.size[0])
            self._per_row = len(plan.tiling.swaths()[0])
            self._stretch = min(self._per_row * math.ceil(rows / plan.tiling.region[0]), _LONGEST_STRETCH)

    def take(self, worker: str, most: int, workers: Collection[str]) -> list[Item]:
        """Of one plane. Tasks shrink towards the end, so that all workers finish together."""
        most = round_up(min(most, math.ceil(self.left / (2 * len(workers)))), self._threads)
        if not self._stretches[worker]:
            self._stretches[worker] = self._next_stretch(most, workers)
        own, taken = self._stretches[worker], list[Item]()
        while own and len(taken) < most and (not taken or own[0].plane == taken[0].plane):
            taken.append(own.popleft())
        self.left -= len(taken)
        return taken

    def ahead_of(self, worker: str) -> Collection[Item]:
        return self._stretches[worker]

    def _next_stretch(self, least: int, workers: Collection[str]) -> deque[Item]:
        """What a lost worker left, or else a new one, or else half of the longest."""
        if lost := [worker for worker, items in self._stretches.items() if items and worker not in workers]:
            return self._stretches.pop(lost[0])
        share = math.ceil(self._count / len(workers))
        length = min(self._stretch, round_up(share, self._per_row) if share > self._per_row else share)
        if new := deque(islice(self._items, max(length, least))):
            return new
        longest = max(self._stretches.values(), key=len)
        return deque(reversed([longest.pop() for _ in range(math.ceil(len(longest) / 2))]))
