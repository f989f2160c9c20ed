import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tiler
from bench.modules import HybridSN
from tests.graphs import noise
from tests.oracle import assert_close, assert_same_bytes, assert_tiled_equals_eager
from tests.patch_networks import Net, examples, fully_convolutional, padded_inside, patch_by_patch, patches_of
from tiler.models.executor import Job


def assert_dense(net, layout, patch, bands, step=1):
    pixels, loaded = noise(13, 18, bands), tiler.load(net.proto, patch=patch, step=step, executor="native")
    eager = tiler.eager(loaded, pixels)
    assert_close(eager, patch_by_patch(net.proto, pixels, patch, step, layout))
    assert_tiled_equals_eager(loaded, pixels, [eager])


def by_torch(module, pixels, patch, step=1, arrange=lambda batch: batch):
    patches = patches_of(pixels, patch, step)
    with torch.no_grad():
        results = module(arrange(torch.from_numpy(patches).flatten(0, 1).permute(0, 3, 1, 2).contiguous()))
    return results.numpy().reshape(*patches.shape[:2], -1)


@given(examples(), st.sampled_from([1, 1, 1, 2, (3, 1), 4]), st.tuples(st.integers(1, 20), st.integers(1, 20)))
def test_dense_equals_patch_by_patch(example, step, size):
    proto, layout, patch, bands = example
    pixels, loaded = noise(*size, bands), tiler.load(proto, patch=patch, step=step, layout=layout)
    assert not loaded.notes or (step != 1 and "share too little" in loaded.notes[0])
    eager = tiler.eager(loaded, pixels)
    assert_close(eager, patch_by_patch(proto, pixels, patch, step, layout))
    if loaded.executor == "native":
        assert_tiled_equals_eager(loaded, pixels, [eager])


@given(st.integers(1, 9), st.integers(1, 11), st.tuples(st.integers(1, 30), st.integers(1, 30)), st.integers(1, 3))
def test_batches_equal_patch_by_patch(patch, step, size, cells):
    pixels = noise(*size, 2)
    loaded = tiler.load(lambda batch: batch.reshape(len(batch), -1), patch=patch, step=step, layout="NCHW", batch=5)
    expected = patches_of(pixels, patch, step).transpose(0, 1, 4, 2, 3)
    assert_same_bytes(
        tiler.run(loaded, pixels, core=cells * step, threads=2), expected.reshape(*expected.shape[:2], -1)
    )


def test_a_patch_is_centred_on_its_pixel_and_steps_tile_from_the_corner():
    ramp = np.arange(35, dtype=np.float32).reshape(5, 7, 1)
    assert_same_bytes(tiler.run(lambda patch: patch[1, 1], ramp, patch=3), ramp)
    assert_same_bytes(tiler.run(lambda patch: patch[0, 0], ramp, patch=3, step=3), ramp[::3, ::3])
    assert tiler.run(np.sum, np.ones((5, 7, 1)), patch=3, step=3).tolist() == [[9, 9, 3], [6, 6, 2]]


def test_keras_axes_with_the_bands_last():
    net = Net.of(7, 7, 12, 1).transpose(4, 1, 2, 3).conv(8, [3, 3, 5]).then("Relu").conv(4, [3, 3, 3])
    net = net.transpose(2, 3, 4, 1).reshape(3, 3, 24).transpose(3, 1, 2).conv(8, [2, 2]).transpose(2, 3, 1)
    assert_dense(net.dense(5), "NHWC1", 7, 12)


def test_a_long_spectrum_is_not_multiplied_by_a_full_matrix():
    net = Net.of(1, 200).conv(20, [11]).then("Tanh").pool("Max", [3], [3]).conv(32, [5], pads=[2]).dense(4)
    assert_dense(net, "N1C", 1, 200)
    full_matrix_bytes = 4 * (63 * 20) * (63 * 32)
    assert tiler.load(net.proto, patch=1).prepare(Job((1, 1, 200), np.float32)).weight_bytes < full_matrix_bytes / 4


def test_a_perceptron_on_spectra():
    assert_dense(Net.of(9).dense(16).then("Relu").dense(3).then("Softmax"), "NC", 1, 9)


def test_grouped_and_joined_along_the_bands():
    first = Net.of(1, 8, 5, 5).conv(4, [3, 1, 1])
    both = first.then("Concat", first.conv(6, [3, 1, 1], pads=[1, 0, 0], group=2).value, axis=1, shape=[10, 6, 5, 5])
    last = both.conv(3, [2, 3, 3]).then("Gather", np.int64(-1), axis=2, shape=[3, 3, 3])
    assert_dense(last.dense(2), "N1CHW", 5, 8)


def squeezed_and_excited():
    net = Net.of(3, 7, 7).conv(4, [3, 3])
    return net.then("Mul", net.then("GlobalAveragePool").then("Sigmoid").value).dense(2)


@pytest.mark.parametrize(
    ("net", "step", "reason"),
    [
        (padded_inside(), 1, "pads each patch"),
        (Net.of(3, 7, 7).pool("Max", [3, 3], [2, 2], [1, 1]).dense(2), 1, "pads each patch"),
        (squeezed_and_excited(), 1, "pooled from that patch"),
        (Net.of(3, 7, 7).then("InstanceNormalization", noise(3), noise(3)).dense(2), 1, "each patch as a whole"),
        (Net.of(3, 7, 7).conv(16, [5, 5]).dense(2), 7, "share too little"),
    ],
)
def test_what_cannot_be_dense_runs_in_batches_and_the_plan_says_why(net, step, reason):
    pixels = noise(11, 16, 3)
    plan = tiler.plan(net.proto, pixels, patch=7, step=step, core=7)
    assert plan.model.executor == "onnxruntime"
    assert reason in str(plan) and "in batches" in str(plan)
    report = plan.run()
    assert_close(report.output, patch_by_patch(net.proto, pixels, 7, step))
    assert (report.stats.read_pixels, report.stats.tiles) == (plan.stats.read_pixels, plan.stats.tiles)
    if reason in ("pads each patch", "share too little"):
        assert_close(tiler.run(net.proto, pixels, patch=7, step=step, executor="native"), report.output)
    else:
        with pytest.raises(tiler.TilerError, match=reason):
            tiler.load(net.proto, patch=7, step=step, executor="native")


def test_large_padded_patches_run_natively_one_at_a_time():
    stem = Net.of(3, 64, 64).conv(48, [3, 3], [2, 2], pads=[1, 1]).then("Relu")
    block = stem.then("Add", stem.conv(48, [3, 3], pads=[1, 1]).value).pool("Max", [3, 3], [2, 2], [1, 1])
    net, pixels = block.then("GlobalAveragePool", shape=[48]).dense(3), noise(150, 200, 3)
    plan = tiler.plan(net.proto, pixels, patch=64, step=48, threads=3, core=48)
    assert plan.model.executor == "native"
    assert_close(plan.run().output, patch_by_patch(net.proto, pixels, 64, 48))


def test_a_graph_with_a_fixed_batch():
    net, pixels = Net.of(3, 7, 7, batch=4).conv(6, [3, 3], pads=[1, 1]).dense(4), noise(5, 6, 3)
    twin = Net.of(3, 7, 7).conv(6, [3, 3], pads=[1, 1]).dense(4)
    assert_close(tiler.run(net.proto, pixels, patch=7), patch_by_patch(twin.proto, pixels, 7))


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_probabilities_are_not_squashed_twice(executor):
    net, pixels = Net.of(3, 5, 5).conv(4, [3, 3]).dense(3).then("Softmax"), noise(6, 7, 3)
    result = tiler.run(net.proto, pixels, patch=5, executor=executor, output="probabilities")
    assert_close(result, patch_by_patch(net.proto, pixels, 5))


def test_masked_patches_are_never_computed():
    seen, mask = [], noise(40, 50) > 1.5

    def centres(batch):
        seen.extend(batch[:, 2, 2, 0])
        return batch[:, 2, 2]

    pixels = np.arange(2000, dtype=np.float32).reshape(40, 50, 1)
    plan = tiler.plan(centres, pixels, patch=5, layout="NHWC", mask=mask)
    seen.clear()
    assert_same_bytes(plan.run().output[..., 0], np.where(mask, pixels[..., 0], np.nan))
    assert sorted(seen) == pixels[mask, 0].tolist()


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_padding_comes_after_preprocessing_and_a_region_has_its_context(executor):
    net, pixels = Net.of(3, 5, 5).conv(4, [3, 3]).dense(3), noise(20, 24, 3) + 7
    expected = patch_by_patch(net.proto, (pixels - 7) / 2, 5, 2)
    options = {"patch": 5, "step": 2, "mean": 7, "std": 2, "executor": executor}
    assert_close(tiler.run(net.proto, pixels, **options), expected)
    assert_close(tiler.run(net.proto, pixels, region=np.s_[6:16, 10:24], **options), expected[3:8, 5:12])


def test_hybridsn_runs_dense():
    torch.manual_seed(0)
    module, pixels = HybridSN(bands=15, patch=11, classes=4).eval(), noise(9, 14, 15)
    plan = tiler.plan(module, pixels, patch=11)
    assert plan.model.executor == "native" and "dense" in str(plan)
    assert_close(plan.run().output, by_torch(module, pixels, 11, arrange=lambda batch: batch[:, None]))
    assert all(one.largest_error < 1e-5 * one.magnitude for one in tiler.verify(plan.model, pixels).comparisons)


class Written(nn.Module):
    """A convolution and a dense layer, with `between` as someone wrote it."""

    def __init__(self, between, after=lambda scores: scores, width=3):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.dense, self.between, self.after = nn.Conv2d(3, 4, 3), nn.LazyLinear(width), between, after

    def forward(self, x):
        return self.after(self.dense(self.between(x, self.conv(x).relu())))


def exported(module, path, example, is_dynamic):
    axes = {"x": {0: "batch"}} if is_dynamic else None
    torch.onnx.export(module, (example,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return path


BETWEEN = {
    "squeezed": lambda x, y: nn.functional.adaptive_avg_pool2d(y, 1).squeeze(),
    "centre": lambda x, y: y[:, :, 2, 1],
    "off centre": lambda x, y: y[:, :, 1:4:2, -3:-1].flatten(1),
    "one row": lambda x, y: y[:, :, 3:4].reshape(y.size(0), -1),
    "row by row": lambda x, y: y.mean(-1).amax(-1) + y.sum(2, keepdim=True)[..., 0, 1],
    "two branches": lambda x, y: torch.cat([x[:, :, 3, 3], y.permute(0, 2, 3, 1).flatten(1), x.flatten(1)], 1),
    "joined, then used": lambda x, y: torch.cat([x.flatten(1), y.flatten(1)], 1).tanh() * torch.linspace(1, 2, 206),
    "scaled by place": lambda x, y: y.view(y.size(0), -1) * torch.linspace(1, 2, 80),
    "groups in the batch": lambda x, y: y.view(y.size(0) * 2, -1, 5, 4).amax(1).view(y.size(0), -1),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize(("batch", "is_dynamic", "step"), [(2, True, 1), (2, False, (2, 1))])
def test_idioms_of_published_networks_run_dense(name, batch, is_dynamic, step, tmp_path):
    module, pixels = Written(BETWEEN[name]).eval(), noise(9, 11, 3)
    expected = by_torch(module, pixels, (7, 6), step)
    path = exported(module, tmp_path / "net.onnx", torch.zeros(batch, 3, 7, 6), is_dynamic)
    plan = tiler.plan(path, pixels, patch=(7, 6), step=step, core=4)
    assert "one dense network" in str(plan)
    assert_close(plan.run().output, expected)
    assert_close(tiler.run(path, pixels, patch=(7, 6), step=step, executor="onnxruntime"), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("executor", [None, "torch"])
@pytest.mark.parametrize(
    ("options", "shape"),
    [({}, (3,)), ({"after": torch.squeeze, "width": 1}, ()), ({"after": lambda y: y.log_softmax(1)}, (3,))],
)
def test_a_squeeze_that_drops_a_batch_of_one(options, shape, executor):
    module, pixels = Written(BETWEEN["squeezed"], **options).eval(), noise(5, 7, 3)
    expected = by_torch(module, pixels, 5).reshape(5, 7, *shape)
    assert_close(tiler.run(module, pixels, patch=5, core=2, executor=executor), expected)


def test_a_module_that_squeezes_its_pixel_to_a_spectrum():
    class Spectral(nn.Sequential):
        def forward(self, x):
            return super().forward(x.squeeze(dim=-1).squeeze(dim=-1).unsqueeze(1))

    module, pixels = Spectral(nn.Conv1d(1, 4, 3), nn.Flatten(), nn.Linear(28, 3)).eval(), noise(5, 7, 9)
    assert_close(tiler.run(module, pixels, patch=1, executor="native"), by_torch(module, pixels, 1))


def test_a_map_scaled_by_its_row_means_runs_in_batches():
    net, pixels = Net.of(3, 7, 7).conv(4, [3, 3]), noise(6, 8, 3)
    net = net.then("Mul", net.pool("Average", [1, 5]).value).dense(2)
    assert_close(tiler.run(net.proto, pixels, patch=7), patch_by_patch(net.proto, pixels, 7))
    with pytest.raises(tiler.TilerError, match="pooled from that patch"):
        tiler.load(net.proto, patch=7, executor="native")


def test_far_apart_patches_are_read_in_small_windows():
    image = np.broadcast_to(np.float32(0), (40_000, 40_000, 3))
    batched = tiler.plan(lambda batch: batch[:, 1, 1], image, patch=3, step=500, layout="NHWC")
    assert batched.stats.max_read_bytes < 32 << 20


class Fusion(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second, self.dense = first, second, nn.LazyLinear(3)

    def forward(self, cube, height, gain=1.0):
        return self.dense(torch.cat([self.first(cube).flatten(1), self.second(height).flatten(1)], 1)) * gain


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layers", "patch", "arrange"),
    [
        ((nn.Linear(3, 4), nn.Linear(1, 2)), 1, lambda x: x[..., 0, 0]),
        ((nn.Conv3d(1, 2, (2, 3, 3)), nn.Conv3d(1, 2, (1, 3, 3))), 5, lambda x: x[:, None]),
    ],
)
def test_the_layout_of_several_inputs_is_found(layers, patch, arrange, tmp_path):
    module, pixels = Fusion(*layers).eval(), noise(6, 7, 4)
    expected = by_torch(lambda x: module(arrange(x[:, :3]), arrange(x[:, 3:])), pixels, patch)
    example = tuple(arrange(torch.zeros(1, bands, patch, patch)) for bands in (3, 1))
    module.forward = lambda cube, height: Fusion.forward(module, cube, height)
    torch.onnx.export(module, example, tmp_path / "net.onnx", dynamo=False, input_names=["cube", "height"])
    del module.forward
    source = {"height": pixels[..., 3:], "cube": pixels[..., :3]}
    assert_close(tiler.run(tmp_path / "net.onnx", source, patch=patch, executor="native"), expected)
    assert_close(tiler.run(module, source, patch=patch, constants={"gain": 2.0}, executor="torch"), 2 * expected)


def test_constants_leave_a_function_its_spectra():
    pixels = noise(6, 7, 4)
    assert_same_bytes(tiler.run(lambda x, band: x[:, band], pixels, patch=1, constants={"band": 2}), pixels[..., 2])


@pytest.mark.parametrize("layout", ["NCT", "NTC"])
def test_a_classifier_of_one_pixels_series(layout):
    series = noise(4, 3, 6, 7)
    samples = np.einsum(f"TCN->{layout}", series.reshape(4, 3, 42))
    net = Net.of(*samples.shape[1:]).conv(5, [3], pads=[1]).then("Relu").dense(2)
    expected = onnxruntime.InferenceSession(net.proto.SerializeToString()).run(None, {"v0": samples.copy()})[0]
    result = tiler.run(net.proto, series, axes="TBHW", patch=1, layout=layout, executor="native")
    assert_close(result, expected.reshape(6, 7, 2))


def test_a_padded_module_runs_on_torch():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    module, pixels = nn.Sequential(*layers, nn.Softmax(1)).eval(), noise(30, 41, 3)
    plan = tiler.plan(module, pixels, patch=8, step=8, output="probabilities")
    assert plan.model.executor == "torch"
    assert_close(plan.run().output, by_torch(module, pixels, 8, 8))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (padded_inside().proto, {"patch": 9}, r"anyx3x7x7, which does not fit patch=9"),
        (padded_inside(bands=4).proto, {"patch": 7}, r"does not fit patch=7 and 3 bands"),
        (Net(Net.of(3, "h", "w").value, [3, 7, 7]).dense(2).proto, {"patch": 9}, r"fails on a patch of 9 px"),
        (nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(50, 2)), {"patch": 9}, r"9 px .* as NCHW"),
        (fully_convolutional(), {"patch": 5}, "omit patch="),
        (padded_inside().proto, {}, "pass that size as patch="),
        (nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()), {}, "their size as patch="),
        (Net.of(3).dense(2).proto, {}, "Pass patch=1"),
        (np.sum, {"step": 2}, "Pass their size as patch="),
        (np.sum, {"patch": 3, "blend": "gaussian", "window": 8}, "Omit blend="),
        (np.sum, {"patch": 3, "layout": "NC"}, "layout="),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.run(model, noise(12, 12, 3), **options)
