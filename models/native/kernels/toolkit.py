"""How kernels and their parts are declared."""

import os
import typing
from collections.abc import Callable
from typing import Any

import numba
from numba import types

from tiler.models.native.target import TARGETS

TARGET = TARGETS[os.environ["TILER_TARGET"]]
LANES, STREAMS_WEIGHTS = TARGET.lanes, TARGET.streams_weights

# Names for annotations. numba infers the real types.
Vector = Any
Pointer = Any
Kernel = Any

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
inline: Callable[[Any], Any] = numba.njit(forceinline=True, **_OPTIONS)
# Stays a function of its own: in one large function, loop state pushes the accumulators out of their registers.
phase: Callable[[Any], Any] = numba.njit(**_OPTIONS)


def kernel(record: type) -> Callable[[Any], Kernel]:
    """Declares `kernel(pointer to a record of abi.py, first, end)`."""
    signature = types.void(types.CPointer(numba_type(record)), types.int64, types.int64)
    return numba.cfunc(signature, error_model="numpy", _nrt=False)


def numba_type(annotation: Any) -> Any:
    if typing.get_origin(annotation) is typing.Annotated:
        return types.CPointer(numba_type(annotation.__metadata__[-1]))
    if hasattr(annotation, "_fields"):
        return types.BaseTuple.from_types(list(map(numba_type, annotation.__annotations__.values())), annotation)
    return {int: types.int64, float: types.float64}.get(annotation) or numba.from_dtype(annotation)
