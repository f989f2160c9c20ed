"""The field's everyday jobs, each as one call of tiler and as the plain script that it replaces.

A module has `write(folder, scale)`, which makes its input with sides `scale` times the usual, and `WAYS`: for tiler and
for each script, a function of that folder that does what is off the clock and returns what is on it.
"""

from collections.abc import Callable
from typing import Any

Run = Callable[[], Any]  # returns the result, or a raster of it
