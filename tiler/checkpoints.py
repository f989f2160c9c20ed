"""Journals finished regions while a run goes on, each only after its data is durable."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from types import TracebackType

from tiler.errors import TilerError
from tiler.io.protocols import ResumableSink
from tiler.journal import Fingerprint, Journal, Passes

SHORTEST_PAUSE = 0.1  # seconds
SHORTEST_SAVED_RUN = 1.0  # a shorter one is about to be published, and little is lost if that fails
_LONGEST_PAUSE = 30
_PAUSE_PER_CHECKPOINT = 10  # times its duration, so that a slow disk is not kept busy


class Checkpoints:
    def __init__(self, sinks: Sequence[ResumableSink], fingerprints: Sequence[Fingerprint], start: Journal) -> None:
        self._sinks, self._fingerprints, self._journal = sinks, fingerprints, start
        self._passes = start.passes
        self._finished: list[tuple[int, Sequence[Future[None]]]] = []
        self._lock, self._saving, self._ending = threading.Lock(), threading.Lock(), threading.Event()
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._keep_saving, name="tiler-journal", daemon=True)

    def __enter__(self) -> Checkpoints:
        self._start = perf_counter()
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._ending.set()
        self._thread.join()
        if error is None and not self._failure and perf_counter() - self._start < SHORTEST_SAVED_RUN:
            return
        with suppress(*[TilerError] * (error is not None)):  # on a full disk, the last journal stands
            self._save()

    def region_finished(self, number: int, writes: Sequence[Future[None]] = ()) -> None:
        """From any thread. Those `writes` of it may still be under way."""
        if self._failure:
            raise self._failure
        with self._lock:
            self._finished.append((number, writes))

    def passes_finished(self, passes: Passes | None) -> None:
        """Saved at once, since the next pass may write over what the earlier ones left."""
        self._passes = passes
        self._save()

    def _keep_saving(self) -> None:
        pause = SHORTEST_PAUSE
        with suppress(Exception):  # the threads that do the work raise it
            while not self._ending.wait(pause):
                start = perf_counter()
                self._save()
                pause = min(max(_PAUSE_PER_CHECKPOINT * (perf_counter() - start), SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _save(self) -> None:
        with self._saving:
            if self._failure:  # after a failed sync, the next may succeed though the data is lost
                raise self._failure
            journal = replace(self._journal, done=self._journal.done.with_all(self._written()), passes=self._passes)
            try:
                if journal != self._journal:
                    self._record(journal)
            except Exception as error:
                self._failure = error
                raise

    def _written(self) -> list[int]:
        written, waiting = [], []
        with self._lock:
            for number, writes in self._finished:
                if not all(write.done() for write in writes):
                    waiting.append((number, writes))
                elif not any(write.exception() for write in writes):
                    written.append(number)
            self._finished = waiting
        return written

    def _record(self, journal: Journal) -> None:
        for sink, fingerprint in zip(self._sinks, self._fingerprints, strict=True):
            passes = journal.passes if sink is self._sinks[0] else None
            sink.record(replace(journal, fingerprint=fingerprint, passes=passes).encoded())
        self._journal = journal
