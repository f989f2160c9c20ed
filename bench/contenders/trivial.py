"""tiler with a model that does next to nothing: it takes every band, and returns the first three."""

from typing import Any

from bench.contenders import Timed, ours
from bench.contenders.sequential import KEPT_BANDS


def prepare(**options: Any) -> Timed:
    return ours.prepare(lambda pixels: pixels[..., :KEPT_BANDS], more_stats=["decode_amplification"], **options)
