"""The most resident memory that this process has held."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

MIB = 2**20
STATUS = Path("/proc/self/status")
SAMPLE_SECONDS = 0.001


def peak_meter() -> Callable[[], float]:
    """A function that gives the peak so far, in MiB."""
    return _high_water_mark if STATUS.exists() else _start_sampling()


def describe_meter() -> str:
    meter = (
        "Linux /proc/self/status VmHWM"
        if STATUS.exists()
        else f"No /proc here: psutil's resident size, sampled every {SAMPLE_SECONDS} s, which can miss a brief peak,"
    )
    return f"{meter} in each fresh process; includes the interpreter, libraries and resident mapped pages"


def _high_water_mark() -> float:
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return int(fields["VmHWM"].removesuffix("kB")) * 1024 / MIB


def _start_sampling() -> Callable[[], float]:
    import psutil  # not at the top: where /proc exists, it would only add to the figure

    process = psutil.Process()
    peak = 0

    def sample_forever() -> None:
        nonlocal peak
        while True:
            peak = max(peak, process.memory_info().rss)
            time.sleep(SAMPLE_SECONDS)

    threading.Thread(target=sample_forever, daemon=True).start()
    return lambda: max(peak, process.memory_info().rss) / MIB


def reset_peak() -> float:
    """Lowers VmHWM to the present size, and returns that. Memory that was freed before then hides no growth."""
    from tiler.machine import release_free_memory

    release_free_memory()
    STATUS.with_name("clear_refs").write_text("5")
    return _high_water_mark()
