"""The record of a run's finished work, from which it resumes. docs/reliability.md has the format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tiler.errors import ResumeError
from tiler.tiling import Grid

FORMAT_VERSION = 1
Fingerprint = Mapping[str, str | None]  # by part of the run; None for a part that has no reliable one


@dataclass(frozen=True)
class Done:
    """A set of region numbers. Regions finish roughly in order, so it stays small."""

    before: int = 0
    others: frozenset[int] = frozenset()

    def __contains__(self, number: Any) -> bool:
        return number < self.before or number in self.others

    def __len__(self) -> int:
        return self.before + len(self.others)

    def __and__(self, other: Done) -> Done:
        shared = (number for number in self.others | other.others if number in self and number in other)
        return Done(min(self.before, other.before)).with_all(shared)

    def with_all(self, numbers: Iterable[int]) -> Done:
        before, others = self.before, {*self.others, *numbers}
        while before in others:
            before += 1
        return Done(before, frozenset(number for number in others if number > before))


@dataclass(frozen=True)
class Passes:
    """The passes for image-wide statistics that one plane has been through."""

    plane: int
    count: int
    state: Mapping[str, Any]  # the executor's


@dataclass(frozen=True)
class Journal:
    fingerprint: Fingerprint
    grid: Grid
    done: Done = Done()
    passes: Passes | None = None

    def encoded(self) -> bytes:
        fields = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "grid": self.grid._asdict(),
            "done_before": self.done.before,
            "also_done": sorted(self.done.others),
            "passes": self.passes and vars(self.passes),
        }
        return json.dumps(fields).encode()

    @classmethod
    def decoded(cls, data: bytes, place: str) -> Journal:
        try:
            fields = json.loads(data)
            if fields["format_version"] > FORMAT_VERSION:
                raise ResumeError(
                    f"{place} holds unfinished work from a newer tiler. Upgrade, or pass resume=False to start over."
                )
            grid, passes = fields["grid"], fields["passes"]
            core, region = ((int(rows), int(columns)) for rows, columns in (grid["core"], grid["region"]))
            return cls(
                dict(fields["fingerprint"]),
                Grid(core, region, grid["swath"]),
                Done(int(fields["done_before"])).with_all(map(int, fields["also_done"])),
                passes and Passes(**passes),
            )
        except (ValueError, TypeError, KeyError) as error:
            raise ResumeError(f"The journal in {place} is damaged. Pass resume=False to start over.") from error

    def shared_with(self, other: Journal) -> Journal | None:
        """What both of a run's outputs hold. Only the first output's journal has passes."""
        return replace(self, done=self.done & other.done) if self.grid == other.grid else None
