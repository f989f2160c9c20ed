"""Floats as unsigned codes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.models.native.quantising import NativeQuantiser

Quantiser = Callable[[np.ndarray], tuple[np.ndarray, bool]]  # gives the codes, and whether any value was NaN
UNIT_RANGE = (0.0, 1.0)


def checked_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise OptionError(f"value_range={value_range!r} cannot be used. Pass (low, high), such as (0, 1).")
    return low, high


def quantiser(value_range: tuple[float, float], dtype: np.dtype[Any], has_kernels: bool) -> Quantiser:
    """`rint(clip(x, 0, 1) * maximum)` in float32, once `value_range` is mapped to 0..1. NaN gives any code.

    A run that needs no other kernel should not have to compile one.
    """
    return NativeQuantiser(value_range, dtype) if has_kernels else partial(_with_numpy, value_range, dtype)


def _with_numpy(value_range: tuple[float, float], dtype: np.dtype[Any], values: np.ndarray) -> tuple[np.ndarray, bool]:
    low, high = value_range
    if value_range == UNIT_RANGE:
        scaled = np.clip(values, 0, 1, dtype=np.float32)
    else:
        scaled = np.subtract(values, low, dtype=np.float32)
        scaled /= np.float32(high - low)
        np.clip(scaled, 0, 1, out=scaled)
    scaled *= np.float32(np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        return np.rint(scaled, out=np.empty(values.shape, dtype), casting="unsafe"), bool(np.isnan(scaled.max()))
