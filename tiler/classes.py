"""`classes=`: the value, name and colour of each class."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tiler import limits
from tiler.errors import OptionError
from tiler.io.protocols import LabelClass


class _Entry(NamedTuple):
    """As the caller gave it."""

    value: int | None
    name: str | None
    colour: tuple[int, int, int] | None

    def completed(self, value: int, name: str | None = None) -> LabelClass:
        value = value if self.value is None else self.value
        return LabelClass(value, next(one for one in (self.name, name, str(value)) if one is not None), self.colour)


def checked_classes(classes: Any) -> tuple[LabelClass, ...] | None:
    """In the order of the model's channels. A class's value is its position unless it gives one."""
    if classes is None:
        return None
    return tuple(entry.completed(position) for position, entry in enumerate(_entries(classes)))


def estimator_classes(own: Sequence[Any], classes: Any) -> tuple[LabelClass, ...]:
    """In the order of `own`, an estimator's. Whole numbers are stored as they are, and anything else by position.

    The caller's entries are matched by name, else by value, else by position.
    """
    is_whole = all(isinstance(one, numbers.Real) and float(one).is_integer() for one in own)
    values = [int(one) for one in own] if is_whole else list(range(len(own)))
    names = [str(int(one) if is_whole and isinstance(one, float) else one) for one in own]
    entries = [] if classes is None else _entries(classes)
    if all(entry.name in names for entry in entries) and not is_whole:
        positions = [names.index(entry.name or "") for entry in entries]
    elif all(entry.value in values for entry in entries):
        positions = [values.index(entry.value or 0) for entry in entries]
    elif len(entries) == len(own) and all(entry.value is None for entry in entries):
        positions = list(range(len(own)))
    else:
        raise OptionError(
            f"classes= does not fit the estimator's classes, {list(own)}. Pass a name for each in that order, or "
            "entries that each hold one of them."
        )
    given = dict(zip(positions, entries, strict=True))
    return tuple(given.get(at, _Entry(None, None, None)).completed(values[at], names[at]) for at in range(len(own)))


def _entries(classes: Any) -> list[_Entry]:
    if isinstance(classes, Mapping):
        classes = [
            (key, *(rest if isinstance(rest, tuple) and isinstance(rest[0], str) else [rest]))
            for key, rest in classes.items()
        ]
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise OptionError(f"classes={classes!r} cannot be used. Pass a list with an entry for each class.")
    listed = list(islice(classes, limits.CLASSES + 1))
    if len(listed) > limits.CLASSES:
        raise OptionError(f"classes= has more entries than the limit of {limits.CLASSES:,}. Pass one for each class.")
    return list(map(_entry, listed))


def _entry(entry: Any) -> _Entry:
    parts = list(entry) if isinstance(entry, tuple | list) else [entry]
    value = int(parts.pop(0)) if parts and isinstance(parts[0], numbers.Integral) else None
    name = str(parts.pop(0)) if parts and isinstance(parts[0], str) else None
    given = parts.pop(0) if parts else None
    colour = _colour(given)
    if parts or (given is not None and colour is None):
        raise OptionError(
            f"The class {entry!r} cannot be used. Pass a name, a whole number, or (value, name, colour), as in "
            '(2, "water", "#0044ff") or (2, "water", (0, 68, 255)).'
        )
    return _Entry(value, name, colour)


def _colour(colour: Any) -> tuple[int, int, int] | None:
    if isinstance(colour, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", colour):
        colour = list(bytes.fromhex(colour[1:]))
    if not isinstance(colour, tuple | list | np.ndarray) or len(colour) != 3:
        return None
    if not all(isinstance(level, numbers.Integral) and 0 <= int(level) <= 255 for level in colour):
        return None
    return int(colour[0]), int(colour[1]), int(colour[2])
