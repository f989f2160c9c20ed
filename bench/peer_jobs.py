"""Jobs for the peers, and the search for the settings at which each is fastest."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.memory import MIB
from bench.report import describe_shape
from bench.runner import Job, JobError, Measurement, measure
from bench.workloads import Workload
from tiler.geometry import Size

ENGINES = ("onnxruntime", "openvino", "torch")
TILERS = ("dask", "monai")  # around ONNX Runtime
THREADINGS = ("intra-op", "window-per-thread")
FINALISTS = 3  # the settings that are timed again
FINALISTS_MARGIN = 1.25  # their most time, over the best
LONG_SECONDS = 2.0  # a longer run is repeated once, and a shorter one twice
TIME_LIMIT = 300


def peer_environment() -> dict[str, str]:
    """Without the variables that can hold a peer's BLAS to an older instruction set, or to one thread."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


class Setting(NamedTuple):
    core: Size
    threading: str = THREADINGS[0]

    def __str__(self) -> str:
        return f"core {describe_shape(self.core)}, {self.threading}"


@dataclass(frozen=True)
class PeerJobs:
    workload: Workload
    model: Path  # from `adapt_for_peers`
    source: Path

    def job(self, engine: str, setting: Setting, out: Path) -> Job:
        options = {
            "model": self.workload.module if engine == "torch" else self.model,
            "source": self.source,
            "out": out,
            "core": setting.core,
            "halo": self.workload.halo,
            "stride": self.workload.stride,
            "channels": self.workload.channels,
            "threads": self.workload.threads,
            "window_per_thread": setting.threading == THREADINGS[1],
        }
        return Job(engine, options, peer_environment(), time_limit=TIME_LIMIT)

    def settings(self, cores: Sequence[Size], threadings: Sequence[str]) -> list[Setting]:
        """Each combination that runs differently on this scene."""
        height, width = self.workload.size
        clipped = dict.fromkeys((min(rows, height), min(columns, width)) for rows, columns in cores)
        distinct = threadings if self.workload.threads > 1 else THREADINGS[:1]
        settings = [Setting(core, threading) for core in clipped for threading in distinct]
        return [one for one in settings if one != ((height, width), THREADINGS[1])]  # one window, on one thread

    def sweep(self, engine: str, settings: Sequence[Setting], out: Path) -> dict[Setting, float]:
        """The best time at each setting. One that fails, as for lack of memory, is left out."""
        seconds: dict[Setting, float] = {}

        def time(setting: Setting) -> None:
            try:
                taken = measure(self.job(engine, setting, out)).wall_seconds
            except JobError as error:
                print(f"sweep: {engine}, {setting}: {error.last_line}", file=sys.stderr)
            else:
                seconds[setting] = min(taken, seconds.get(setting, taken))
                print(f"sweep: {engine}, {setting}: {taken:.3f} s", file=sys.stderr)

        for setting in settings:
            time(setting)
        best = min(seconds.values(), default=0.0)
        ranked = sorted(seconds, key=seconds.__getitem__)[:FINALISTS]
        finalists = [setting for setting in ranked if seconds[setting] <= FINALISTS_MARGIN * best]
        if len(finalists) > 1:
            for setting in finalists * (1 if best > LONG_SECONDS else 2):
                time(setting)
        return seconds

    def whole_image_fits(self, windowed: Measurement, out: Path) -> bool:
        """Scale the working memory of a run in windows, which wrote `out`, up to one window."""
        mapped = self.source.stat().st_size + out.stat().st_size
        working = (windowed.peak_rss_mib - windowed.baseline_highwater_rss_mib) * MIB - mapped
        windows_per_image = windowed.stats["tiles"] / windowed.stats["read_amplification"]
        return bool(working * windows_per_image + mapped < 0.8 * psutil.virtual_memory().available)
