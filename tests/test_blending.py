"""The weighted modes: `blend="gaussian"`, `"cosine"` and `"mean"`."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference
from numpy.testing import assert_allclose, assert_array_equal

import tiler
from tests.graphs import conv, image, instance_norm, model, noise, unet

MODES = ["gaussian", "cosine", "mean"]
sides = st.tuples(st.integers(1, 40), st.integers(1, 40))
overlaps = st.sampled_from([0, 0.1, 0.25, 0.5, 0.75])


def identity(pixels):
    return pixels


def centred(pixels):
    """Depends on its whole window, so any misplaced window shows."""
    return pixels - pixels.mean(axis=(0, 1)) + np.arange(pixels.shape[1], dtype=pixels.dtype)[:, None] / 8


def with_monai(function, pixels, window, overlap, mode):
    def predict(batch):
        result = function(batch[0].permute(1, 2, 0).numpy())
        heads = result if isinstance(result, tuple) else (result,)
        return tuple(torch.tensor(head.copy()).permute(2, 0, 1)[None] for head in heads)

    batch = torch.tensor(pixels).permute(2, 0, 1)[None]
    heads = sliding_window_inference(batch, window, 1, predict, overlap, {"mean": "constant"}.get(mode, mode))
    return [head[0].permute(1, 2, 0).numpy() for head in (heads if isinstance(heads, tuple) else (heads,))]


def assert_agrees_with_monai(subject, function, pixels, window, overlap=0.25, mode="gaussian"):
    result = tiler.run(subject, pixels, blend=mode, window=window, overlap=overlap)
    heads = result.values() if isinstance(result, dict) else [result]
    for ours, theirs in zip(heads, with_monai(function, pixels, window, overlap, mode), strict=True):
        assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max(), rtol=0, strict=True)


@given(sides, st.tuples(st.integers(4, 24), st.integers(4, 24)), overlaps, st.sampled_from(["gaussian", "mean"]))
def test_agrees_with_monai(size, window, overlap, mode):
    assert_agrees_with_monai(centred, centred, noise(*size, 2), window, overlap, mode)


@pytest.mark.parametrize("size", [(64, 48), (37, 51), (9, 40), (11, 7)])
@pytest.mark.parametrize("overlap", [0.25, 0.3])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: centred(x)[::2, ::2],
        lambda x: centred(x).repeat(3, 0).repeat(3, 1),
        lambda x: (centred(x), centred(x)[::4, ::4, :1]),
    ],
    ids=["half", "triple", "two heads"],
)
def test_other_strides_agree_with_monai(function, size, overlap):
    assert_agrees_with_monai(function, function, noise(*size, 2), 16, overlap)


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_statistics_are_those_of_each_window(executor):
    graph = model(conv(instance_norm(conv(instance_norm(conv(image(3), 8)).Relu(), stride=2)), 4))
    net = tiler.load(graph, executor=executor)
    pixels = noise(70, 90, 3) + np.linspace(0, 9, 90, dtype=np.float32)[:, None]
    assert_agrees_with_monai(net, lambda window: tiler.eager(net, window), pixels, 32)


@given(sides, sides, overlaps, st.sampled_from(MODES))
def test_identity_gives_the_input(size, window, overlap, mode):
    pixels = noise(*size, 2)
    assert_allclose(tiler.run(identity, pixels, blend=mode, window=window, overlap=overlap), pixels, rtol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "value"), [("f2", 30000), ("f2", 65504), ("u1", 255), ("i4", 2**31 - 1), ("f4", -np.inf), ("?", True)]
)
def test_constants_survive(mode, dtype, value):
    pixels = np.full((40, 50, 2), value, dtype)
    assert_array_equal(tiler.run(identity, pixels, blend=mode, window=16, overlap=0.75), pixels, strict=True)


def test_float64_keeps_its_precision():
    pixels = 1 + noise(40, 50, 1).astype(np.float64) * 1e-10
    assert_allclose(tiler.run(identity, pixels, blend="cosine", window=16), pixels, rtol=1e-15)


def test_cosine_is_a_hann_window():
    ramp = np.arange(12, dtype=np.float32).reshape(1, 12, 1)
    result = tiler.run(lambda x: np.full_like(x, x.min() / 4), ramp, blend="cosine", window=(1, 8), overlap=(0, 4))
    assert_allclose(result[0, 4:8, 0], np.sin(np.pi * np.arange(0.5, 4) / 8) ** 2, rtol=1e-6)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "returns"), [(np.uint8, None), (np.float32, "labels")])
def test_labels_come_from_the_heaviest_window(mode, dtype, returns):
    def label(window):
        return np.full(window.shape[:2], 2 * (window.min() > 0), dtype)

    ramp = np.broadcast_to(np.arange(24, dtype=np.float32)[:, None], (30, 24, 1))
    result = tiler.run(label, ramp, blend=mode, window=16, overlap=8, returns=returns, core=5)
    assert_array_equal(result, np.broadcast_to(np.repeat([0, 2], 12), (30, 24)))


def test_labels_are_taken_after_blending():
    pixels, options = noise(50, 60, 5), {"blend": "gaussian", "window": 16, "overlap": 0.5}
    labels = tiler.run(centred, pixels, output="labels", **options)
    assert_array_equal(labels, tiler.run(centred, pixels, **options).argmax(axis=2))


def test_a_trim_that_one_size_cannot_tell_from_a_stride_must_be_declared():
    def fixed(window):
        return window.reshape(32, 32, 1)[3:-3, 3:-3]

    pixels = noise(45, 53, 1)
    with pytest.raises(tiler.TilerError, match="Pass stride="):
        tiler.run(fixed, pixels, blend="mean", window=32)
    assert_allclose(tiler.run(fixed, pixels, blend="mean", window=32, stride=1), pixels[3:-3, 3:-3], rtol=1e-6)


@pytest.mark.parametrize("executor", ["native", "onnxruntime", None])
def test_an_unpadded_model_keeps_its_place(executor):
    subject = model(conv(image(3), 4, 5, pads=0)) if executor else lambda window: window[2:-2, 2:-2]
    net, pixels = tiler.load(subject, executor=executor), noise(45, 53, 3)
    assert_allclose(tiler.run(net, pixels, blend="gaussian", window=16), tiler.eager(net, pixels), atol=1e-5)
    with pytest.raises(tiler.TilerError, match="overlap=4 or more"):
        tiler.run(net, pixels, blend="gaussian", window=16, overlap=2)


@given(sides, st.tuples(st.integers(1, 20), st.integers(1, 20)), overlaps, st.integers(1, 3))
def test_any_stripes_give_the_same_bytes_and_the_predicted_counts(size, half_core, overlap, threads):
    def heads(window):
        return centred(window), centred(window)[::2, ::2], (window[..., 0] > window.mean()).astype(np.uint8)

    pixels, options = noise(size[0] + 3, size[1] + 3, 2), {"blend": "gaussian", "window": 12, "overlap": overlap}
    plan = tiler.plan(heads, pixels, core=(2 * half_core[0], 2 * half_core[1]), threads=threads, **options)
    report = plan.run()
    assert replace(report.stats, seconds={}) == plan.stats
    for name, whole in tiler.run(heads, pixels, threads=1, **options).items():
        assert_array_equal(report.output[name], whole, strict=True)


def test_a_budget_narrows_stripes_and_changes_no_byte(tmp_path):
    net, pixels = tiler.load(model(conv(instance_norm(conv(image(3), 8)), 200, 1))), noise(80, 600, 3)
    free = tiler.plan(net, pixels, blend="gaussian", window=32, threads=1)
    tight = tiler.plan(
        net, pixels, tmp_path / "out.npy", blend="gaussian", window=32, threads=2, memory=free.projected_bytes * 2 // 3
    )
    assert tight.stats.compute_amplification > free.stats.compute_amplification
    assert_array_equal(tight.run().output[:], free.run().output)


def test_stats_count_windows():
    stats = tiler.plan(identity, noise(64, 64, 1), blend="mean", window=32, overlap=0.5, threads=1).run().stats
    assert (stats.tiles, stats.read_amplification, stats.compute_amplification) == (9, 2.25, 2.25)


class Lazy:
    """A source and a sink that hold nothing."""

    def __init__(self, *shape):
        self.shape, self.dtype = shape, np.dtype(np.float32)

    def __getitem__(self, index):
        return np.broadcast_to(np.float32(1), self.shape)[index].copy()

    def __setitem__(self, index, pixels):
        assert (pixels == 1).all()


@pytest.mark.parametrize("order", [1, -1], ids=["wide", "tall"])
@pytest.mark.parametrize("options", [{"blend": "gaussian", "window": 128}, {"blend": "crop", "halo": 4}], ids=str)
def test_memory_is_flat(order, options):
    def peak(length):
        shape = (*(192, length)[::order], 3)
        plan = tiler.plan(identity, Lazy(*shape), Lazy(*shape), threads=1, check=False, **options)
        tracemalloc.start()
        try:
            plan.run()
            used = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert used <= plan.projected_bytes
        return used

    assert peak(65536) < peak(8192) + (1 << 20)


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_the_window_defaults_to_the_declared_size(executor):
    plan = tiler.plan(model(conv(image(3, size=(32, 48)), 4)), noise(70, 90, 3), blend="cosine", executor=executor)
    assert 'approximate: blend="cosine", window (32, 48), overlap (8, 12) px' in str(plan)


def test_only_exact_runs_with_statistics_suggest_blending():
    net, pixels = tiler.load(model(instance_norm(conv(image(3), 8)))), noise(40, 40, 3)
    assert "trained on chips" in str(tiler.plan(net, pixels))
    assert "trained on chips" not in str(tiler.plan(net, pixels, blend="mean", window=16))
    assert "trained on chips" not in str(tiler.plan(model(conv(image(3), 8)), pixels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 16}, "window= belongs to the approximate mode"),
        ({"overlap": 0}, "overlap= belongs to the approximate mode"),
        ({"blend": "linear"}, "'gaussian', 'cosine', 'mean', 'crop'"),
        ({"blend": True}, "'gaussian', 'cosine', 'mean', 'crop'"),
        ({"blend": "mean"}, "needs window="),
        ({"blend": "mean", "window": 0}, "1 or more"),
        ({"blend": "mean", "window": 18}, "Pass window=20"),
        ({"blend": "mean", "window": 16, "halo": 4}, "takes no halo="),
        ({"blend": "mean", "window": 16, "overlap": 16}, "not less than window=16"),
        *(({"blend": "mean", "window": 16, "overlap": bad}, "overlap=") for bad in (1.0, -1, np.nan, "a", True)),
        ({"blend": "crop"}, "needs halo="),
        ({"blend": "crop", "halo": 4, "overlap": 4}, "takes no overlap="),
        ({"blend": "crop", "halo": 4, "core": 10}, "8 or 12"),
        ({"blend": "crop", "halo": 8, "window": 16}, "smaller halo"),
        ({"blend": "crop", "halo": 4, "bands": [0]}, "takes 3 bands"),
    ],
)
def test_bad_settings_are_refused_before_any_output(options, message, tmp_path):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.run(model(unet(image(3))), noise(40, 40, 3), tmp_path / "out.npy", **options)
    assert not list(tmp_path.iterdir())


def test_eager_takes_no_blend():
    with pytest.raises(tiler.TilerError, match="takes no blend="):
        tiler.eager(identity, noise(8, 8, 1), blend="mean", window=4)


class Transformer(torch.nn.Module):
    """Takes only 32x32."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.position = torch.nn.Conv2d(3, 16, 8, 8), torch.nn.Parameter(torch.randn(16, 16))
        self.attend = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.decode = torch.nn.ConvTranspose2d(16, 4, 8, 8)

    def forward(self, x):
        tokens = self.attend(self.embed(x).flatten(2).transpose(1, 2) + self.position)
        return self.decode(tokens.transpose(1, 2).unflatten(2, (4, 4)))


def test_a_transformer_is_refused_by_default_and_runs_blended():
    module, pixels = Transformer().eval(), noise(75, 90, 3)
    net = tiler.load(module, batch=3)
    with pytest.raises(tiler.TilerError, match="blend="):
        tiler.run(net, pixels)
    with pytest.raises(tiler.TilerError, match="cannot take windows of 48"):
        tiler.run(net, pixels, blend="gaussian", window=48)
    with torch.no_grad():
        expected = sliding_window_inference(torch.tensor(pixels).permute(2, 0, 1)[None], 32, 3, module, mode="gaussian")
    assert_allclose(tiler.run(net, pixels, blend="gaussian", window=32), expected[0].permute(1, 2, 0), atol=1e-5)
