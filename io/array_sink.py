"""Sinks into arrays: a new one in memory, or the caller's own."""

import math
import threading
from typing import Any

import numpy as np

from tiler.errors import BudgetError, SinkError
from tiler.geometry import Box, Size
from tiler.io.layout import real_dtype, spatial_chunks
from tiler.io.mapped import FileMapping, efficient_blocks
from tiler.io.protocols import OutputSpec, Plane
from tiler.machine import available_bytes


class ArraySink:
    """The caller's ndarray. It stays theirs, so `abort` leaves what was written."""

    chunks: Size = (1, 1)
    efficient_columns = 1
    resident_bytes = scratch_bytes = 0
    notes: tuple[str, ...] = ()

    def __init__(self, array: Any, spec: OutputSpec) -> None:
        self._array, self._spec = array, spec
        self._missing: np.ndarray | None = None

    def open(self) -> None:
        if _is_masked(self._array):
            self._array.mask = np.ma.getmaskarray(self._array)  # in full, before threads race to allocate it
            self._missing = self._array.mask

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        self._store(box, pixels, plane)
        if self._missing is not None:
            self._missing[index_of(box, plane)].T[...] = False if valid is None else ~valid.T  # over every channel

    def commit(self) -> Any:
        return self._array

    def abort(self) -> None:
        """Nothing here is ours to remove."""

    def _store(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        np.asarray(self._array)[index_of(box, plane)] = pixels


class MemorySink(ArraySink):
    """A new ndarray, which is a masked array if the output has a mask."""

    def __init__(self, spec: OutputSpec, extra_bytes: int = 0) -> None:
        needed = spec.nbytes + spec.has_mask * math.prod(spec.full_shape) + extra_bytes
        if needed > (available := available_bytes()):
            raise BudgetError(
                f"The {spec} output takes {needed >> 20:,} MiB, but {available >> 20:,} MiB of RAM is available. "
                "Pass a .npy or .zarr path as out."
            )
        super().__init__(None, spec)

    def open(self) -> None:
        try:
            array = np.empty(self._spec.full_shape, self._spec.dtype)
            self._array = np.ma.MaskedArray(array) if self._spec.has_mask else array
            super().open()
        except MemoryError as error:
            raise BudgetError(f"RAM cannot hold the {self._spec} output. Pass a .npy or .zarr path as out.") from error

    def abort(self) -> None:
        self._array = self._missing = None


class MappedSink(ArraySink):
    """The caller's np.memmap, whose pages are handed to the file as they are written."""

    def __init__(self, array: np.ndarray, spec: OutputSpec, mapping: FileMapping) -> None:
        super().__init__(array, spec)
        self._pixels, self._mapping = np.asarray(array), mapping
        self.chunks = efficient_blocks(self._pixels[(0,) * len(spec.further_axes)]) or (1, 1)

    def open(self) -> None:
        super().open()
        try:
            self._mapping.reserve(self._pixels)
        except OSError as error:
            raise SinkError(f"Cannot fill {self._mapping.path}: {error.strerror}. Make room on its disk.") from error

    def _store(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        window = self._pixels[index_of(box, plane)]
        for piece in self._mapping.pieces(window):
            window[piece] = pixels[piece]


class SliceableSink(ArraySink):
    """Any object with `__setitem__`. It may not be thread-safe, and may keep what it is given."""

    def __init__(self, array: Any, spec: OutputSpec) -> None:
        super().__init__(array, spec)
        chunks = getattr(array, "chunks", None)
        of_plane = chunks[len(spec.further_axes) :] if isinstance(chunks, tuple) else chunks
        self.chunks = spatial_chunks(of_plane, "HWB"[: len(spec.shape)]) or (1, 1)
        self._lock = threading.Lock()

    def _store(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        with self._lock:
            assign(self._array, index_of(box, plane), pixels.copy(), f"{box} of the {type(self._array).__name__}")


def index_of(box: Box, plane: Plane) -> tuple[int | slice, ...]:
    return (*plane, *box.slices)


def assign(array: Any, index: tuple[Any, ...], pixels: np.ndarray, name: str) -> None:
    try:
        array[index] = pixels
    except Exception as error:  # another library's object may raise anything
        raise SinkError(
            f"Cannot write {name}: {type(error).__name__}: {error}. Check that it is writable and has room."
        ) from error


def check_array(array: Any, spec: OutputSpec) -> None:
    """Refuse an array that cannot take the output exactly."""
    if not all(hasattr(array, attribute) for attribute in ("shape", "dtype", "__setitem__")):
        raise SinkError(
            f"Cannot write pixels to a {type(array).__name__}. "
            "Pass a path, an array, or an object with .shape, .dtype and slice assignment."
        )
    if tuple(array.shape) != spec.full_shape:
        raise SinkError(f"out has shape {tuple(array.shape)}. Pass an array of the output's shape, {spec.full_shape}.")
    dtype = real_dtype(array.dtype)
    if dtype is None or not _holds(dtype, np.dtype(spec.dtype)):
        raise SinkError(f"out is {array.dtype}, which would lose values. Pass an array of {np.dtype(spec.dtype)}.")
    if not array.flags.writeable if isinstance(array, np.ndarray) else getattr(array, "read_only", False):
        raise SinkError("out is read-only. Pass a writable array, or open it with mode 'r+'.")
    if spec.has_mask and not _is_masked(array):
        raise SinkError(
            f"The {np.dtype(spec.dtype)} output uses every code, so out cannot show which pixels are missing. "
            'Pass a numpy.ma.MaskedArray or a path as out, or dtype="float16", which has NaN.'
        )


def _is_masked(array: Any) -> bool:
    return isinstance(array, np.ndarray) and hasattr(array, "mask")  # importing np.ma takes milliseconds


def _holds(target: np.dtype[Any], values: np.dtype[Any]) -> bool:
    rounds = values.kind in "iu" and target.kind == "f" and target.itemsize <= values.itemsize
    return np.can_cast(values, target) and not rounds  # NumPy calls int64 to float64 safe
