"""zarr raises when its first write fails, while the others go on. They would bring back what an abort removes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_LONGEST_WAIT = 30  # seconds: zarr's event loop may also hold the program's own tasks


@contextmanager
def settling() -> Iterator[None]:
    """Holds an error back until zarr's running tasks have ended."""
    try:
        yield
    except BaseException:
        import asyncio

        from zarr.core.sync import sync

        async def others() -> set[Any]:
            return asyncio.all_tasks() - {asyncio.current_task()}

        # Listed before the task that waits exists, so that two failing threads never wait for each other.
        if running := sync(others()):
            sync(asyncio.wait(running, timeout=_LONGEST_WAIT))
        raise
