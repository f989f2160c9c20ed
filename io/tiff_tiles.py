"""Filling a GeoTIFF's header with tiles, which each writing thread compresses for itself.

GDAL would take one thread at a time, hold tiles in a process-wide cache, and often say nothing on a full disk.
"""

import io
import math
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiler.extras import import_extra
from tiler.files import write_rows
from tiler.geometry import Box, Size
from tiler.io.chunking import constant_pixel
from tiler.io.tiff_reader import open_tiff

INDEX_BYTES_PER_TILE = 200  # mostly Python's integers, while tifffile reads and writes the index
MAX_CONSTANTS = 16


def index_bytes(size: tuple[int, ...], tile: Size) -> int:
    return math.ceil(size[0] / tile[0]) * math.ceil(size[1] / tile[1]) * INDEX_BYTES_PER_TILE


class TileFile:
    """Tiles are appended as they come, and `finish` records where each one went."""

    def __init__(self, path: Path, header: bytes, level: int) -> None:
        with open_tiff(io.BytesIO(header)) as tiff:
            self._pages = [_Page(page, level) for page in tiff.pages]  # the pixels, then any mask
        self.path, self._end, self._lock = path, len(header), threading.Lock()
        path.write_bytes(header)
        self._file = path.open("r+b", buffering=0)
        self.close = self._file.close

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None) -> None:
        layers = pixels, np.broadcast_to(True, box.shape) if valid is None else valid
        for page, layer in zip(self._pages, layers, strict=False):
            for rows in box.rows.cut(page.tile[0]):
                for columns in box.columns.cut(page.tile[1]):
                    data = page.encode(layer[Box(rows, columns).relative_to(box).slices])
                    at = rows.start // page.tile[0], columns.start // page.tile[1]
                    page.offsets[at], page.sizes[at] = self._append(data), len(data)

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
        write_rows(self._file.fileno(), np.frombuffer(data, np.uint8)[None], start, len(data))
        return start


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
