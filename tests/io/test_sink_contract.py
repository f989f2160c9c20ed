"""What every sink does. Each is read back by its format's own library, never by a source of ours."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from tests.io.helpers import Lazy, cut, mapped, ramp, sink_for
from tiler.errors import SinkError
from tiler.geometry import Box, round_up
from tiler.io.chunking import RegionWriter
from tiler.io.protocols import FurtherAxis

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def zarr_array(folder, like, further, **sides):
    layout = {name: (*[1] * further, side, side, *like.shape[further + 2 :]) for name, side in sides.items()}
    return zarr.create_array(folder / "a.zarr", shape=like.shape, dtype=like.dtype, **layout)


ARRAYS = {
    "ndarray": lambda folder, like, further: np.zeros(like.shape, like.dtype),
    "masked array": lambda folder, like, further: np.ma.zeros(like.shape, like.dtype),
    "wider ndarray": lambda folder, like, further: np.zeros(like.shape, ">f8", order="F"),
    "memmap": lambda folder, like, further: mapped(folder / "a.npy", np.zeros(like.shape, like.dtype), "r+"),
    "memmap transposed": lambda folder, like, further: mapped(folder / "a.npy", np.zeros(like.shape[::-1]), "r+").T,
    "sliceable": lambda folder, like, further: Lazy(np.zeros_like(like), (*[1] * further, 50, 70, 2)[: like.ndim]),
    "zarr array": lambda folder, like, further: zarr_array(folder, like, further, chunks=128),
    "zarr array sharded": lambda folder, like, further: zarr_array(folder, like, further, chunks=64, shards=192),
}
PICTURES = ["a.png", "a.jpg"]
ONE_PLANE = ["a.tif", "cog.tif", *PICTURES]
KINDS = [*ARRAYS, "memory", "DataArray", "a.npy", "a.zarr", "a.ome.zarr", *ONE_PLANE]

SMOOTH = np.dstack([np.add(*np.indices((300, 601))) // 4] * 3).astype("uint8")  # which JPEG keeps
PIXELS = {
    "HxWxC": ramp(384, 384, 3),
    "strided": ramp(3, 530, 200, dtype="int16").transpose(1, 2, 0),
    "HxW": SMOOTH[:, :, 0],
    "RGB": SMOOTH,
}


def make(kind, folder, pixels, **spec):
    further = len(spec.get("further_axes", ()))
    out = ARRAYS[kind](folder, pixels, further) if kind in ARRAYS else folder / kind if "." in kind else None
    source = xarray.DataArray(np.zeros((2, 2, 2)), dims=("y", "x", "band")) if kind == "DataArray" else None
    return out, sink_for(out, pixels[(0,) * further], source=source, cog=kind == "cog.tif", **spec)


def fill(sink, pixels, valid=None, plane=()):
    def fill_region(region):
        writer = RegionWriter(sink, region, plane=plane)
        for core in cut(region, (96, 96)):
            reused = pixels[core.slices].copy(order="K")
            reused_valid = None if valid is None or valid[core.slices].all() else valid[core.slices].copy()
            writer.write(core, reused, reused_valid)
            reused[...] = 0
            if reused_valid is not None:
                reused_valid[...] = False

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill_region, cut(Box.of(pixels.shape), [round_up(150, side) for side in sink.chunks])))


def read_back(out, result):
    """The pixels with their channels last, and where they are valid."""
    if isinstance(result, xarray.DataArray):
        return result.values, result.coords.get("valid")
    if not isinstance(out, Path):
        missing = np.ma.getmask(result)
        return np.asarray(result[:]), None if missing is np.ma.nomask else ~np.atleast_3d(missing).any(axis=2)
    if out.suffix == ".npy":
        valid = out.with_name("a.npy.valid.npy")
        return np.load(out), np.load(valid) if valid.exists() else None
    if out.suffix == ".zarr":
        group = zarr.open(out, mode="r")
        array = group["0" if ".ome" in out.name else "output"]
        bands = [axis for axis, name in enumerate(array.metadata.dimension_names) if name in ("band", "c")]
        return np.moveaxis(array[:], bands, [-1] * len(bands)), group["valid"][:] if "valid" in group else None
    with rasterio.open(out) as dataset:
        bands = [index for index in dataset.indexes if dataset.colorinterp[index - 1].name != "alpha"]
        return np.moveaxis(dataset.read(bands), 0, -1).squeeze(), dataset.dataset_mask() > 0


def assert_kept(kind, found, pixels):
    assert found.shape == pixels.shape
    assert_allclose(found.astype(float), pixels, rtol=0, atol=2 if kind == "a.jpg" else 0)


def listing(folder):
    return sorted(folder.rglob("*"))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in KINDS for name in PIXELS if kind not in PICTURES or PIXELS[name].dtype == "uint8"],
)
def test_threads_write_cores_of_their_own_regions(tmp_path, kind, name):
    out, sink = make(kind, tmp_path, PIXELS[name])
    sink.open()
    fill(sink, PIXELS[name])
    result = sink.commit()
    assert result is out or kind not in ARRAYS
    sink.abort()  # too late to undo anything
    assert_kept(kind, read_back(out, result)[0], PIXELS[name])
    assert len(list(tmp_path.iterdir())) <= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["HxW", "RGB"])
def test_a_mask_is_kept_or_refused(tmp_path, kind, name):
    pixels, valid = PIXELS[name], np.ones(SMOOTH.shape[:2], bool)
    valid[:, 512:] = valid[100:111, 7:200] = valid[0, 0] = False
    if kind in ARRAYS and kind != "masked array":
        with pytest.raises(SinkError, match="MaskedArray or a path"):
            make(kind, tmp_path, pixels, has_mask=True)
        return
    out, sink = make(kind, tmp_path, pixels, has_mask=True)
    sink.open()
    fill(sink, pixels, valid)
    found, found_valid = read_back(out, sink.commit())
    assert_kept(kind, found, pixels)
    assert_array_equal(found_valid, valid)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("channels", [(), (2,)])
def test_further_axes_are_kept_or_refused(tmp_path, kind, channels):
    pixels, axes = ramp(2, 3, 20, 30, *channels), (FurtherAxis("t", 2), FurtherAxis("z", 3))
    if kind in ONE_PLANE:
        with pytest.raises(SinkError, match=r"axes t, z.*\.zarr or \.npy"):
            make(kind, tmp_path, pixels, further_axes=axes)
        return
    out, sink = make(kind, tmp_path, pixels, further_axes=axes)
    sink.open()
    for plane in np.ndindex(2, 3):
        fill(sink, pixels[plane], plane=plane)
    assert_kept(kind, read_back(out, sink.commit())[0], pixels)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", [0, 255])
def test_a_constant_may_be_one_broadcast_pixel(tmp_path, kind, value):
    pixels = np.broadcast_to(np.uint8(value), (600, 700))
    out, sink = make(kind, tmp_path, pixels, nodata=255)
    sink.open()
    RegionWriter(sink, Box.of(pixels.shape)).write(Box.of(pixels.shape), pixels)
    assert_kept(kind, read_back(out, sink.commit())[0], pixels)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_created_before_open_or_left_after_abort(tmp_path, kind):
    pixels = np.zeros((5, 7, 3), "uint8")
    _, sink = make(kind, tmp_path, pixels)
    before = listing(tmp_path)
    assert bool(before) == kind.startswith(("memmap", "zarr array"))
    sink.abort()
    sink.open()
    sink.write(Box.of(pixels.shape), pixels)
    sink.abort()
    sink.abort()
    assert listing(tmp_path) == before
