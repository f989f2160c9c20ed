"""What this machine can do at most: multiply-adds in registers, and copies through memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tiler.models.native.target import host_target

ACCUMULATORS, ROUNDS = 12, 50_000_000
COPIED_BYTES = 256 << 20


def multiply_add_peak(threads: int) -> float:
    """In floating-point operations a second."""
    import ctypes

    import llvmlite.binding as llvm

    target = host_target()
    vector, numbers = f"<{target.lanes} x float>", range(ACCUMULATORS)
    fma = f"{vector} @llvm.fmuladd.v{target.lanes}f32"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @spin(ptr %data, i64 %rounds) {\nentry:",
        *(
            f"%at{n} = getelementptr {vector}, ptr %data, i64 {n}\n%first{n} = load {vector}, ptr %at{n}, align 4"
            for n in numbers
        ),
        "br label %loop\nloop:\n%round = phi i64 [0, %entry], [%next, %loop]",
        *(f"%sum{n} = phi {vector} [%first{n}, %entry], [%new{n}, %loop]" for n in numbers),
        *(f"%new{n} = call {fma}({vector} %first0, {vector} %first1, {vector} %sum{n})" for n in numbers),
        "%next = add i64 %round, 1\n%more = icmp ult i64 %next, %rounds\nbr i1 %more, label %loop, label %done\ndone:",
        *(f"store {vector} %new{n}, ptr %at{n}, align 4" for n in numbers),
        "ret void\n}",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu=target.cpu)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("spin"))
    sums = np.zeros((threads, ACCUMULATORS * target.lanes), np.float32)
    return 2 * sums.size * ROUNDS / _fastest(lambda thread: spin(sums[thread].ctypes.data, ROUNDS), threads)


def bandwidth_peak(threads: int) -> float:
    """In bytes read and written a second."""
    source, target = np.ones((2, threads, COPIED_BYTES), np.uint8)
    return 2 * source.size / _fastest(lambda thread: np.copyto(target[thread], source[thread]), threads)


def _fastest(work: Callable[[int], Any], threads: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return min(times)
