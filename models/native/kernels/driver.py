"""Calls a list of kernels, so that Python runs only between reads and writes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tiler.models.native.abi import Step
from tiler.models.native.kernels.toolkit import Kernel, Pointer, kernel


@intrinsic
def _call(_: Any, step: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, arguments, *rows = (builder.extract_value(values[0], index) for index in range(len(step)))
        arguments = builder.inttoptr(arguments, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (arguments, *rows)])
        builder.call(builder.inttoptr(address, function_type.as_pointer()), [arguments, *rows])

    return types.void(step), lower


def build() -> Kernel:
    @kernel(Step)
    def run(steps: Pointer, first: int, end: int) -> None:
        for index in range(first, end):
            _call(steps[index])

    return run
