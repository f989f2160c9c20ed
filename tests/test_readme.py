"""The README's snippets as written, in a folder that holds the files that they name."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
import torch
import zarr
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

from tests.children import ROOT
from tests.graphs import conv, image, model, noise
from tests.io import writers
from tests.oracle import assert_close, onnxruntime_maps
from tests.pages import blocks

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
SCENE = np.random.default_rng(0).integers(1, 10_000, (70, 90, 4), np.uint16)
NETWORK = model(conv(conv(image(4), 8).Relu(), 3))


@pytest.fixture(autouse=True)
def _stocked_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(NETWORK, "unet.onnx")
    np.save("cube.npy", noise(70, 90, 5))
    Path("scenes").mkdir()
    for name in ("scene.tif", "scenes/a.tif", "scenes/b.tif"):
        writers.gdal(tmp_path / name, SCENE, **PLACE)


def assert_holds_the_labels(path):
    (scores,) = onnxruntime_maps(NETWORK, SCENE / np.float32(10_000))
    with rasterio.open(path) as file:
        assert_array_equal(file.read(1), scores.argmax(axis=2))
        assert (file.crs, file.transform) == (PLACE["crs"], PLACE["transform"])


def test_the_commands_run():
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines() if line.startswith("tiler ")]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in lines:
        done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    for path in ("classes.tif", "maps/a.tif", "maps/b.tif"):
        assert_holds_the_labels(path)
    for path in ("look.png", "demo-output/indian_pines.png"):
        with Image.open(path) as picture:
            picture.verify()


def test_the_python_runs():
    module, array = torch.nn.Conv2d(4, 3, 3, padding=1), noise(70, 90, 4)
    names = {"module": module, "array": array, "my_filter": lambda x: ndimage.maximum_filter(x, (9, 9, 1))}
    for block in blocks("README.md", "python"):
        exec(block, names)
    assert_holds_the_labels("labels.tif")
    assert_close(names["logits"], module(torch.from_numpy(array).permute(2, 0, 1)).detach().permute(1, 2, 0).numpy())
    assert_array_equal(np.moveaxis(zarr.open("smooth.zarr")["output"], 0, 2), names["my_filter"](np.load("cube.npy")))


def test_it_lists_every_page():
    listed = set(re.findall(r"\(docs/(\w+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md", "examples/README.md", "docs/migrating.md"])
def test_the_files_that_a_page_names_exist(page):
    text = (ROOT / page).read_text()
    links = [(ROOT / page).parent / link for link in re.findall(r"\]\(([^)#]+)", text)]
    sources = [ROOT / name for name in re.findall(r"`((?:io|models|tiler|tests)/[\w./]*)`", text)]
    assert [path for path in links + sources if not path.exists()] == []
