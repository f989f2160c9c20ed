"""From a head's values to what is stored, a few rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiler import arguments
from tiler.errors import OptionError
from tiler.models.executor import Head
from tiler.models.labels import SCORES, LabelRule


@dataclass(frozen=True)
class Product:
    """One array of the result."""

    head: Head
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    convert: Callable[[np.ndarray], np.ndarray]


def product_of(head: Head, output: Any) -> Product:
    return _PRODUCTS[arguments.choice("output", output, _PRODUCTS)](head)


def _own_values(head: Head) -> Product:
    return Product(head, head.shape, head.dtype, lambda pixels: pixels.astype(head.dtype, copy=False))


def _labels(head: Head) -> Product:
    if head.is_reduced or (head.returns == "labels" and math.prod(head.shape[2:]) == 1):
        return Product(
            head, head.shape[:2], head.dtype, lambda pixels: pixels.reshape(pixels.shape[:2]).astype(head.dtype)
        )
    if head.returns not in SCORES:
        raise OptionError(
            f'output="labels" needs class scores, but the model returns {head.returns}. Omit it, or pass returns=.'
        )
    rule = LabelRule.of(head)
    return Product(head, head.shape[:2], rule.dtype, rule.apply)


_PRODUCTS = {"logits": _own_values, "labels": _labels}
