"""The executor that runs any classifier: patches are cut from each window, and passed in batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiler.errors import ModelError
from tiler.geometry import AXES, Box, Size, Span
from tiler.models.executor import Read, Style, Wanted, Worker, Write
from tiler.models.patches.grid import PatchGrid
from tiler.models.windows import Results, WindowExecutor

_LEAST_CORE = 64
_BATCHES_PER_CORE = 2


@dataclass(frozen=True, kw_only=True)
class BatchExecutor(WindowExecutor):
    grid: PatchGrid
    patches_per_batch: int
    layout: str
    description: str = ""
    thread_bytes: int = 0  # that the model holds whatever the batch

    @property
    def style(self) -> Style:
        return Style(f"{self.grid}, {self.description}")

    @property
    def preferred_core(self) -> Size:
        side = math.isqrt(_BATCHES_PER_CORE * self.patches_per_batch - 1) + 1
        rows, columns = (max(side * step, _LEAST_CORE) for step in self.grid.step)
        return rows, columns

    @property
    def smallest_share(self) -> int:
        return self.patches_per_batch * math.prod(self.grid.step)

    def window(self, axis: int, core: Span) -> Span:
        return self.grid.window(axis, self._patches(axis, core), self.size[axis])

    def work(self, axis: int, core: Span) -> np.ndarray:
        return np.array([self._patches(axis, core).size], float)

    def worker_bytes(self, core: Box) -> int:
        patches = Box(*map(self._patches, AXES, core))
        pixel_bytes = self.bands * self.input_dtype.itemsize
        area = max(min(self.patches_per_batch, patches.area) * math.prod(self.grid.patch), self.probed_area)
        batch = area * (3 * pixel_bytes + self.activation_bytes) + self.thread_bytes
        results = sum(math.prod(head.shape[2:]) * head.dtype.itemsize for head in self.heads) + 16  # with its index
        return 2 * Box(*map(self.grid.covered, AXES, patches)).area * pixel_bytes + batch + 2 * patches.area * results

    def worker(self, index: int) -> Worker:
        return self._fill

    def _patches(self, axis: int, core: Span) -> Span:
        return self.heads[0].geometry[axis].outputs(core)

    def _fill(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        work = 0
        for core in cores:
            box = Box(*map(self._patches, AXES, core))
            kept = np.logical_or.reduce([wanted(head.name, box) for head in self.heads]) if wanted else True
            chosen = np.flatnonzero(np.broadcast_to(kept, box.shape))
            outputs = {head.name: np.zeros((box.area, *head.shape[2:]), head.dtype) for head in self.heads}
            for some, results in self._results(core, box, chosen, read):
                for name, output in outputs.items():
                    output[some] = _checked(results.get(name), (len(some), 1, 1, *output.shape[1:]))[:, 0, 0]
            for name, output in outputs.items():
                write(name, box, output.reshape(box.shape + output.shape[1:]))
            work += len(chosen)
        return work

    def _results(self, core: Box, box: Box, chosen: np.ndarray, read: Read) -> Iterator[tuple[np.ndarray, Results]]:
        if not len(chosen):
            return
        batches = np.array_split(chosen, math.ceil(len(chosen) / self.patches_per_batch))
        try:
            window = Box(*map(self.window, AXES, core))
            read(window, pixels := np.empty((*window.shape, self.bands), self.input_dtype))
            gather = partial(self._gathered, self.grid.cut(box, window, pixels, self._has_bands_first))
            yield from zip(batches, self.infer(map(gather, batches)), strict=True)
        except Exception as error:
            error.add_note(f"tiler was running the model on the patches around {core}.")
            raise

    def _gathered(self, patches: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        places = np.divmod(chosen, patches.shape[1])
        if self._has_bands_first:
            return patches[places].transpose(0, 2, 3, 1)
        return patches.transpose(0, 1, 3, 4, 2)[places]

    @property
    def _has_bands_first(self) -> bool:
        return self.grid.patch != (1, 1) and 0 <= self.layout.find("C") < self.layout.find("H")


def _checked(result: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    if result is None or result.shape != shape:
        given = "nothing" if result is None else f"{len(result)} results of shape {result.shape[3:]}"
        raise ModelError(
            f"For {shape[0]} patches, the model returned {given}. Return one of shape {shape[3:]} for each."
        )
    return result
