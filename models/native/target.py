"""The instruction sets that kernels are compiled for."""

import os
import platform
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from tiler.errors import OptionError


class Tile(NamedTuple):
    """A block of accumulators that fits in registers."""

    pixels: int
    vectors: int


class Target(NamedTuple):
    name: str
    architecture: str
    cpu: str
    lanes: int
    tiles: tuple[Tile, ...]  # fastest first
    needs: tuple[str, ...] = ()  # NumPy's names for CPU features

    @property
    def depthwise_pixels(self) -> int:
        """Half of the registers, which leaves the rest for a row of the filter."""
        return 2 * self.tiles[0].pixels * self.tiles[0].vectors // 3


_32_REGISTERS = (Tile(6, 4), Tile(8, 3), Tile(12, 2), Tile(12, 1))
_16_REGISTERS = (Tile(6, 2), Tile(10, 1))
_AVX2 = ("AVX2", "FMA3")
_AVX512 = (*_AVX2, "AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ")
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "x86_64", "x86-64-v4", 16, _32_REGISTERS, _AVX512),
        Target("avx2", "x86_64", "x86-64-v3", 8, _16_REGISTERS, _AVX2),
        Target("sse", "x86_64", "x86-64", 4, _16_REGISTERS, ("SSE2",)),
        Target("neon", "aarch64", "generic", 4, (Tile(6, 4), Tile(12, 2), Tile(12, 1)), ("ASIMD",)),
    )
}


def runnable_targets() -> list[str]:
    return [name for name, target in TARGETS.items() if all(map(__cpu_features__.get, target.needs))]


def host_target() -> Target:
    """The best that this CPU runs, or the one that TILER_TARGET names."""
    runnable = runnable_targets()
    name = os.environ.get("TILER_TARGET") or next(iter(runnable), platform.machine())
    if name not in runnable:
        raise OptionError(f"This CPU does not run kernels for {name!r}. TILER_TARGET may be one of {runnable}.")
    return TARGETS[name]
