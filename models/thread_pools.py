"""Keeps BLAS and OpenMP on the thread that calls them, while tiler's own threads share out the image."""

from contextlib import AbstractContextManager
from typing import Any


class ThreadPools:
    """Some libraries have one limit for the process, and others one for each thread. So a run holds `for_run`, and
    each of its threads `for_call` within that."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._controller = ThreadpoolController()

    def for_run(self) -> AbstractContextManager[Any]:
        return self._controller.limit(limits=1, user_api="blas")

    def for_call(self) -> AbstractContextManager[Any]:
        return self._controller.limit(limits=1)
