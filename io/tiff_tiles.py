"""Filling a GeoTIFF's header with tiles, which each writing thread compresses for itself.

GDAL would take one thread at a time, hold tiles in a process-wide cache, and often say nothing on a full disk.
"""

import io
import math
import os
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiler.extras import import_extra
from tiler.files import sync, write_rows
from tiler.geometry import Box, Size
from tiler.io.chunking import constant_pixel
from tiler.io.tiff_reader import open_tiff

INDEX_BYTES_PER_TILE = 200  # mostly Python's integers, while tifffile reads and writes the index
MAX_CONSTANTS = 16
_ENTRY = np.dtype(("<u8", 4))  # of the index: page, tile, offset and size


def index_bytes(size: tuple[int, ...], tile: Size) -> int:
    return math.ceil(size[0] / tile[0]) * math.ceil(size[1] / tile[1]) * INDEX_BYTES_PER_TILE


class TileFile:
    """Tiles are appended as they come, and `finish` records where each one went. Until then, `index` does."""

    def __init__(self, path: Path, header: bytes, level: int, index: Path, resumes: bool) -> None:
        with open_tiff(io.BytesIO(header)) as tiff:
            self._pages = [_Page(page, level) for page in tiff.pages]  # the pixels, then any mask
        self.path, self.header, self._index = path, header, index
        self._end, self._lock = len(header), threading.Lock()
        if resumes:
            self._take_up()
        self._file = path.open("r+b" if resumes else "xb", buffering=0)
        self.close = self._file.close
        self._file.truncate(self._end)
        self._store(header, 0)  # again, if an earlier run got as far as `finish`

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None) -> None:
        layers = pixels, np.broadcast_to(True, box.shape) if valid is None else valid
        for page, layer in zip(self._pages, layers, strict=False):
            for rows in box.rows.cut(page.tile[0]):
                for columns in box.columns.cut(page.tile[1]):
                    data = page.encode(layer[Box(rows, columns).relative_to(box).slices])
                    at = rows.start // page.tile[0], columns.start // page.tile[1]
                    offset = self._append(data)
                    with self._lock:
                        page.offsets[at], page.sizes[at], page.is_unsynced[at] = offset, len(data), True

    def sync(self) -> None:
        entries = []
        with self._lock:
            for number, page in enumerate(self._pages):
                tiles = np.flatnonzero(page.is_unsynced)
                columns = np.full(len(tiles), number), tiles, page.offsets.flat[tiles], page.sizes.flat[tiles]
                entries.append(np.stack(columns, axis=1, dtype=_ENTRY.base, casting="unsafe").tobytes())
                page.is_unsynced.flat[tiles] = False
        sync(self.path)
        if not self._index.exists():
            sync(self.path.parent)
        with self._index.open("ab") as file:
            file.writelines(entries)
        sync(self._index)

    def _take_up(self) -> None:
        """A crash may have cut the last entry short, or left zeros in its place."""
        entries: np.ndarray = np.fromfile(self._index, _ENTRY, self._index.stat().st_size // _ENTRY.itemsize)
        os.truncate(self._index, entries.nbytes)
        entries = entries[entries[:, 3] > 0]
        self._end = int((entries[:, 2] + entries[:, 3]).max(initial=self._end))
        if self.path.stat().st_size < self._end or (entries[:, 2] < len(self.header)).any():
            raise EOFError
        for number, page in enumerate(self._pages):
            _, tiles, offsets, sizes = entries[entries[:, 0] == number].astype(np.int64).T
            page.offsets.flat[tiles], page.sizes.flat[tiles] = offsets, sizes  # the last of repeats stays

    def finish(self) -> None:
        self.close()
        with open_tiff(self.path, "r+b") as tiff:
            for stored, page in zip(list(tiff.pages), self._pages, strict=True):
                stored.tags["TileOffsets"].overwrite(page.offsets.ravel().tolist())
                stored.tags["TileByteCounts"].overwrite(page.sizes.ravel().tolist(), dtype="I")
            tiff.filehandle.flush()  # closing would swallow an error

    def _append(self, data: bytes) -> int:
        with self._lock:
            start = self._end
            self._end += len(data)
        self._store(data, start)
        return start

    def _store(self, data: bytes, start: int) -> None:
        write_rows(self._file.fileno(), np.frombuffer(data, np.uint8)[None], start, len(data))


class _Page:
    """One image of the file: how its tiles are encoded, and where they are."""

    def __init__(self, page: Any, level: int) -> None:
        tifffile = import_extra("tifffile", "geo")
        self.tile = page.tilelength, page.tilewidth
        self._dtype, self._samples = page.dtype, page.samplesperpixel
        self._predict = tifffile.TIFF.PREDICTORS[page.predictor]
        self._compress = partial(tifffile.TIFF.COMPRESSORS[page.compression], level=level)
        self._constants: dict[bytes, bytes] = {}
        counts = math.ceil(page.imagelength / self.tile[0]), math.ceil(page.imagewidth / self.tile[1])
        self.offsets, self.sizes = np.zeros(counts, np.uint64), np.zeros(counts, np.uint32)
        self.is_unsynced = np.zeros(counts, bool)

    def encode(self, pixels: np.ndarray) -> bytes:
        pixels = np.atleast_3d(pixels).astype(self._dtype, copy=False)
        constant = constant_pixel(pixels)
        if constant is None:
            return self._encode(pixels)
        data = self._constants.get(constant) or self._encode(np.broadcast_to(pixels[0, 0], (*self.tile, self._samples)))
        if len(self._constants) < MAX_CONSTANTS:
            self._constants[constant] = data
        return data

    def _encode(self, pixels: np.ndarray) -> bytes:
        tile = np.zeros((*self.tile, self._samples), self._dtype)
        tile[: pixels.shape[0], : pixels.shape[1]] = pixels
        return self._compress(np.packbits(tile) if tile.dtype == np.bool_ else self._predict(tile, axis=-2))
