"""What every sink does. Each is read back by NumPy or zarr, never by a source of ours."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.io.helpers import Lazy, cut, mapped, ramp, sink_for
from tiler.geometry import Box, round_up
from tiler.io.chunking import RegionWriter
from tiler.io.raster import Raster


def zarr_array(folder, like, **sides):
    layout = {name: (side, side, *like.shape[2:]) for name, side in sides.items()}
    return zarr.create_array(folder / "a.zarr", shape=like.shape, dtype=like.dtype, **layout)


OUTS = {
    "memory": lambda folder, like: None,
    "ndarray": lambda folder, like: np.zeros(like.shape, like.dtype),
    "wider ndarray": lambda folder, like: np.zeros(like.shape, ">f8", order="F"),
    "memmap": lambda folder, like: mapped(folder / "a.npy", np.zeros(like.shape, like.dtype), "r+"),
    "memmap transposed": lambda folder, like: mapped(folder / "a.npy", np.zeros(like.shape[::-1]), "r+").T,
    "sliceable": lambda folder, like: Lazy(np.zeros_like(like), (50, 70, *like.shape[2:])),
    "zarr array": lambda folder, like: zarr_array(folder, like, chunks=128),
    "zarr array sharded": lambda folder, like: zarr_array(folder, like, chunks=64, shards=192),
    "npy": lambda folder, like: folder / "a.npy",
    "zarr": lambda folder, like: str(folder / "a.zarr"),
}


def read_back(result):
    if isinstance(result, Raster):
        return np.load(result.path) if result.path.suffix == ".npy" else zarr.open_array(result.path)[:]
    return result[:]


def listing(folder):
    return sorted(folder.rglob("*"))


@pytest.mark.parametrize("kind", OUTS)
@pytest.mark.parametrize(
    "pixels",
    [ramp(384, 384, 3), ramp(3, 530, 200, dtype="int16").transpose(1, 2, 0), ramp(200, 601, dtype="uint8")],
    ids=["HxWxC", "strided", "HxW"],
)
def test_threads_write_cores_of_their_own_regions(tmp_path, kind, pixels):
    out = OUTS[kind](tmp_path, pixels)
    sink = sink_for(out, pixels)

    def fill(region):
        writer = RegionWriter(sink, region)
        for core in cut(region, (96, 96)):
            reused = pixels[core.slices].copy(order="K")
            writer.write(core, reused)
            reused[...] = 0

    sink.open()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, cut(Box.of(pixels.shape), [round_up(150, side) for side in sink.chunks])))
    result = sink.commit()
    assert result is out or kind in ("memory", "npy", "zarr")
    sink.abort()  # too late to undo anything
    assert_array_equal(read_back(result), pixels)


@pytest.mark.parametrize("kind", OUTS)
def test_nothing_is_created_before_open_or_left_after_abort(tmp_path, kind):
    pixels = np.zeros((5, 7, 2), "float32")
    out = OUTS[kind](tmp_path, pixels)
    before = listing(tmp_path)
    sink_for(out, pixels).abort()
    sink = sink_for(out, pixels)
    assert listing(tmp_path) == before
    sink.open()
    sink.write(Box.of(pixels.shape), pixels)
    sink.abort()
    sink.abort()
    assert listing(tmp_path) == before
