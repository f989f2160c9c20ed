"""Other people's files, as published."""

import numpy as np
import onnx
import pytest

import tiler
from tests.oracle import assert_close, assert_matches_onnxruntime

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.fixture
def scene(shared_data):
    return np.load(shared_data / "csmask_sentinel2.npz")["img"][..., :1].astype(np.float32)


@pytest.mark.parametrize("name", ["pytorch_super_resolution.onnx", "super-resolution-10.onnx"])
def test_super_resolution_at_its_declared_size(shared_data, scene, name):
    assert_matches_onnxruntime(onnx.load(shared_data / name), scene[:224, :224])


def test_a_size_among_its_constants_does_not_bind_it(shared_data, scene):
    expected = assert_matches_onnxruntime(onnx.load(shared_data / "pytorch_super_resolution.onnx"), scene[:45, :71])
    assert_close(tiler.run(shared_data / "super-resolution-10.onnx", scene[:45, :71], core=32), expected)
