import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image, ImageColor
from scipy import ndimage

import tiler
from tiler.demo import indian_pines
from tiler.demo.classify import describe_accuracy
from tiler.demo.picture import BLANK, draw_maps
from tiler.errors import SourceError


@pytest.fixture(scope="module")
def truth():
    try:
        return indian_pines.ground_truth()
    except SourceError as error:
        pytest.skip(str(error))


def test_network_is_small_and_plain():
    assert indian_pines.NETWORK.stat().st_size < 500_000
    operations = {node.op_type for node in onnx.load(indian_pines.NETWORK).graph.node}
    assert operations == {"BatchNormalization", "Conv", "Relu"}


def test_network_has_the_halo_that_the_split_assumes():
    geometry = tiler.load(indian_pines.NETWORK).geometry
    assert geometry.halo == (indian_pines.HALO, indian_pines.HALO) == (4, 4)
    assert geometry.stride == (1, 1)


def test_no_test_pixel_is_within_the_halo_of_a_training_pixel(truth):
    train, test = indian_pines.split(truth)
    distance = ndimage.distance_transform_cdt(~train, metric="chessboard")
    assert distance[test].min() == indian_pines.HALO + 1
    assert (truth[train | test] != indian_pines.UNLABELLED).all()


def test_a_class_absent_from_training_counts_against_the_accuracy():
    truth = np.full((1, 2 * indian_pines.BLOCK), indian_pines.UNLABELLED)
    truth[0, 0], truth[0, -4:] = 0, [0, 0, 0, 1]
    text = describe_accuracy(np.zeros_like(truth), truth)
    assert "75.0% overall; 50.0% as the mean" in text
    assert "like any other: Corn, no till" in text


def test_picture_paints_each_label_in_its_colour():
    picture = draw_maps({"map": np.repeat([[0, 1, 1, -1, -1, -1]], 200, axis=0)}, {"a": "red", "b": "blue"}, "")
    area = {colour: count for count, colour in picture.getcolors(2**24)}
    red, blue, blank = (area[ImageColor.getrgb(colour)] for colour in ("red", "blue", BLANK))
    assert 0 < red < blue < blank


def test_demo_writes_an_accurate_map_and_can_be_run_again(truth, tmp_path):
    for _ in range(2):
        done = subprocess.run([sys.executable, "-m", "tiler.demo"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    labels = np.load(tmp_path / "demo-output/indian_pines_classes.npy")
    accuracy = (labels == truth)[indian_pines.split(truth).test].mean()
    assert accuracy > 0.7
    assert f"{accuracy:.1%} overall" in done.stdout
    assert "16 windows" in done.stdout
    assert "largest logit error 0.0; 0 of 21,025 labels differ" in done.stdout
    with Image.open(tmp_path / "demo-output/indian_pines.png") as picture:
        picture.verify()
