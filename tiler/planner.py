"""Chooses each pass's cores and threads: the fastest that fit in memory."""

import math
from dataclasses import dataclass

from tiler.arguments import describe_bytes
from tiler.errors import BudgetError
from tiler.geometry import AXES, Size, describe_pair
from tiler.io.blocks import cache_bytes
from tiler.io.chunking import buffer_bytes
from tiler.io.protocols import Source
from tiler.machine import available_bytes
from tiler.models.executor import Executor, Pass
from tiler.options import Settings
from tiler.outputs import Outputs
from tiler.tiling import Tiling, checked_core, even_core, second_core

_THREAD_BYTES = 4 << 20  # its stack, its programs, and a reader's scratch
_MAX_REGION_FOR_BLOCKS = 2048
_MAX_GATHERED_BYTES = 8 << 20
_SMALLEST_CORE = 16
_BATCHES_PER_REGION = 4  # so that the copies of one can overlap with the compute of another


@dataclass(frozen=True)
class PassPlan:
    sweep: Pass
    tiling: Tiling
    threads: int
    gathers: bool  # whether the cores of a region are written together
    cache_bytes: int
    projected_bytes: int


class Planner:
    def __init__(self, executor: Executor, source: Source, outputs: Outputs, settings: Settings) -> None:
        self._executor, self._source, self._outputs, self._settings = executor, source, outputs, settings
        self._budget = available_bytes() // 2 if settings.memory is None else settings.memory

    def plan(self) -> list[PassPlan]:
        plans = [self._fastest_that_fits(sweep) for sweep in self._executor.passes]
        needed = max(plan.projected_bytes for plan in plans)
        if needed > self._budget:
            limit = "half of the available memory" if self._settings.memory is None else "memory="
            smaller = f", or a smaller core than {describe_pair(self._settings.core)}" if self._settings.core else ""
            raise BudgetError(
                f"This run needs {describe_bytes(needed)}, but {limit} allows {self._budget / 2**20:,.1f} MiB. "
                f'Pass memory="{math.ceil(needed / 2**20)}MiB" or more{smaller}.'
            )
        return plans

    def _fastest_that_fits(self, sweep: Pass) -> PassPlan:
        """Or, if none does, the smallest. Narrower cores come before fewer threads."""
        threads = self._settings.threads
        while True:
            plan = self._narrowed(sweep, threads)
            if plan.projected_bytes <= self._budget or plan.threads == 1:
                return plan
            threads = plan.threads // 2

    def _narrowed(self, sweep: Pass, threads: int) -> PassPlan:
        if self._settings.core:
            return self._costed(sweep, checked_core(sweep, self._settings.core, self._source.shape[:2]), threads)

        def within(limit: Size) -> PassPlan:
            return self._costed(sweep, even_core(sweep, limit, self._grid(sweep), threads), threads)

        rows, columns = (min(sweep.preferred_core[axis], sweep.extent[axis]) for axis in AXES)
        plan = within((rows, columns))
        while plan.projected_bytes > self._budget and max(rows, columns) > _SMALLEST_CORE:
            limits = [(rows, columns * 2 // 3)] * (columns > _SMALLEST_CORE) + [(rows * 2 // 3, columns)] * (
                rows > _SMALLEST_CORE
            )
            plans = {limit: within(limit) for limit in limits}
            (rows, columns), plan = min(plans.items(), key=lambda item: item[1].projected_bytes)
        return plan

    def _is_last(self, sweep: Pass) -> bool:
        return sweep is self._executor.passes[-1]

    def _grid(self, sweep: Pass) -> Size:
        return self._outputs.grid(sweep.alignment) if self._is_last(sweep) else sweep.alignment

    def _costed(self, sweep: Pass, core: Size, threads: int) -> PassPlan:
        # A region that spans the source's blocks decodes each of them once.
        rows, columns = (min(side, _MAX_REGION_FOR_BLOCKS) for side in self._source.blocks or (1, 1))
        least = rows, max(columns, core[1] * sweep.batch * (_BATCHES_PER_REGION if sweep.batch > 1 else 1))
        wide = Tiling.of(sweep.extent, core, self._grid(sweep), (rows, max(least[1], self._efficient_columns())))
        gathered = self._region_bytes(wide)
        is_small = gathered <= _MAX_GATHERED_BYTES and (threads == 1 or wide.region_count >= 4 * threads)
        gathers = self._is_last(sweep) and is_small and core[1] < min(self._efficient_columns(), sweep.extent[1])
        tiling = wide if gathers else Tiling.of(sweep.extent, core, self._grid(sweep), least)
        threads = min(threads, tiling.region_count)
        width = min(tiling.region[1], sweep.extent[1])
        typical = second_core(sweep, core)
        heights, widths = ([span.size for span in sweep.reads(axis, typical[axis])] for axis in AXES)
        cache = (
            cache_bytes(self._source, (max(heights), width + sum(widths) - typical.columns.size), threads)
            if heights
            else 0
        )
        per_thread = (
            _THREAD_BYTES + sweep.worker_bytes(typical) + self._writer_bytes(sweep, core, width) + gathers * gathered
        )
        return PassPlan(
            sweep, tiling, threads, gathers, cache, self._executor.weight_bytes + cache + threads * per_thread
        )

    def _efficient_columns(self) -> int:
        return max(
            math.ceil(o.sink.efficient_columns * o.product.head.geometry.stride[1]) for o in self._outputs.planned
        )

    def _region_bytes(self, tiling: Tiling) -> int:
        area = math.prod(map(min, tiling.region, tiling.extent))
        return sum(
            area * o.spec.pixel_bytes // math.prod(o.product.head.geometry.stride) for o in self._outputs.planned
        )

    def _writer_bytes(self, sweep: Pass, core: Size, width: int) -> int:
        total = 0
        for output in self._outputs.planned if self._is_last(sweep) else []:
            down, across = output.product.head.geometry.stride
            rows = min(sweep.write_rows(core), sweep.extent[0])
            total += buffer_bytes(output.sink, output.spec, math.ceil(width / across), math.ceil(rows / down))
        return total
