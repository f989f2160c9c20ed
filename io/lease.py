"""One run at a time on an output in an object store, which has no locks.

The holder keeps rewriting the object `lease-N`. Another run watches it, and if it stands still for long enough, creates
`lease-N+1`. So no two clocks are compared.
"""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from tiler.errors import SinkError
from tiler.io.objects import UrlObjects, begins_with, content_of

RENEWAL_SECONDS = 1.0
EXPIRY_SECONDS = 15.0


class Lease:
    def __init__(self, url: str, folder: str, name: str) -> None:
        """Takes it, or refuses. `name` is the output's."""
        self._objects, self._folder = UrlObjects(url), folder
        self._token = os.urandom(16).hex().encode()
        refusal = SinkError(f"Another run is writing {name}. Wait for it, stop it, or choose another name.")
        dead = self._leases()
        deadline = time.monotonic() + EXPIRY_SECONDS
        while dead and time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 2)
            earlier, dead = dead, self._leases()
            if dead.items() - earlier.items():
                raise refusal
        number = max(dead, default=-1) + 1
        self._key = self._key_of(number)
        try:
            self._objects.create(self._key, self._token)
        except FileExistsError:  # perhaps by our own request, whose answer was lost
            if not self.is_held():
                raise refusal from None
        if self._leases().items() - dead.items() != {(number, self._token)}:
            self._remove()
            raise refusal
        self._objects.remove(list(map(self._key_of, dead)))
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, name="tiler-lease", daemon=True)
        self._thread.start()

    @property
    def is_held(self) -> Callable[[], bool]:
        """It asks the store, and can be sent to another machine."""
        return partial(begins_with, self._objects, self._key, self._token)

    def release(self) -> None:
        self._ending.set()
        self._thread.join()
        self._remove()

    def _keep_renewing(self) -> None:
        while not self._ending.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # if the store stays out of reach, the run's own writes say so
                if not self.is_held():
                    return
                self._objects.put({self._key: self._token + os.urandom(8).hex().encode()})
                if self._key_of(max(self._numbers())) != self._key:  # we stood still between those two calls
                    self._remove()

    def _remove(self) -> None:
        if self.is_held():
            self._objects.remove([self._key])

    def _leases(self) -> dict[int, bytes]:
        found = {number: content_of(self._objects, self._key_of(number)) for number in self._numbers()}
        return {number: content for number, content in found.items() if content is not None}

    def _numbers(self) -> list[int]:
        matches = (re.fullmatch(r"lease-(\d+)", name) for name in self._objects.names(self._folder))
        return [int(match[1]) for match in matches if match]

    def _key_of(self, number: int) -> str:
        return f"{self._folder}/lease-{number}"
