"""Reading 64 MiB of pixels holds no more than the raster declares, its library's caches included."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.io import writers

SCRATCH_MIB = 4  # what the planner allows every thread
FILES = {
    "tiles.tif": partial(writers.gdal, tiled=True, compress="zstd", zstd_level=1),
    "a.png": partial(writers.gdal, zlevel=1),
    "bsq.img": writers.envi,
    "a.h5": partial(writers.hdf5, chunks=(256, 256, 4), compression="lzf"),
    "classic.nc": partial(writers.netcdf, kind="NETCDF3_CLASSIC", attributes={"scale_factor": np.float32(2)}),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM")
@pytest.mark.parametrize("name", FILES)
def test_peak_memory_is_within_what_is_declared(tmp_path, name):
    dtype = "uint16" if name.endswith(".png") else "int16"
    shapes = {"small": (256, 256, 4), "large": (2048, 4096, 4)}
    files = [FILES[name](tmp_path / f"{size}-{name}", np.ones(shape, dtype)) for size, shape in shapes.items()]
    command = [sys.executable, "-m", "tests.io.read_in_child", *files]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    files[1].unlink()
    growth, declared = map(float, output.split())
    assert growth <= declared + SCRATCH_MIB <= 24
