"""Carries a plan out on a cluster. Planes, passes and the journal go as they do on one machine."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from tiler.cluster.backlog import Backlog, Item
from tiler.cluster.dispatch import Dispatch
from tiler.cluster.packing import Job, dumps
from tiler.cluster.tensors import ClientSession
from tiler.cluster.worker import Task
from tiler.execution import Execution
from tiler.geometry import Box, Span
from tiler.io.missing import Feed
from tiler.io.objects import FolderObjects, Objects, UrlObjects
from tiler.io.protocols import Plane, ResumableSink
from tiler.io.raster import Raster
from tiler.io.url_sink import UrlSink
from tiler.models.executor import Session
from tiler.planner import PassPlan
from tiler.stats import Tally

Planes = Sequence[tuple[int, Plane]]


class ClusterExecution(Execution):
    def __init__(self, client: Any, job: Job, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._client, self._job = client, job

    def _run_planes(self, planes: Planes, advance: Callable[[int], None]) -> Tally:
        sinks = {product.spec.name: sink.shared() for product, sink in self._outputs}  # type: ignore[attr-defined]
        with ExitStack() as self._closing, Dispatch(self._client, dumps((self._job, sinks))) as self._dispatch:
            if len(self._schedule.passes) == 1:  # no plane need wait for another
                return Tally.sum(self._tallies(planes, 0, None, advance))
            self._objects = self._shared_scratch()
            return super()._run_planes(planes, advance)

    def _run_pass(
        self, number: int, plane: Plane, index: int, feed: Feed, session: Session, advance: Callable[[int], None]
    ) -> Tally:
        assert isinstance(session, ClientSession)
        session.drop_dead(index)
        return Tally.sum(self._tallies([(number, plane)], index, session, advance))

    def _tallies(
        self, planes: Planes, index: int, session: ClientSession | None, advance: Callable[[int], None]
    ) -> Iterator[Tally]:
        plan, is_last = self._schedule.passes[index], index == len(self._schedule.passes) - 1
        done = {number: self._done(number) if is_last else range(0) for number, _ in planes}
        items = (
            Item(number, plane, at, box)
            for number, plane in planes
            for at, box in enumerate(plan.tiling.boxes())
            if at not in done[number]
        )
        reads_image = is_last or bool(plan.sweep.reads(0, plan.tiling.scopes[0].cover))
        count = sum(plan.tiling.region_count - len(finished) for finished in done.values())
        backlog = Backlog(items, count, plan, self._work.blocks if reads_image else None)
        sendable = replace(plan, sweep=None)  # type: ignore[arg-type]

        def task_for(worker: str, taken: list[Item]) -> Task:
            plane, copiers = taken[0].plane, self._schedule.copiers * reads_image
            copy = (_cover(plan, plane, [*taken, *backlog.ahead_of(worker)]), copiers) if copiers else None
            regions = [(item.number, item.box) for item in taken]
            return Task(index, sendable, plane, regions, copy, session.passes if session else None)

        for taken, result in self._dispatch.results(backlog, task_for):
            if session:
                session.add(result.totals)
            for item in taken if is_last and self._checkpoints else ():
                assert self._checkpoints
                self._checkpoints.region_finished(item.plane_number * self._per_plane + item.number)
            advance(sum(item.box.area for item in taken))
            yield result.tally

    @contextmanager
    def _session(self, plane: int) -> Iterator[tuple[Session, int]]:
        session = ClientSession(self._work.executor, self._objects, [plan.tiling for plan in self._schedule.passes])
        passes = self._earlier.passes
        if self._checkpoints and passes and passes.plane == plane and session.restore(passes.state):
            yield session, passes.count
            return
        if self._checkpoints:
            self._checkpoints.passes_finished(None)
        session.start()
        yield session, 0

    @contextmanager
    def _feed(self, raster: Raster) -> Iterator[tuple[Feed, int]]:
        """Each worker makes any copy for itself."""
        yield Feed(raster.source, None, None), 0

    def _shared_scratch(self) -> Objects:
        """Beside the unfinished output, which workers are known to reach, unless the caller names a folder."""
        sink = self._outputs[0].sink
        if isinstance(sink, UrlSink) and not self._work.settings.scratch:
            return UrlObjects(sink.scratch_url)
        if isinstance(sink, ResumableSink) and (folder := sink.lasting_scratch()):
            return FolderObjects(folder)
        parent = self._work.outputs.scratch_folder
        temporary = tempfile.TemporaryDirectory(".scratch", "tiler-", parent, ignore_cleanup_errors=True)
        return FolderObjects(Path(self._closing.enter_context(temporary)))


def _cover(plan: PassPlan, plane: Plane, items: list[Item]) -> Box:
    covers = (plan.tiling.region_at(item.number, item.box).cover for item in items if item.plane == plane)
    return reduce(lambda one, other: Box(*map(Span.hull, one, other)), covers)
