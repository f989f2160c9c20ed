"""A refusal names the cause and the fix, and a failure leaves no output."""

import contextlib
import itertools
import threading

import numpy as np
import onnx
import pytest

import tiler
from tests.graphs import conv, image, model, noise
from tests.io.helpers import Lazy
from tests.oracle import assert_same_bytes

pytestmark = pytest.mark.usefixtures("kernels")
NETWORK, PIXELS = model(conv(image(3), 4)), noise(40, 40, 3)


@pytest.fixture
def refused(tmp_path_factory):
    def check(message, network=NETWORK, source=PIXELS, **options):
        folder = tmp_path_factory.mktemp("out")
        with pytest.raises(tiler.TilerError, match=message):
            tiler.run(network, source, folder / "out.npy", **options)
        assert not any(folder.iterdir())

    return check


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "core": [0, -4, 1.5, "96", True, (8, 8, 8), (8, None), [[8], [8, 8]], {}],
        "halo": [-1, 0, 0.5, "4", (1,)],
        "stride": [0, 2, "2", np.nan],
        "alignment": [0, 2],
        "threads": [0, 2.0, "all"],
        "memory": ["lots", -1, 0, True],
        "bands": [[0, 1, 3], [-1, 0, 1], [], "rgb", [0.0, 1, 2], [True, False, True], [[0, 1, 2]]],
        "mean": [[1, 2], "x", np.nan],
        "std": [0, [1, 0, 1], np.inf],
        "axes": ["HW", "HWQ", "HHB", 3],
        "layout": ["nchw", "CHW", 4],
        "output": ["label", None, 3],
        "returns": ["scores"],
        "overwrite": ["yes"],
        "check": [None],
        "progress": [2],
        "scratch": ["no/such/folder", 3],
    }.items(),
)
def test_bad_values(refused, name, values):
    for value in values:
        refused(rf"(?s){name}.*\. (Pass|Omit|Create|Correct|Name|Use|Give)", **{name: value})


def test_a_misspelt_option(refused):
    refused("no option hallo=. Did you mean halo=", hallo=4)


def test_the_wrong_band_count(refused):
    refused(r'takes 3 bands, but the 3x40x40 input has 40\. .*bands=.*axes="BHW"', source=noise(3, 40, 40))


def test_not_a_model(refused, tmp_path):
    refused("is not a model. Pass", network=42)
    refused("Cannot read the model .*absent.onnx.* Check the path", network=tmp_path / "absent.onnx")
    refused("Cannot read the model", network=tmp_path)


def test_a_model_cut_short_anywhere(refused, tmp_path):
    data = NETWORK.SerializeToString()
    for length in [*range(0, len(data), 37), *range(len(data) - 8, len(data))]:
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        refused("cut.onnx is (damaged|empty or truncated).* Pass a whole", network=tmp_path / "cut.onnx")


def test_a_damaged_model_runs_or_is_refused():
    data, random = model(conv(conv(image(3), 2, 1).Relu(), 1, 2, 2)).SerializeToString(), np.random.default_rng(0)
    for place, bit in zip(random.integers(len(data), size=400), itertools.cycle(range(7)), strict=False):
        damaged = onnx.ModelProto()
        try:
            damaged.ParseFromString(data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :])
        except Exception:
            continue
        with contextlib.suppress(tiler.TilerError):
            tiler.run(damaged, PIXELS, executor="native")


def test_truncated_weights(refused):
    proto = model(conv(image(3), 4))
    proto.graph.initializer[0].raw_data = proto.graph.initializer[0].raw_data[:-4]
    refused("weights are damaged or truncated.* export it again", network=proto)


def test_a_model_that_takes_no_image(refused):
    refused("does not take an image.* Pass patch=1", network=model(image(3, "NC").Relu()))
    refused("The model takes .*, but source is one raster", network=model(image(3) + image(3)))


def test_an_unreadable_source(refused, tmp_path):
    np.save(tmp_path / "short.npy", PIXELS)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-1])
    refused("short.npy", source=tmp_path / "short.npy")
    refused("absent.npy", source=tmp_path / "absent.npy")
    refused("complex", source=PIXELS * 1j)
    refused("shape", source=np.zeros(5))


class TestExternalData:
    @pytest.fixture
    def path(self, tmp_path):
        (tmp_path / "model").mkdir()
        path = tmp_path / "model" / "net.onnx"
        onnx.save(model(conv(image(3), 4)), path, save_as_external_data=True, location="net.data", size_threshold=0)
        return path

    def test_beside_the_model(self, path):
        assert_same_bytes(tiler.run(path, PIXELS), tiler.run(NETWORK, PIXELS))

    def test_behind_a_hubs_links(self, path, tmp_path):
        (tmp_path / "blobs").mkdir()
        for file, blob in ((path, "1f"), (path.with_suffix(".data"), "2e")):
            file.rename(tmp_path / "blobs" / blob)
            file.symlink_to(f"../blobs/{blob}")
        assert_same_bytes(tiler.run(path, PIXELS), tiler.run(NETWORK, PIXELS))

    def test_changed_weights_are_seen(self, path):
        assert tiler.run(path, PIXELS).any()
        path.with_suffix(".data").write_bytes(bytes(path.with_suffix(".data").stat().st_size))
        assert not tiler.run(path, PIXELS).any()

    @pytest.mark.parametrize("how", ["relative", "absolute", "link"])
    def test_outside_its_folder(self, refused, path, tmp_path, how):
        outside = path.with_suffix(".data").rename(tmp_path / "net.data")
        path.with_suffix(".data").symlink_to(outside)
        self.edit(path, "location", {"relative": "../net.data", "absolute": str(outside), "link": "net.data"}[how])
        refused("outside its folder. Keep them together", network=path)

    @pytest.mark.parametrize(
        ("key", "value"), [("offset", "-8"), ("offset", "x"), ("length", "9" * 18), ("location", "a\0")]
    )
    def test_a_damaged_reference(self, refused, path, key, value):
        self.edit(path, key, value)
        refused("damaged", network=path)

    def test_missing_or_short(self, refused, path):
        path.with_suffix(".data").write_bytes(b"1234")
        refused("truncated", network=path)
        path.with_suffix(".data").unlink()
        refused("net.data, which is missing. Copy it", network=path)

    def test_without_a_path(self, refused, path):
        refused("Pass the model's path", network=onnx.load(path, load_external_data=False))

    @staticmethod
    def edit(path, key, value):
        proto = onnx.load(path, load_external_data=False)
        for entry in proto.graph.initializer[0].external_data:
            entry.value = value if entry.key == key else entry.value
        path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_model_that_raises_on_its_third_window(tmp_path, threads, name, error):
    calls = itertools.count(1)

    def failing(pixels):
        if pixels.shape[:2] == (8, 8) and next(calls) == 3:
            raise error
        return pixels

    with pytest.raises(error, match=r"window \[\d+:\d+, \d+:\d+\]" if error is ZeroDivisionError else None):
        tiler.run(failing, PIXELS, tmp_path / name, halo=0, core=8, threads=threads, check=False)
    assert not any(tmp_path.iterdir())
    assert "tiler" not in [thread.name for thread in threading.enumerate()]


def test_a_failed_overwrite_keeps_the_old_output(tmp_path):
    class Failing(Lazy):
        def __getitem__(self, index):
            if len(self.calls) == 5:
                raise OSError("the disk is gone")
            return super().__getitem__(index)

    np.save(tmp_path / "out.npy", PIXELS)
    with pytest.raises((OSError, tiler.TilerError), match="the disk is gone"):
        tiler.run(NETWORK, Failing(PIXELS), tmp_path / "out.npy", core=8, overwrite=True)
    assert_same_bytes(np.load(tmp_path / "out.npy"), PIXELS)
    assert len(list(tmp_path.iterdir())) == 1
