"""The two promises: eager matches ONNX Runtime, and every tiled run equals eager."""

import copy

import numpy as np
import onnxruntime

import tiler
from tests.graphs import noise
from tiler.geometry import round_up
from tiler.models.specialise import next_size_taken

TOLERANCE = 1e-5  # of the largest magnitude


def run_onnxruntime(proto, tensor):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    any_size = copy.deepcopy(proto)
    any_size.graph.input[0].type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(any_size.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(tensor)})


def onnxruntime_maps(proto, pixels, layout="NCHW"):
    """Each output as HxW or HxWxC. One with a channel axis is taken to be laid out like the input."""
    kept = [letter for letter in "NHWC" if letter in layout]
    tensor = pixels.reshape(
        [length for length, letter in zip((1, *pixels.shape), "NHWC", strict=True) if letter in kept]
    )
    results = run_onnxruntime(proto, tensor.transpose([kept.index(letter) for letter in layout]))
    maps = [result[0] if "N" in layout else result for result in results]
    return [np.moveaxis(one, 0, 2) if one.ndim == 3 and layout[-1] != "C" else one for one in maps]


def heads(result):
    return list(result.values()) if isinstance(result, dict) else [result]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    magnitude = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=TOLERANCE * magnitude)


def assert_same_bytes(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        assert np.array_equal(np.signbit(actual) | np.isnan(actual), np.signbit(expected) | np.isnan(expected))


def core_near(loaded, rows, columns):
    return round_up(rows, loaded.geometry.alignment[0]), round_up(columns, loaded.geometry.alignment[1])


def assert_tiled_equals_eager(loaded, pixels, eager):
    """Byte for byte, but to the tolerance where image-wide statistics are summed core by core."""
    for core, threads in ((core_near(loaded, 5, 7), 1), (core_near(loaded, 16, 11), 3), (None, 2)):
        report = tiler.plan(loaded, pixels, core=core, threads=threads).run()
        for actual, expected in zip(heads(report.output), eager, strict=True):
            (assert_same_bytes if report.stats.passes == 1 else assert_close)(actual, expected)


def assert_matches_onnxruntime(proto, shape, layout="NCHW"):
    """`shape` may also be the pixels. Returns the eager result."""
    pixels = shape if isinstance(shape, np.ndarray) else noise(*shape)
    loaded = tiler.load(proto, executor="native")
    eager = heads(tiler.eager(loaded, pixels))
    size = next_size_taken(loaded.lowered.graph, pixels.shape[:2])
    margins = np.subtract(size, pixels.shape[:2])
    padded = np.pad(pixels, [(0, margins[0]), (0, margins[1]), (0, 0)], "reflect")
    geometries = loaded.lowered.geometries.values()
    for actual, expected, geometry in zip(eager, onnxruntime_maps(proto, padded, layout), geometries, strict=True):
        rows, columns = actual.shape[:2]
        for axis in (0, 1):  # only what the margin added is cropped
            cropped = expected.shape[axis] - actual.shape[axis]
            fits_image = margins[axis] and actual.shape[axis] == -(-pixels.shape[axis] // geometry.stride[axis])
            assert fits_image or abs(cropped - int(margins[axis]) / geometry.stride[axis]) < 1
        assert actual.dtype == expected.dtype
        assert_close(actual, expected[:rows, :columns])
    assert_tiled_equals_eager(loaded, pixels, eager)
    return eager[0] if len(eager) == 1 else eager
