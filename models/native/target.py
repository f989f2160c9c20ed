"""The instruction sets that kernels are compiled for."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from tiler.errors import OptionError


class Tile(NamedTuple):
    """A block of accumulators that fits in registers."""

    pixels: int
    vectors: int
    split: int = 1  # neighbouring lanes that sum different input channels of one output, for layers with few outputs

    def __str__(self) -> str:
        return f"{self.pixels}:{self.vectors}:{self.split}"

    def outputs(self, lanes: int) -> int:
        return self.vectors * lanes // self.split


class Target(NamedTuple):
    name: str
    architecture: str
    cpu: str
    lanes: int
    tiles: tuple[Tile, ...]  # fastest first
    needs: tuple[str, ...] = ()  # NumPy's names for CPU features
    paired_tile: Tile | None = None  # where adders work beside the multipliers: see pairing.py

    @property
    def streams_weights(self) -> bool:
        """Narrow vectors use up weights no faster than an outer cache delivers them. Wide ones must reuse them."""
        return self.lanes <= 8

    @property
    def depthwise_pixels(self) -> int:
        """Half of the registers, which leaves the rest for a row of the filter."""
        return 2 * self.tiles[0].pixels * self.tiles[0].vectors // 3


_32_REGISTERS = (Tile(6, 4), Tile(8, 3), Tile(12, 2), Tile(12, 1))
_SPLIT = (Tile(12, 1, 4), Tile(12, 1, 2), Tile(12, 2, 2), Tile(8, 3, 2))
_16_REGISTERS = (Tile(6, 2), Tile(4, 3), Tile(10, 1))
_SPLIT_8_LANES = (Tile(6, 2, 2), Tile(4, 3, 2), Tile(6, 2, 4), Tile(4, 3, 4), Tile(10, 1, 8))
_ZEN5_FAMILY = 26
_AVX2 = ("AVX2", "FMA3")
_AVX512 = (*_AVX2, "AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ")
TARGETS = {
    target.name: target
    for target in (
        Target("zen5", "x86_64", "x86-64-v4", 16, _32_REGISTERS + _SPLIT, _AVX512, Tile(8, 2)),
        Target("avx512", "x86_64", "x86-64-v4", 16, _32_REGISTERS + _SPLIT, _AVX512),
        Target("avx2", "x86_64", "x86-64-v3", 8, _16_REGISTERS + _SPLIT_8_LANES, _AVX2),
        Target("sse", "x86_64", "x86-64", 4, (Tile(6, 2), Tile(10, 1)), ("SSE2",)),
        Target("neon", "aarch64", "generic", 4, (Tile(6, 4), Tile(12, 2), Tile(12, 1)), ("ASIMD",)),
    )
}


def runnable_targets() -> list[str]:
    return [name for name, target in TARGETS.items() if all(map(__cpu_features__.get, target.needs))]


def host_target() -> Target:
    """The best that this CPU runs, or the one that TILER_TARGET names."""
    runnable = runnable_targets()
    suited = (name for name in runnable if name != "zen5" or _is_zen5())
    name = os.environ.get("TILER_TARGET") or next(suited, platform.machine())
    if name not in runnable:
        raise OptionError(f"This CPU does not run kernels for {name!r}. TILER_TARGET may be one of {runnable}.")
    return TARGETS[name]


@cache
def _is_zen5() -> bool:
    """Or a later one. Only Linux says."""
    with suppress(OSError), Path("/proc/cpuinfo").open("rb") as file:
        found = re.search(rb"AuthenticAMD\s+cpu family\s*: (\d+)", file.read(256))
        return bool(found and int(found[1]) >= _ZEN5_FAMILY)
    return False
