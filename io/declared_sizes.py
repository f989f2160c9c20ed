"""Refusing sizes that only a damaged header would declare."""

import math
from collections.abc import Sequence

from tiler import limits
from tiler.errors import SourceError


def require_plausible(name: str, shape: Sequence[int]) -> None:
    """`shape` has any further axes, and then rows, columns and bands."""
    *further, rows, columns, bands = map(int, shape)
    advice = "Check that it is intact, and any axes= or resolution=."
    for count, what, limit in (
        (rows, "rows", limits.SIDE),
        (columns, "columns", limits.SIDE),
        (bands, "bands", limits.BANDS),
        (math.prod(further), "planes", limits.PLANES),
        (math.prod(further) * rows * columns, "pixels", limits.PIXELS),
    ):
        _require_at_most(name, count, what, limit, advice)


def require_plausible_blocks(
    name: str, block: Sequence[int], itemsize: int, shard: Sequence[int] | None = None
) -> None:
    advice = "Check that it is intact, or store it in smaller pieces."
    values = math.prod(map(int, block))
    _require_at_most(name, values * itemsize, "bytes in each block", limits.BLOCK_BYTES, advice)
    if shard:
        _require_at_most(name, math.prod(shard) // values, "chunks in each shard", limits.CHUNKS_PER_SHARD, advice)


def _require_at_most(name: str, count: int, what: str, limit: int, advice: str) -> None:
    if count > limit:
        raise SourceError(f"{name} has {count:,} {what}, and the limit is {limit:,}. {advice}")
