"""From a head's values to what is stored, a few rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiler import arguments
from tiler.errors import OptionError
from tiler.models.executor import Head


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
    """A pixel with NaN gets the dtype's maximum, which is never a class."""
    channels = math.prod(head.shape[2:])
    if head.returns == "labels" and channels == 1:
        return Product(
            head, head.shape[:2], head.dtype, lambda pixels: pixels.reshape(pixels.shape[:2]).astype(head.dtype)
        )
    if head.returns not in ("logits", "probabilities"):
        raise OptionError(
            f'output="labels" needs class scores, but the model returns {head.returns}. Omit it, or pass returns=.'
        )
    dtype = np.min_scalar_type(max(channels, 2))
    threshold = 0.5 if head.returns == "probabilities" else 0

    def convert(pixels: np.ndarray) -> np.ndarray:
        scores = pixels.reshape(*pixels.shape[:2], channels)
        labels = (scores.argmax(axis=2) if channels > 1 else scores[..., 0] > threshold).astype(dtype)
        if np.isnan(scores.max()):
            labels[np.isnan(scores).any(axis=2)] = np.iinfo(dtype).max
        return labels

    return Product(head, head.shape[:2], dtype, convert)


_PRODUCTS = {"logits": _own_values, "labels": _labels}
