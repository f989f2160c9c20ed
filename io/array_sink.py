"""Sinks into arrays: a new one in memory, or the caller's own."""

import threading
from typing import Any

import numpy as np

from tiler.errors import BudgetError, SinkError
from tiler.geometry import Box, Size
from tiler.io.layout import real_dtype, spatial_chunks
from tiler.io.mapped import FileMapping, efficient_blocks
from tiler.io.protocols import OutputSpec
from tiler.machine import available_bytes


class ArraySink:
    """The caller's ndarray. It stays theirs, so `abort` leaves what was written."""

    chunks: Size = (1, 1)
    efficient_columns = 1
    resident_bytes = scratch_bytes = 0

    def __init__(self, array: Any) -> None:
        self._array = array

    def open(self) -> None:
        """The array exists already."""

    def write(self, box: Box, pixels: np.ndarray) -> None:
        self._array[box.slices] = pixels

    def commit(self) -> Any:
        return self._array

    def abort(self) -> None:
        """Nothing here is ours to remove."""


class MemorySink(ArraySink):
    """A new ndarray."""

    def __init__(self, spec: OutputSpec) -> None:
        if spec.nbytes > (available := available_bytes()):
            raise BudgetError(
                f"The {spec} output takes {spec.nbytes >> 20:,} MiB, but {available >> 20:,} MiB of RAM is available. "
                "Pass a .npy or .zarr path as out."
            )
        super().__init__(None)
        self._spec = spec

    def open(self) -> None:
        try:
            self._array = np.empty(self._spec.shape, self._spec.dtype)
        except MemoryError as error:
            raise BudgetError(f"RAM cannot hold the {self._spec} output. Pass a .npy or .zarr path as out.") from error

    def abort(self) -> None:
        self._array = None


class MappedSink(ArraySink):
    """The caller's np.memmap, whose pages are handed to the file as they are written."""

    def __init__(self, array: np.ndarray, mapping: FileMapping) -> None:
        super().__init__(array)
        self.chunks = efficient_blocks(array) or (1, 1)
        self._pixels, self._mapping = np.asarray(array), mapping

    def open(self) -> None:
        try:
            self._mapping.reserve(self._pixels)
        except OSError as error:
            raise SinkError(f"Cannot fill {self._mapping.path}: {error.strerror}. Make room on its disk.") from error

    def write(self, box: Box, pixels: np.ndarray) -> None:
        window = self._pixels[box.slices]
        for piece in self._mapping.pieces(window):
            window[piece] = pixels[piece]


class SliceableSink(ArraySink):
    """Any object with `__setitem__`. It may not be thread-safe, and may keep what it is given."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.chunks = spatial_chunks(getattr(array, "chunks", None), "HWB"[: len(array.shape)]) or (1, 1)
        self._lock = threading.Lock()

    def write(self, box: Box, pixels: np.ndarray) -> None:
        with self._lock:
            assign(self._array, box, pixels.copy(), f"the {type(self._array).__name__}")


def assign(array: Any, box: Box, pixels: np.ndarray, name: str) -> None:
    try:
        array[box.slices] = pixels
    except Exception as error:  # another library's object may raise anything
        raise SinkError(
            f"Cannot write {box} of {name}: {type(error).__name__}: {error}. Check that it is writable and has room."
        ) from error


def check_array(array: Any, spec: OutputSpec) -> None:
    """Refuse an array that cannot take the output exactly."""
    if not all(hasattr(array, attribute) for attribute in ("shape", "dtype", "__setitem__")):
        raise SinkError(
            f"Cannot write pixels to a {type(array).__name__}. "
            "Pass a path, an array, or an object with .shape, .dtype and slice assignment."
        )
    if tuple(array.shape) != tuple(spec.shape):
        raise SinkError(f"out has shape {tuple(array.shape)}. Pass an array of the output's shape, {spec.shape}.")
    dtype = real_dtype(array.dtype)
    if dtype is None or not _holds(dtype, np.dtype(spec.dtype)):
        raise SinkError(f"out is {array.dtype}, which would lose values. Pass an array of {np.dtype(spec.dtype)}.")
    if not array.flags.writeable if isinstance(array, np.ndarray) else getattr(array, "read_only", False):
        raise SinkError("out is read-only. Pass a writable array, or open it with mode 'r+'.")


def _holds(target: np.dtype[Any], values: np.dtype[Any]) -> bool:
    rounds = values.kind in "iu" and target.kind == "f" and target.itemsize <= values.itemsize
    return np.can_cast(values, target) and not rounds  # NumPy calls int64 to float64 safe
