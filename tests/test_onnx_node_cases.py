"""ONNX's own single-operation cases: each passes or is refused by name, and none gives a wrong value."""

import copy
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import tiler
from tests.oracle import assert_close, assert_tiled_equals_eager, heads, run_onnxruntime
from tiler.errors import UnsupportedError
from tiler.models.onnx_import.builder import RULES

LEAST_PASSED, LEAST_PASSED_LARGER = 190, 128
PUBLISHED_TO_FOUR_DIGITS = {"test_averagepool_2d_ceil_last_window_starts_on_pad"}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.fixture(scope="module")
def cases(kernels):
    """By name: the model with all inputs but the first frozen, that input, and the expected outputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    frozen = {}
    for case in collected:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        is_ours = len(graph.node) == 1 and graph.node[0].op_type in RULES
        if is_ours and len(graph.input[0].type.tensor_type.shape.dim) in (3, 4):
            proto = copy.deepcopy(case.model)
            for declared, value in zip(graph.input[1:], inputs[1:], strict=True):
                proto.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), declared.name))
            del proto.graph.input[1:]
            tensor, expected = as_array(inputs[0]), list(map(as_array, outputs))
            if case.name in PUBLISHED_TO_FOUR_DIGITS:
                expected = run_onnxruntime(proto, tensor)
            if all(array.size for array in (tensor, *expected)):  # an image has pixels
                frozen[case.name] = proto, tensor, expected
    return frozen


def layouts_of(tensor):
    return ("NCHW", "NHWC") if tensor.ndim == 4 else ("CHW", "HWC")


def compare(proto, tensor, expected, layout):
    """The cases have batches, which we run one image at a time. Results may have their axes in any one order."""
    loaded = tiler.load(proto, layout=layout, executor="native")
    for index, one in enumerate(tensor if tensor.ndim == 4 else [tensor]):
        pixels = np.moveaxis(one, 0, 2) if layout[-1] == "W" else one
        eager = heads(tiler.eager(loaded, pixels))
        for actual, whole in zip(eager, expected, strict=True):
            assert_close(actual.squeeze(), like_ours(proto, whole, layout, index, len(tensor)).squeeze())
        assert_tiled_equals_eager(loaded, pixels, eager)


def like_ours(proto, result, layout, index, batch):
    node = proto.graph.node[0]
    if node.op_type == "Transpose":
        order = next((attribute.ints for attribute in node.attribute), range(result.ndim)[::-1])
        result = result.transpose(np.argsort(order))
    if "N" in layout and batch > 1:
        result = np.split(result, batch)[index]
    while result.ndim > 3:
        result = result.squeeze(result.shape.index(1))
    return np.moveaxis(result, 0, 2) if result.ndim == 3 and layout[-1] == "W" else result


def outcome(proto, tensor, expected, layout):
    try:
        compare(proto, tensor, expected, layout)
    except UnsupportedError as error:
        names = (f"{proto.graph.node[0].op_type} node", "The output '", "The model's input is")
        return "refused" if str(error).startswith(names) else f"refused without a name: {error}"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "passed"


def assert_outcomes(outcomes, least):
    faults = [f"{key}: {text}" for key, text in outcomes.items() if text not in ("passed", "refused")]
    assert not faults, "\n".join(" ".join(fault.split())[:300] for fault in faults)
    passed = {name for (name, _), text in outcomes.items() if text == "passed"}
    print(f"{len(passed)} passed, {len({name for name, _ in outcomes} - passed)} refused")
    assert len(passed) >= least


def in_float32(proto, tensor):
    """We compute a float16 model in float32, so its own rounding would be taken for our error."""
    if tensor.dtype != np.float16:
        return proto, tensor
    proto = copy.deepcopy(proto)
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return proto, tensor.astype(np.float32)


def test_as_published(cases):
    outcomes = {
        (name, layout): outcome(*case, layout) for name, case in cases.items() for layout in layouts_of(case[1])
    }
    assert_outcomes(outcomes, LEAST_PASSED)


def test_on_larger_images(cases):
    outcomes = {}
    for name, (proto, tensor, _) in cases.items():
        resized, layout = copy.deepcopy(proto), layouts_of(tensor)[0]
        for axis in resized.graph.input[0].type.tensor_type.shape.dim[-2:]:
            axis.dim_param = "any"
        for output in resized.graph.output:
            output.type.tensor_type.ClearField("shape")
        larger = np.random.default_rng(0).choice(tensor.ravel(), (*tensor.shape[:-2], 24, 30))
        try:
            expected = run_onnxruntime(*in_float32(resized, larger))
        except Exception:  # its other inputs fit one size, or ONNX Runtime lacks its opset or dtype
            continue
        outcomes[name, layout] = outcome(resized, larger, expected, layout)
    assert_outcomes(outcomes, LEAST_PASSED_LARGER)
