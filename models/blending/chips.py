"""Any model, run on chips: windows that it sees as whole images."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tiler.errors import GeometryError, TilerError
from tiler.geometry import Box, Size, describe_pair
from tiler.models.executor import Executor, Job, Model
from tiler.models.one_window import OneWindowRunner
from tiler.models.windows import Infer, Results, WindowExecutor

SIZES_KEPT = 3  # a row of clipped windows has three: its two ends, and all between


class Chips:
    def __init__(self, model: Model, job: Job) -> None:
        self.model, self.job = model, job
        self._executors: dict[Size, Executor] = {}

    def executor(self, size: Size) -> Executor:
        """Its own size is larger, if the model takes this one only with padding."""
        if size not in self._executors:
            job = Job((*size, self.job.shape[2]), self.job.dtype, core=size, threads=self.job.threads, is_chip=True)
            self._executors[size] = self.model.prepare(job)
        return self._executors[size]

    def taking(self, window: Size) -> Executor:
        """The executor for a window that the model must take as it is."""
        refusal = f"The model cannot take windows of {describe_pair(window)}"
        try:
            executor = self.executor(window)
        except Exception as error:
            cause = (error.__cause__ or error) if isinstance(error, TilerError) else error
            if isinstance(cause, TilerError):  # our own refusal, not a failure of the model
                raise
            raise GeometryError(
                f"{refusal} with {self.job.shape[2]} bands. Check the bands, and pass as window= the size that it "
                f"was trained on. It raised {type(cause).__name__}: {cause}"
            ) from error
        if executor.size != window:
            raise GeometryError(f"{refusal}. Pass window={describe_pair(executor.size)}, the next size that it takes.")
        return executor

    @contextmanager
    def opened(self, sample: Executor, scratch: Path | None) -> Iterator[Infer]:
        """A stream of chips for any thread. `sample` is the executor for any one size."""
        if isinstance(sample, WindowExecutor):
            yield sample.infer
            return
        runners: dict[int, OrderedDict[Size, OneWindowRunner]] = defaultdict(OrderedDict)

        def infer(batches: Iterable[np.ndarray]) -> Iterator[Results]:
            kept = runners[threading.get_ident()]
            for windows in batches:
                size = windows.shape[1], windows.shape[2]
                if size not in kept:
                    if len(kept) == SIZES_KEPT:
                        kept.popitem(last=False)[1].close()
                    kept[size] = OneWindowRunner(self.executor(size), scratch)
                kept.move_to_end(size)
                yield kept[size].run(windows)

        try:
            yield infer
        finally:
            for kept in runners.values():
                for runner in kept.values():
                    runner.close()


def batch_of(executor: Executor) -> int:
    return executor.batch if isinstance(executor, WindowExecutor) else 1


def chip_bytes(executor: Executor, bands: int) -> int:
    """What one thread holds to run a batch of chips."""
    own = sum(sweep.worker_bytes(Box.of(sweep.extent)) for sweep in executor.passes)
    if isinstance(executor, WindowExecutor):
        return own
    results = sum(math.prod(head.shape) * head.dtype.itemsize for head in executor.heads)
    return own + 2 * (math.prod(executor.size) * bands * executor.input_dtype.itemsize + results)
