"""A model's rasters, stacked along bands so that every executor sees one image."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tiler.errors import ModelError, OptionError


class StackedInput(NamedTuple):
    """One input's share of the stack. Inputs follow in the adapter's order, and each one's time steps in order."""

    name: str | None  # None for a lone raster
    bands: int  # of each step
    steps: int | None = None  # None if it has no time axis
    dtype: np.dtype[Any] | None = None

    @property
    def channels(self) -> int:
        return self.bands * (self.steps or 1)

    @property
    def title(self) -> str:
        return "the input" if self.name is None else f"the input {self.name!r}"

    def layout(self, of_model: str) -> str:
        layout = of_model if self.steps else of_model.replace("T", "")
        if "C" not in layout and self.bands > 1:
            raise ModelError(
                f"A model laid out as {layout} takes one band, but {self.title} has {self.bands}. "
                "Choose it with bands=."
            )
        return layout


Inputs = tuple[StackedInput, ...]  # empty for a lone raster without time steps, which is not stacked


class Parameters(NamedTuple):
    """The names by which a model takes values."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    takes_any: bool = False

    def rasters(self, constants: Collection[str]) -> list[str]:
        return [name for name in self.required if name not in constants]

    def require_known(self, option: str, names: Collection[str]) -> None:
        known = [*self.required, *self.optional]
        if unknown := [name for name in names if name not in known and not self.takes_any]:
            raise OptionError(
                f"{option} names {listed(unknown)}, but the model's inputs are {listed(known)}. Use those names."
            )

    def require_given(self, inputs: Inputs, constants: Collection[str]) -> None:
        names, needed = [one.name for one in inputs if one.name is not None], self.rasters(constants)
        self.require_known("source", names)
        if both := [name for name in names if name in constants]:
            raise OptionError(f"Both source and constants= give {listed(both)}. Keep one.")
        if set(needed) - set(names) and (names or len(needed) > 1):
            example = ", ".join(f"{name!r}: ..." for name in needed)
            given = f"lacks {listed([name for name in needed if name not in names])}" if names else "is one raster"
            raise OptionError(
                f"The model takes {listed(needed)}, but source {given}. Pass source={{{example}}}, "
                "and to tiler.load as constants= those that are not rasters."
            )


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "unnamed"


def stack_layout(layout: str) -> str:
    """That in which the stack reaches a model of this layout, and in which the model's outputs are read."""
    if "T" in layout:
        return layout.replace("T", "" if "C" in layout else "C")
    return {"HW": "HWC", "NHW": "NCHW"}.get(layout, layout)


def with_bands(inputs: Inputs) -> Iterator[tuple[StackedInput, range]]:
    """Each input, with its bands of the stack."""
    first = 0
    for one in inputs:
        yield one, range(first, first := first + one.channels)


def unstacked(stack: Any, inputs: Inputs, layout: str, permute: Callable[[Any, list[int]], Any]) -> Iterator[Any]:
    """Each input, as a model of that layout takes it. `stack` may be a framework's tensor."""
    letters = stack_layout(layout)
    axis = letters.index("C")
    for one, bands in with_bands(inputs):
        own = one.layout(layout)
        split = {letter: length for letter, length in (("T", one.steps), ("C", one.bands)) if letter in own}
        part = stack[(slice(None),) * axis + (slice(bands.start, bands.stop),)]
        part = part.reshape(*part.shape[:axis], *split.values(), *part.shape[axis + 1 :])
        yield permute(part, list(map(letters.replace("C", "".join(split)).index, own)))
