"""A cache of decoded blocks, so that small and overlapping reads decode each block about once."""

import math
import mmap
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tiler.geometry import AXES, Box, Size, Span
from tiler.io.protocols import Source

# Smaller blocks are cached in groups: each entry costs time on every read, and each call to a library far more.
SMALLEST_ENTRY_BYTES = 1 << 20
LARGEST_GROUP_SIDE = 240  # as the tiles of many slides, which a mask then skips one by one
BATCH_BYTES = 4 << 20  # missing neighbours are decoded by one call, up to this size


class _Key(NamedTuple):
    box: Box
    bands: tuple[int, ...] | None


class BlockCache:
    """A Source in front of one that has blocks. It keeps those used last, up to `capacity_bytes`.

    A block that is being decoded is waited for, never decoded again. Different blocks decode in parallel.
    """

    blocks = None

    def __init__(self, source: Source, capacity_bytes: int) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self.source, self.capacity_bytes = source, capacity_bytes
        self.decoded_pixels = 0
        self.held_bytes = 0
        self._entry_size = entry_size(source)
        self._batch_length = max(BATCH_BYTES // _entry_bytes(source), 1)
        self._held: OrderedDict[_Key, np.ndarray] = OrderedDict()
        self._decoding: dict[_Key, Future[np.ndarray]] = {}
        self._spare: deque[mmap.mmap] = deque(maxlen=self._batch_length)
        self._lock = threading.Lock()

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        def deliver(key: _Key, pixels: np.ndarray) -> None:
            shared = key.box.intersect(box)
            out[shared.relative_to(box).slices] = pixels[shared.relative_to(key.box).slices]

        awaited: dict[_Key, Future[np.ndarray]] = {}
        for batch in self._batches(box, bands):
            for key, pixels in self._fetch(batch, awaited).items():
                deliver(key, pixels)
        for key, future in awaited.items():  # last, so that this thread decodes while the others do
            deliver(key, future.result())

    def warm(self, box: Box, bands: Sequence[int] | None, is_cancelled: Callable[[], bool]) -> None:
        """Decodes what a later read of the box will need."""
        for batch in self._batches(box, bands):
            if not is_cancelled():
                self._fetch(batch, {})

    def _batches(self, box: Box, bands: Sequence[int] | None) -> Iterator[list[_Key]]:
        chosen, across = None if bands is None else tuple(bands), self._entries(box, 1)
        for rows in self._entries(box, 0):
            for first in range(0, len(across), self._batch_length):
                yield [_Key(Box(rows, columns), chosen) for columns in across[first : first + self._batch_length]]

    def _entries(self, box: Box, axis: int) -> list[Span]:
        step, span = self._entry_size[axis], box[axis]
        starts = range(span.start - span.start % step, span.stop, step)
        return [Span(start, min(start + step, self.shape[axis])) for start in starts]

    def _fetch(self, batch: list[_Key], awaited: dict[_Key, Future[np.ndarray]]) -> dict[_Key, np.ndarray]:
        """The entries that are held, or that this thread decodes. Those that others are decoding join `awaited`."""
        found: dict[_Key, np.ndarray] = {}
        claimed: dict[_Key, Future[np.ndarray]] = {}
        try:
            with self._lock:
                for key in batch:
                    if key in self._held:
                        self._held.move_to_end(key)
                        found[key] = self._held[key]
                    elif key in self._decoding:
                        awaited[key] = self._decoding[key]
                    else:
                        claimed[key] = self._decoding[key] = Future()
            for run in _adjacent_runs(list(claimed)):
                for key, pixels in zip(run, self._decode(run), strict=True):
                    self._keep(key, pixels)
                    claimed.pop(key).set_result(pixels)
                    found[key] = pixels
        except BaseException as error:  # whoever waits for our claims must not wait for ever
            with self._lock:
                for key, future in claimed.items():
                    self._decoding.pop(key, None)
                    future.set_exception(error)
            raise
        return found

    def _decode(self, run: list[_Key]) -> list[np.ndarray]:
        (rows, columns), bands = run[0]
        box = Box(rows, columns.hull(run[-1].box.columns))
        count = self.shape[2] if bands is None else len(bands)
        entries = [self._new_entry((*key.box.shape, count)) for key in run]
        pixels = entries[0] if len(run) == 1 else np.empty((*box.shape, count), self.dtype)
        self.source.read(box, pixels, bands)
        if len(run) > 1:  # copies, because a view would keep the whole run alive after its neighbours are evicted
            for key, entry in zip(run, entries, strict=True):
                entry[...] = pixels[key.box.relative_to(box).slices]
        return entries

    def _new_entry(self, shape: tuple[int, ...]) -> np.ndarray:
        """In the memory of one that is gone, and off the heap: each thread's would grow to the size of the cache."""
        memory, nbytes = None, math.prod(shape) * self.dtype.itemsize
        with suppress(IndexError):
            memory = self._spare.pop()
        if memory is None or len(memory) != nbytes:
            memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        entry = np.ndarray(shape, self.dtype, memory)
        weakref.finalize(entry, self._spare.append, memory)  # not on eviction: a reader may still be copying from it
        return entry

    def _keep(self, key: _Key, pixels: np.ndarray) -> None:
        with self._lock:
            del self._decoding[key]
            self._held[key] = pixels
            self.held_bytes += pixels.nbytes
            self.decoded_pixels += key.box.area
            while self._held and self.held_bytes > self.capacity_bytes:
                self.held_bytes -= self._held.popitem(last=False)[1].nbytes


def entry_size(source: Source) -> Size:
    """The rows and columns that are cached together."""
    size = [min(side, length) for side, length in zip(source.blocks or (1, 1), source.shape, strict=False)]
    pixels = SMALLEST_ENTRY_BYTES // (source.shape[2] * source.dtype.itemsize)
    while growing := [axis for axis in AXES if size[axis] < min(source.shape[axis], LARGEST_GROUP_SIDE)]:
        if size[0] * size[1] >= pixels:
            break
        size[min(growing, key=size.__getitem__)] *= 2
    return min(size[0], source.shape[0]), min(size[1], source.shape[1])


def decoding_bytes(entry_bytes: int) -> int:
    """What one thread needs beside the library: the entries that it fills, and for several their common read."""
    return entry_bytes if 2 * entry_bytes > BATCH_BYTES else 2 * BATCH_BYTES


def _entry_bytes(source: Source) -> int:
    rows, columns = entry_size(source)
    return rows * columns * source.shape[2] * source.dtype.itemsize


def _adjacent_runs(keys: list[_Key]) -> list[list[_Key]]:
    runs: list[list[_Key]] = []
    for key in keys:
        if runs and runs[-1][-1].box.columns.stop == key.box.columns.start:
            runs[-1].append(key)
        else:
            runs.append([key])
    return runs
