"""Copies one raster into another by stripes, and prints how far the peak resident memory rose, in MiB.

python -m tests.io.copy_in_child KIND SOURCE OUT
"""

import re
import sys
from pathlib import Path

import numpy as np

from tiler.geometry import Box
from tiler.io.blocks import BlockCache
from tiler.io.chunking import RegionWriter
from tiler.io.opening import open_raster
from tiler.io.protocols import OutputSpec
from tiler.io.sinks import make_sink

WINDOW = (64, 512)
CACHE_BYTES = 8 << 20
VIEWS = {"memmap": lambda array: array, "view": lambda array: np.asarray(array)[1:]}


def peak_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def copy(source, out):
    raster = open_raster(source)
    source = raster.source
    if source.blocks:
        source = BlockCache(source, CACHE_BYTES)
    sink = make_sink(out, OutputSpec(raster.shape, raster.dtype), overwrite=True, source=raster)
    sink.open()
    image, buffer = Box.of(raster.shape), np.empty((*WINDOW, raster.shape[2]), raster.dtype)
    for columns in image.columns.cut(WINDOW[1]):
        writer = RegionWriter(sink, Box(image.rows, columns))
        for rows in image.rows.cut(WINDOW[0]):
            pixels = buffer[: rows.size, : columns.size]
            source.read(Box(rows, columns), pixels)
            writer.write(Box(rows, columns), pixels)
    sink.commit()


if __name__ == "__main__":
    kind, source, out = sys.argv[1:]
    if kind == "zarr":
        copy(np.ones((8, 8)), out)  # imports and starts zarr
    if kind in VIEWS:
        source = np.load(source, mmap_mode="r")
        out = np.lib.format.open_memmap(out, "w+", source.dtype, source.shape, np.isfortran(source))
        source, out = VIEWS[kind](source), VIEWS[kind](out)
    before = peak_mib()
    copy(source, out)
    print(peak_mib() - before)
