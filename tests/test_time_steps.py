"""A layout with T gives the model the source's time axis."""

import numpy as np
import onnxruntime
import pytest
import torch
import xarray
from torch import nn

import tiler
from tests.graphs import conv, image, model, noise, op, per_channel
from tests.oracle import assert_close, assert_same_bytes
from tiler.models.layouts import TIME_LAYOUTS

SERIES = noise(4, 3, 37, 41)  # TBHW
WEIGHTS = noise(4, 3)


def weighted(series):
    """From THWC. Each step and band counts differently."""
    return np.einsum("thwc,tc->hw", series, WEIGHTS)


def temporal(layout, steps=4, opset=21):
    x = image(12, opset=opset)
    lengths = {"N": 1, "T": steps, "C": 3, "H": "height", "W": "width"}
    x.attributes["shape"] = [lengths[letter] for letter in layout]
    channels_last = x.Transpose(perm=list(map(layout.index, "NHWCT"))).Reshape([0, 0, 0, 12])
    y = conv(channels_last.Transpose(perm=[0, 3, 1, 2]), 2)
    return model(y if layout.endswith("HW") else y.Transpose(perm=[0, 2, 3, 1]))


class Temporal(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.over_time, self.last = nn.Conv3d(3, 4, 3, padding=1), nn.Conv2d(17, 2, 3, padding=1)

    def forward(self, series, dem):
        return self.last(torch.cat([self.over_time(series).relu().flatten(1, 2), dem], 1))


@pytest.mark.parametrize("layout", TIME_LAYOUTS)
def test_a_function_in_every_layout(layout):
    def function(x):
        missing = "".join(letter for letter in "NC" if letter not in layout)
        series = np.einsum(f"{missing}{layout}->NTHWC", x.reshape((1,) * len(missing) + x.shape))
        return weighted(series[0])[(None,) * ("N" in layout)]

    series = SERIES if "C" in layout else SERIES[:, :1]
    result = tiler.run(function, series, axes="TBHW", layout=layout, halo=0, core=16)
    assert_close(result, weighted(series.transpose(0, 2, 3, 1)))


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
@pytest.mark.parametrize(("layout", "steps", "opset"), [("NCTHW", 4, 21), ("NTCHW", "time", 11), ("NTHWC", 4, 13)])
def test_a_graph(layout, steps, opset, executor):
    proto = temporal(layout, steps, opset)
    feeds = {proto.graph.input[0].name: np.einsum(f"NTCHW->{layout}", SERIES[None])}
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)[0][0]
    result = tiler.run(proto, SERIES, axes="TBHW", layout=layout, executor=executor, core=16)
    assert_close(result, expected if layout == "NTHWC" else expected.transpose(1, 2, 0))


@pytest.mark.parametrize("executor", ["native", "torch"])
def test_a_module_of_a_series_and_a_still_image(executor):
    dem = noise(37, 41)
    with torch.no_grad():
        expected = Temporal()(torch.tensor(SERIES).transpose(0, 1)[None], torch.tensor(dem)[None, None])
    source = {"series": tiler.open(SERIES, axes="TBHW"), "dem": dem}
    result = tiler.run(Temporal(), source, layout="NCTHW", executor=executor, core=16)
    assert_close(result, expected[0].permute(1, 2, 0).numpy())


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
@pytest.mark.parametrize(
    "layers",
    [
        lambda x: conv(conv(x, 4).Relu() * per_channel(image(4)), 1),
        lambda x: conv(x.MaxPool(kernel_shape=[2, 2], strides=[2, 2]), 4).Resize(None, [1.0, 1.0, 2.0, 2.0]),
        lambda x: conv(op("Concat", x, conv(x).Sigmoid() + x, axis=1, channels=6), 2),
        lambda x: conv(x).Resize(None, None, x.Shape(), mode="linear"),
        lambda x: conv(op("Concat", *[conv(x)] * 2, axis=0), 2),
        lambda x: conv(conv(x) - conv(x, seed=1).ReduceMean([0])),
        lambda x: conv(conv(x) * noise(1, 3, 1, 1)).Split(num_outputs=2, output=(1, 2)),
    ],
)
def test_steps_may_share_layers_along_the_batch_axis(layers, executor):
    series = image(3)
    series.attributes["shape"] = [1, 3, 3, "height", "width"]
    y = layers(series.Squeeze([0]))
    proto, pixels = model(y.ReduceMax([0]) - 2 * y.Gather([0])), SERIES[:3, :, :36, :40]
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    expected = session.run(None, {proto.graph.input[0].name: pixels[None]})[0][0].transpose(1, 2, 0)
    assert_close(tiler.run(proto, pixels, axes="TBHW", layout="NTCHW", core=16, executor=executor), expected)


def test_each_step_of_a_batch_has_its_own_statistics():
    series = image(3)
    series.attributes["shape"] = [1, 4, 3, "height", "width"]
    x = conv(series.Squeeze([0])).InstanceNormalization(noise(3), noise(3, seed=1))
    proto = model((x * x.Relu().GlobalAveragePool()).ReduceSum([0]))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    expected = session.run(None, {proto.graph.input[0].name: SERIES[None]})[0][0].transpose(1, 2, 0)
    assert_close(tiler.run(proto, SERIES, axes="TBHW", layout="NTCHW", core=16, executor="native"), expected)


def test_band_options_apply_to_each_step_and_a_pixel_is_missing_only_in_all():
    series = SERIES.transpose(0, 2, 3, 1).copy()
    series[1, 5, 5] = series[:, 9, 9] = -9999
    mean, bands = np.float32([1, 2, 3]), [2, 0, 1]
    options = {"nodata": -9999, "bands": bands, "mean": mean, "std": 2, "preprocess": lambda x: x[..., ::-1] ** 2}
    result = tiler.run(weighted, series, axes="THWB", layout="THWC", halo=0, core=16, **options)
    expected = weighted(((np.where(series == -9999, mean, series[..., bands]) - mean) / 2)[..., ::-1] ** 2)
    expected[9, 9] = np.nan
    assert_close(result, expected)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", [None, "cube.nc", "cube.zarr"])
def test_time_is_found_by_name_and_other_axes_are_looped_over(tmp_path, name):
    values = np.stack([SERIES, -2 * SERIES], axis=1)
    source = xarray.DataArray(values, dims=("time", "depth", "band", "y", "x"), coords={"depth": [5, 10]}, name="cube")
    if name:
        (source.to_netcdf if name.endswith(".nc") else source.to_zarr)(tmp_path / name)
    plan = tiler.plan(weighted, tmp_path / name if name else source, layout="THWC", halo=0)
    assert "4 steps along time of 3 float32 bands" in str(plan) and "for each of 2 along depth" in str(plan)
    result, expected = plan.run().output, weighted(SERIES.transpose(0, 2, 3, 1))
    assert_close(np.asarray(result), np.stack([expected, -2 * expected]))
    assert name or (result.dims, result.depth.values.tolist()) == (("depth", "y", "x"), [5, 10])


@pytest.mark.parametrize("axes", ["TBHW", "HWTB", "ZHWBT"])
def test_a_chunk_of_many_steps_is_decoded_once(axes):
    class Chunked:
        stored = np.einsum(f"ZTBHW->{axes}", SERIES[None])
        shape, dtype, chunks, slices = stored.shape, stored.dtype, stored.shape, 0

        def __getitem__(self, key):
            self.slices += 1
            return self.stored[key]

    source = Chunked()
    result = tiler.run(weighted, source, axes=axes, scale=2, layout="THWC", halo=0, core=16, check=False)
    assert_close(result.reshape(37, 41), weighted(2 * SERIES.transpose(0, 2, 3, 1)))
    assert source.slices == 1


def test_verify_eager_and_blend():
    loaded, source = tiler.load(temporal("NCTHW"), layout="NCTHW"), tiler.open(SERIES, axes="TBHW")
    assert loaded.geometry.halo == (1, 1)
    expected = tiler.run(loaded, source, core=16)
    assert_same_bytes(tiler.eager(loaded, source), expected)
    assert_close(tiler.run(loaded, source, blend="crop", halo=1, core=16), expected)
    comparisons = tiler.verify(loaded, source).comparisons
    assert len(comparisons) == 2 and all(one.largest_error <= 1e-5 * one.magnitude for one in comparisons)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SERIES[0], {"axes": "BHW", "layout": "NCTHW"}, r"\(37, 41, 3\), has no time axis.*axes=\"TBHW\""),
        (SERIES[:3], {"axes": "TBHW", "layout": "NCTHW"}, "takes 4 time steps .* has 3"),
        (SERIES[None], {"axes": "FFBHW", "layout": "NCTHW"}, r"which of the axes plane_0 \(1\), plane_1 \(4\) is time"),
        (SERIES, {"axes": "TBHW"}, 'with 5 axes. Pass layout="NCTHW"'),
        (SERIES, {"axes": "TBHW", "layout": "CTHW"}, "5 axes, which do not fit the layout CTHW"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.plan(temporal("NCTHW"), source, **options)
