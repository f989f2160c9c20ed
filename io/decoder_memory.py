"""Variants of image formats whose decoders hold much of the image at once. GDAL does not say which a file is."""

import math
import struct
from pathlib import Path
from typing import IO

from tiler.io.layout import Layout

PNG_INTERLACE_OFFSET = 28
PNG_INTERLACED_BYTES = 100_000_000  # GDAL decodes an interlaced PNG in parts of this size
JPEG_PROGRESSIVE_FRAME, JPEG_SCAN = 0xFFC2, 0xFFDA
JPEG_2000_START = b"\xff\x4f\xff\x51"  # the start of the codestream, and its size marker
SEARCHED_BYTES = 1 << 20


def whole_image_bytes(path: Path, driver: str, layout: Layout) -> int:
    samples = math.prod(layout.shape)
    with path.open("rb") as file:
        if driver == "PNG" and file.read(PNG_INTERLACE_OFFSET + 1)[-1]:
            return min(samples * layout.dtype.itemsize, PNG_INTERLACED_BYTES)
        if driver == "JPEG" and _is_progressive(file):
            return 2 * samples  # a 16-bit coefficient for each
        if driver == "JP2OpenJPEG" and _is_one_tile(file):
            return 2 * path.stat().st_size  # its compressed data, and the index of its code blocks
    return 0


def _is_progressive(file: IO[bytes]) -> bool:
    file.seek(2)
    while len(segment := file.read(4)) == 4:
        marker, length = struct.unpack(">HH", segment)
        if marker in (JPEG_PROGRESSIVE_FRAME, JPEG_SCAN):
            return marker == JPEG_PROGRESSIVE_FRAME
        file.seek(length - 2, 1)
    return False


def _is_one_tile(file: IO[bytes]) -> bool:
    sizes = file.read(SEARCHED_BYTES).partition(JPEG_2000_START)[2][4:28]
    if len(sizes) < 24:
        return True
    width, height, _, _, tile_width, tile_height = struct.unpack(">6I", sizes)
    return bool(tile_width >= width and tile_height >= height)
