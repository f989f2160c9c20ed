"""What this process may use of the machine."""

import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the limit's file, the statistics' file, and the statistic that the kernel cannot reclaim.
CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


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


def boot_identity() -> str:
    """Differs between machines, and after a restart."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return f"{os.uname().nodename} {psutil.boot_time()}"
