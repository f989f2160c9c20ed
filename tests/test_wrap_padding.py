"""Circular padding reads the far side of the image, yet needs no more memory on a larger one."""

import numpy as np

import tiler
from tests.graphs import conv, image, model
from tests.oracle import assert_matches_onnxruntime


def wrapped(x, amount=1):
    return x.Pad([0, 0, amount, amount] * 2, mode="wrap")


def circular_network():
    first = conv(wrapped(image(3)), 8, pads=[0] * 4).Relu()
    return model(conv(wrapped(wrapped(first), 2), 8, kernel=7, pads=[0] * 4) + first)


def test_layers_of_circular_padding_match_onnxruntime():
    assert_matches_onnxruntime(circular_network(), (23, 31, 3))


def test_its_memory_does_not_grow_with_the_image():
    loaded = tiler.load(circular_network())
    small, large = (np.broadcast_to(np.float32(0), (side, side, 3)) for side in (4096, 12288))
    plans = [tiler.plan(loaded, pixels, output="labels", threads=1) for pixels in (small, large)]
    assert plans[1].projected_bytes <= 1.1 * plans[0].projected_bytes
    assert plans[1].stats.compute_amplification < 1.05
