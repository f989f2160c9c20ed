"""From a file to a file."""

import numpy as np
import onnx
import pytest
import zarr

import tiler
from tests.graphs import conv, image, model, noise, pool, resize
from tests.io.helpers import Lazy, mapped
from tests.oracle import assert_same_bytes
from tiler.errors import SinkError

pytestmark = pytest.mark.usefixtures("kernels")
PIXELS, X = noise(150, 171, 3), image(3)
MODELS = {
    "stride 1": model(conv(X, 2)),
    "stride 3": model(conv(X, 2, stride=3)),
    "upscaler": model(resize(conv(X, 2), 1.5, "linear")),
    "function": tiler.load(lambda x: x[::2, ::2, :2], halo=1),
}


def load(path):
    return np.load(path) if path.suffix == ".npy" else np.moveaxis(zarr.open(path)["output"][:], 0, -1)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("source", "out", "core"), [("a.npy", "b.zarr", 42), ("a.zarr", "b.npy", 42), ("a.zarr", "b.zarr", None)]
)
def test_paths(name, source, out, core, tmp_path):
    np.save(tmp_path / "a.npy", PIXELS)
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(64, 50, 2))
    result = tiler.run(MODELS[name], tmp_path / source, tmp_path / out, core=core, threads=3)
    assert_same_bytes(load(tmp_path / out), tiler.eager(MODELS[name], PIXELS))
    assert_same_bytes(result[:], load(tmp_path / out))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("layout", [{"chunks": (32, 25, 2)}, {"chunks": (16, 16, 1), "shards": (48, 48, 2)}])
def test_threads_never_share_a_chunk(name, layout, tmp_path):
    expected = tiler.eager(MODELS[name], PIXELS)
    out = zarr.create_array(tmp_path / "out.zarr", shape=expected.shape, dtype="float32", **layout)
    plan = tiler.plan(MODELS[name], PIXELS, out, core=18, threads=4)
    assert plan.run().stats.tiles == plan.stats.tiles
    assert_same_bytes(out[:], expected)


def test_each_head_goes_to_its_own_place(tmp_path):
    onnx.save(model(conv(X), pool(X, kernel=4, stride=4)), tmp_path / "model.onnx")
    out = {"y0": tmp_path / "fine.zarr", "y1": tmp_path / "coarse.npy"}
    tiler.run(tmp_path / "model.onnx", PIXELS, out, core=20, threads=2)
    for name, expected in tiler.eager(tmp_path / "model.onnx", PIXELS).items():
        assert_same_bytes(load(out[name]), expected)


def test_an_edited_copy_on_write_memmap_and_a_slice_of_it(tmp_path):
    pixels = mapped(tmp_path / "in.npy", PIXELS, "c")
    pixels[70] = 5
    for view in (pixels, pixels[50:, 9:]):
        assert_same_bytes(tiler.run(MODELS["stride 1"], view, core=32), tiler.eager(MODELS["stride 1"], np.array(view)))
    assert (pixels[70] == 5).all()


def test_a_plan_reads_no_pixels_and_writes_nothing(tmp_path):
    source = Lazy(PIXELS)
    for loaded in MODELS.values():
        assert "windows" in repr(tiler.plan(loaded, source, tmp_path / "out.npy"))
    assert not source.calls
    assert not any(tmp_path.iterdir())


def test_an_existing_output_needs_overwrite(tmp_path):
    plan = tiler.plan(MODELS["stride 1"], PIXELS, tmp_path / "out.npy")
    plan.run()
    with pytest.raises(SinkError, match="overwrite=True"):
        plan.run()
    assert tiler.run(MODELS["stride 3"], PIXELS, tmp_path / "out.npy", overwrite=True).shape == (50, 57, 2)
