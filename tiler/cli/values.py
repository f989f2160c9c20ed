"""From the text of a flag or an argument to what `tiler.run` takes."""

import importlib
import json
import operator
import os
import re
import runpy
import sys
import types
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from tiler.errors import ModelError, OptionError

_NAMED = re.compile(r"([^\W\d][\w.:-]*)=(.+)", re.DOTALL)
_PYTHON_OBJECT = re.compile(r"(.+\.py|[\w.]+):([^\W\d][\w.]*)")


def named(text: str) -> tuple[str | None, str]:
    """`NAME=VALUE`, unless the whole is a path."""
    match = _NAMED.fullmatch(text)
    return (match[1], match[2]) if match and not os.path.lexists(text) else (None, text)


def source(text: str) -> str | list[str]:
    """Band files are joined by commas."""
    return text if "," not in text or "://" in text or os.path.lexists(text) else text.split(",")


def is_python_object(text: str) -> bool:
    return bool(_PYTHON_OBJECT.fullmatch(text)) and not os.path.lexists(text)


def model(text: str) -> Any:
    return python_object(text) if is_python_object(text) else text


def python_object(text: str) -> Any:
    """`file.py:name` or `package.module:name`. An error in the user's own code passes through."""
    if not (match := _PYTHON_OBJECT.fullmatch(text)):
        raise OptionError(f"{text!r} names no Python object. Pass file.py:name, or package.module:name.")
    place, name = match.groups()
    if place.endswith(".py") and not Path(place).is_file():
        raise ModelError(f"Cannot read {place}: there is no such file. Check the path.")
    sys.path.insert(0, str(Path(place).absolute().parent))  # as Python does for a script
    module = Path(place).stem if place.endswith(".py") else place
    try:
        found = _imported(place, module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ModelError(f"There is no module {place!r} here or among the installed ones. Check its name.") from error
    try:
        return operator.attrgetter(name)(found)
    except AttributeError:
        raise ModelError(f"{place} defines no {name!r}. Check the name after the colon.") from None


def _imported(place: str, module: str) -> Any:
    if not place.endswith(".py"):
        return importlib.import_module(module)
    return types.SimpleNamespace(**runpy.run_path(place))


def numbers(text: str, exact: bool = False) -> Any:
    """Only a geometry needs a fraction to stay `exact`."""
    parsed = map(_number, re.split("[,x]", text))
    values = tuple(float(one) if isinstance(one, Fraction) and not exact else one for one in parsed)
    return values if len(values) > 1 else values[0]


def _number(text: str) -> Any:
    try:
        return int(text) if re.fullmatch(r"\s*[+-]?\d+\s*", text) else Fraction(text) if "/" in text else float(text)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not a number") from None


def _names(text: str) -> Any:
    names = tuple(int(name) if re.fullmatch(r"-?\d+", name) else name for name in map(str.strip, text.split(",")))
    return names if len(names) > 1 else names[0]


def _region(text: str) -> Any:
    if not (match := re.fullmatch(r"(-?\d+)?:(-?\d+)?,(-?\d+)?:(-?\d+)?", text.replace(" ", ""))):
        raise ValueError("it is not like 100:200,300:400")
    ends = [int(end) if end else None for end in match.groups()]
    return slice(*ends[:2]), slice(*ends[2:])


def _classes(text: str) -> Any:
    """Each of `[VALUE=]NAME[#RRGGBB]`, or a JSON file."""
    if text.lower().endswith(".json"):
        listed = json.loads(Path(text).read_bytes())
        if not isinstance(listed, dict):
            return listed
        entries = ((_names(key) if key.lstrip("-").isdigit() else key, rest) for key, rest in listed.items())
        return {key: tuple(rest) if isinstance(rest, list) else rest for key, rest in entries}
    return list(map(_class, text.split(",")))


def _class(text: str) -> tuple[Any, ...]:
    """Only the parts that are given, since an estimator's classes have values of their own."""
    if not (match := re.fullmatch(r"(?:(-?\d+)(?:=|(?=#|$)))?(.*?)\s*(#[0-9a-fA-F]{6})?", text.strip())):
        raise ValueError(f"{text!r} is not a class")
    value, name, colour = match.groups()
    parts = [int(value)] if value else []
    return (*parts, *filter(None, [name, colour and tuple(bytes.fromhex(colour[1:]))]))


def _constant(text: str) -> Any:
    try:
        return numbers(text)
    except ValueError:
        return json.loads(text)


PARSERS: dict[str, Callable[[str], Any]] = {
    "TEXT": str,
    "PATH": str,
    "SIZE": str,
    "N": numbers,
    "N[,N]": partial(numbers, exact=True),
    "N,N": numbers,
    "N,...": numbers,
    "NAME,...": _names,
    "ROWS,COLUMNS": _region,
    "CLASS,...": _classes,
    "FILE.py:NAME": python_object,
    "NAME=VALUE": _constant,
}
