"""The core+halo loop that a careful user writes around another engine. It shares no code with tiler."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bench.contenders import Stats

Infer = Callable[[np.ndarray], np.ndarray]  # NHWC to NHWC


class Stopwatch:
    """Stands in for an engine, and keeps the pixels and the seconds of each call."""

    def __init__(self, infer: Infer) -> None:
        self._infer, self.calls = infer, list[tuple[int, float]]()

    def __call__(self, window: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        result = self._infer(window)
        self.calls.append((math.prod(window.shape[:3]), time.perf_counter() - start))
        return result


class Cut(NamedTuple):
    """One window along one axis."""

    window: slice  # of the input
    kept: slice  # of the window's output
    target: slice  # of the whole output


@dataclass(frozen=True)
class WindowLoop:
    source: str
    out: str
    core: Sequence[int]
    halo: int
    stride: str  # a fraction
    channels: int
    threads: int
    window_per_thread: bool  # else the engine spreads each window over the threads

    @property
    def workers(self) -> int:
        return self.threads if self.window_per_thread else 1

    @property
    def engine_threads(self) -> int:
        return self.threads // self.workers

    def window_shapes(self) -> set[tuple[int, ...]]:
        """Each NHWC shape that `run` will pass."""
        height, width, bands = np.load(self.source, mmap_mode="r").shape
        return {
            (1, *(cut.window.stop - cut.window.start for cut in cuts), bands) for cuts in self._windows(height, width)
        }

    def run(self, infer: Infer) -> Stats:
        scene = np.asarray(np.load(self.source, mmap_mode="r"))  # a plain view, which slices faster than a memmap
        height, width, _ = scene.shape
        shape = (self.scaled(height), self.scaled(width), self.channels)
        # Not flushed: the page cache holds a complete file, and waiting for the disk would only slow the peer.
        result = np.asarray(np.lib.format.open_memmap(self.out, "w+", np.float32, shape))

        timed = Stopwatch(infer)

        def compute(cuts: tuple[Cut, Cut]) -> None:
            rows, columns = cuts
            window = np.ascontiguousarray(scene[rows.window, columns.window], np.float32)  # no copy for whole rows
            result[rows.target, columns.target] = timed(window[None])[0, rows.kept, columns.kept]

        windows = self._windows(height, width)
        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(compute, windows) if self.workers > 1 else map(compute, windows))
        return self.stats(timed)

    def stats(self, timed: Stopwatch) -> Stats:
        height, width, _ = np.load(self.source, mmap_mode="r").shape
        return {
            "tiles": len(timed.calls),
            "read_amplification": sum(pixels for pixels, _ in timed.calls) / (height * width),
            "compute_seconds": sum(seconds for _, seconds in timed.calls) / self.workers,
        }

    def _windows(self, height: int, width: int) -> list[tuple[Cut, Cut]]:
        return list(itertools.product(self._cuts(height, self.core[0]), self._cuts(width, self.core[1])))

    def _cuts(self, size: int, core: int) -> list[Cut]:
        cuts = []
        for start in range(0, size, core):
            stop = min(start + core, size)
            window = slice(max(start - self.halo, 0), min(stop + self.halo, size))
            kept = slice(self.scaled(start - window.start), self.scaled(stop - window.start))
            cuts.append(Cut(window, kept, slice(self.scaled(start), self.scaled(stop))))
        return cuts

    def scaled(self, pixels: int) -> int:
        return math.ceil(pixels / Fraction(self.stride))
