"""Chooses each pass's cores and threads: the fastest that fit in memory."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from tiler.arguments import describe_bytes
from tiler.decoding import Blocks, largest_cache
from tiler.errors import BudgetError
from tiler.geometry import AXES, Size, describe_pair, round_up
from tiler.io.chunking import efficient_columns
from tiler.machine import available_bytes
from tiler.models.executor import Executor, Pass, work_of
from tiler.options import Settings
from tiler.outputs import Outputs
from tiler.projection import Inputs, Projection, region_bytes
from tiler.tiling import Grid, Scope, Tiling, checked_core, even_core, second_core

_MAX_REGION_FOR_BLOCKS = 2048
_MAX_GATHERED_BYTES = 8 << 20
_REGIONS_PER_THREAD, _LONG_REGIONS_PER_THREAD = 4, 16
_LONGER_WRITES = (64, 32, 16, 8, 4, 2)
_MAX_GATHERED_OVER_BLOCKS = 1024
_SHORTEST_SIDE, _SHORTEST_SMALL_SIDE = 12, 64
_SMALL_WORKER_BYTES = 1 << 20
_SHORT_CORE_ROWS = 256
_HALOS_PER_SHORT_CORE = 16
_BATCHES_PER_REGION = 4  # so that the copies of one can overlap with the compute of another
_CORES_PER_SHARE, _FIXED_PIXELS = 4, 8192  # a core costs as much as that many more pixels, at most
_COPYING_COST = 1.5
_MEASURING_ERROR = 0.15


@dataclass(frozen=True)
class PassPlan:
    sweep: Pass
    tiling: Tiling
    threads: int
    halo: Size  # what it reads of the image past a typical core
    gathers: bool  # whether the cores of a region are written together
    divides_cores: bool  # whether a core may be cut further, around what a mask excludes
    cache_bytes: int
    validity_cache_bytes: int
    workers_bytes: int
    projected_bytes: int
    is_narrowed: bool = False  # to fit the budget


class Schedule(NamedTuple):
    passes: list[PassPlan]
    copiers: int  # threads that first copy the source to scratch, or 0 if it is read where it is
    projected_bytes: int
    keeps_workers: bool  # whether the budget has room for the workers' memory to stay from pass to pass


class Planner:
    def __init__(
        self,
        executor: Executor,
        inputs: Inputs,
        outputs: Outputs,
        scopes: tuple[Scope, Scope],
        settings: Settings,
        resumed: Grid | None,
    ) -> None:
        """`scopes` are those of the last pass, which keeps the regions of `resumed`."""
        self._executor, self._inputs, self._outputs = executor, inputs, outputs
        self._scopes, self._settings, self._resumed = scopes, settings, resumed
        self._budget = available_bytes() // 2 if settings.memory is None else settings.memory
        self._projection = Projection(executor, inputs, outputs.planned)

    def plan(self) -> Schedule:
        blocks = self._inputs.blocks
        ways = [self._scheduled(blocks)]
        readers = [plan for plan in ways[0].passes if plan.cache_bytes]
        is_wasteful = len(readers) > 1 or any(plan.cache_bytes > largest_cache(plan.halo) for plan in readers)
        is_tight = ways[0].projected_bytes > self._budget
        if blocks and (is_tight or ((is_wasteful or _is_cramped(ways[0])) and self._has_room_to_copy(blocks))):
            ways.insert(0, self._copying(blocks))
        if fitting := [way for way in ways if way.projected_bytes <= self._budget]:
            return fitting[0] if is_wasteful else min(fitting, key=_duration)
        raise BudgetError(self._shortage(min(way.projected_bytes for way in ways)))

    def _has_room_to_copy(self, blocks: Blocks) -> bool:
        free = shutil.disk_usage(self._outputs.scratch_folder or tempfile.gettempdir()).free
        return math.prod(scope.cover.size for scope in self._scopes) * blocks.pixel_bytes < free // 2

    def _copying(self, blocks: Blocks) -> Schedule:
        raw, held, copier = self._scheduled(None), self._projection.held_bytes, self._projection.of_reader(blocks)
        copiers = min(max((self._budget - held) // copier, 1), self._settings.threads)
        return raw._replace(copiers=copiers, projected_bytes=max(raw.projected_bytes, held + copiers * copier))

    def _scheduled(self, blocks: Blocks | None) -> Schedule:
        plans = [self._fastest_that_fits(sweep, blocks) for sweep in self._executor.passes]
        kept = accumulate((plan.workers_bytes for plan in plans), max)
        keeping = max(plan.projected_bytes - plan.workers_bytes + most for plan, most in zip(plans, kept, strict=True))
        keeps = keeping <= self._budget
        return Schedule(plans, 0, keeping if keeps else max(plan.projected_bytes for plan in plans), keeps)

    def _shortage(self, needed: int) -> str:
        settings, raster = self._settings, self._inputs.raster
        limit = "half of the available memory" if settings.memory is None else "memory="
        advice = f", or a smaller core than {describe_pair(settings.core)}" if settings.core else ""
        if raster.resident_bytes > needed // 2:
            advice = (
                f", or convert {raster.path or 'the input'}, which can only be loaded whole, to .npy, .tif or .zarr"
            )
        elif (blocks := self._inputs.blocks) and self._projection.of_reader(blocks) > needed // 2:
            advice = f", or store {raster.path or 'the input'} in smaller blocks than {describe_pair(blocks.size)}"
        # What is measured of a model differs a little from one plan to the next.
        enough = needed * (1 + _MEASURING_ERROR * bool(self._executor.trial_bytes(None)))
        return (
            f"This run needs {describe_bytes(needed)}, but {limit} allows {self._budget / 2**20:,.1f} MiB. "
            f'Pass memory="{math.ceil(enough / 2**20)}MiB" or more{advice}.'
        )

    def _fastest_that_fits(self, sweep: Pass, blocks: Blocks | None) -> PassPlan:
        """Or, if none does, the smallest. Fewer threads leave room for larger cores, which repeat less work."""
        is_last = sweep is self._executor.passes[-1]
        scopes = self._scopes if is_last else (Scope.whole(sweep.extent[0]), Scope.whole(sweep.extent[1]))
        inputs = self._inputs._replace(blocks=blocks, has_gaps=self._inputs.has_gaps and is_last)
        outputs, resumed = (self._outputs, self._resumed) if is_last else (None, None)
        costing = _Costing(sweep, scopes, inputs, outputs, self._projection, self._settings, resumed)
        plans, threads = [], self._settings.threads
        while threads:
            plans.append(plan := costing.narrowed(threads, self._budget))
            if plan.projected_bytes <= self._budget and not plan.is_narrowed:
                break
            threads = (plan.threads if plan.projected_bytes <= self._budget else threads) * 3 // 4
        if fitting := [plan for plan in plans if plan.projected_bytes <= self._budget]:
            return min(fitting, key=_pass_duration)
        return min(plans, key=attrgetter("projected_bytes"))


def _pass_duration(plan: PassPlan) -> float:
    """In units of its work. Each core also costs a little whatever its size."""
    typical, size = second_core(plan.sweep, plan.tiling.core), plan.tiling.size
    count = math.prod(math.ceil(size[axis] / plan.tiling.core[axis]) for axis in AXES)
    fixed = min(plan.sweep.smallest_share / _CORES_PER_SHARE, _FIXED_PIXELS)
    return count * work_of(plan.sweep, typical) * (1 + fixed / typical.area) / plan.threads


def _duration(schedule: Schedule) -> float:
    return sum(map(_pass_duration, schedule.passes)) * (_COPYING_COST if schedule.copiers else 1)


def _is_cramped(schedule: Schedule) -> bool:
    return any(plan.is_narrowed for plan in schedule.passes)


class _Costing:
    """The ways to cut one pass."""

    def __init__(
        self,
        sweep: Pass,
        scopes: tuple[Scope, Scope],
        inputs: Inputs,
        outputs: Outputs | None,
        projection: Projection,
        settings: Settings,
        resumed: Grid | None,
    ) -> None:
        self._resumed, self._is_checked, self._workers = resumed, settings.check, settings.workers
        self._has_budget = settings.memory is not None
        self._sweep, self._scopes, self._inputs, self._projection = sweep, scopes, inputs, projection
        self._size = scopes[0].size, scopes[1].size
        self._outputs = outputs.planned if outputs else []
        self._grid = outputs.grid(sweep.alignment) if outputs else sweep.alignment
        self._core = settings.core and checked_core(sweep, settings.core, inputs.raster.source.shape[:2])
        typical = second_core(sweep, self._core or (sweep.alignment[0] * 64, sweep.alignment[1] * 64))
        reads = [sweep.reads(axis, typical[axis]) for axis in AXES]
        rows, columns = (
            max(typical[a].start - reads[a][0].start, reads[a][-1].stop - typical[a].stop, 0) if reads[a] else 0
            for a in AXES
        )
        self._halo = rows, columns
        self._blocks = inputs.blocks if reads[0] or inputs.has_gaps else None
        self._validity_blocks = Blocks.of(inputs.raster.validity)
        self._worker_bytes: dict[Size, int] = {}

    def narrowed(self, threads: int, budget: int) -> PassPlan:
        """The first that fits, or else the smallest. The order is the same for any budget, so that one then fits."""
        plans: list[PassPlan] = []
        for plan in self._ever_smaller(threads):
            if plan.projected_bytes <= budget:
                return replace(plan, is_narrowed=bool(plans))
            plans.append(plan)
        return min(plans, key=attrgetter("projected_bytes"))

    def _ever_smaller(self, threads: int) -> Iterator[PassPlan]:
        if self._core:
            yield self._costed(self._core, threads)
            return
        if self._resumed:
            yield self._costed(self._resumed.core, threads)
        grid = self._grid_with_blocks()

        def within(limit: Size) -> PassPlan:
            return self._costed(even_core(self._sweep, self._size, limit, grid, threads * self._workers), threads)

        limit = self._largest_core(grid)
        yield (plan := within(limit))
        while axes := [axis for axis in AXES if limit[axis] * 2 // 3 >= self._shortest_side(axis, plan)]:
            smaller = (limit[0] * 2 // 3, limit[1]), (limit[0], limit[1] * 2 // 3)
            plans = {smaller[axis]: within(smaller[axis]) for axis in axes}
            yield from sorted(plans.values(), key=_pass_duration)
            limit = min(plans, key=lambda one: plans[one].projected_bytes * _pass_duration(plans[one]))
            plan = plans[limit]

    def _shortest_side(self, axis: int, plan: PassPlan) -> int:
        """A core that is shorter than its halo, or small already, would save little and cost many times the work."""
        is_small = plan.workers_bytes <= max(plan.threads * _SMALL_WORKER_BYTES, plan.projected_bytes // 4)
        return max(_SHORTEST_SMALL_SIDE if is_small else _SHORTEST_SIDE, self._halo[axis])

    def _grid_with_blocks(self) -> Size:
        """Rows that end on blocks would reach, with a halo, into three rows of them. Shorter ones reach into two."""
        rows, columns = self._blocks.size if self._blocks else (1, 1)
        sides = math.lcm(self._grid[0], 1 if self._halo[0] else rows), math.lcm(self._grid[1], columns)
        rows, columns = (sides[a] if sides[a] <= _MAX_REGION_FOR_BLOCKS else self._grid[a] for a in AXES)
        return rows, columns

    def _largest_core(self, grid: Size) -> Size:
        """Regions are short where something is held for the whole of one: decoded blocks, or what is kept."""
        rows, columns = self._sweep.preferred_core
        halo = max([self._halo[0], *(output.product.head.geometry.rows.halo for output in self._outputs)])
        wide = min(getattr(self._inputs.raster.source, "efficient_columns", 1), self._size[1])
        if wide > columns:
            rows, columns = min(max(rows * columns // wide, _HALOS_PER_SHORT_CORE * halo, 1), rows), wide
        if self._blocks or self._inputs.has_gaps:
            rows = min(rows, round_up(max(_SHORT_CORE_ROWS, _HALOS_PER_SHORT_CORE * halo), grid[0]))
        return min(rows, self._size[0]), min(columns, self._size[1])

    def _costed(self, core: Size, threads: int) -> PassPlan:
        tiling, gathers = self._tiling(core, threads)
        if self._resumed and tiling.grid != self._resumed:
            _, region, swath = self._resumed
            core = min(core[0], region[0]), min(core[1], region[1])
            tiling, gathers = Tiling(self._scopes, core, region, swath), False
        threads = min(threads, tiling.region_count)
        caches = [
            blocks.cache_bytes(tiling, self._halo, threads) if blocks else 0
            for blocks in (self._blocks, self._validity_blocks)
        ]
        if core not in self._worker_bytes:
            self._worker_bytes[core] = self._sweep.worker_bytes(second_core(self._sweep, core))
        projection, workers = self._projection, threads * self._worker_bytes[core]
        running = (
            workers
            + threads * projection.of_thread(self._sweep, tiling, self._outputs, gathers)
            + projection.of_readers(self._blocks, threads)
            + sum(caches)
        )
        projected = projection.held_bytes + max(running, projection.of_check(core, self._is_checked))
        return PassPlan(
            self._sweep, tiling, threads, self._halo, gathers, not self._core, caches[0], caches[1], workers, projected
        )

    def _tiling(self, core: Size, threads: int) -> tuple[Tiling, bool]:
        """Without a halo, a region of whole blocks shares none. Small cores go side by side, for fewer writes."""
        blocks, batch = self._blocks, self._sweep.batch
        rows, columns = blocks.size if blocks and not any(self._halo) else (1, 1)
        rows, columns = min(rows, _MAX_REGION_FOR_BLOCKS), min(columns, _MAX_REGION_FOR_BLOCKS)
        columns = max(columns, core[1] * batch * (_BATCHES_PER_REGION if batch > 1 else 1))
        widths = (
            efficient_columns(sink, product.spec) * product.head.geometry.stride[1] for product, sink in self._outputs
        )
        efficient = math.ceil(max(widths, default=0))
        if blocks:  # the cache holds what lies under every region that has been begun
            efficient = min(efficient, max(blocks.size[1], _MAX_GATHERED_OVER_BLOCKS))
        wide = self._gathering(core, (rows, columns), efficient, threads)
        tiling, gathers = wide or Tiling.of(self._scopes, core, self._grid, (rows, columns)), bool(wide)
        return blocks.in_swaths(tiling, self._halo) if blocks else tiling, gathers

    def _gathering(self, core: Size, least: Size, efficient: int, threads: int) -> Tiling | None:
        """Regions that are written at once. The page cache takes whole rows of a file at a fifth of the cost of
        pieces, so they grow past what is `efficient` while many are left to share out and to resume from."""
        workers, is_raw = threads * self._workers, all(sink.chunks == (1, 1) for _, sink in self._outputs)
        ways = [(efficient, _REGIONS_PER_THREAD * workers if workers > 1 else 1)]  # columns, and the fewest regions
        if is_raw and efficient > 1 and not self._blocks and not self._has_budget:
            ways[:0] = [(efficient * factor, _LONG_REGIONS_PER_THREAD * workers) for factor in _LONGER_WRITES]
        for columns, fewest in ways:
            if core[1] < min(columns, self._size[1]):
                wide = Tiling.of(self._scopes, core, self._grid, (least[0], max(least[1], columns)))
                if wide.region_count >= fewest and region_bytes(wide, self._outputs) <= _MAX_GATHERED_BYTES:
                    return wide
        return None
