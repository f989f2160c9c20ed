"""Measure one job in a fresh process. Every benchmark goes through here."""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from bench.memory import describe_meter

T = TypeVar("T")
CHECKOUT = Path(__file__).parent.parent
METHOD = {
    "timed_region": "plan, create the output, read the input, run the model, write the output; "
    "excludes imports, loading the model and making the input",
    "peak": describe_meter(),
    "baseline": "The peak after the contender's imports, before it loads the model; not to be subtracted",
    "cache": "Warm: the input was just written, and tiler's kernels are compiled. Not a measure of the disk.",
}


class JobError(Exception):
    """A worker ended without a result. The message is what it printed."""

    @property
    def last_line(self) -> str:
        return str(self).splitlines()[-1]


@dataclass(frozen=True)
class Job:
    """A module of `bench.contenders`, and the arguments of its `prepare`."""

    contender: str
    options: Mapping[str, Any]
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    checkout: Path = CHECKOUT  # whose tiler it imports
    time_limit: float | None = None  # in seconds


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    peak_rss_mib: float
    baseline_highwater_rss_mib: float
    stats: dict[str, Any]
    printed: str


def compile_bytecode() -> None:
    """As pip does when it installs, and whatever PYTHONDONTWRITEBYTECODE says."""
    for folder in ("tiler", "io", "models"):
        compileall.compile_dir(CHECKOUT / folder, quiet=1)


def measure(job: Job) -> Measurement:
    if "out" in job.options:
        _remove(Path(job.options["out"]))  # off the clock, and a stale output can never pass a check
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(job.options.get("threads", 1)))
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        arguments = [job.contender, json.dumps(job.options, default=str), str(result)]
        try:
            done = subprocess.run(
                [sys.executable, "-m", "bench.worker", *arguments],
                cwd=job.checkout,
                env={**job.environment, **limits},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=job.time_limit,
            )
        except subprocess.TimeoutExpired as expiry:
            raise JobError(f"Not done after {expiry.timeout:g} s") from None
        if done.returncode:
            killed = f"\nEnded by signal {-done.returncode}" if done.returncode < 0 else ""
            raise JobError((done.stdout + killed).strip() or f"Exit status {done.returncode}")
        return Measurement(**json.loads(result.read_text()), printed=done.stdout)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def interleaved(entries: Sequence[T], repeats: int) -> Iterator[tuple[int, T]]:
    """(round, entry) in the order A B, B A, A B, so that a drift in the machine's speed favours nobody."""
    for repeat in range(1, repeats + 1):
        for entry in entries if repeat % 2 else reversed(entries):
            yield repeat, entry


def median_seconds(runs: Iterable[Measurement]) -> float:
    return statistics.median(run.wall_seconds for run in runs)


def summarise(runs: Sequence[Measurement]) -> dict[str, Any]:
    peaks = [run.peak_rss_mib for run in runs]
    return {"median_wall_seconds": median_seconds(runs), "peak_rss_mib_range": [min(peaks), max(peaks)]}
