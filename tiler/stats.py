"""What a run did, or what a plan expects it to do."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tiler.arguments import as_table
from tiler.geometry import Size
from tiler.input_range import InputRange


@dataclass(frozen=True)
class Stats:
    """Each amplification is the ratio to one untiled run that reads every pixel once."""

    tiles: int
    read_pixels: int
    max_read_shape: tuple[int, int, int]
    max_read_bytes: int
    read_amplification: float
    compute_amplification: float
    decode_amplification: float
    passes: int
    seconds: dict[str, float]  # read, compute and write add up over threads; check, commit and total are wall time

    @property
    def amplifications(self) -> str:
        kinds = ("read", "compute", "decode")
        return ", ".join(f"{kind} {getattr(self, f'{kind}_amplification'):.2f}" for kind in kinds)


@dataclass(frozen=True)
class Report:
    output: Any
    stats: Stats
    seam_error: float | None = None  # the largest that the seam check found, if it ran
    input_range: tuple[float, float] | None = None  # of a sample of what the model was given, NaN aside
    resumed_regions: int = 0  # that an earlier run had finished

    def __repr__(self) -> str:
        return as_table(self._lines())

    def _repr_html_(self) -> str:
        from tiler.pictures.notebook import table

        return table(self._lines())

    def _lines(self) -> list[tuple[str, str]]:
        stats, outputs = self.stats, self.output if isinstance(self.output, dict) else {"": self.output}
        shapes = (f"{name} {'x'.join(map(str, one.shape))} {one.dtype}" for name, one in outputs.items())
        return [
            *(("output", shape.strip()) for shape in shapes),
            ("model input", "from {:.6g} to {:.6g}".format(*self.input_range) if self.input_range else "no numbers"),
            ("windows", f"{stats.tiles:,}"),
            *([("resumed", f"after {self.resumed_regions:,} regions")] if self.resumed_regions else []),
            ("amplification", stats.amplifications),
            *([] if self.seam_error is None else [("seam error", f"{self.seam_error:.3g}")]),
            ("seconds", ", ".join(f"{stage} {seconds:.3f}" for stage, seconds in stats.seconds.items())),
        ]


@dataclass
class Tally:
    """One thread's counts."""

    tiles: int = 0
    read_pixels: int = 0
    decoded_pixels: int = 0
    largest_read: tuple[int, Size] = (0, (0, 0))
    work: float = 0
    input_range: InputRange = field(default_factory=InputRange)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(("read", "compute", "write"), 0.0))

    def count_reads(self, pixels: int, largest: Size) -> None:
        self.read_pixels += pixels
        self.largest_read = max(self.largest_read, (math.prod(largest), largest))

    @classmethod
    def sum(cls, tallies: Iterable[Tally]) -> Tally:
        total, seconds = cls(), Counter[str]()
        for tally in tallies:
            total.tiles += tally.tiles
            total.decoded_pixels += tally.decoded_pixels
            total.work += tally.work
            total.input_range.include(tally.input_range.low, tally.input_range.high)
            total.count_reads(tally.read_pixels, tally.largest_read[1])
            seconds.update(tally.seconds)
        total.seconds = dict(seconds)
        return total
