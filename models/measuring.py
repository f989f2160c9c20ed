"""How much memory one call takes, for code that we cannot see into."""

import threading
import tracemalloc
from collections.abc import Callable
from typing import TypeVar

from tiler.machine import release_free_memory, resident_bytes

T = TypeVar("T")
_SAMPLE_SECONDS = 0.0002
_NOISE_BYTES = 2 << 20  # of the resident size
_HEADROOM = 2  # a heap has holes, and a framework's pool may have kept the memory of a smaller probe


def measured(call: Callable[[], T]) -> tuple[T, int]:
    """Its result, and what a thread that repeats it may hold. Other threads allocate too, so then the median counts."""
    release_free_memory()
    before = resident_bytes()
    result, peak = _peak(call)
    if peak > _NOISE_BYTES and not _is_alone():
        later = [_peak(call)[1] for _ in range(2)]
        release_free_memory()
        kept = min(max(resident_bytes() - before, 0), peak)  # in a pool, from which the later calls drew unseen
        peak = sorted([peak, *(kept + one for one in later)])[1]
    return result, _HEADROOM * peak


def retained(call: Callable[[], T]) -> tuple[T, int]:
    """Its result, and what it leaves behind, as a first call does that loads weights or starts a library."""
    release_free_memory()
    before = resident_bytes()
    result = call()
    release_free_memory()
    left = resident_bytes() - before
    return result, _HEADROOM * left if left > _NOISE_BYTES else 0


def _peak(call: Callable[[], T]) -> tuple[T, int]:
    """tracemalloc misses no NumPy array, however brief. The resident size shows the memory of any other library."""
    release_free_memory()
    traces, is_done = _is_alone() and not tracemalloc.is_tracing(), threading.Event()
    before = most = resident_bytes()

    def sample() -> None:
        nonlocal most
        while not is_done.wait(_SAMPLE_SECONDS):
            most = max(most, resident_bytes())

    sampler = threading.Thread(target=sample, name="tiler-meter")
    sampler.start()
    try:
        if traces:
            tracemalloc.start()
        result = call()
        traced, after = tracemalloc.get_traced_memory()[1] * traces, resident_bytes()
    finally:
        is_done.set()
        sampler.join()
        if traces:
            tracemalloc.stop()
    sampled = max(most, after) - before
    return result, sampled if not traces or sampled > traced + _NOISE_BYTES else traced


def _is_alone() -> bool:
    """Only then is tracemalloc used: before Python 3.12.9, stopping it can crash a thread that is allocating."""
    return threading.active_count() == 1
