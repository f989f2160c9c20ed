"""A TIFF page in deflated strips that are too large to hold. tifffile decodes a strip only whole; zlib streams it."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.geometry import Span
from tiler.io.layout import Layout
from tiler.io.raw_source import RawFile
from tiler.io.spool import PIECE_BYTES, Spool

LARGEST_STRIP_BYTES = 16 << 20
STREAMING_BYTES = 6 * PIECE_BYTES  # held while it is decoded
_DEFLATE = (8, 32946)


def has_huge_strips(key: Any) -> bool:
    is_plain = key.compression in _DEFLATE and key.fillorder == 1 and key.bitspersample == 8 * key.dtype.itemsize
    return is_plain and not key.is_tiled and math.prod(key.chunks) * key.dtype.itemsize > LARGEST_STRIP_BYTES


def spooled_page(page: Any, stored: Layout, file: RawFile) -> Spool:
    key, (height, width, bands) = page.keyframe, stored.shape
    row_shape = width, bands if stored.axes == "HWB" else 1
    row_bytes, dtype = math.prod(row_shape) * stored.dtype.itemsize, stored.dtype.newbyteorder(page.parent.byteorder)
    restored = import_extra("tifffile", "geo").TIFF.UNPREDICTORS[key.predictor]
    heights = [rows.size for rows in Span(0, height).cut(key.rowsperstrip)] * (bands // row_shape[1])
    strips, is_float_coded = list(zip(page.dataoffsets, page.databytecounts, heights, strict=True)), key.predictor > 2

    def decode() -> Iterator[np.ndarray]:
        for offset, size, rows in strips:
            for data in _inflated(file, Span(offset, offset + size), rows, row_bytes):
                # The predictor for floats has its own order of bytes.
                coded = np.frombuffer(data, stored.dtype if is_float_coded else dtype).reshape(-1, *row_shape)
                yield restored(coded.astype(stored.dtype), axis=-2)

    return Spool(file.name, stored.stored(height, width, bands), stored.dtype, decode)


def _inflated(file: RawFile, place: Span, rows: int, row_bytes: int) -> Iterator[bytes]:
    """Whole rows. The stream is read to its end, where its checksum is."""
    stream, pending, step = zlib.decompressobj(), b"", max(PIECE_BYTES // row_bytes, 1) * row_bytes
    try:
        for part in place.cut(PIECE_BYTES, place.start) if place.size else ():
            compressed = np.empty((1, part.size), np.uint8)
            file.read_rows(compressed, part.start, part.size)
            data = compressed.tobytes()
            while data and not stream.eof:
                pending += stream.decompress(data, step - len(pending))
                data = stream.unconsumed_tail
                if len(pending) == step or stream.eof:
                    count = min(len(pending) // row_bytes, rows)  # a last strip may be stored at full height
                    yield from [pending[: count * row_bytes]] if count else []
                    pending, rows = b"", rows - count
        if rows or not stream.eof:
            raise zlib.error("a strip ends early")
    except zlib.error as error:
        raise SourceError(f"{file.name} is damaged: {error}. Copy or write it again.") from error
