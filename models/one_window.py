"""Runs an executor on small arrays, each as a whole image, outside the run loop."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from tiler.geometry import Box
from tiler.models.executor import Executor, Job, Model
from tiler.models.windows import Results


def run_one_window(model: Model, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """By head."""
    rows, columns, bands = pixels.shape
    executor = model.prepare(Job((rows, columns, bands), pixels.dtype, core=(rows, columns)))
    with closing(OneWindowRunner(executor, None)) as runner:
        return {name: results[0] for name, results in runner.run(pixels[None]).items()}


class OneWindowRunner:
    """Drives an executor's passes over one window after another. Its workers stay, so their set-up is paid once."""

    def __init__(self, executor: Executor, scratch: Path | None) -> None:
        self._executor = executor
        with ExitStack() as stack:
            self._session = stack.enter_context(executor.session(scratch))
            self._workers = [self._session.worker(index) for index in range(len(executor.passes))]
            self.close = stack.pop_all().close

    def run(self, windows: np.ndarray) -> Results:
        results = {head.name: np.empty((len(windows), *head.shape), head.dtype) for head in self._executor.heads}
        for index, window in enumerate(windows):
            self._run_one(window, {name: result[index] for name, result in results.items()})
        return results

    def _run_one(self, window: np.ndarray, results: dict[str, np.ndarray]) -> None:
        if window.shape[:2] != self._executor.size:
            margins = [(0, taken - side) for taken, side in zip(self._executor.size, window.shape, strict=False)]
            window = np.pad(window, [*margins, (0, 0)], mode="reflect")

        def read(box: Box, pixels: np.ndarray) -> None:
            pixels[...] = window[box.slices]

        def write(name: str, box: Box, pixels: np.ndarray) -> None:
            results[name][box.slices] = pixels

        for index, (sweep, worker) in enumerate(zip(self._executor.passes, self._workers, strict=True)):
            worker([Box.of(sweep.extent)], read, write)
            self._session.finish(index)
