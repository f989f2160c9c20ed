"""What this process may use of the machine."""

import ctypes
import os
import threading
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the limit's file, the statistics' file, and the statistic that the kernel cannot reclaim.
CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, or needs it


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_bytes() -> int:
    """The machine's available RAM, or what is left of the container's limit if that is less."""

    available: int = psutil.virtual_memory().available
    for limit_file, statistics_file, used in CGROUP_FILES:
        try:
            limit = int((CGROUP / limit_file).read_text())
            statistics = dict(line.split() for line in (CGROUP / statistics_file).read_text().splitlines())
            available = min(available, max(limit - int(statistics[used]), 0))
        except (OSError, ValueError, KeyError):  # no such cgroup, or its limit is "max"
            continue
    return available


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def release_free_memory() -> None:
    """Hands the heap's free pages back, so that what one phase of a run has freed does not add to the next."""
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)


def boot_identity() -> str:
    """Differs between machines, and after a restart."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return f"{os.uname().nodename} {psutil.boot_time()}"


class ForkSafeLock:
    """A lock for the whole process. A forked child gets a new one, since the thread that held it is not there."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()
