"""Keeps one task on each worker, so that the scheduler never holds more, however many regions there are."""

from __future__ import annotations

import os
import queue
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from time import monotonic
from types import TracebackType
from typing import Any, NamedTuple

from tiler.cluster.backlog import Backlog, Item
from tiler.cluster.packing import dumps
from tiler.cluster.worker import Result, Task, release, run_task
from tiler.errors import ClusterError
from tiler.extras import import_extra

_TASK_SECONDS = 1.0  # long beside the scheduler's delay, and little to lose
_GROWTH = 8  # of a task over the one before it, at most
_MOST_REGIONS = 4096
_POLL_SECONDS = 0.5


class _Sent(NamedTuple):
    worker: str
    items: list[Item]
    task: bytes


class Dispatch:
    def __init__(self, client: Any, parcel: bytes) -> None:
        """The `parcel` is a task's result, so that workers fetch it from each other, and it outlives their loss."""
        self._client, self._run = client, os.urandom(16).hex()
        self._sent: dict[Any, _Sent] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._supplied: set[str] = set()
        self._workers: list[str] = []
        self._listed_at = -_POLL_SECONDS
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._parcel = client.submit(bytes, parcel, key=f"tiler_job-{self._run}")

    def __enter__(self) -> Dispatch:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        """Returns once no worker is writing."""
        with suppress(Exception):  # the cluster may be gone; a worker that is not reached lets go by itself
            self._client.cancel([*self._sent, self._parcel])
            self._client.run(release, self._run, on_error="ignore")
        self._sent.clear()
        self._parcel = None

    def results(
        self, backlog: Backlog, task_for: Callable[[str, list[Item]], Task]
    ) -> Iterator[tuple[list[Item], Result]]:
        """Exactly one for each task, however often the scheduler ran it."""
        sizes: dict[str, int] = {}
        while backlog.left or self._sent:
            workers, busy = self._live_workers(), {sent.worker for sent in self._sent.values()}
            for worker in workers:
                if worker not in busy and (items := backlog.take(worker, sizes.get(worker, 1), workers)):
                    self._submit(_Sent(worker, items, dumps(task_for(worker, items))))
            try:
                future = self._finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            result, sent = self._result(future), self._sent.pop(future)
            if result is None:
                self._supplied.discard(sent.worker)
                self._submit(sent)
                continue
            growth = min(_TASK_SECONDS / max(result.seconds, 1e-6), _GROWTH)
            sizes[sent.worker] = min(max(round(len(sent.items) * growth), 1), _MOST_REGIONS)
            yield sent.items, result

    def _submit(self, sent: _Sent) -> None:
        """If its worker is lost, the scheduler gives it to another."""
        parcel = None if sent.worker in self._supplied else self._parcel
        self._supplied.add(sent.worker)
        options = {"key": f"tiler-{os.urandom(16).hex()}", "workers": [sent.worker], "allow_other_workers": True}
        future = self._client.submit(run_task, self._run, sent.task, parcel, **options)
        self._sent[future] = sent
        future.add_done_callback(self._finished.put)

    def _result(self, future: Any) -> Result | None:
        try:
            return future.result()
        except import_extra("distributed", "dask").KilledWorker as error:
            raise ClusterError(
                f"Every worker that took the region {self._sent[future].items[0].box} died. Their logs say why. "
                "If it was for memory, pass a smaller memory=, and run again to resume."
            ) from error
        except CancelledError as error:
            raise _lost() from error

    def _live_workers(self) -> list[str]:
        if self._client.status != "running":
            raise _lost()
        if monotonic() > self._listed_at + _POLL_SECONDS:
            try:
                self._workers, self._listed_at = list(self._client.nthreads()), monotonic()
            except OSError as error:
                raise _lost() from error
        return self._workers


def _lost() -> ClusterError:
    return ClusterError("The scheduler was lost, or the run's tasks were cancelled. Run again to resume.")
