"""The progress bar."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool | None, pixels: int, done: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that any thread may call with the pixels that it finished."""
    if shown is None:
        shown = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not shown:
        yield lambda finished: None
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(total=pixels, initial=done, desc="tiler", unit="px", unit_scale=True) as bar:

        def advance(finished: int) -> None:
            with lock:
                bar.update(finished)

        yield advance
