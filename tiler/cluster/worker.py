"""A run's side on a worker: it loads the job once, and puts each task's regions through the one run loop."""

import asyncio
import gc
import pickle
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from tiler.api import resolve
from tiler.cluster.packing import Job, outline_of
from tiler.cluster.tensors import SharedPasses
from tiler.decoding import spilled
from tiler.errors import ClusterError
from tiler.execution import cached
from tiler.extras import import_extra
from tiler.geometry import Box
from tiler.io.missing import Feed
from tiler.io.protocols import Plane
from tiler.io.urls import explained
from tiler.io.zarr_pixels import ZarrPixels
from tiler.machine import release_free_memory
from tiler.planner import PassPlan
from tiler.runner import Ends, PassRunner
from tiler.stats import Tally
from tiler.work import Work

IDLE_SECONDS = 300.0  # after which the client is taken for dead. If it is not, it sends the job again
_STOP_SECONDS = 30


class Task(NamedTuple):
    pass_index: int
    plan: PassPlan  # without its sweep, which the worker has
    plane: Plane
    regions: list[tuple[int, Box]]
    copy: tuple[Box, int] | None  # the cover of these and the next, if the source is first copied, and by how many
    passes: SharedPasses | None


class Result(NamedTuple):
    tally: Tally
    totals: Any  # for the statistics of the pass
    seconds: float


class _Loaded:
    def __init__(self, job: Job, sinks: dict[str, ZarrPixels]) -> None:
        for sink in sinks.values():
            with explained(sink.location) as name:
                if sink.is_ours and not sink.is_ours():
                    raise ClusterError(
                        f"A worker cannot see {name}. Write to a disk that all workers share, or to an object store."
                    )
        try:
            model, options = pickle.loads(job.model), pickle.loads(job.options)
            rasters = {name: pickle.loads(data) for name, data in job.sources.items()}
        except (ModuleNotFoundError, FileNotFoundError) as error:
            raise ClusterError(
                f"A worker cannot load the job: {error}. Give workers the client's packages and files, and send a "
                "module of your own with client.upload_file."
            ) from error
        model, raster, options = resolve("run", model, rasters.get(None, rasters), options)
        self._work, self._sinks = Work(model, raster, sinks, options, False), sinks.values()
        if (outline := outline_of(self._work)) != job.outline:
            raise ClusterError(
                f"The client planned {job.outline}, but a worker found {outline}. "
                "Give all machines the same files, and the same version of tiler."
            )
        self._folder = Path(import_extra("distributed", "dask").get_worker().local_directory)
        for raster in self._work.rasters:
            raster.use_scratch(self._folder)
        self._feed: tuple[Any, Box | None, Feed] | None = None  # with what it is good for
        self._decoded = 0  # by its cache, in earlier tasks
        self.closing = ExitStack()
        self.runner: PassRunner | None = None

    def run(self, task: Task, is_released: threading.Event) -> Result:
        work, index = self._work, task.pass_index
        plan = replace(task.plan, sweep=work.executor.passes[index])
        outputs = work.outputs.planned * (index == len(work.executor.passes) - 1)
        regions = (plan.tiling.region_at(*region) for region in task.regions)
        with self._computing_here(), work.preprocessing.running():
            feed, copied = self._feed_for(task, plan)
            start = perf_counter()
            with task.passes.session(work.executor) if task.passes else work.executor.session(self._folder) as session:
                ends = Ends(feed, work.preprocessing, outputs, work.mask, task.plane)
                self.runner = PassRunner(plan, ends, regions, lambda pixels: None, None)
                if is_released.is_set():
                    self.runner.stop()
                tally = self.runner.run(session, index)
                totals = session.totals if task.passes else None  # type: ignore[attr-defined]
        self.runner = None
        for sink in self._sinks:  # the client journals what it is told
            sink.sync()
        if task.copy:
            tally.decoded_pixels = copied
        elif work.blocks:
            self._decoded, tally.decoded_pixels = tally.decoded_pixels, tally.decoded_pixels - self._decoded
        return Result(tally, totals, perf_counter() - start)

    def _feed_for(self, task: Task, plan: PassPlan) -> tuple[Feed, int]:
        """Its cache or copy lasts into the next task. Also how many pixels were copied now."""
        work, copied = self._work, 0
        purpose = task.plane, plan.cache_bytes, plan.validity_cache_bytes
        area = work.area_read([plan], task.copy[0]) if task.copy else None
        if self._feed and self._feed[0] == purpose:
            _, held, feed = self._feed
            if area is None if held is None else area is not None and held.intersect(area) == area:
                return feed, 0
        self._feed, self._decoded = None, 0
        self.closing.close()
        raster = work.source.plane(task.plane)
        feed = Feed(raster.source, work.preprocessing.bands, raster.validity)
        if task.copy and area:
            copying = spilled(feed.source, feed.bands, partial(work.is_read, area), self._folder, task.copy[1])
            copy, copied = self.closing.enter_context(copying)
            feed = Feed(copy, None, feed.validity)
        self._feed = purpose, area, cached(feed, plan)
        return self._feed[2], copied

    def _computing_here(self) -> Any:
        """A source that is a dask array would else send its pixels through the cluster."""
        rasters = [*self._work.rasters, *(part for part, _ in self._work.source.parts)]
        dask = import_extra("dask", "dask")
        is_lazy = any(dask.is_dask_collection(raster.origin) for raster in rasters)
        return dask.config.set(scheduler="synchronous") if is_lazy else nullcontext()


class _Run:
    def __init__(self) -> None:
        self.loaded: _Loaded | None = None
        self.turn = threading.Lock()  # the plan's memory is for one task, and a lost worker's may come here too
        self.is_released = threading.Event()
        self.timer: threading.Timer | None = None

    def unload(self) -> None:
        """In its turn."""
        if self.timer:
            self.timer.cancel()
        if self.loaded:
            self.loaded.closing.close()
        self.loaded = self.timer = None
        gc.collect()
        release_free_memory()


_runs: dict[str, _Run] = {}
_released: deque[str] = deque(maxlen=64)  # a task that was on its way may arrive later
_lock = threading.Lock()


def run_task(name: str, task: bytes, parcel: bytes | None) -> Result | None:
    """None if this worker needs the parcel."""
    with _turn_of(name) as run:
        if run.is_released.is_set() or not (run.loaded or parcel):
            return None
        run.loaded = run.loaded or _Loaded(*pickle.loads(parcel or b""))
        try:
            return run.loaded.run(pickle.loads(task), run.is_released)
        except BaseException:
            if run.is_released.is_set():  # nobody is waiting, and the worker's log need not hear of it
                return None
            raise


async def release(name: str) -> None:
    """Stops the run's task, and waits for that. It is called on the worker's event loop."""
    with _lock:
        _released.append(name)
    await asyncio.to_thread(_release, name)


def _release(name: str) -> None:
    with _lock:
        run = _runs.pop(name, None)
    if run:
        run.is_released.set()
        loaded = run.loaded  # one that is still loading has not begun to write, and will let go by itself
        if loaded and (runner := loaded.runner):
            runner.stop()
        if run.turn.acquire(timeout=_STOP_SECONDS if loaded else 0):
            loaded = runner = None
            run.unload()
            run.turn.release()


def _expire(run: _Run) -> None:
    with run.turn:
        if run.timer is threading.current_thread():
            run.unload()


@contextmanager
def _turn_of(name: str) -> Iterator[_Run]:
    with _lock:
        run = _Run() if name in _released else _runs.setdefault(name, _Run())
        if name in _released:
            run.is_released.set()
    with run.turn:
        if run.timer:
            run.timer.cancel()
        try:
            yield run
        finally:
            if run.is_released.is_set():
                run.unload()
            else:
                run.timer = threading.Timer(IDLE_SECONDS, _expire, (run,))
                run.timer.daemon = True
                run.timer.start()
