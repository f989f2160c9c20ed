"""The examples as their users run them, each checked against a plain script or the truth."""

import importlib
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
import rasterio
import torch
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from PIL import Image

from tests.children import ROOT
from tests.io import writers
from tests.oracle import onnxruntime_maps
from tiler.demo import indian_pines

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, which spares each one its imports and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)
    sys.modules.pop("samples", None)


def band(name):
    with rasterio.open(f"example-output/{name}") as file:
        return file.read(1)


def picture(name):
    with Image.open(f"example-output/{name}") as opened:
        return opened.copy()


def assert_previews(name, colour):
    assert colour in {found for _, found in picture(name).getcolors(1 << 24)}


def accuracy(labels):
    truth = indian_pines.ground_truth()
    return (labels == truth + 1)[indian_pines.split(truth).test].mean()


def test_hyperspectral(run):
    names, cube = run("hyperspectral.py"), np.load(indian_pines.cube_path())
    reduced = names["pca"].transform(cube.reshape(-1, 200)).reshape(145, 145, -1).astype(np.float32)
    patches = sliding_window_view(np.pad(reduced, ((2, 2), (2, 2), (0, 0))), (5, 5), (0, 1))
    scores = names["network"](torch.tensor(patches).flatten(0, 1)).detach().numpy().reshape(145, 145, -1)
    labels = band("hyperspectral.tif")
    chosen = np.take_along_axis(scores, np.searchsorted(names["values"], labels)[..., None], 2)[..., 0]
    assert (scores.max(axis=2) - chosen).max() <= 1e-5 * np.abs(scores).max()  # it may break a near tie otherwise
    assert accuracy(labels) > 0.55
    for row, column in ((0, 0), (1, 70), (144, 143)):
        np.testing.assert_allclose(names["patch_around"](row, column).T, patches[row, column].mT, atol=1e-5)
    assert_previews("hyperspectral.png", (0x14, 0x5A, 0x32))


def test_random_forest(run):
    forest = run("random_forest.py")["forest"].set_params(n_jobs=1)
    pixels = np.load(indian_pines.cube_path()).reshape(-1, 200)
    assert_array_equal(band("forest_labels.tif").ravel(), forest.predict(pixels))
    assert np.abs(band("forest_confidence.tif").ravel() - 255 * forest.predict_proba(pixels).max(axis=1)).max() < 0.501
    assert accuracy(band("forest_labels.tif")) > 0.55
    assert_previews("forest.png", (0x14, 0x5A, 0x32))


def test_random_forest_on_the_users_files(run, tmp_path):
    truth = np.where(np.indices((30, 40))[1] < 15, 3, 7).astype(np.uint8)[..., None]
    scene = writers.gdal(tmp_path / "scene.tif", truth * np.uint16([10, 20]))
    labels = writers.gdal(tmp_path / "labels.tif", truth * (np.arange(30) % 10 == 0)[:, None, None])
    run("random_forest.py", "--data", scene, labels)
    assert_array_equal(band("forest_labels.tif"), truth[..., 0])


def test_clouds_from_one_file_and_from_band_files(run, tmp_path):
    run("clouds.py")
    cover, labels = importlib.import_module("samples").simulated_cloud_cover(), band("clouds.tif")
    assert (labels[cover > 0.3] == 1).mean() > 0.9 and (labels[cover == 0] == 1).mean() < 0.1
    assert_previews("clouds.png", (0x5A, 0x9E, 0x4B))
    with rasterio.open("example-output/clouds.tif") as cog, rasterio.open("example-output/sentinel2.tif") as scene:
        assert cog.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (cog.crs, cog.transform) == (scene.crs, scene.transform)
        place = {"crs": scene.crs, "transform": scene.transform}
        files = [writers.gdal(tmp_path / f"{at}.tif", one[..., None], **place) for at, one in enumerate(scene.read())]
    run("clouds.py", *files)
    assert_array_equal(band("clouds.tif"), labels)


def test_super_resolution_is_closer_to_the_original_than_bicubic(run):
    run("super_resolution.py")
    original = np.asarray(Image.open(importlib.import_module("samples").picture("chelsea.png")), float)[:, :450]
    bicubic, ours = picture("small.png").resize((450, 300)), picture("upscaled.png")
    assert np.mean((np.asarray(ours) - original) ** 2) < 0.9 * np.mean((np.asarray(bicubic) - original) ** 2)
    assert_previews("super_resolution.png", ours.getpixel((200, 100)))


def test_microscopy(run):
    stains = run("microscopy.py")["stains"]
    pixels, group = zarr.open("example-output/tissue.ome.zarr")["0"][:], zarr.open("example-output/stains.ome.zarr")
    labels = np.squeeze(group["0"])
    assert_array_equal(labels, stains(np.moveaxis(pixels, 0, 2)))
    red, _, blue = pixels.astype(int)
    assert (blue - red)[labels == 1].mean() > 0 > (blue - red)[labels == 2].mean()
    assert group.attrs["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"][-1] == 0.5
    assert_previews("microscopy.png", (0x9A, 0x63, 0x24))


def test_dask_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = subprocess.run([sys.executable, EXAMPLES / "dask_cluster.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    mosaic = zarr.open("example-output/mosaic.zarr")[:].astype(np.float32)
    (scores,) = onnxruntime_maps(onnx.load(indian_pines.NETWORK), mosaic)
    chosen = np.take_along_axis(scores, zarr.open("example-output/cluster.zarr")["output"][:][..., None], 2)[..., 0]
    assert (scores.max(axis=2) - chosen).max() <= 1e-5 * np.abs(scores).max()
    assert_previews("cluster.png", (0x14, 0x5A, 0x32))
