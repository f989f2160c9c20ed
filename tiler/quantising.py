"""Floats as unsigned codes."""

from typing import Any

import numpy as np

from tiler.errors import OptionError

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


def quantise(values: np.ndarray, value_range: tuple[float, float], dtype: np.dtype[Any]) -> np.ndarray:
    """`rint(clip(x, 0, 1) * maximum)` in float32, once `value_range` is mapped to 0..1. NaN gives any code."""
    low, high = value_range
    if value_range == UNIT_RANGE:
        scaled = np.clip(values, 0, 1, dtype=np.float32)
    else:
        scaled = np.subtract(values, low, dtype=np.float32)
        scaled /= np.float32(high - low)
        np.clip(scaled, 0, 1, out=scaled)
    scaled *= np.float32(np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):
        return np.rint(scaled, out=np.empty(values.shape, dtype), casting="unsafe")
