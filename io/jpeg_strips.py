"""Encoding a JPEG a strip at a time. GDAL's driver tunes its Huffman tables, for which it holds the whole image.

With the standard tables, each strip's own scan is one restart interval of the whole image's.
"""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tiler.extras import import_extra

QUALITY = 95
BLOCK_SIDE = 8
STRIP_ROWS = 32  # whole blocks, and at the greatest width still fewer of them than a restart interval can hold
FRAME, SCAN, RESTART_INTERVAL, END = b"\xff\xc0", b"\xff\xda", b"\xff\xdd", b"\xff\xd9"


def write_jpeg(path: Path, strips: Iterable[np.ndarray], height: int) -> None:
    """Each strip is STRIP_ROWS x columns x channels, but the last may be lower."""
    encode = import_extra("imagecodecs", "geo").jpeg8_encode
    with path.open("xb") as file:
        for index, strip in enumerate(strips):
            data = bytes(encode(strip.copy(), level=QUALITY, subsampling="444", optimize=False))
            scan = data.index(SCAN)
            body = scan + len(SCAN) + struct.unpack_from(">H", data, scan + len(SCAN))[0]
            if index:
                file.write(bytes([0xFF, 0xD0 + (index - 1) % 8]))  # restart markers count in a cycle
            else:
                blocks = STRIP_ROWS // BLOCK_SIDE * -(-strip.shape[1] // BLOCK_SIDE)
                header = bytearray(data[:scan] + RESTART_INTERVAL + struct.pack(">HH", 4, blocks) + data[scan:body])
                struct.pack_into(">H", header, header.index(FRAME) + 5, height)  # past the length and the precision
                file.write(header)
            file.write(data[body : -len(END)])
        file.write(END)
