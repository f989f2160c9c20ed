"""What the run loop asks of any input and any output."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tiler.geometry import Box, Size
from tiler.io.georeferencing import Georeferencing

FORMAT_VERSION = 1  # of the metadata of our own in an output

Plane = tuple[int, ...]  # an index along each further axis


class Source(Protocol):
    """HxWxB pixels that any number of threads may read at once."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """In this machine's byte order."""

    @property
    def blocks(self) -> Size | None:
        """The rows and columns that are decoded together, or None where any box costs only its own pixels."""

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        """Fill the rows x columns x bands array `out`, casting to its dtype. Its rows need not be adjacent."""


@dataclass(frozen=True, eq=False)
class FurtherAxis:
    """An axis that the model does not take, such as time or z.

    The attributes of an OME-Zarr axis are those of its `type`, `unit`, `scale` and `translation` that it has.
    """

    name: str
    size: int
    coordinates: np.ndarray | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


class LabelClass(NamedTuple):
    value: int
    name: str
    colour: tuple[int, int, int] | None = None  # red, green and blue, each 0 to 255


@dataclass(frozen=True)
class OutputSpec:
    """What a sink is to hold."""

    shape: tuple[int, ...]  # of one plane: HxW or HxWxC
    dtype: np.dtype[Any]
    grid: Size = (1, 1)  # a sink that chooses its own chunks makes them multiples of this, as far as it can
    largest_chunk: int = 512  # a side, so that the chunks of a coarse output do not each span much of the input
    name: str = "output"
    georeferencing: Georeferencing | None = None
    nodata: float | None = None  # NaN, or the labels' maximum
    has_mask: bool = False  # a quantised output uses every code, so its missing pixels go in a separate mask
    classes: tuple[LabelClass, ...] | None = None
    channel_names: tuple[str, ...] | None = None
    is_labels: bool = False
    value_range: tuple[float, float] | None = None  # what the least and greatest code of a quantised output stand for
    further_axes: tuple[FurtherAxis, ...] = ()

    @property
    def further_shape(self) -> tuple[int, ...]:
        return tuple(int(axis.size) for axis in self.further_axes)

    @property
    def full_shape(self) -> tuple[int, ...]:
        return (*self.further_shape, *map(int, self.shape))

    @property
    def channels(self) -> int:
        return int(math.prod(self.shape[2:]))

    @property
    def pixel_bytes(self) -> int:
        return self.channels * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """Of all planes."""
        return math.prod(self.full_shape) * np.dtype(self.dtype).itemsize

    @property
    def scale_and_offset(self) -> tuple[float, float] | None:
        """A code stands for `code * scale + offset`."""
        if self.value_range is None or np.dtype(self.dtype).kind != "u":
            return None
        low, high = map(float, self.value_range)
        return (high - low) / np.iinfo(self.dtype).max, low

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.full_shape))} {np.dtype(self.dtype)}"


class Sink(Protocol):
    """An output that is checked when it is made, but touches nothing until `open`."""

    @property
    def chunks(self) -> Size:
        """Each box that is written covers whole chunks, up to the output's edge."""

    @property
    def efficient_columns(self) -> int:
        """Narrower boxes cost more than copying them into a wider one would."""

    @property
    def resident_bytes(self) -> int:
        """The most memory that it holds, however many threads write: its caches, or its final conversion."""

    @property
    def scratch_bytes(self) -> int:
        """The most disk that it holds besides the output itself."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Short sentences for the plan, such as what the format cannot hold."""

    def open(self) -> None: ...

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        """Store `pixels`, which the caller then reuses. Threads write disjoint boxes at once.

        `valid` is a rows x columns bool array, or None for all valid. Only an output with `has_mask` takes one.
        """

    def commit(self) -> Any:
        """Publish the finished output, and return what `tiler.run` returns."""

    def abort(self) -> None:
        """Remove what was written under a name of ours, unless a journal vouches for some of it."""


@runtime_checkable
class ResumableSink(Sink, Protocol):
    """An output that keeps a journal beside its unfinished work."""

    @property
    def partial_name(self) -> str:
        """Where that work is, for messages."""

    def claim(self) -> None:
        """Refuses if another run is writing it. It is held until `commit` or `abort`."""

    def journal(self) -> bytes | None: ...

    def reopen(self) -> bool:
        """In place of `open`, which starts over. False if the earlier work is no longer all there."""

    def record(self, journal: bytes) -> None:
        """Makes all that has been written durable, and then replaces the journal. Threads may be writing."""

    def lasting_scratch(self) -> Path | None:
        """A folder that is kept for as long as the unfinished work, if it can have one."""

    def finish(self) -> None:
        """Completes the output, and leaves only its publishing to `commit`."""
