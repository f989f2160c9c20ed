"""The one run loop: threads take regions off a queue, and an executor fills each by reading and writing rows."""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tiler.background import WriteBehind
from tiler.coverage import Coverage, Mask
from tiler.delivery import Delivery, head_box
from tiler.geometry import Box, Span
from tiler.io.blocks import BlockCache
from tiler.io.missing import Feed
from tiler.io.protocols import Plane
from tiler.models.executor import Session, StagedSession, Worker
from tiler.outputs import Output
from tiler.planner import PassPlan
from tiler.preprocessing import Preprocessing
from tiler.skipping import divide
from tiler.stats import Tally
from tiler.tiling import Region

Stores = dict[str, list[tuple[Any, Any]]]  # for each head, its products and their sinks
Finished = Callable[[Region, Sequence[Future[None]]], None]  # with those of its writes that may be under way


class _Stopped(Exception):
    """Another thread failed."""


@dataclass(frozen=True)
class Ends:
    """What a pass reads and writes. Only the last has outputs, and so a mask."""

    feed: Feed
    preprocessing: Preprocessing
    outputs: Sequence[Output]
    mask: Mask | None
    plane: Plane


class PassRunner:
    def __init__(
        self,
        plan: PassPlan,
        ends: Ends,
        regions: Iterable[Region],
        advance: Callable[[int], None],
        finished: Finished | None,
    ) -> None:
        self._plan, self._ends, self._advance, self._finished = plan, ends, advance, finished
        has_gaps = ends.outputs and (ends.mask or ends.preprocessing.has_gaps)
        self._coverage = Coverage(ends.preprocessing, ends.feed, ends.mask) if has_gaps else None
        self._regions, upcoming = itertools.tee(regions)
        self._upcoming = itertools.islice(upcoming, plan.threads, None)
        self._reading_ahead: Future[None] | None = None
        self._background = ThreadPoolExecutor(plan.threads + 1, "tiler-io")  # starts a thread only when given work
        self._lock = threading.Lock()
        self._errors: list[BaseException] = []
        self._stop: Callable[[], None] = lambda: None

    def run(self, session: Session, index: int) -> Tally:
        """The calling thread works too, so that one thread means no other, and Ctrl-C is seen between rows."""
        self._stop = session.stop if isinstance(session, StagedSession) else lambda: None
        new_worker = partial(session.worker, index)
        tallies = [Tally() for _ in range(self._plan.threads)]
        others = [threading.Thread(target=self._work, args=(new_worker, tally), name="tiler") for tally in tallies[1:]]
        with self._background:
            try:
                for thread in others:
                    thread.start()
                self._work(new_worker, tallies[0])
                for thread in others:
                    thread.join()
            except BaseException as error:
                self._fail(error)
                for thread in filter(threading.Thread.is_alive, others):
                    thread.join()
        if self._errors:
            raise self._errors[0]
        total, source = Tally.sum(tallies), self._ends.feed.source
        total.decoded_pixels = source.decoded_pixels if isinstance(source, BlockCache) else total.read_pixels
        return total

    def stop(self) -> None:
        """From another thread. `run` then raises."""
        self._fail(_Stopped())

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._stop()

    def _work(self, new_worker: Callable[[], Worker], tally: Tally) -> None:
        start = perf_counter()
        stores: Stores = defaultdict(list)
        for product, sink in self._ends.outputs:
            stores[product.head.name].append(
                (product, sink if sink.chunks == (1, 1) else WriteBehind(sink, self._background))
            )
        behind = [sink for _, sink in itertools.chain(*stores.values()) if isinstance(sink, WriteBehind)]
        try:
            worker = new_worker()
            while region := self._next_region():
                self._fill(region, worker, stores, tally)
                if self._finished:
                    self._finished(region, [sink.pending for sink in behind if sink.pending])
            for sink in behind:
                sink.wait()
        except BaseException as error:
            self._fail(error)
        tally.seconds["compute"] = perf_counter() - start - tally.seconds["read"] - tally.seconds["write"]

    def _next_region(self) -> Region | None:
        with self._lock:
            if self._errors:
                return None
            region, upcoming = next(self._regions, None), next(self._upcoming, None)
            is_idle = self._reading_ahead is None or self._reading_ahead.done()
            if upcoming and is_idle and isinstance(self._ends.feed.source, BlockCache):
                self._reading_ahead = self._background.submit(self._warm, upcoming)
            return region

    def _warm(self, region: Region) -> None:
        """Decodes its blocks, unless some may be masked. The thread that takes the region meets any error again."""
        (source, bands, _), coverage = self._ends.feed, self._coverage
        assert isinstance(source, BlockCache)
        if self._ends.mask and coverage:
            product = self._ends.outputs[0].product
            if not coverage.masked_in(product.head.geometry, head_box(product, self._plan, region.box)).all():
                return
        window = Box(*map(Span.grown, region.cover, self._plan.halo))
        source.warm(window.intersect(Box.of(source.shape)), bands, lambda: bool(self._errors))

    def _fill(self, region: Region, worker: Worker, stores: Stores, tally: Tally) -> None:
        ends, start = self._ends, self._start()
        if isinstance(ends.feed.source, BlockCache):
            self._warm(region)  # what no other thread has begun, so that none waits idle for a large block
        deliveries = {
            name: Delivery(of_head, self._plan, region.box, ends.plane, self._coverage)
            for name, of_head in stores.items()
        }
        tally.seconds["read"] += perf_counter() - start
        pixels_per_output = region.box.area / max(sum(delivery.box.area for delivery in deliveries.values()), 1)
        reported = 0

        def count(box: Box) -> None:
            tally.count_reads(box.area, box.shape)

        def read(box: Box, pixels: np.ndarray) -> None:
            start = self._start()
            ends.preprocessing.read(ends.feed, box, pixels, count)
            tally.input_range.see(pixels)
            tally.seconds["read"] += perf_counter() - start

        def write(head: str, box: Box, pixels: np.ndarray) -> None:
            nonlocal reported
            start = self._start()
            finished = math.floor(deliveries[head].write(box, pixels) * pixels_per_output)
            self._advance(finished)
            reported += finished
            tally.seconds["write"] += perf_counter() - start

        def wanted(head: str, box: Box) -> np.ndarray:
            return deliveries[head].wanted(box)

        cores = self._after_skipping(region, list(deliveries.values()), tally) if self._coverage else region.cores
        tally.work += worker(cores, read, write, wanted if self._coverage else None) if cores else 0
        tally.tiles += len(cores)
        self._advance(region.box.area - reported)

    def _after_skipping(self, region: Region, deliveries: list[Delivery], tally: Tally) -> list[Box]:
        """Writes the parts where nothing is kept, and returns the cores that are left."""
        start, wanted, plan = self._start(), [delivery.kept for delivery in deliveries], self._plan
        if all(one.kept.all() for one in wanted):
            return region.cores
        cores = []
        for core in region.cores if any(one.kept.any() for one in wanted) else [region.cover]:
            computed, skipped = divide(core, wanted, plan.sweep.alignment if plan.divides_cores else None, plan.halo)
            cores += computed
            for delivery, box in itertools.product(deliveries, skipped):
                delivery.skip(box)
        tally.seconds["write"] += perf_counter() - start
        return cores

    def _start(self) -> float:
        if self._errors:
            raise _Stopped
        return perf_counter()
