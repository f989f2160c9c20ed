"""Keeps BLAS and OpenMP on the thread that calls them, while tiler's own threads share out the image."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


class ThreadPools:
    """Some libraries have one limit for the process, and others one for each thread. So a run holds `for_run`, and
    each of its threads `for_call` within that."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._controller = ThreadpoolController()

    @contextmanager
    def for_run(self) -> Iterator[None]:
        with self._controller.limit(limits=1, user_api="blas"), _steady_warnings():
            yield

    def for_call(self) -> AbstractContextManager[Any]:
        return self._controller.limit(limits=1)


@contextmanager
def _steady_warnings() -> Iterator[None]:
    """Shows each warning once. scikit-learn rebuilds the process's warning filters in every call, so that threads may
    leave them empty, which it then warns of as a misuse of `delayed`."""
    show, shown = warnings.showwarning, set[str]()

    def show_once(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in shown and "sklearn.utils.parallel.delayed" not in str(message):
            shown.add(str(message))
            show(message, *details, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_once
        yield
