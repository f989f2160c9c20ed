"""tiler in a process whose private memory the kernel caps."""

import resource
from typing import Any

from bench.contenders import Timed, ours


def prepare(cap_bytes: int, **options: Any) -> Timed:
    """RLIMIT_DATA counts the heap, thread stacks and every private writable mapping, touched or not."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
    return ours.prepare(**options)
