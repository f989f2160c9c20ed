"""Modules run natively through export, or on PyTorch, and give what the module gives."""

import copy
import dataclasses
import logging
import sys
import threading
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import tiler
from tests.graphs import noise
from tests.oracle import assert_close, assert_same_bytes
from tiler.errors import GeometryError, MissingExtraError, ModelError, NotLocalError, OptionError, UnsupportedError
from tiler.models.backend import Calling
from tiler.models.labels import LabelRule
from tiler.models.pytorch.backend import TorchBackend, labels
from tiler.models.request import Request

PIXELS = noise(70, 91, 3)


class Net(nn.Module):
    """A 3x3 convolution, and whatever `then(self, x, features)` does with it."""

    def __init__(self, then, **layers):
        super().__init__()
        self.first, self.then, self.layers = nn.Conv2d(3, 4, 3, padding=1), then, nn.ModuleDict(layers)
        self.eval()

    def forward(self, x):
        return self.then(self, x, self.first(x))


@dataclasses.dataclass
class Heads:
    fine: torch.Tensor
    more: dict
    loss: None = None


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def whole(module, pixels=PIXELS):
    with torch.no_grad():
        return module(torch.tensor(pixels).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()


def assert_like_module(module, executor, pixels=PIXELS, loaded=None, **options):
    loaded = loaded or tiler.load(module)
    assert_close(tiler.run(loaded, pixels, core=32, **options), whole(module, pixels))
    assert loaded.executor == executor, loaded.notes
    return loaded


def test_a_module_runs_natively_quietly_and_is_left_alone(capfd):
    def counted(self, x, y):
        self.calls += 1
        return self.layers.norm(y)

    module = Net(counted, norm=nn.BatchNorm2d(4))
    module.register_buffer("calls", torch.zeros(()))
    module.training = True  # only its BatchNorm is in eval mode
    before, generator, threads = copy.deepcopy(module), torch.get_rng_state(), torch.get_num_threads()
    with warnings.catch_warnings(action="error"):
        loaded = tiler.load(module)
        tiler.run(loaded.on_own_framework(), PIXELS, threads=threads + 1)
    assert loaded.geometry.halo == (1, 1)
    assert_like_module(before, "native", loaded=loaded)
    assert module.training
    assert module.calls == 0
    assert torch.equal(torch.get_rng_state(), generator)
    assert (torch.get_num_threads(), torch.is_grad_enabled(), logging.root.manager.disable) == (threads, True, 0)
    assert not [line for line in "".join(capfd.readouterr()).splitlines() if not line.startswith("tiler:")]


def test_each_load_sees_the_present_forward_and_shares_the_cache(monkeypatch):
    module = Net(lambda self, x, y: y)
    first = tiler.load(module)
    with monkeypatch.context() as patch:
        patch.setattr("tiler.models.native.loading.lower", None)
        tiler.load(module)
    module.then = lambda self, x, y: -y
    assert_close(tiler.run(module, PIXELS), -tiler.run(first, PIXELS))


def test_bands_come_from_the_first_job_where_no_layer_gives_them():
    module = nn.AvgPool2d(3, 1, 1)
    loaded = tiler.load(module)
    assert loaded.geometry is None
    assert_like_module(module, "native", loaded=loaded)
    assert_like_module(module, "native", noise(40, 50, 5), loaded)


def test_bands_that_the_first_layer_misleads_about():
    assert_like_module(nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 4, 1)), "native", PIXELS[:, :90])


def test_wrong_bands_are_refused():
    with pytest.raises(ModelError, match=r"takes 3 bands.*has 5"):
        tiler.plan(nn.Conv2d(3, 4, 1), noise(40, 50, 5))


@pytest.mark.parametrize("executor", ["native", "torch"])
def test_a_module_that_takes_only_multiples_is_padded(executor):
    def strict(self, x, y):
        assert x.shape[2] % 32 == 0
        return y + functional.interpolate(functional.max_pool2d(y, 16), scale_factor=16)

    module = Net(strict)
    loaded = tiler.load(module, executor=executor)
    for pixels, margins in (noise(230, 91, 3), (26, 5)), (PIXELS[:20, :40], (12, 8)):
        expected = whole(module, np.pad(pixels, [(0, margins[0]), (0, margins[1]), (0, 0)], "reflect"))
        assert_close(tiler.run(loaded, pixels, core=32), expected[: pixels.shape[0], : pixels.shape[1]])


def test_a_branch_on_the_size_is_taken_as_the_whole_image_takes_it():
    module = Net(lambda self, x, y: y if x.shape[2] > 500 else -y)
    loaded = assert_like_module(module, "native")
    assert_like_module(module, "native", noise(900, 40, 3), loaded)
    with pytest.raises(NotLocalError, match=r"number of rows.*blend="):
        tiler.plan(loaded.on_own_framework(), noise(900, 40, 3))


def test_a_size_that_forward_turns_into_a_number():
    assert_like_module(Net(lambda self, x, y: y / int(x.shape[2])), "native")


def test_a_graph_that_differs_from_the_module_is_not_used():
    module = Net(lambda self, x, y: y * (1 + torch.compiler.is_exporting()))
    assert "does not give the module's" in assert_like_module(module, "torch", halo=1).notes[0]


def test_a_module_that_cannot_be_exported_needs_a_halo():
    module = Net(lambda self, x, y: torch.from_numpy(np.sin(y.numpy())))
    loaded = tiler.load(module)
    with pytest.raises(GeometryError, match=r"cannot be exported.*halo=.*blend="):
        tiler.plan(loaded, PIXELS)
    assert_like_module(module, "torch", loaded=loaded, halo=1)
    with pytest.raises(UnsupportedError, match="cannot be exported"):
        tiler.plan(module, PIXELS, executor="native")


def test_a_module_of_one_size_loads_and_runs_as_one_window_or_blended():
    position = torch.randn(1, 4, 20, 20)
    module, chip = Net(lambda self, x, y: y + position), PIXELS[:20, :20]
    loaded = tiler.load(module)
    with pytest.raises(GeometryError, match="blend="):
        tiler.plan(loaded, PIXELS)
    assert_close(tiler.eager(loaded, chip), whole(module, chip))
    assert_close(tiler.run(loaded, PIXELS, blend="mean", window=20, overlap=0)[:20, :20], whole(module, chip))


def test_an_operation_without_a_kernel_keeps_its_geometry_and_is_named():
    module = Net(lambda self, x, y: self.layers.wave(y), wave=Wave())
    assert "Sin node 'layers.wave" in assert_like_module(module, "torch").notes[0]


class Wave(nn.Module):
    def forward(self, x):
        return torch.sin(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript():
    module = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4))
    with pytest.raises(ModelError, match="BatchNorm2d layer '1' is in training mode"):
        tiler.load(torch.jit.script(module))
    assert_like_module(torch.jit.script(module.eval()), "torch", halo=1)
    assert_like_module(torch.jit.trace(module, torch.zeros(1, 3, 8, 8)), "torch", halo=1)


def test_float64_is_kept():
    module = nn.Conv2d(3, 4, 3).double()
    result = tiler.run(module, PIXELS, core=32)
    np.testing.assert_allclose(result, whole(module, PIXELS.astype(np.float64)), rtol=0, atol=1e-12)


def test_heads_have_the_same_names_on_every_executor():
    module = Net(lambda self, x, y: Heads(y, {"pair": (functional.avg_pool2d(y, 2), y), "count": 2}))
    native = tiler.run(module, PIXELS, core=32)
    assert list(native) == ["fine", "more.pair.0", "more.pair.1"]
    for executor in "torch", "onnxruntime":
        other = tiler.run(module, PIXELS, core=32, executor=executor, head=[1, "fine"])
        assert list(other) == ["more.pair.0", "fine"]
        for name, result in other.items():
            assert_close(result, native[name])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)), "BatchNorm2d layer '1' is in training mode"),
        (nn.Sequential(nn.Sequential(nn.Dropout2d())), "Dropout2d layer '0.0' is in training mode"),
        (nn.InstanceNorm2d(3, track_running_stats=True), "training mode"),
        (Net(lambda self, x, y: functional.dropout(y, training=self.training)).train(), "dropout.*training mode"),
        (nn.LazyConv2d(4, 3), "no weights yet"),
    ],
)
def test_a_module_that_is_not_ready_is_refused(module, message):
    with pytest.raises(ModelError, match=message):
        tiler.load(module)
    assert all(layer.training for layer in module.modules())


def test_missing_onnxscript(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[torch\]"'):
        tiler.load(nn.Conv2d(3, 4, 1))


def test_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(OptionError, match="finds no GPU"):
        tiler.load(nn.Conv2d(3, 4, 1), device="cuda")


@pytest.mark.parametrize("channels", [1, 5, 300])
@pytest.mark.parametrize("threshold", [0, 0.5])
def test_labels_on_the_device_are_the_hosts(channels, threshold):
    values = np.array([0, -0.0, 0.5, 1, 1, -np.inf, np.inf], np.float32)
    scores = np.random.default_rng(0).choice(values, (2, 9, 11, channels))
    scores[0, 3, 4, -1] = scores[1, 5, :3, 0] = np.nan
    rule = LabelRule(np.min_scalar_type(max(channels, 2)), threshold)
    assert_same_bytes(labels(torch.tensor(scores), rule).numpy(), np.stack(list(map(rule.apply, scores))))


def test_one_thread_sends_batches_and_only_labels_come_back(monkeypatch):
    calls, copied, pixels = [], [], PIXELS.copy()
    pixels[30, 40] = np.nan
    module = Net(lambda self, x, y: (calls.append((len(x), threading.get_ident())), y)[1])
    plan = tiler.plan(module, pixels, executor="torch", batch=3, core=8, threads=2, output="labels", check=False)
    download = TorchBackend._downloaded
    monkeypatch.setattr(
        TorchBackend, "_downloaded", lambda *given: (copied.append(given[1].dtype), download(*given))[1]
    )
    calls.clear()
    result = plan.run().output
    assert max(calls) == (3, threading.get_ident())
    assert len({thread for _, thread in calls}) == 1
    assert copied == [torch.uint8] * len(calls)
    assert_same_bytes(result, LabelRule(np.dtype(np.uint8), 0).apply(whole(module, pixels)))
    assert (result == 255).sum() == 9


def test_two_batches_are_in_flight_and_an_error_comes_in_its_turn():
    started = []

    def third_fails(self, x, y):
        started.append(len(started))
        if len(started) == 3:
            raise ArithmeticError
        return x

    stream = TorchBackend(Net(third_fails), Request()).infer(Calling(), (noise(1, 4, 4, 3, seed=n) for n in range(4)))
    for index in range(2):
        assert_same_bytes(next(stream)["output"], noise(1, 4, 4, 3, seed=index))
        assert len(started) == index + 2
    with pytest.raises(ArithmeticError):
        next(stream)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_on_a_gpu():
    module = Net(lambda self, x, y: y)
    loaded = assert_like_module(module, "torch", loaded=tiler.load(module, device="cuda"))
    scores = tiler.run(loaded, PIXELS, core=16)
    np.testing.assert_array_equal(tiler.run(loaded, PIXELS, core=16, output="labels"), scores.argmax(axis=2))
    assert module.first.weight.device.type == "cpu"


def test_everyday_idioms_run_natively():
    def forward(self, x, y):
        first, second = torch.cat([y, torch.ones_like(y)], 1).chunk(2, 1)
        return first * second / y.std((2, 3), keepdim=True) + x[:, [1, 0]].mean(1, keepdim=True).repeat(
            1, y.shape[1], 1, 1
        )

    module = Net(forward)
    assert_close(tiler.run(module, PIXELS, executor="native", core=16), whole(module, PIXELS))
