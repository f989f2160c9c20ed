import numpy as np
import pytest

import tiler
from tests.graphs import image, model, noise
from tests.operation_cases import CASES, kernel_names
from tests.oracle import assert_matches_onnxruntime
from tiler.models.native import winograd_layers
from tiler.models.native.conv_layers import WINOGRAD_CHANNELS
from tiler.models.native.target import TARGETS
from tiler.models.onnx_import.builder import RULES


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, kernels):
    case = CASES[name]
    assert_matches_onnxruntime(case.proto, case.shape, case.layout)


def test_every_rule_has_a_case():
    assert set(RULES) <= {node.op_type for case in CASES.values() for node in case.proto.graph.node}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_scheme_and_register_tile_has_a_case(target):
    cases = [case for name, case in CASES.items() if name.startswith(("direct to", "winograd"))]
    used = set().union(*(kernel_names(case.proto, target) for case in cases))
    methods = ["direct", *(f"winograd:{taps}:{stride}" for taps, stride in WINOGRAD_CHANNELS)]
    for method in methods:
        assert sum(name.startswith(method) for name in used) >= sum(tile.split == 1 for tile in target.tiles)
    for tile in target.tiles:
        assert f"direct:{tile}" in used


@pytest.mark.parametrize(
    ("name", "channels_skipped"),
    [("pixels doubled", 0), ("doubled pixels first, (22, 28)", 19), ("doubled pixels around, (22, 28)", 19)],
)
def test_products_of_doubled_pixels_are_left_out(name, channels_skipped, kernels, monkeypatch):
    ranges, find = [], winograd_layers.undoubled_vectors
    monkeypatch.setattr(winograd_layers, "undoubled_vectors", lambda *given: ranges.append(find(*given)) or ranges[-1])
    case = CASES[f"winograd on {name}"]
    tiler.eager(case.proto, np.zeros(case.shape, np.float32))
    assert ranges[0].first_channel == channels_skipped
    assert (ranges[0].end > ranges[0].first) == bool(channels_skipped)


@pytest.mark.parametrize("kernel", [1, 3])
def test_the_sign_of_a_zero_does_not_depend_on_the_plan(kernel, kernels):
    y = image(8).Conv(-np.abs(noise(16, 8, kernel, kernel)), np.full(16, -0.0, np.float32), channels=16)
    assert_matches_onnxruntime(model(y), np.zeros((20, 45, 8), np.float32))


def test_a_quotient_that_is_whole_stays_whole():
    multiples = np.arange(41, 41 * 101, 41, dtype=np.float32).reshape(10, 10, 1)
    assert_matches_onnxruntime(model((image(1) / 41).Floor()), multiples)
