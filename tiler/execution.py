"""Carries a plan out: plane by plane and pass by pass, leaving out what an earlier run finished."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

import numpy as np

from tiler.checkpoints import Checkpoints
from tiler.decoding import spilled
from tiler.io.blocks import BlockCache
from tiler.io.missing import Feed
from tiler.io.protocols import Plane, ResumableSink, Source
from tiler.io.raster import Raster
from tiler.journal import Done, Journal, Passes
from tiler.machine import release_free_memory
from tiler.models.executor import Session, StagedExecutor, StagedSession
from tiler.outputs import Output
from tiler.planner import PassPlan, Schedule
from tiler.progress import progress_bar
from tiler.runner import Ends, PassRunner
from tiler.stats import Tally
from tiler.tiling import Region
from tiler.work import Work


class Execution:
    def __init__(
        self, work: Work, schedule: Schedule, outputs: list[Output], earlier: Journal, checkpoints: Checkpoints | None
    ) -> None:
        """Without `checkpoints`, the run cannot be resumed."""
        self._work, self._schedule, self._outputs = work, schedule, outputs
        self._earlier, self._checkpoints = earlier, checkpoints
        self._per_plane = schedule.passes[-1].tiling.region_count

    def run(self) -> Tally:
        work, passes = self._work, self._schedule.passes
        planes = [(at, plane) for at, plane in enumerate(np.ndindex(work.planes)) if not self._is_finished(at)]
        pixels = math.prod(work.planes) * sum(math.prod(plan.tiling.size) for plan in passes)
        left = sum(self._pixels_left(number) for number, _ in planes)
        with progress_bar(work.settings.progress, pixels, pixels - left) as advance, work.preprocessing.running():
            return self._run_planes(planes, advance)

    def _run_planes(self, planes: Sequence[tuple[int, Plane]], advance: Callable[[int], None]) -> Tally:
        return Tally.sum(self._run_plane(number, plane, advance) for number, plane in planes)

    def _run_plane(self, number: int, plane: Plane, advance: Callable[[int], None]) -> Tally:
        work, tallies = self._work, []
        with self._feed(work.source.plane(plane)) as (feed, copied), self._session(number) as (session, first):
            for index, plan in enumerate(self._schedule.passes):
                is_last = plan is self._schedule.passes[-1]
                if index < first:
                    advance(math.prod(plan.tiling.size))
                    continue
                if isinstance(session, StagedSession) and not self._schedule.keeps_workers:
                    session.release()
                if index == first or not self._schedule.keeps_workers:
                    release_free_memory()
                tallies.append(self._run_pass(number, plane, index, feed, session, advance))
                session.finish(index)
                if self._checkpoints and isinstance(session, StagedSession) and not is_last:
                    self._checkpoints.passes_finished(Passes(number, index + 1, session.state()))
        total = Tally.sum(tallies)
        total.decoded_pixels = copied or total.decoded_pixels
        return total

    def _run_pass(
        self, number: int, plane: Plane, index: int, feed: Feed, session: Session, advance: Callable[[int], None]
    ) -> Tally:
        work, plan = self._work, self._schedule.passes[index]
        is_last = plan is self._schedule.passes[-1]
        ends = Ends(cached(feed, plan), work.preprocessing, self._outputs * is_last, work.mask, plane)
        regions = self._regions_left(number) if is_last else plan.tiling.regions()
        finished = partial(self._region_finished, number) if is_last and self._checkpoints else None
        return PassRunner(plan, ends, regions, advance, finished).run(session, index)

    def _region_finished(self, plane: int, region: Region, writes: Sequence[Future[None]]) -> None:
        assert self._checkpoints
        self._checkpoints.region_finished(plane * self._per_plane + region.number, writes)

    def _done(self, plane: int) -> Done:
        first, done = plane * self._per_plane, self._earlier.done
        others = (number - first for number in done.others if first <= number < first + self._per_plane)
        return Done(min(max(done.before - first, 0), self._per_plane)).with_all(others)

    def _is_finished(self, plane: int) -> bool:
        return len(self._done(plane)) == self._per_plane

    def _regions_left(self, plane: int) -> Iterator[Region]:
        return self._schedule.passes[-1].tiling.regions(self._done(plane))

    def _pixels_left(self, plane: int) -> int:
        *others, last = (plan.tiling for plan in self._schedule.passes)
        done = self._done(plane)
        finished = sum(box.area for number, box in enumerate(last.boxes()) if number in done) if done else 0
        return sum(math.prod(tiling.size) for tiling in (*others, last)) - finished

    @contextmanager
    def _session(self, plane: int) -> Iterator[tuple[Session, int]]:
        """Also how many of its passes an earlier run has made."""
        executor, sink, passes = self._work.executor, self._outputs[0].sink, self._earlier.passes
        is_kept = self._checkpoints and len(executor.passes) > 1
        folder = sink.lasting_scratch() if is_kept and isinstance(sink, ResumableSink) else None
        if not (self._checkpoints and folder and isinstance(executor, StagedExecutor)):
            with executor.session(self._work.outputs.scratch_folder) as session:
                yield session, 0
            return
        with executor.lasting_session(folder) as staged:
            if passes and passes.plane == plane and staged.restore(passes.state):
                yield staged, passes.count
            else:
                self._checkpoints.passes_finished(None)
                yield staged, 0

    @contextmanager
    def _feed(self, raster: Raster) -> Iterator[tuple[Feed, int]]:
        """Also how many pixels were copied to scratch."""
        work, copiers = self._work, self._schedule.copiers
        if not copiers:
            yield Feed(raster.source, work.preprocessing.bands, raster.validity), 0
            return
        release_free_memory()
        is_read = partial(work.is_read, work.area_read(self._schedule.passes))
        with spilled(raster.source, work.preprocessing.bands, is_read, work.outputs.scratch_folder, copiers) as copy:
            yield Feed(copy[0], None, raster.validity), copy[1]


def cached(feed: Feed, plan: PassPlan) -> Feed:
    def in_cache(source: Source, capacity: int) -> Source:
        """A pass that does not read the image has no cache, and so decodes nothing ahead."""
        return BlockCache(source, capacity) if source.blocks and capacity else source

    validity = feed.validity and in_cache(feed.validity, plan.validity_cache_bytes)
    return Feed(in_cache(feed.source, plan.cache_bytes), feed.bands, validity)
