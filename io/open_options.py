"""What the caller says about the data, and choosing among a container's arrays by it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tiler.errors import OptionError, SourceError

MOST_LISTED = 40


@dataclass(frozen=True)
class OpenOptions:
    """Every format's opener receives it."""

    axes: str | None = None
    variable: str | None = None
    level: int | None = None
    nodata: Any = None
    scale: Any = None
    offset: Any = None
    resolution: float | None = None
    resampling: Any = None

    def refuse_variable(self, name: str) -> None:
        if self.variable is not None:
            raise OptionError(f"variable={self.variable!r} chooses within a group, but {name} is one array. Omit it.")

    def refuse_axes(self, name: str) -> None:
        if self.axes is not None:
            raise OptionError(f"axes={self.axes!r} is for arrays, but {name} says its own order. Omit it.")

    def choose(self, container: str, choices: Mapping[str, tuple[int, ...] | str]) -> str:
        """The name of the raster to open. `choices` gives the shape of each, or a description."""
        if not choices:
            raise SourceError(f"{container} holds no array of two or more dimensions. Pass one that does.")
        if self.variable is None:
            images = [name for name, shape in choices.items() if not _is_vector(shape)] or list(choices)
            if len(images) == 1:
                return images[0]
        elif (name := self.variable.strip("/")) in choices:
            return name
        problem = "holds several rasters" if self.variable is None else f"has no array {self.variable!r}"
        listed = [f"{name!r} {shape}" for name, shape in choices.items()]
        if len(listed) > MOST_LISTED:
            listed[MOST_LISTED:] = [f"and {len(listed) - MOST_LISTED} more"]
        raise SourceError(f"{container} {problem}. Pass variable= with one of: {', '.join(listed)}.")


def _is_vector(shape: tuple[int, ...] | str) -> bool:
    """MATLAB gives even a list of wavelengths two dimensions."""
    return isinstance(shape, tuple) and sum(size > 1 for size in shape) < 2
