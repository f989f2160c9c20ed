"""A contender of `bench.peers`, and how it has done so far."""

from __future__ import annotations

import hashlib
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench.compare import TOLERANCE, Difference, compare_files
from bench.peer_jobs import Setting
from bench.runner import Job, JobError, Measurement, measure, summarise

ORACLES_ERROR = 1e-2  # the most that ONNX Runtime is off, on a float16 model


@dataclass
class Entry:
    name: str
    setting: str
    job: Job
    sweep: dict[Setting, float] = field(default_factory=dict)
    tolerance: float = TOLERANCE
    is_exact: bool = True  # whether it claims to equal the whole image's result
    absence: str = ""  # why it has no result
    runs: list[Measurement] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    digests: set[str] = field(default_factory=set)

    @property
    def is_ours(self) -> bool:
        return self.job.contender == "ours"

    def run(self, expected: Path) -> None:
        if self.absence:
            return
        try:
            self.runs.append(measure(self.job))
        except JobError as error:
            self.absence = f"failed: {error.last_line}"
            return
        out = self.job.options["out"]
        self.differences.append(compare_files(out, expected))
        self.digests.add(hashlib.sha256(np.load(out, mmap_mode="r")).hexdigest())

    def forget(self) -> None:
        """Its times so far, as after a run that only warmed a cache."""
        self.runs.clear()

    def report(self, pace: Entry | None, has_exact_oracle: bool) -> dict[str, Any]:
        report = {"name": self.name, "ours": self.is_ours, "setting": self.setting}
        if self.absence:
            return {**report, "status": self.absence}
        error = float(np.max([one.relative_error for one in self.differences]))  # unlike `max`, keeps a NaN
        rounds = zip(pace.runs, self.runs, strict=True) if pace else ()
        return {
            **report,
            "status": self._status(error, has_exact_oracle),
            **summarise(self.runs),
            "median_compute_seconds": statistics.median(run.stats["compute_seconds"] for run in self.runs),
            "speed_by_round": [theirs.wall_seconds / own.wall_seconds for theirs, own in rounds],
            "relative_error": error,
            "label_disagreement": max(one.label_disagreement for one in self.differences),
            "sha256": sorted(self.digests),
            "sweep_seconds": {str(setting): seconds for setting, seconds in self.sweep.items()},
            "runs": [asdict(run) for run in self.runs],
        }

    def _status(self, error: float, has_exact_oracle: bool) -> str:
        if error <= self.tolerance:
            return "ok"
        may_differ = not (has_exact_oracle and self.is_exact) and (error <= ORACLES_ERROR or not self.is_ours)
        return "differs" if may_differ else "mismatch"
