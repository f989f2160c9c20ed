"""What the attributes of the CF conventions say about a variable's values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.io.values import Declared

MISSING = ("_FillValue", "missing_value", "nodata")
PACKING = ("scale_factor", "add_offset")
ENCODING = (*MISSING, *PACKING, "_Unsigned")


def declared_values(name: str, attributes: Mapping[str, Any], stored: np.dtype[Any], *, unpacks: bool) -> Declared:
    """With `unpacks`, they are to be decoded as xarray does."""
    missing = tuple((value.item(),) for key in MISSING for value in _numbers(name, attributes, key))
    scale, offset = (tuple(_numbers(name, attributes, key)) for key in PACKING)
    if unpacks and max(len(scale), len(offset)) > 1:
        raise SourceError(f"{name} has several values of scale_factor or add_offset, where CF allows one. Correct it.")
    is_unsigned = unpacks and stored.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
    if is_unsigned:  # writers give these in either sign
        half = 1 << 8 * stored.itemsize - 1
        missing = tuple((value - 2 * half * (value >= half),) for (value,) in missing)
        stored = np.dtype(f"u{stored.itemsize}")
    decodes = unpacks and bool(missing or scale or offset or is_unsigned)
    dtype = _unpacked_dtype(stored, scale, offset, bool(missing)) if decodes else None
    return Declared(missing, scale or (1,), offset or (0,), dtype, is_unsigned)


def _numbers(name: str, attributes: Mapping[str, Any], key: str) -> np.ndarray:
    values = np.ravel(() if attributes.get(key) is None else attributes[key])
    try:
        return values if values.dtype.kind in "biuf" else values.astype(float)
    except (TypeError, ValueError):
        raise SourceError(f"{name} has {key}={attributes[key]!r}, which is no number. Correct it.") from None


def _unpacked_dtype(stored: np.dtype[Any], scale: tuple[Any, ...], offset: tuple[Any, ...], masks: bool) -> np.dtype:
    if not (scale or offset):
        return np.result_type(stored, np.float32) if masks else stored.newbyteorder("=")
    is_single = {value.dtype for value in (*scale, *offset)} == {np.dtype(np.float32)} and scale
    loses_digits = offset and stored.kind in "iu" and stored.itemsize == 4
    return np.dtype(np.float32 if is_single and not loses_digits else np.float64)
