"""Gathering small writes into whole chunks, so that each chunk or shard is written exactly once."""

from dataclasses import dataclass

import numpy as np

from tiler.geometry import Box, Size, Span, round_up
from tiler.io.protocols import OutputSpec, Plane, Sink

CHUNK_BYTES = 2 << 20
CHUNK_SIDES = (512, 256, 128, 64, 32, 16)
BATCH_BYTES = 4 << 20  # neighbouring chunks are written by one call, up to this size
LIBRARY_COPIES = 3  # zarr's peak while it writes a shard, as a multiple of the shard
ZARR_POOL_BYTES = 8 << 20  # that the heaps of zarr's own threads keep


@dataclass
class _ChunkRow:
    pixels: np.ndarray
    valid: np.ndarray | None  # None until a pixel is invalid
    missing: int  # how many pixels have yet to arrive


class RegionWriter:
    """Writes one chunk-aligned region for one thread, from disjoint boxes that together cover it.

    A row of chunks is held from its first pixel to its last, so boxes should arrive roughly from the top down.
    """

    def __init__(self, sink: Sink, region: Box, gathers: bool = False, plane: Plane = ()) -> None:
        """With `gathers`, a sink that has no chunks gets the whole region at once."""
        self._sink, self._region, self._plane = sink, region, plane
        self._chunks = (region.rows.stop, region.columns.size) if gathers and sink.chunks == (1, 1) else sink.chunks
        self._unfinished: dict[Box, _ChunkRow] = {}

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None) -> None:
        if not box.area:
            return
        if self._chunks == (1, 1):
            self._sink.write(box, pixels, valid, self._plane)
            return
        for rows in box.rows.cut(self._chunks[0]):
            own = rows.shifted(-box.rows.start).slice
            self._add(Box(rows, box.columns), pixels[own], None if valid is None else valid[own])

    def _add(self, part: Box, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        top = part.rows.start - part.rows.start % self._chunks[0]
        whole = Box(Span(top, top + self._chunks[0]).intersect(self._region.rows), self._region.columns)
        if part == whole:
            self._flush(whole, pixels, valid)
            return
        if whole not in self._unfinished:
            empty = np.empty(whole.shape + pixels.shape[2:], pixels.dtype)
            self._unfinished[whole] = _ChunkRow(empty, None, whole.area)
        row = self._unfinished[whole]
        row.pixels[part.relative_to(whole).slices] = pixels
        if valid is not None:
            row.valid = np.ones(whole.shape, bool) if row.valid is None else row.valid
            row.valid[part.relative_to(whole).slices] = valid
        row.missing -= part.area
        if not row.missing:
            self._flush(whole, self._unfinished.pop(whole).pixels, row.valid)

    def _flush(self, whole: Box, pixels: np.ndarray, valid: np.ndarray | None) -> None:
        step = _batch_columns(self._chunks, pixels.nbytes // whole.area)
        for columns in whole.columns.cut(step, whole.columns.start):
            batch = Box(whole.rows, columns)
            own = batch.relative_to(whole).slices
            self._sink.write(batch, pixels[own], None if valid is None else valid[own], self._plane)


def chunk_side(spec: OutputSpec) -> int:
    """Of a square chunk that holds every channel."""
    sides = (side for side in CHUNK_SIDES if side <= spec.largest_chunk)
    return next((side for side in sides if side * side * spec.pixel_bytes <= CHUNK_BYTES), CHUNK_SIDES[-1])


def constant_pixel(pixels: np.ndarray) -> bytes | None:
    """The bytes of a pixel, if all pixels have the same. Bytes, because NaN equals nothing and -0.0 equals 0.0."""
    first = pixels[:1, :1].tobytes()
    if not first or pixels.strides[:2] == (0, 0):
        return first
    row = first * pixels.shape[1]
    return first if all(line.tobytes() == row for line in pixels) else None


def buffer_bytes(sink: Sink, spec: OutputSpec, columns: int, rows_at_once: int) -> int:
    """Peak memory of one RegionWriter and its sink, for a region `columns` wide and boxes `rows_at_once` high."""
    pixel_bytes = spec.pixel_bytes + spec.has_mask
    if sink.chunks == (1, 1):
        return rows_at_once * columns * pixel_bytes  # the sink may need a contiguous copy
    chunk_rows, chunk_columns = sink.chunks
    held_rows = min(round_up(rows_at_once - 1, chunk_rows) + chunk_rows, spec.shape[0])
    batch_columns = min(_batch_columns(sink.chunks, spec.pixel_bytes), round_up(columns, chunk_columns))
    copies = LIBRARY_COPIES + 1  # and the one that is written behind
    return (held_rows * columns + copies * chunk_rows * batch_columns) * pixel_bytes


def efficient_columns(sink: Sink, spec: OutputSpec) -> int:
    """How wide a region should be for this sink."""
    return sink.efficient_columns if sink.chunks == (1, 1) else _batch_columns(sink.chunks, spec.pixel_bytes)


def _batch_columns(chunks: Size, pixel_bytes: int) -> int:
    return max(BATCH_BYTES // (chunks[0] * chunks[1] * pixel_bytes), 1) * chunks[1]
