"""What a worker can run: one module each, so that none pays for another's imports.

A module's `prepare(**options)` does what is off the clock, and returns what is on it.
"""

from collections.abc import Callable
from typing import Any

Stats = dict[str, Any]
Timed = Callable[[], Stats]
