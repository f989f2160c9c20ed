"""Chooses each pass's cores and threads: the fastest that fit in memory."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from tiler.arguments import describe_bytes
from tiler.decoding import Blocks, largest_cache
from tiler.errors import BudgetError
from tiler.geometry import AXES, Size, describe_pair, round_up
from tiler.io.chunking import buffer_bytes, efficient_columns
from tiler.io.raster import Raster
from tiler.machine import available_bytes
from tiler.models.executor import Executor, Pass
from tiler.options import Settings
from tiler.outputs import Outputs
from tiler.tiling import Grid, Scope, Tiling, checked_core, even_core, second_core

_THREAD_BYTES = 4 << 20  # its stack, its programs, and a reader's scratch
_MAX_REGION_FOR_BLOCKS = 2048
_MAX_GATHERED_BYTES = 8 << 20
_SMALLEST_CORE = 16
_SHORT_CORE_ROWS = 256
_HALOS_PER_SHORT_CORE = 16
_BATCHES_PER_REGION = 4  # so that the copies of one can overlap with the compute of another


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
    projected_bytes: int


class Inputs(NamedTuple):
    raster: Raster
    blocks: Blocks | None
    has_gaps: bool  # whether any output may be missing or masked
    held_bytes: int  # by the mask
    thread_bytes: int  # for preprocessing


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
        self._resumed = resumed
        self._executor, self._inputs, self._outputs, self._scopes, self._settings = (
            executor,
            inputs,
            outputs,
            scopes,
            settings,
        )
        self._budget = available_bytes() // 2 if settings.memory is None else settings.memory
        held = (inputs.raster.resident_bytes, *(output.sink.resident_bytes for output in outputs.planned))
        self._held_bytes = executor.weight_bytes + inputs.held_bytes + sum(held)

    def plan(self) -> tuple[list[PassPlan], int]:
        """Also how many threads are to copy the source to scratch first, which is 0 if it is read where it is."""
        blocks = self._inputs.blocks
        plans = [self._fastest_that_fits(sweep, blocks) for sweep in self._executor.passes]
        needed = max(plan.projected_bytes for plan in plans)
        readers = [plan for plan in plans if plan.cache_bytes]
        is_wasteful = len(readers) > 1 or any(plan.cache_bytes > largest_cache(plan.halo) for plan in readers)
        if blocks and (is_wasteful or needed > self._budget):
            raw = [self._fastest_that_fits(sweep, None) for sweep in self._executor.passes]
            copier = blocks.decoding_bytes + self._inputs.raster.bytes_per_reader
            copiers = min(max((self._budget - self._held_bytes) // copier, 1), self._settings.threads)
            copying = self._held_bytes + copiers * copier
            raw = [replace(plan, projected_bytes=max(plan.projected_bytes, copying)) for plan in raw]
            if max(plan.projected_bytes for plan in raw) <= self._budget:
                return raw, copiers
            needed = min(needed, max(plan.projected_bytes for plan in raw))
        if needed > self._budget:
            raise BudgetError(self._shortage(needed))
        return plans, 0

    def _shortage(self, needed: int) -> str:
        settings, raster = self._settings, self._inputs.raster
        limit = "half of the available memory" if settings.memory is None else "memory="
        advice = f", or a smaller core than {describe_pair(settings.core)}" if settings.core else ""
        if raster.resident_bytes > needed // 2:
            advice = (
                f", or convert {raster.path or 'the input'}, which can only be loaded whole, to .npy, .tif or .zarr"
            )
        return (
            f"This run needs {describe_bytes(needed)}, but {limit} allows {self._budget / 2**20:,.1f} MiB. "
            f'Pass memory="{math.ceil(needed / 2**20)}MiB" or more{advice}.'
        )

    def _fastest_that_fits(self, sweep: Pass, blocks: Blocks | None) -> PassPlan:
        """Or, if none does, the smallest. Narrower cores come before fewer threads."""
        is_last = sweep is self._executor.passes[-1]
        scopes = self._scopes if is_last else (Scope.whole(sweep.extent[0]), Scope.whole(sweep.extent[1]))
        inputs = self._inputs._replace(blocks=blocks, has_gaps=self._inputs.has_gaps and is_last)
        costing = _Costing(
            sweep,
            scopes,
            inputs,
            self._outputs if is_last else None,
            self._held_bytes,
            self._settings.core,
            self._resumed if is_last else None,
        )
        threads = self._settings.threads
        while True:
            plan = costing.narrowed(threads, self._budget)
            if plan.projected_bytes <= self._budget or plan.threads == 1:
                return plan
            threads = plan.threads // 2


class _Costing:
    """The ways to cut one pass."""

    def __init__(
        self,
        sweep: Pass,
        scopes: tuple[Scope, Scope],
        inputs: Inputs,
        outputs: Outputs | None,
        held_bytes: int,
        core: Size | None,
        resumed: Grid | None,
    ) -> None:
        self._resumed = resumed
        self._sweep, self._scopes, self._inputs, self._held_bytes = sweep, scopes, inputs, held_bytes
        self._size = scopes[0].size, scopes[1].size
        self._outputs = outputs.planned if outputs else []
        self._grid = outputs.grid(sweep.alignment) if outputs else sweep.alignment
        self._core = core and checked_core(sweep, core, inputs.raster.source.shape[:2])
        typical = second_core(sweep, self._core or (sweep.alignment[0] * 64, sweep.alignment[1] * 64))
        reads = [sweep.reads(axis, typical[axis]) for axis in AXES]
        rows, columns = (
            max(typical[a].start - reads[a][0].start, reads[a][-1].stop - typical[a].stop, 0) if reads[a] else 0
            for a in AXES
        )
        self._halo = rows, columns
        self._blocks = inputs.blocks if reads[0] or inputs.has_gaps else None
        self._validity_blocks = Blocks.of(inputs.raster.validity)

    def narrowed(self, threads: int, budget: int) -> PassPlan:
        if self._core:
            return self._costed(self._core, threads)
        if self._resumed and (same := self._costed(self._resumed.core, threads)).projected_bytes <= budget:
            return same
        grid = self._grid_with_blocks()

        def within(limit: Size) -> PassPlan:
            return self._costed(even_core(self._sweep, self._size, limit, grid, threads), threads)

        limit = self._largest_core(grid)
        plan = within(limit)
        while plan.projected_bytes > budget and max(limit) > _SMALLEST_CORE:
            smaller = [(limit[0], limit[1] * 2 // 3), (limit[0] * 2 // 3, limit[1])]
            plans = {one: within(one) for one, side in zip(smaller, limit[::-1], strict=True) if side > _SMALLEST_CORE}
            limit, plan = min(plans.items(), key=lambda item: item[1].projected_bytes)
        return plan

    def _grid_with_blocks(self) -> Size:
        sides = [math.lcm(self._grid[a], self._blocks.size[a] if self._blocks else 1) for a in AXES]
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
        reader = self._inputs.raster.bytes_per_reader + (self._blocks.decoding_bytes if self._blocks else 0)
        readers = threads + bool(self._blocks)  # one reads ahead
        worker = (
            _THREAD_BYTES
            + self._inputs.thread_bytes
            + self._sweep.worker_bytes(second_core(self._sweep, core))
            + self._writer_bytes(tiling, gathers)
        )
        projected = self._held_bytes + sum(caches) + readers * reader + threads * worker
        return PassPlan(
            self._sweep, tiling, threads, self._halo, gathers, not self._core, caches[0], caches[1], projected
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
        wide = Tiling.of(self._scopes, core, self._grid, (rows, max(columns, efficient)))
        is_shared_out = threads == 1 or wide.region_count >= 4 * threads
        gathers = (
            is_shared_out
            and self._region_bytes(wide) <= _MAX_GATHERED_BYTES
            and core[1] < min(efficient, self._size[1])
        )
        tiling = wide if gathers else Tiling.of(self._scopes, core, self._grid, (rows, columns))
        return blocks.in_swaths(tiling, self._halo) if blocks else tiling, gathers

    def _region_bytes(self, tiling: Tiling) -> int:
        """Of its outputs, and of a flag for each."""
        area = math.prod(tiling.region_shape)
        return sum(
            area * (o.product.spec.pixel_bytes + 1) // math.prod(o.product.head.geometry.stride) for o in self._outputs
        )

    def _writer_bytes(self, tiling: Tiling, gathers: bool) -> int:
        """Around skipped parts, boxes come in any order, so that a whole region may wait for its last."""
        total = self._region_bytes(tiling) if gathers or self._inputs.has_gaps else 0
        rows = min(self._sweep.write_rows(tiling.core), tiling.size[0])
        for product, sink in self._outputs:
            down, across = product.head.geometry.stride
            total += buffer_bytes(
                sink, product.spec, math.ceil(tiling.region_shape[1] / across), math.ceil(rows / down)
            )
        return total
