"""Calls the kernel that turns floats into codes."""

from typing import Any

import numpy as np

from tiler.models.native import abi
from tiler.models.native.library import KernelFunction, load_kernels
from tiler.models.native.rings import LINE
from tiler.models.native.target import host_target


class NativeQuantiser:
    def __init__(self, value_range: tuple[float, float], dtype: np.dtype[Any]) -> None:
        name = f"quantise:{8 * dtype.itemsize}"
        self._kernel = KernelFunction(load_kernels([name], host_target())[name])
        self._dtype, self._low, self._span = dtype, value_range[0], value_range[1] - value_range[0]

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, bool]:
        if values.dtype != np.float32 or not values[0].flags.c_contiguous:
            values = np.ascontiguousarray(values, np.float32)
        codes, nans = np.empty(values.size + LINE, self._dtype), np.empty(1, np.float32)  # it stores whole vectors
        job, kept = (
            abi.Quantisation(values, values.strides[0] // 4, values[0].size, self._low, self._span, codes, nans),
            list[Any](),
        )
        self._kernel(abi.address_of([job], kept), 0, len(values))
        return codes[: values.size].reshape(values.shape), bool(nans[0])
