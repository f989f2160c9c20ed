"""Index arithmetic: spans, boxes, and how a model's output lies on its input."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

Size = tuple[int, int]
AXES = (0, 1)
AXIS_NAMES = ("rows", "columns")


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Span(NamedTuple):
    """The indices from `start` up to, but not including, `stop`."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return max(self.stop - self.start, 0)

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    def shifted(self, by: int) -> Span:
        return Span(self.start + by, self.stop + by)

    def grown(self, by: int) -> Span:
        return Span(self.start - by, self.stop + by)

    def intersect(self, other: Span) -> Span:
        return Span(max(self.start, other.start), min(self.stop, other.stop))

    def snapped(self, step: int) -> Span:
        """Grown until both ends are multiples of `step`."""
        return Span(self.start - self.start % step, round_up(self.stop, step))

    def hull(self, other: Span) -> Span:
        return Span(min(self.start, other.start), max(self.stop, other.stop))

    def cut(self, step: int, origin: int = 0) -> list[Span]:
        """This span in pieces that end on `origin` plus multiples of `step`."""
        first = self.start - (self.start - origin) % step
        return [Span(max(at, self.start), min(at + step, self.stop)) for at in range(first, self.stop, step)]

    def __str__(self) -> str:
        return f"{self.start}:{self.stop}"


class Box(NamedTuple):
    """A rectangle of pixels."""

    rows: Span
    columns: Span

    @classmethod
    def of(cls, size: tuple[int, ...]) -> Box:
        """The whole of an image whose shape starts with `size`."""
        return cls(Span(0, size[0]), Span(0, size[1]))

    @property
    def shape(self) -> Size:
        return self.rows.size, self.columns.size

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def slices(self) -> tuple[slice, slice]:
        return self.rows.slice, self.columns.slice

    def shifted(self, rows: int, columns: int) -> Box:
        return Box(self.rows.shifted(rows), self.columns.shifted(columns))

    def relative_to(self, other: Box) -> Box:
        return self.shifted(-other.rows.start, -other.columns.start)

    def intersect(self, other: Box) -> Box:
        return Box(self.rows.intersect(other.rows), self.columns.intersect(other.columns))

    def __str__(self) -> str:
        return f"[{self.rows}, {self.columns}]"


@dataclass(frozen=True)
class AxisGeometry:
    """How a model's output lies on its input along one axis. Every field is in input pixels.

    The outputs `a:b` have the core `a * stride : b * stride`. Where that core lies on multiples of `alignment`, they
    depend only on the core moved by `shift` and grown by `halo`. `offset` is where the output's first pixel begins.
    """

    halo: int = 0
    stride: Fraction = Fraction(1)
    alignment: int = 1
    offset: Fraction = Fraction(0)
    shift: int = 0

    def outputs(self, core: Span) -> Span:
        inputs, outputs = self.stride.as_integer_ratio()
        return Span(-(-core.start * outputs // inputs), -(-core.stop * outputs // inputs))

    def reach(self, core: Span) -> Span:
        return core.shifted(self.shift).grown(self.halo)

    def window(self, core: Span, size: int) -> Span:
        """The core's reach, clipped, and grown until both ends lie on the model's grid as the image's ends do."""
        start, stop = self.reach(core)
        start = min(start, core.start)
        start -= start % self.alignment
        stop += (size - stop) % self.alignment
        return Span(start, stop).intersect(Span(0, size))


class Geometry(NamedTuple):
    """A model's geometry. Each property is a (rows, columns) pair in input pixels."""

    rows: AxisGeometry
    columns: AxisGeometry

    @property
    def halo(self) -> Size:
        """How far past a core the model looks."""
        return self.rows.halo, self.columns.halo

    @property
    def stride(self) -> tuple[Fraction, Fraction]:
        """Input pixels per output pixel."""
        return self.rows.stride, self.columns.stride

    @property
    def alignment(self) -> Size:
        """Cores are multiples of this."""
        return self.rows.alignment, self.columns.alignment

    @property
    def offset(self) -> tuple[Fraction, Fraction]:
        """Where the corner of the output lies on the input."""
        return self.rows.offset, self.columns.offset

    def __repr__(self) -> str:
        names = ("halo", "stride", "alignment", "offset")
        return ", ".join(f"{name} {describe_pair(getattr(self, name))}" for name in names)


def describe_pair(pair: tuple[object, object]) -> str:
    return str(pair[0]) if pair[0] == pair[1] else f"({pair[0]}, {pair[1]})"
