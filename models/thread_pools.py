"""Keeps BLAS and OpenMP on the thread that calls them, while tiler's own threads share out the image."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from tiler.machine import ForkSafeLock


class ThreadPools:
    """Some libraries have one limit for the process, and others one for each thread. So a run holds `for_run`, and
    each of its threads `for_call` within that."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._controller = ThreadpoolController()
        blas = self._controller.select(user_api="blas")
        self._libraries = tuple(library.filepath for library in blas.lib_controllers)
        self._limit_blas = partial(blas.limit, limits=1)

    @contextmanager
    def for_run(self) -> Iterator[None]:
        with _shared.held(self._libraries, self._limit_blas), _shared.held("warnings", _steady_warnings):
            yield

    @contextmanager
    def for_call(self) -> Iterator[None]:
        with _shared.held(self._libraries, self._limit_blas), self._controller.limit(limits=1):
            yield


class _SharedSettings:
    """Those of the whole process. Runs end in any order, so only the last to end puts the caller's own back."""

    def __init__(self) -> None:
        self._lock, self._undoing, self._applied, self._holders = ForkSafeLock(), ExitStack(), set[Hashable](), 0

    @contextmanager
    def held(self, name: Hashable, setting: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
        with self._lock:
            if name not in self._applied:
                self._undoing.enter_context(setting())
                self._applied.add(name)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._applied.clear()
                    self._undoing.close()


_shared = _SharedSettings()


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
