"""`classes=`: the value, name and colour of each class."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.io.protocols import LabelClass


def checked_classes(classes: Any) -> tuple[LabelClass, ...] | None:
    """In the order of the model's channels. A class's value is its position unless it gives one."""
    if classes is None:
        return None
    if isinstance(classes, Mapping):
        classes = [
            (key, *(rest if isinstance(rest, tuple) and isinstance(rest[0], str) else [rest]))
            for key, rest in classes.items()
        ]
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise OptionError(f"classes={classes!r} cannot be used. Pass a list with an entry for each class.")
    return tuple(_label_class(position, entry) for position, entry in enumerate(classes))


def _label_class(position: int, entry: Any) -> LabelClass:
    parts = list(entry) if isinstance(entry, tuple | list) else [entry]
    value = int(parts.pop(0)) if parts and isinstance(parts[0], numbers.Integral) else position
    name = str(parts.pop(0)) if parts and isinstance(parts[0], str) else str(value)
    given = parts.pop(0) if parts else None
    colour = _colour(given)
    if parts or (given is not None and colour is None):
        raise OptionError(
            f"The class {entry!r} cannot be used. Pass a name, a whole number, or (value, name, colour), as in "
            '(2, "water", "#0044ff") or (2, "water", (0, 68, 255)).'
        )
    return LabelClass(value, name, colour)


def _colour(colour: Any) -> tuple[int, int, int] | None:
    if isinstance(colour, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        colour = list(bytes.fromhex(colour[1:]))
    if not isinstance(colour, tuple | list | np.ndarray) or len(colour) != 3:
        return None
    if not all(isinstance(level, numbers.Integral) and 0 <= int(level) <= 255 for level in colour):
        return None
    return int(colour[0]), int(colour[1]), int(colour[2])
