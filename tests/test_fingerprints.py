"""What counts as the same run."""

import json
import os
import pickle
import threading
from dataclasses import fields
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import h5py
import numpy as np
import onnx
import pytest
import torch
import xarray as xr
import zarr
from sklearn.base import clone
from sklearn.cluster import Birch
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import tiler
from tests.children import output_of, start
from tests.graphs import conv, image, model, noise
from tests.io import writers
from tiler.digests import digest_of
from tiler.fingerprints import CANNOT_CHANGE_PIXELS, fingerprint_of
from tiler.io import identity
from tiler.models.identity import state_of
from tiler.models.request import Request
from tiler.options import Options

PIXELS = noise(48, 48, 3)
NET = model(conv(image(3), 3))
SAMPLES, LABELS = noise(60, 3), np.arange(60) % 3


def fingerprint(net, source, **options):
    plan = tiler.plan(net, source, **options)
    return fingerprint_of(plan.model, plan._work.rasters, plan._options)


def of_source(source, **options):
    digest = digest_of(identity.identity_of(tiler.open(source, **options)))
    return digest.text if digest.is_complete else None


def assert_all_differ(*digests):
    assert None not in digests and len(set(digests)) == len(digests)


def edit_keeping_size_and_date(path):
    before, data = path.stat(), path.read_bytes()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks in milliseconds
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def scene(tmp_path):
    np.save(tmp_path / "scene.npy", PIXELS)
    return tmp_path / "scene.npy"


def adding(x, gain=1):
    return x + gain


LABELS_OF = {"output": "labels"}
BYTES = {"dtype": "uint8", "value_range": (0, 1)}
BLEND = {"blend": "gaussian", "window": 16}
CHANGES = {  # for each option: the part that it belongs to, what it is added to, and a value
    "core": ("options", {}, 16),
    "halo": ("options", {}, 3),
    "bands": ("options", {}, [2, 1, 0]),
    "fill": ("options", {}, 1),
    "mean": ("options", {"fill": 0}, 1),
    "std": ("options", {}, [1, 2, 3]),
    "preprocess": ("options", {}, PCA(3).fit(SAMPLES)),
    "region": ("options", {}, np.s_[1:9, :]),
    "mask": ("options", {}, np.eye(4)),
    "output": ("options", {}, "labels"),
    "classes": ("options", LABELS_OF, ["a", "b", "c"]),
    "threshold": ("options", LABELS_OF | {"model": model(conv(image(3), 1))}, 0.3),
    "dtype": ("options", {}, "float16"),
    "value_range": ("options", BYTES, (0, 2)),
    "blend": ("options", BLEND, "cosine"),
    "window": ("options", BLEND, 24),
    "overlap": ("options", BLEND, 0.5),
    "cog": ("options", {"out": "never-written.tif"}, True),
    "executor": ("model", {}, "onnxruntime"),
    "returns": ("model", {}, "values"),
    "head": ("model", {"model": model(conv(x := image(3), 3), conv(x, 3, seed=1)), "head": 0}, 1),
    "constants": ("model", {"model": adding, "halo": 0, "constants": {"gain": 1}}, {"gain": 2}),
    "stride": ("model", {"model": adding, "halo": 0}, 1),
    "alignment": ("model", {"model": adding, "halo": 0}, 2),
    "layout": ("model", {"model": adding, "halo": 0}, "CHW"),
    "quality": ("model", {}, "high"),
    "patch": ("model", {"model": lambda patch: patch.sum((0, 1)), "patch": 3}, 5),
    "step": ("model", {"model": lambda patch: patch.sum((0, 1)), "patch": 3}, 2),
    "axes": ("source", {}, "WHB"),
    "nodata": ("source", {}, 0),
    "scale": ("source", {}, 2),
    "offset": ("source", {}, 2),
}
OF_OTHER_FORMATS = {"variable", "level", "resolution", "resampling"}
WITH_ONE_VALUE_HERE = {"device"}


def test_every_option_is_classified():
    """A new one needs a row in CHANGES, or a place in CANNOT_CHANGE_PIXELS."""
    classified = [*CHANGES, *OF_OTHER_FORMATS, *WITH_ONE_VALUE_HERE, *CANNOT_CHANGE_PIXELS]
    assert sorted(classified) == sorted({*Options.__annotations__, "client"})
    assert {field.name for field in fields(Request)} <= set(classified)


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_option_shows_in_its_part_even_of_a_named_run(scene, name):
    part, options, value = CHANGES[name]
    options = {"model": NET, "resume": "named"} | options
    net = options.pop("model")
    before, after = fingerprint(net, scene, **options), fingerprint(net, scene, **options | {name: value})
    assert [one for one in before if before[one] != after[one]] == [part]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"threads": 1, "memory": "1GiB", "progress": False, "check": False, "overwrite": True, "resume": False}),
        ({"executor": "onnxruntime"}, {"executor": "onnxruntime", "batch": 2, "scratch": "."}),
        ({}, {"output": "logits", "cog": False, "mask": None, "fill": 0, "bands": range(3), "region": np.s_[:, :]}),
        ({}, {"executor": "native", "device": "cpu", "quality": "lossless", "constants": {}, "axes": "yxc"}),
        ({"core": 16, "halo": 2}, {"core": (16, 16), "halo": np.array([2, 2])}),
        ({"mean": 1, "std": [1, 2, 3]}, {"mean": [1.0] * 3, "fill": 1, "std": np.float32([1, 2, 3])}),
        ({"nodata": np.nan, "scale": 2}, {"nodata": np.float32("nan"), "scale": (2.0, 2, 2)}),
        ({"region": np.s_[1:9, :]}, {"region": [[1, 9], [0, 48]]}),
        (BYTES, {"dtype": np.uint8, "value_range": [0.0, 1.0]}),
        (BLEND, BLEND | {"window": (16, 16), "overlap": 0.25}),
        ({"mask": np.eye(4)}, {"mask": np.asfortranarray(np.eye(4))}),
    ],
)
def test_spellings_of_the_same_run(scene, first, second):
    assert None not in (expected := fingerprint(NET, scene, **first)).values()
    assert fingerprint(NET, scene, **second) == expected


def test_options_may_be_given_to_load_and_open_or_to_run(scene, monkeypatch):
    onnx.save(NET, scene.with_name("net.onnx"))
    monkeypatch.chdir(scene.parent)
    early = fingerprint(tiler.load(NET, halo=2, returns="values"), tiler.open(scene, nodata=0), scale=2)
    assert early == fingerprint("net.onnx", "./scene.npy", halo=2, returns="values", nodata=0, scale=2)


def test_digests_are_pinned(monkeypatch, tmp_path):
    """Journals outlive releases: if these change, nobody's unfinished work resumes after an upgrade."""
    pinned = (None, True, 2.0, 0.5, np.nan, "é", b"x", [1, (2,)], {"b": 1, "a": {3}}, np.arange(4, dtype=">i2"))
    np.save(tmp_path / "a.npy", np.zeros((145, 145, 3), np.uint8))
    (tmp_path / "net.onnx").write_bytes(bytes.fromhex(PINNED_NET))
    for module in ("identity", "opening"):
        monkeypatch.setattr(f"tiler.io.{module}.stamp_of", lambda file: (1, 2, 3))
    plan = tiler.plan(tmp_path / "net.onnx", tmp_path / "a.npy", nodata=0, mean=0.5, core=96, output="labels")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", os.path.basename)
        found = fingerprint_of(plan.model, plan._work.rasters, plan._options)
    assert [digest_of(pinned).text, *found.values()] == PINNED


PINNED_NET = (  # a Relu
    "080a3a5f0a0e0a02763012027631220452656c750a120a0276311202793022084964656e746974791204746573745a270a02763012210a"
    "1f0801121b0a0208010a0208030a0812066865696768740a0712057769647468620a0a02793012040a02080142040a001015"
)
PINNED = [
    "0406fa091a828909028555fb6bb2e939",
    "9d02097670e8677d343d2bccb18214fe",
    "5d11138f7a6d7ad9bdf76b0a6911f1ae",
    "64dbbd217cb849074cd4589804a32756",
]


def test_what_is_unknown_does_not_blind_a_named_run(scene):
    options = {"halo": 0, "preprocess": adding}
    assert fingerprint(adding, PIXELS, **options) == {"model": None, "source": None, "options": None}
    named = fingerprint(adding, PIXELS, resume="a", **options)
    changed = fingerprint(adding, PIXELS[1:], resume="a", returns="values", mean=1, **options)
    assert_all_differ(*named.values(), *changed.values())


def test_external_weights(scene, tmp_path):
    def saved(seed):
        (tmp_path / "weights").unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(model(conv(image(3), 3, seed=seed)), tmp_path / "net.onnx", **options)
        return fingerprint(tmp_path / "net.onnx", scene)["model"]

    assert saved(0) == saved(0) != saved(1)


class Scaling(torch.nn.Module):
    def __init__(self, gain=1.0, seed=0, branches=False):
        super().__init__()
        torch.manual_seed(seed)
        self.conv, self.gain, self.branches = torch.nn.Conv2d(3, 2, 3), gain, branches

    def forward(self, x):
        return self.conv(x if not self.branches or x.sum() > -1e30 else -x) * self.gain


def test_modules(scene):
    first, again, *others = (fingerprint(net, scene)["model"] for net in (Scaling(), Scaling(), Scaling(2.0)))
    assert first == again
    assert_all_differ(first, *others, *(fingerprint(Scaling(seed=seed), scene, patch=3)["model"] for seed in (0, 1)))
    unexported = [torch.jit.script(Scaling(seed=seed, branches=True)) for seed in (0, 1)]
    assert fingerprint(unexported[0], scene, halo=1)["model"] is None
    assert_all_differ(*(fingerprint(net, scene, halo=1, resume="a")["model"] for net in unexported))


ESTIMATORS = [
    RandomForestClassifier(3, random_state=0),
    GradientBoostingClassifier(n_estimators=2, random_state=0),
    HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2, random_state=0),
    KNeighborsClassifier(),
    MLPClassifier(4, tol=9, random_state=0),
    Birch(threshold=0.1, branching_factor=5),
    make_pipeline(FunctionTransformer(np.abs), PCA(2), SVC(random_state=0)),
    GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@threadpool_limits.wrap(1)
def test_an_estimator_is_the_same_when_refitted_reloaded_or_used(estimator):
    first, again, other = (clone(estimator).fit(samples, LABELS) for samples in (SAMPLES, SAMPLES, SAMPLES * 2))
    expected = digest_of(state_of(first))
    first.predict(SAMPLES)
    assert expected.is_complete and digest_of(state_of(other)) != expected
    assert {digest_of(state_of(one)) for one in (first, again, pickle.loads(pickle.dumps(first)))} == {expected}


@pytest.mark.parametrize("function", [adding, lambda x: x, np.vectorize(adding), np.frompyfunc(adding, 1, 1)])
def test_an_estimator_that_holds_the_callers_code_is_unknown(function):
    assert not digest_of(state_of(make_pipeline(FunctionTransformer(function), PCA()))).is_complete


def test_the_callers_own_estimator_is_unknown_but_for_its_fitted_arrays():
    class Own(PCA):
        pass

    first, other = (digest_of(state_of(Own().fit(samples))) for samples in (SAMPLES, SAMPLES * 2))
    assert not first.is_complete and first != other


IN_CHILD = """
import json, pickle, sys, tiler
from tiler.fingerprints import fingerprint_of
net = sys.argv[1] if sys.argv[1].endswith(".onnx") else pickle.load(open(sys.argv[1], "rb"))
plan = tiler.plan(net, sys.argv[2])
before = set(sys.modules)
print(json.dumps([fingerprint_of(plan.model, plan._work.rasters, {}), sorted(set(sys.modules) - before)]))
"""


def test_a_new_process_agrees_and_imports_nothing_for_it(scene, tmp_path):
    forest = make_pipeline(PCA(), RandomForestClassifier(2)).fit(SAMPLES, LABELS)
    onnx.save(NET, tmp_path / "net.onnx")
    (tmp_path / "forest").write_bytes(pickle.dumps(forest))
    for net, name in ((NET, "net.onnx"), (forest, "forest")):
        output = output_of(start(IN_CHILD, tmp_path / name, scene, PYTHONHASHSEED=1))
        assert json.loads(output.splitlines()[-1]) == [fingerprint(net, scene), []]


def test_every_file_of_a_raster_counts(tmp_path, scene):
    writers.envi(tmp_path / "a.img", PIXELS)
    writers.gdal(tmp_path / "a.png", np.zeros((4, 4, 3), np.uint8))
    (tmp_path / "a.pgw").write_text("1\n0\n0\n-1\n5\n5\n")
    np.save(tmp_path / "scene.npy.valid.npy", np.ones((48, 48), bool))
    np.save(tmp_path / "band.npy", PIXELS[..., 0])
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(16, 16, 3))
    for source, files in (
        (tmp_path / "a.img", ["a.img", "a.hdr"]),
        (tmp_path / "a.png", ["a.png", "a.pgw"]),
        (scene, ["scene.npy", "scene.npy.valid.npy"]),
        ([tmp_path / "band.npy"] * 2, ["band.npy"]),
        (tmp_path / "a.zarr", ["a.zarr/zarr.json", "a.zarr/c/2/1/0"]),
    ):
        for file in files:
            before = of_source(source)
            assert before == of_source(source)
            edit_keeping_size_and_date(tmp_path / file)
            assert_all_differ(before, of_source(source))
    before = of_source(zarr.open(tmp_path / "a.zarr"))
    assert before == of_source(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/c/0/0/0").unlink()
    assert_all_differ(before, of_source(tmp_path / "a.zarr"))


def test_a_raster_whose_file_was_replaced_is_neither_the_old_nor_the_new(scene, tmp_path):
    raster, old = tiler.open(scene), of_source(scene)
    np.save(tmp_path / "new.npy", -PIXELS)
    os.utime(tmp_path / "new.npy", (1, 1))
    (tmp_path / "new.npy").replace(scene)
    assert_all_differ(old, of_source(raster), of_source(scene))


def test_choices_within_files(tmp_path):
    np.savez(tmp_path / "a.npz", a=noise(2, 4, 4, 1), b=noise(2, 4, 4, 1))
    rasters = [tiler.open(tmp_path / "a.npz", variable=name, axes="THWB") for name in "ab"]
    assert_all_differ(*map(of_source, [*rasters, rasters[0].plane((0,)), rasters[0].plane((1,))]))
    a, b = tmp_path / "a.tif", tmp_path / "b.tif"
    for path in (a, b):
        writers.gdal(path, PIXELS[..., :1], crs="EPSG:32633", transform=(10, 0, 0, 0, -10, 0))
    assert_all_differ(*map(of_source, ([a, b, a], [a, b, b], [b, a, b])))
    assert_all_differ(
        of_source(a, resolution=20), *(of_source(a, resolution=5, resampling=r) for r in ("cubic", "nearest"))
    )
    writers.ome_zarr(tmp_path / "a.zarr", PIXELS.transpose(2, 0, 1))
    assert of_source(tmp_path / "a.zarr", level=0) == of_source(tmp_path / "a.zarr") is not None


def test_open_objects(scene, tmp_path):
    mapped = np.load(scene, mmap_mode="r")
    assert of_source(mapped[1:]) == of_source(np.load(scene, mmap_mode="r")[1:])
    assert_all_differ(*map(of_source, (mapped[1:], mapped[:-1], mapped[:0:-1], mapped[1:].view(np.int32))))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = file["b"] = PIXELS
        editable = [np.load(scene, mmap_mode=mode) for mode in ("r+", "c")]
        others = PIXELS, xr.DataArray(mapped), zarr.array(PIXELS), file["a"]
        assert {of_source(one, axes="HWB") for one in (*editable, *others)} == {None}
    with h5py.File(tmp_path / "a.h5") as file:
        assert_all_differ(*(of_source(file[name], axes="HWB") for name in "ab"))


def test_several_inputs(scene, tmp_path):
    np.save(other := tmp_path / "other.npy", PIXELS)
    pca, cases = PCA(3).fit(SAMPLES), [{"a": other, "b": scene}, {"a": scene, "c": other}]
    options = [{}, {"bands": {"a": [2, 1, 0]}}, {"mean": {"a": 1}}, {"mean": {"b": 1}}, {"nodata": {"b": 0}}]
    options += [{"preprocess": {name: pca}} for name in "ab"]
    runs = [({"a": scene, "b": other}, one) for one in options] + [(source, {}) for source in cases]
    found = [fingerprint(lambda **x: sum(x.values()), source, halo=0, **one) for source, one in runs]
    assert all(one["source"] and one["options"] for one in found)
    assert_all_differ(*map(str, found))


def test_masks(scene, tmp_path):
    np.save(tmp_path / "mask.npy", np.eye(4))
    masks = np.eye(4), np.eye(4)[::-1], tiler.open(np.eye(4), nodata=1), tmp_path / "mask.npy"
    assert_all_differ(*(fingerprint(NET, scene, mask=mask)["options"] for mask in masks))


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "X-Other"])
def test_a_url_is_known_by_what_its_server_says(tmp_path, monkeypatch, header):
    class Handler(SimpleHTTPRequestHandler):
        version = "1"

        def send_header(self, name, value):
            super().send_header(*(header, self.version) if name == "Last-Modified" else (name, value))

        def log_message(self, *arguments):
            pass

    writers.gdal(tmp_path / "a.tif", PIXELS[:4, :4])
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        first, again = of_source(f"{url}/a.tif"), of_source(f"{url}/a.tif")
        Handler.version = "2"
        changed, of_zarr = of_source(f"{url}/a.tif"), of_source(f"{url}/a.zarr")
        server.shutdown()
    assert first == again and of_zarr is None
    assert first is None if header == "X-Other" else first not in (None, changed)


@pytest.mark.parametrize("listed_at_once", [2, 100])
def test_an_object_store_is_listed(bucket, monkeypatch, listed_at_once):
    array = zarr.create_array(f"{bucket}/a.zarr", data=PIXELS, chunks=(24, 24, 3))
    before = of_source(f"{bucket}/a.zarr")
    monkeypatch.setattr(identity, "_LISTED_AT_ONCE", listed_at_once)
    assert of_source(f"{bucket}/a.zarr") == before
    array[-1, -1] = 0
    assert_all_differ(before, of_source(f"{bucket}/a.zarr"))
