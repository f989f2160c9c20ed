"""The one run loop: threads take regions off a queue, and an executor fills each by reading and writing rows."""

import math
import threading
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from tiler.geometry import AXES, Box
from tiler.io.chunking import RegionWriter
from tiler.io.protocols import Source
from tiler.models.executor import Worker, owned
from tiler.outputs import Output
from tiler.planner import PassPlan
from tiler.preprocessing import Preprocessing
from tiler.stats import Tally
from tiler.tiling import Region


class _Stopped(Exception):
    """Another thread failed."""


class PassRunner:
    def __init__(
        self,
        plan: PassPlan,
        source: Source,
        preprocessing: Preprocessing,
        outputs: Sequence[Output],
        advance: Callable[[int], None],
    ) -> None:
        """`outputs` is empty except in the last pass."""
        self._plan, self._source, self._preprocessing, self._advance = plan, source, preprocessing, advance
        self._outputs = {output.product.head.name: output for output in outputs}
        self._regions = plan.tiling.regions()
        self._lock = threading.Lock()
        self._errors: list[BaseException] = []

    def run(self, new_worker: Callable[[], Worker]) -> Tally:
        """The calling thread works too, so that one thread means no other, and Ctrl-C is seen between rows."""
        tallies = [Tally() for _ in range(self._plan.threads)]
        others = [threading.Thread(target=self._work, args=(new_worker, tally), name="tiler") for tally in tallies[1:]]
        try:
            for thread in others:
                thread.start()
            self._work(new_worker, tallies[0])
            for thread in others:
                thread.join()
        except BaseException as error:
            self._errors.append(error)
            for thread in filter(threading.Thread.is_alive, others):
                thread.join()
        if self._errors:
            raise self._errors[0]
        return Tally.sum(tallies)

    def _work(self, new_worker: Callable[[], Worker], tally: Tally) -> None:
        start = perf_counter()
        try:
            worker = new_worker()
            while region := self._next_region():
                self._fill(region, worker, tally)
        except BaseException as error:
            self._errors.append(error)
        tally.seconds["compute"] = perf_counter() - start - tally.seconds["read"] - tally.seconds["write"]

    def _next_region(self) -> Region | None:
        with self._lock:
            return None if self._errors else next(self._regions, None)

    def _fill(self, region: Region, worker: Worker, tally: Tally) -> None:
        boxes = {name: self._output_box(output, region.box) for name, output in self._outputs.items()}
        writers = {
            name: RegionWriter(output.sink, boxes[name], self._plan.gathers) for name, output in self._outputs.items()
        }
        pixels_per_output = region.box.area / max(sum(box.area for box in boxes.values()), 1)
        reported = 0

        def count(box: Box) -> None:
            tally.count_reads(box.area, box.shape)

        def read(box: Box, pixels: np.ndarray) -> None:
            start = self._start()
            self._preprocessing.read(self._source, box, pixels, count)
            tally.seconds["read"] += perf_counter() - start

        def write(head: str, box: Box, pixels: np.ndarray) -> None:
            nonlocal reported
            start = self._start()
            writers[head].write(box, self._outputs[head].product.convert(pixels))
            finished = math.floor(box.area * pixels_per_output)
            self._advance(finished)
            reported += finished
            tally.seconds["write"] += perf_counter() - start

        tally.work += worker(region.cores, read, write)
        tally.tiles += len(region.cores)
        self._advance(region.box.area - reported)

    def _start(self) -> float:
        if self._errors:
            raise _Stopped
        return perf_counter()

    def _output_box(self, output: Output, region: Box) -> Box:
        head, extent = output.product.head, self._plan.tiling.extent
        return Box(*(owned(head.geometry[axis], region[axis], extent[axis], head.shape[axis]) for axis in AXES))
