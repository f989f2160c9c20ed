"""A 128 MiB raster is copied to another in a child process, whose peak memory must barely rise."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

SHAPE = (2048, 4096, 4)
LIMIT_MIB = 32

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads VmHWM")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    ones = np.broadcast_to(np.float32(1), SHAPE)
    for order in "CF":
        np.save(folder / f"{order}.npy", np.asarray(ones, order=order))
    zarr.create_array(folder / "C.zarr", data=ones, chunks=(256, 256, 4))
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("path", "C.npy"),
        ("path", "F.npy"),
        ("memmap", "C.npy"),
        ("memmap", "F.npy"),
        ("view", "C.npy"),
        ("zarr", "C.zarr"),
    ],
)
def test_peak_memory_stays_flat(folder, kind, name):
    out = (folder / name).with_stem("out")
    command = [sys.executable, "-m", "tests.io.copy_in_child", kind, folder / name, out]
    growth = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    assert float(growth) <= LIMIT_MIB
    copied = np.moveaxis(zarr.open(out)["output"][:, -9:], 0, -1) if kind == "zarr" else np.load(out, mmap_mode="r")
    assert (copied[-9:, -9:] == 1).all()
