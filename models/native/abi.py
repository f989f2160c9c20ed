"""The records that Python hands to kernels. Each field is 64 bits wide; offsets and steps count floats.

Every kernel is `kernel(arguments, first_row, end_row)`, in the coordinates of the whole output tensor. A kernel
stores only the pixels that it is asked for, within `Destination.room`, but may load past them: see `Layer.overreach`.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

# On the Python side a pointer is None, an address, or the array or list of records to take the address of.
Floats = Annotated[Any, "pointer", np.float32]
Doubles = Annotated[Any, "pointer", np.float64]
Integers = Annotated[Any, "pointer", np.int32]
RowTable = Annotated[Any, "pointer", Floats]

FLOOR = 0  # in the place of "none": a clamp with no upper bound, scale or shift, as for ReLU or no activation at all


class View(NamedTuple):
    """Pixel (y, x) starts at `rows[y] + offset + x * step`."""

    rows: RowTable
    offset: int
    step: int

    def moved(self, columns: int = 0, channels: int = 0) -> "View":
        return View(self.rows, self.offset + columns * self.step + channels, self.step)

    def every(self, columns: int) -> "View":
        return View(self.rows, self.offset, self.step * columns)


class Destination(NamedTuple):
    """Where a kernel's results go, and the epilogue on the way."""

    pixels: View
    start: int  # columns
    stop: int
    channels: int
    room: int  # the channels, and any padding after them, which may be stored to
    constants: Floats  # a row for each of Epilogue.constants
    pitch: int  # of those rows
    activation: int  # FLOOR, or an index into ACTIVATIONS
    has_residual: int
    residual: View


class RowWalk(NamedTuple):
    """The taps of output row `i * period + phase` count from the input's row `i * stride`."""

    stride: int
    period: int
    phase: int


class TapRun(NamedTuple):
    """Taps in one row. Output column x reads them from the view's pixel x on."""

    pixels: View
    row: int
    depth: int  # weights per output channel


class Convolution(NamedTuple):
    out: Destination
    rows: RowWalk
    runs: Annotated[Any, "pointer", TapRun]
    run_count: int
    weights: Floats
    depth: int  # weights per output channel
    sweep: int  # columns that share one pass over the weights


class PatchRun(NamedTuple):
    """`length` neighbouring Winograd patches, the first of which starts at output (y, x)."""

    y: int
    x: int
    length: int


class ChannelVector(NamedTuple):
    """At most one vector of a source's channels."""

    pixels: View
    channels: int


class VectorRange(NamedTuple):
    first: int
    end: int
    first_channel: int


class Winograd(NamedTuple):
    out: Destination
    vectors: Annotated[Any, "pointer", ChannelVector]
    vector_count: int
    depth: int  # input channels
    undoubled: VectorRange  # see doubling.py
    weights: Floats
    factors: Floats  # this and the next are for paired products: see PairedWeights
    offsets: Floats
    row_pad: int
    row_origin: int  # of the grid of patches
    row_dilation: int
    column_dilation: int
    runs: Annotated[Any, "pointer", PatchRun]  # of any one row of patches
    run_count: int
    capacity: int  # patches that share one pass over the weights
    swept_channels: int  # of the output, whose sums the scratch holds at once
    block_floats: int
    pending: Annotated[Any, "pointer", PatchRun]  # scratch, like the next three
    transformed: Floats
    sums: Floats
    results: Floats


class Sample(NamedTuple):
    row: int
    offset: int
    weight: float


class Resample(NamedTuple):
    """Output (y, x) combines every pair of a row sample of y and a column sample of x."""

    out: Destination
    source: View
    rows: Annotated[Any, "pointer", Sample]  # indexed by output row times row_taps
    row_taps: int
    columns: Annotated[Any, "pointer", Sample]
    column_taps: int
    fill: float  # what a copy gives where a weight is zero


class Operand(NamedTuple):
    pixels: View
    has_one_channel: int


class Elementwise(NamedTuple):
    out: Destination
    a: Operand
    b: Operand
    c: Operand


class ChannelFunction(NamedTuple):
    out: Destination
    source: View
    channels: int
    epsilon: float
    results: Floats  # scratch


class Accumulation(NamedTuple):
    source: View
    start: int
    stop: int
    channels: int
    totals: Doubles  # two rows of `pitch` values
    pitch: int


class Forest(NamedTuple):
    """Its kernel takes the first and end pixel, in place of rows."""

    pixels: Floats
    bands: int
    nodes: Integers  # left child, right child, band, and threshold; node ~i is leaf i, and its own child
    thresholds: Floats  # the same table
    roots: Integers
    trees: int
    leaves: Doubles  # `width` values each
    width: int
    sums: Doubles  # `pitch` values for each pixel
    pitch: int
    walking: Integers  # scratch for the pixels of one call, like the next two
    at: Integers
    reached: Integers


class Quantisation(NamedTuple):
    values: Floats
    pitch: int  # of their rows
    length: int  # of a row
    low: float
    span: float
    codes: Annotated[Any, "pointer", np.uint8]  # rows without gaps, and room for a vector more
    nans: Floats  # set to more than 0 if there are any


class Step(NamedTuple):
    kernel: int
    arguments: int
    first_row: int
    end_row: int


class Table(NamedTuple):
    """For a pointer field: an array whose first row has the index `first`."""

    array: np.ndarray
    first: int


_POINTEES = (np.ndarray, list, Table)


def address_of(value: Any, kept: list[Any]) -> int:
    """The address of an array, a table, or a list of records. What must outlive its use is added to `kept`."""
    if isinstance(value, Table):
        return address_of(value.array, kept) - value.first * value.array.strides[0]
    if isinstance(value, list):
        value = np.array([word for record in value for word in _words(record, kept)], np.int64)
    kept.append(value)
    return value.ctypes.data


def _words(record: Any, kept: list[Any]) -> list[int]:
    words = []
    for value in record:
        if type(value) is int:
            words.append(value)
        elif isinstance(value, _POINTEES):
            words.append(address_of(value, kept))
        elif isinstance(value, tuple):
            words += _words(value, kept)
        else:
            words.append(int(np.float64(value).view(np.int64)) if isinstance(value, float) else value or 0)
    return words
