"""Checks the values that callers pass, and gives them one form."""

import difflib
import math
import numbers
import re
from collections.abc import Callable, Collection, Iterable
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tiler import limits
from tiler.errors import OptionError

T = TypeVar("T")
_PREFIXES = ("", "k", "m", "g", "t")


class Flag(NamedTuple):
    """Annotates an option, which makes it a flag of the command line too."""

    takes: str  # a key of tiler.cli.values.PARSERS, or "" for a switch
    help: str
    by_name: bool = False  # it may be repeated as NAME=VALUE, which gives a dict


def known_options(function: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {similar[0]}=?" if similar else f"It takes {', '.join(sorted(known))}."
            raise OptionError(f"tiler.{function} has no option {name}=. {advice}")


def whole_number(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise OptionError(f"{name}={value!r} cannot be used. Pass a whole number, {minimum} or more.")
    _require_within_limit(name, int(value))
    return int(value)


def _require_within_limit(name: str, value: float) -> None:
    if value > (limit := limits.OF_OPTIONS.get(name, math.inf)):
        raise OptionError(f"{name}={value} is past the limit. Pass {limit:,} at most.")


def pair(name: str, value: Any, check: Callable[[Any], T]) -> tuple[T, T] | None:
    """From one value, or (rows, columns)."""
    if value is None:
        return None
    values = list(value) if isinstance(value, tuple | list) or np.ndim(value) else [value, value]
    if len(values) != 2:
        raise OptionError(f"{name}={value!r} cannot be used. Pass one number, or (rows, columns).")
    return check(values[0]), check(values[1])


def pixels(name: str, value: Any, minimum: int) -> tuple[int, int] | None:
    return pair(name, value, lambda item: whole_number(name, item, minimum))


def ratio(name: str, value: Any) -> Fraction:
    if not isinstance(value, numbers.Real) or not 1 / limits.UPSCALING <= float(value) < math.inf:
        raise OptionError(f"{name}={value!r} cannot be used. Pass a positive number, such as 2 or 1/4.")
    _require_within_limit(name, float(value))
    return Fraction(float(value)).limit_denominator(limits.UPSCALING)


def choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(repr(choice) for choice in choices if choice is not None)
        raise OptionError(f"{name}={value!r} cannot be used. Pass one of {listed}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name}={value!r} cannot be used. Pass True or False.")
    return bool(value)


def byte_count(name: str, value: Any) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise OptionError(f'{name}={value!r} cannot be used. Pass bytes, or text such as "500MiB" or "2GB".')
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _PREFIXES.index(match[2] or ""))


def describe_bytes(count: int) -> str:
    return f"{math.ceil(count / 2**20):,} MiB"


def as_table(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{name:<14}{text}" for name, text in lines)
