"""Encoding and storing chunks while their thread goes on computing."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from tiler.geometry import Box
from tiler.io.protocols import Plane, Sink


class WriteBehind:
    """Stands in for a sink on one thread. At most one write is under way, and its error is raised by the next call."""

    def __init__(self, sink: Sink, pool: ThreadPoolExecutor) -> None:
        self._sink, self._pool = sink, pool
        self.pending: Future[None] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sink, name)

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        self.wait()
        self.pending = self._pool.submit(
            self._sink.write, box, _copy(pixels), None if valid is None else _copy(valid), plane
        )

    def wait(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            pending.result()


def _copy(array: np.ndarray) -> np.ndarray:
    """One repeated pixel stays so, since sinks store that quickly."""
    return np.broadcast_to(array[:1, :1].copy(), array.shape) if array.strides[:2] == (0, 0) else array.copy()
