"""A dict of sources, and constants, give what the plain in-memory call gives."""

import functools
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
import rasterio
import torch
import xarray
import zarr
from onnx import TensorProto, helper
from sklearn.decomposition import PCA
from torch import nn

import tiler
from tests.children import output_of, start
from tests.graphs import conv, image, model, noise, op
from tests.io.writers import gdal
from tests.oracle import assert_close, assert_same_bytes

A, B = noise(45, 58, 3), noise(45, 58, 3, seed=1)
PAIR = {"before": A, "after": B}
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}


def named(proto, *names):
    """Its inputs, in the order of their first use."""
    new = {value.name: name for value, name in zip(proto.graph.input, names, strict=True)}
    for value in proto.graph.input:
        value.name = new[value.name]
    for node in proto.graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
    return proto


def plain(proto, **given):
    feeds = {name: value.transpose(2, 0, 1)[None] if value.ndim == 3 else value for name, value in given.items()}
    results = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    return [result[0].transpose(1, 2, 0) for result in results]


def siamese(bands=3, **options):
    change = conv(image(bands, **options), 4).Relu() - conv(image(bands, **options), 4).Relu()
    return named(model(conv(change, 2), change), "before", "after")


def scaled():
    proto = named(model(conv(image(3), 2) * image(2, size=(1, 1))), "x", "gain")
    proto.graph.node.insert(0, helper.make_node("Unsqueeze", ["gains", "axes"], ["gain"]))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 3]), "axes"))
    proto.graph.input[1].CopyFrom(helper.make_tensor_value_info("gains", TensorProto.FLOAT, ["batch", 2]))
    return proto


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encode = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.decode = nn.Conv2d(4, 2, 3, padding=1)
        self.eval()

    def forward(self, before, after, gain=1.0, squash=False):
        change = self.decode(self.encode(before) - 2 * self.encode(after)) * gain
        return {"change": change.tanh() if squash else change, "features": self.encode(after)}


def of_module(head, **constants):
    with torch.no_grad():
        result = Siamese()(*(torch.tensor(x).permute(2, 0, 1)[None] for x in (A, B)), **constants)
    return result[head][0].permute(1, 2, 0).numpy()


def joined(before, after):
    return np.concatenate([before, after], axis=2)


@pytest.mark.parametrize("executor", [None, "onnxruntime"])
@pytest.mark.parametrize("bands", [3, "bands"])
def test_a_siamese_graph_has_derived_geometry_whatever_the_order(executor, bands):
    proto = siamese()
    for value in proto.graph.input if bands != 3 else ():
        value.type.tensor_type.shape.dim[1].dim_param = bands
    loaded = tiler.load(proto, executor=executor, head="y0")
    assert (loaded.geometry is None) == (bands != 3)
    result = tiler.run(loaded, PAIR, core=16)
    assert_close(result, plain(proto, **PAIR)[0])
    assert (loaded.executor, loaded.geometry.halo) == (executor or "native", (2, 2))
    assert_same_bytes(tiler.run(loaded, {"after": B, "before": A}, core=16), result)


def test_every_head_and_eager():
    results = tiler.run(siamese(opset=11), PAIR, core=16)
    for (name, result), expected in zip(results.items(), plain(siamese(), **PAIR), strict=True):
        assert_close(result, expected)
        assert_same_bytes(tiler.eager(siamese(opset=11), PAIR)[name], result)


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_graph_inputs_may_differ_in_bands_dtype_and_axes(executor):
    optical = image(3, "NHWC", dtype=TensorProto.UINT8).Cast(to=TensorProto.FLOAT)
    both = op("Concat", optical, image(1, "NHW").Unsqueeze([3]), axis=3, channels=4)
    proto = named(model(conv(both.Transpose(perm=[0, 3, 1, 2]), 2).Transpose(perm=[0, 2, 3, 1])), "optical", "dem")
    rgb = (np.abs(A) * 50).astype(np.uint8)
    result = tiler.run(proto, {"optical": rgb, "dem": B[..., 0]}, core=16, executor=executor)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert_close(result, session.run(None, {"optical": rgb[None], "dem": B[None, ..., 0]})[0][0])
    with pytest.raises(tiler.TilerError, match=r"takes uint8 pixels as 'optical'.* float32"):
        tiler.run(proto, {"optical": A, "dem": B[..., 0]}, executor=executor)


@pytest.mark.parametrize("executor", [None, "torch", "onnxruntime"])
def test_a_siamese_module_with_constants(executor):
    gain = np.array([2.0, -3.0]).reshape(2, 1, 1)
    loaded = tiler.load(Siamese(), executor=executor, head="change", constants={"gain": gain, "squash": True})
    expected = of_module("change", gain=torch.tensor(gain).float(), squash=True)
    assert_close(tiler.run(loaded, PAIR, core=16), expected)
    assert (loaded.executor, loaded.geometry.stride) == (executor or "native", (2, 2))
    if executor is None:
        comparisons = tiler.verify(loaded, PAIR).comparisons
        assert [one.against for one in comparisons] == ["eager", "torch"]
        assert all(one.largest_error <= 1e-5 * one.magnitude for one in comparisons)


def test_a_module_that_encodes_both_as_one_batch_runs_natively():
    class Batched(Siamese):
        def forward(self, before, after):
            first, second = self.encode(torch.cat([before, after])).chunk(2)
            return self.decode(first - 2 * second)

    assert_close(tiler.run(Batched(), PAIR, core=16, executor="native"), of_module("change"))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_is_called_by_its_names():
    class Difference(nn.Module):
        def forward(self, before, after):
            return after - before

    scripted = torch.jit.script(Difference())
    assert_same_bytes(tiler.run(scripted, PAIR, halo=0, core=16, batch=2), B - A)
    with pytest.raises(tiler.TilerError, match="takes 'before', 'after', but source is one raster"):
        tiler.run(scripted, A, halo=0)


@pytest.mark.parametrize("executor", ["native", "onnxruntime"])
def test_each_value_of_a_constant_is_its_own_model(executor):
    for given, gains in (([2, 3], [[2, 3]]), (np.array([[5.0, 1.0]]), [[5, 1]]), (7, [[7, 7]])):
        result = tiler.run(scaled(), A, constants={"gains": given}, core=16, executor=executor)
        assert_close(result, plain(scaled(), x=A, gains=np.float32(gains))[0])


def test_a_warm_load_knows_the_geometry_without_onnx(tmp_path):
    onnx.save(siamese(), path := tmp_path / "net.onnx")
    total = tiler.run(path, {"before": np.ones((9, 9, 3)), "after": np.zeros((9, 9, 3))}, head=0).sum().item()
    code = """
import sys, numpy, tiler
model = tiler.load(sys.argv[1], head=0)
halo = model.geometry.halo
total = tiler.run(model, {"before": numpy.ones((9, 9, 3)), "after": numpy.zeros((9, 9, 3))}).sum()
print(halo, total.item(), "onnx" in sys.modules)
"""
    assert output_of(start(code, path)).strip() == f"(2, 2) {total} False"


@pytest.mark.parametrize("layout", [None, "NCHW", "NHWC"])
def test_a_function_gets_keywords_in_their_own_dtypes(layout):
    axis, seen = (layout or "HWC").index("C"), set()

    def function(scale, *, labels, bands):
        seen.add((labels.dtype.name, bands.dtype.name))
        return np.concatenate([labels // 2, bands * scale], axis)

    labels = (np.abs(A[..., :1]) * 9).astype(np.uint8)
    source = {"bands": B, "labels": labels}
    result = tiler.run(function, source, constants={"scale": 3}, halo=0, core=16, layout=layout)
    assert_same_bytes(result, joined(labels // 2, B * 3))
    assert seen == {("uint8", "float32")}


def test_one_band_layouts_and_a_lone_raster_beside_constants():
    grey = {"a": A[..., 0], "b": B[..., 0]}
    assert_same_bytes(tiler.run(lambda a, b: a - b, grey, layout="HW", halo=0), A[..., 0] - B[..., 0])
    assert_same_bytes(tiler.run(lambda x, k: x * k, A, constants={"k": 2}, halo=0), A * 2)
    assert_same_bytes(tiler.run(lambda k, x: x * k, A, constants={"k": 2}, halo=0), A * 2)


def test_a_model_is_adapted_once_and_freed_without_the_collector():
    loaded = tiler.load(siamese(), head=0)
    assert tiler.plan(loaded, PAIR).model is loaded
    awaiting = tiler.load(joined, halo=0)
    assert tiler.plan(awaiting, PAIR).model is tiler.plan(awaiting, PAIR).model
    dropped = weakref.ref(tiler.load(siamese(), executor="onnxruntime"))
    assert dropped() is None


def test_a_decorator_may_supply_arguments():
    def times(x, k):
        return x * k

    assert_same_bytes(tiler.run(functools.wraps(times)(lambda x: times(x, 2)), A, halo=0), A * 2)


def test_one_setting_applies_to_each_input_and_a_dict_by_name():
    run = functools.partial(tiler.run, joined, PAIR, halo=0, core=16)
    mean, chosen = np.float32([1, 2]), [2, 0]
    assert_same_bytes(run(bands=chosen, mean=mean, std=4), joined(*((x[..., chosen] - mean) / 4 for x in (A, B))))
    result = run(bands={"before": chosen}, mean={"before": mean}, std={"after": 4}, scale={"after": 2})
    assert_same_bytes(result, joined(A[..., chosen] - mean, B * 2 / 4))
    assert_close(run(mean=1, preprocess=np.square), joined((A - 1) ** 2, (B - 1) ** 2))
    pca = PCA(2).fit(A.reshape(-1, 3))
    assert_close(run(preprocess={"before": pca}), joined(pca.transform(A.reshape(-1, 3)).reshape(45, 58, 2), B))


@pytest.mark.parametrize("options", [{"mean": {"before": 1}}, {"preprocess": {"before": np.square}}])
def test_scaling_one_input_does_not_round_another(options):
    ids = np.arange(45 * 58, dtype=np.int32).reshape(45, 58, 1) + 2**30
    source = {"before": np.ones((45, 58, 1), np.uint8), "after": ids}
    assert_same_bytes(tiler.run(lambda before, after: after, source, halo=0, **options), ids)


def test_files_that_differ_in_format_blocks_dtype_and_nodata(tmp_path):
    before, after = (np.abs(A) * 100 + 1).astype(np.uint16), B.copy()
    before[3, 4], before[10, 10, 1], after[20:23, 30], after[7, 7, 0] = 0, 0, -9999, -9999
    gdal(tmp_path / "a.tif", before, nodata=0, tiled=True, blockxsize=16, blockysize=32, compress="deflate", **PLACE)
    zarr.create_array(tmp_path / "b.zarr", data=after, chunks=(10, 24, 3))
    source = {"before": tmp_path / "a.tif", "after": tmp_path / "b.zarr"}
    options = {"nodata": {"after": -9999}, "mean": {"before": 90}, "std": {"before": 64}, "fill": {"after": 5}}
    result = tiler.run(siamese(), source, tmp_path / "out.tif", head=0, core=16, **options)
    normalised = (np.where(before == 0, 90, before).astype(np.float32) - 90) / 64
    expected = plain(siamese(), before=normalised, after=np.where(after == -9999, np.float32(5), after))[0]
    expected[3, 4] = expected[20:23, 30] = np.nan  # where either input has no band at all
    assert_close(result[...], expected)
    assert result.georeferencing.transform == PLACE["transform"][:6]
    assert not any(one.largest_error > 1e-4 for one in tiler.verify(siamese(), source, **options).comparisons)


def test_strips_beside_tiles_are_copied_and_memory_stays_flat(tmp_path):
    pixels, valid = np.tile(np.uint8(A * 9 + 99), (14, 40, 1)), np.ones((630, 2320), bool)
    valid[600, 7] = False
    source = {
        "before": gdal(tmp_path / "strips.tif", pixels, mask=valid, compress="lzw"),
        "after": zarr.create_array({}, data=pixels[::-1], chunks=(512, 512, 3)),
    }
    plan = tiler.plan(joined, source, bands={"before": [2, 0]}, halo=0)
    expected = joined(pixels[..., [2, 0]], pixels[::-1])
    assert plan.scratch_bytes == 3 * valid.size
    assert_same_bytes(plan.run().output[valid], expected[valid])

    def projected(side):
        chunks = {"before": (1, side, 3), "after": (512, 512, 3)}
        lazy = {name: zarr.create_array({}, shape=(side, side, 3), chunks=c, dtype="u1") for name, c in chunks.items()}
        return tiler.plan(joined, lazy, tmp_path / "out.zarr", halo=4, threads=2).projected_bytes

    assert projected(80_000) <= 1.1 * projected(20_000)


def test_a_mask_band_or_alpha_fills_only_its_own_input(tmp_path):
    pixels, valid = np.full((45, 58, 4), 255, np.uint8), np.ones((45, 58), bool)
    pixels[5, 6, 3] = valid[20, 21] = 0
    gdal(tmp_path / "alpha.tif", pixels, photometric="rgb", alpha="yes")
    gdal(tmp_path / "masked.tif", B, mask=valid)

    def shifted(before, after):
        return np.pad(joined(before, after), [(1, 0), (0, 0), (0, 0)])[:-1]

    source = {"before": tmp_path / "alpha.tif", "after": tmp_path / "masked.tif"}
    before, after = pixels[..., :3].copy(), B.copy()
    before[5, 6] = after[20, 21] = 7
    expected = shifted(before, after)
    expected[5, 6] = expected[20, 21] = np.nan
    assert_same_bytes(tiler.run(shifted, source, bands=[0, 1, 2], fill=7, halo=1, core=16), expected)


@pytest.mark.parametrize("options", [{"blend": "gaussian", "window": 16}, {"blend": "crop", "halo": 2, "core": 16}])
def test_blending(options):
    proto = named(model(image(3) - image(3) * 2), "before", "after")
    assert_close(tiler.run(proto, PAIR, **options), A - 2 * B)
    assert_close(tiler.run(joined, PAIR, **options), joined(A, B))


def test_an_input_without_further_axes_serves_every_plane():
    series = noise(3, 45, 58, 3)
    result = tiler.run(joined, {"before": A, "after": series}, axes={"after": "THWB"}, halo=0)
    assert_same_bytes(result, np.stack([joined(A, one) for one in series]))
    with pytest.raises(tiler.TilerError, match=r"'after' has time \(3\); 'before' has time \(2\)"):
        tiler.run(joined, {"before": series[:2], "after": series}, axes="THWB", halo=0)


@pytest.mark.parametrize("name", PAIR)
def test_the_output_may_overwrite_no_input(tmp_path, name):
    source = {key: value.copy() for key, value in PAIR.items()}
    with pytest.raises(tiler.TilerError, match="shares memory with the input"):
        tiler.run(lambda before, after: after, source, source[name], halo=0)
    np.save(path := tmp_path / "input.npy", A)
    with pytest.raises(tiler.TilerError, match="is the input"):
        tiler.run(joined, source | {name: path}, path, halo=0, overwrite=True)


@pytest.mark.parametrize(
    ("pixels", "change", "shown"),
    [
        (B[:-1], {}, "44x58"),
        (B, {"transform": rasterio.Affine(10, 0, 500010, 0, -10, 4000000)}, "500010"),
        (B, {"crs": "EPSG:32634"}, "34N"),
    ],
)
def test_different_grids_are_listed(tmp_path, pixels, change, shown):
    source = {
        "before": gdal(tmp_path / "a.tif", A, **PLACE),
        "after": gdal(tmp_path / "b.tif", pixels, **PLACE | change),
    }
    with pytest.raises(
        tiler.TilerError, match=f"grids. Pass resolution=.*\n  'after': .*{shown}.*\n  'before': 45x58.*33N"
    ):
        tiler.plan(joined, source, halo=0)


def test_uneven_coordinates_must_agree():
    first = xarray.DataArray(A, dims=("y", "x", "band"), coords={"y": np.arange(45) ** 2, "x": np.arange(58) ** 2})
    assert tiler.run(joined, {"before": first, "after": first}, halo=0).x.equals(first.x)
    with pytest.raises(tiler.TilerError, match="columns have different coordinates"):
        tiler.plan(joined, {"before": first, "after": first.assign_coords(x=first.x + 1)}, halo=0)


@pytest.mark.parametrize("network", [siamese(), Siamese(), joined], ids=["onnx", "torch", "function"])
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"before": A}, {}, "takes 'before', 'after', but source lacks 'after'"),
        (joined(A, B), {}, "takes 'before', 'after', but source is one raster. Pass source={'before': ..., 'after'"),
        ({"before": A, "later": B}, {}, "source names 'later', but the model's inputs are 'before', 'after'"),
        (PAIR, {"constants": {"size": 1}}, "constants= names 'size', but the model's inputs are 'before', 'after'"),
        (PAIR, {"constants": [1]}, "Pass a dict"),
        (PAIR, {"mean": {"later": 1}}, "mean= names 'later', but source has 'before', 'after'"),
        (PAIR, {"mean": [1] * 6}, "For the input 'after': mean=.* each of the 3 bands.* dict by input name"),
        ({0: A, 1: B}, {}, r"source has the keys \[0, 1\]"),
        ({}, {}, r"source has the keys \[\]"),
    ],
)
def test_refusals_list_what_there_is(network, source, options, message):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.plan(network, source, halo=8, **options)


@pytest.mark.parametrize(
    ("network", "source", "options", "message"),
    [
        (siamese(), {"before": A[..., :2], "after": noise(45, 58, 4)}, {}, "takes 3 bands as 'after'.* has 4"),
        (scaled(), A, {}, "input 'gains' has 2 axes.* constants="),
        (scaled(), A, {"constants": {"gains": [1, 2, 3]}}, r"takes float32 of shape \[None, 2\]"),
        (scaled(), A, {"constants": {"gains": "high"}}, "takes float32"),
        (joined, PAIR, {"constants": {"after": 1}}, "Both source and constants= give 'after'"),
        (Siamese().eval(), PAIR, {"bands": {"after": [0, 1]}}, "^The module fails on this input: .* Check the bands"),
        (joined, PAIR, {"layout": "HW"}, "takes one band, but the input 'after' has 3"),
    ],
)
def test_inputs_that_do_not_fit(network, source, options, message):
    with pytest.raises(tiler.TilerError, match=message):
        tiler.plan(network, source, halo=8, **options)
