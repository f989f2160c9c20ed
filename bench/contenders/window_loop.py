"""The core+halo loop that a careful user writes around another engine. It shares no code with tiler."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bench.contenders import Stats

Infer = Callable[[np.ndarray], np.ndarray]  # NHWC to NHWC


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
        shape = (self._scaled(height), self._scaled(width), self.channels)
        # Not flushed: the page cache holds a complete file, and waiting for the disk would only slow the peer.
        result = np.asarray(np.lib.format.open_memmap(self.out, "w+", np.float32, shape))

        def compute(cuts: tuple[Cut, Cut]) -> int:
            rows, columns = cuts
            window = np.ascontiguousarray(scene[rows.window, columns.window])  # no copy for whole rows
            result[rows.target, columns.target] = infer(window[None])[0, rows.kept, columns.kept]
            return window.shape[0] * window.shape[1]

        windows = self._windows(height, width)
        with ThreadPoolExecutor(self.workers) as pool:
            areas = list(pool.map(compute, windows) if self.workers > 1 else map(compute, windows))
        return {"tiles": len(areas), "read_pixels": sum(areas), "read_amplification": sum(areas) / (height * width)}

    def _windows(self, height: int, width: int) -> list[tuple[Cut, Cut]]:
        return list(itertools.product(self._cuts(height, self.core[0]), self._cuts(width, self.core[1])))

    def _cuts(self, size: int, core: int) -> list[Cut]:
        cuts = []
        for start in range(0, size, core):
            stop = min(start + core, size)
            window = slice(max(start - self.halo, 0), min(stop + self.halo, size))
            kept = slice(self._scaled(start - window.start), self._scaled(stop - window.start))
            cuts.append(Cut(window, kept, slice(self._scaled(start), self._scaled(stop))))
        return cuts

    def _scaled(self, pixels: int) -> int:
        return math.ceil(pixels / Fraction(self.stride))
