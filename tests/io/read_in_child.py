"""Reads a raster by rows of blocks, and prints how far the peak resident memory rose and what it declared, in MiB.

python -m tests.io.read_in_child SMALL LARGE [RESOLUTION]

The small file, of the same format, only loads the libraries.
"""

import sys

import numpy as np

from tests.io.copy_in_child import peak_mib
from tiler.geometry import Box
from tiler.io.opening import open_raster

if __name__ == "__main__":
    resolution = float(sys.argv[3]) if sys.argv[3:] else None
    open_raster(sys.argv[1], resolution=resolution)[:]
    raster = open_raster(sys.argv[2], resolution=resolution)
    image, step = Box.of(raster.shape), max((raster.source.blocks or (1, 1))[0], 16)
    buffer = np.ones((step, *raster.shape[1:]), raster.dtype)
    before = peak_mib()
    for rows in image.rows.cut(step):
        raster.source.read(Box(rows, image.columns), buffer[: rows.size])
    print(peak_mib() - before, (raster.resident_bytes + raster.bytes_per_reader) / 2**20)
