"""Reading one box at every time step by one slice, since a chunk often holds many steps.

Each step is still read through its own Source, and so through whatever unpacks or warps it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_SERIES: ContextVar[tuple[int, dict[Any, np.ndarray]] | None] = ContextVar("series", default=None)


@contextmanager
def along(axis: int | None) -> Iterator[None]:
    """Within it, this thread is to read every index on that further axis, if one is given."""
    token = _SERIES.set(None if axis is None else (axis, {}))
    try:
        yield
    finally:
        _SERIES.reset(token)


def sliced(array: Any, key: tuple[slice | int, ...], further: Sequence[int]) -> Any:
    """`array[key]`, where `further` are the positions of its further axes."""
    if not (further and (series := _SERIES.get())):
        return array[key]
    at, held = further[series[0]], series[1]
    every_step = (*key[:at], slice(None), *key[at + 1 :])
    if (name := (id(array), repr(every_step))) not in held:
        held[name] = np.asanyarray(array[every_step])
    return held[name][(*(slice(None) for item in key[:at] if isinstance(item, slice)), key[at])]
