"""Compare two outputs in full, a few rows at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHUNK_ROWS = 32
ATOL, RTOL = 2e-6, 1e-5
TOLERANCE = 1e-5  # of the largest magnitude: what tiler promises against another engine
HIGH_TOLERANCE = 1e-3  # likewise, for quality="high"


@dataclass(frozen=True)
class Difference:
    """A NaN in either output makes the errors NaN, which passes no check."""

    max_error: float
    mean_error: float
    relative_error: float  # the largest error over the largest expected magnitude
    label_disagreement: float
    allclose: bool

    @property
    def within_tolerance(self) -> bool:
        return self.relative_error <= TOLERANCE


def compare(actual: np.ndarray, expected: np.ndarray) -> Difference:
    if actual.shape != expected.shape:
        return Difference(np.inf, np.inf, np.inf, 1.0, allclose=False)
    chunks = []
    for top in range(0, len(expected), CHUNK_ROWS):
        got, wanted = actual[top : top + CHUNK_ROWS], expected[top : top + CHUNK_ROWS]
        error = np.abs(got - wanted)
        relabelled = np.count_nonzero(got.argmax(-1) != wanted.argmax(-1))
        close = np.allclose(got, wanted, rtol=RTOL, atol=ATOL)
        chunks.append((error.max(), error.sum(dtype=np.float64), np.abs(wanted).max(), relabelled, close))
    largest, totals, magnitudes, relabelled_counts, closes = np.array(chunks, np.float64).T
    return Difference(
        max_error=float(largest.max()),
        mean_error=float(totals.sum() / expected.size),
        relative_error=float(largest.max() / magnitudes.max()),
        label_disagreement=float(relabelled_counts.sum() / expected[..., 0].size),
        allclose=bool(closes.all()),
    )


def compare_files(actual: Path, expected: Path) -> Difference:
    return compare(np.load(actual, mmap_mode="r"), np.load(expected, mmap_mode="r"))
