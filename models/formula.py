"""Numbers that depend on the image's size, so that one imported graph serves every image."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiler.geometry import Size


def _float32(value: float) -> float:
    return float(np.float32(value))


def _divide(a: float, b: float) -> float:
    """ONNX's Div: integers truncate."""
    return int(a / b) if isinstance(a, int) and isinstance(b, int) else a / b


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "neg": operator.neg,
    "abs": abs,
    "div": _divide,
    "max": max,
    "min": min,
    "int": int,
    "float": float,
    "float32": _float32,
    "floor": lambda value: float(math.floor(value)),
    "ceil": lambda value: float(math.ceil(value)),
    "equal": lambda a, b: int(a == b),
    "less": lambda a, b: int(a < b),
    "greater": lambda a, b: int(a > b),
    "where": lambda condition, a, b: a if condition else b,
}


@dataclass(frozen=True, eq=False)
class Formula:
    """An entry of OPERATORS applied to numbers and formulas, or "size" applied to an axis."""

    operator: str
    operands: tuple[Any, ...]

    def __add__(self, other: Extent) -> Extent:
        if isinstance(other, int) and self.operator == "add" and isinstance(self.operands[1], int):
            return self.operands[0] + (self.operands[1] + other)
        return self if other == 0 else Formula("add", (self, other))

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __neg__(self) -> Formula:
        return Formula("neg", (self,))

    def __mul__(self, other: Extent) -> Extent:
        return self if other == 1 else Formula("mul", (self, other))

    def __floordiv__(self, other: Extent) -> Extent:
        return self if other == 1 else Formula("floordiv", (self, other))

    __radd__ = __add__
    __rmul__ = __mul__


Extent = int | Formula
IMAGE_SIZE = (Formula("size", (0,)), Formula("size", (1,)))


def apply(name: str, *operands: Any) -> Any:
    """A number where all operands are numbers, else a formula."""
    if any(isinstance(operand, Formula) for operand in operands):
        return Formula(name, operands)
    return OPERATORS[name](*operands)


class Evaluator:
    """Gives formulas their values for one image size."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._known: dict[Formula, Any] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Formula):
            return value
        if value.operator == "size":
            return self._size[value.operands[0]]
        if value not in self._known:
            self._known[value] = OPERATORS[value.operator](*map(self, value.operands))
        return self._known[value]
