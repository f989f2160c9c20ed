"""Single operations: each as an ONNX file for tiler, in torch and NumPy, and in float64 to check against."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from bench.networks import Layer, saved_graph, stack_network

MATRICES = ((2048,) * 3, (4096,) * 3, (8192,) * 3, (256, 11008, 4096), (4096, 4096, 11008), (2049, 4097, 1025))
ROWS = ((37, 8191), (1024, 8192), (1024, 16384), (4096, 8192), (8192, 4096), (16384, 4096))
FRAMES = (12, 480, 832, 3)
EPSILON = 1e-5
CONVOLUTIONS = {  # the bands, and the layer
    "1x1, 256 to 256": (256, Layer(256, 1)),
    "3x3, 3 to 32": (3, Layer(32)),
    "3x3, 32 to 32": (32, Layer(32)),
    "3x3, 256 to 256": (256, Layer(256)),
    "3x3 stride 2, 64 to 128": (64, Layer(128, stride=2)),
    "3x3 dilation 4, 64 to 64": (64, Layer(64, dilation=4)),
    "5x5, 64 to 64": (64, Layer(64, 5)),
    "7x7, 64 to 64": (64, Layer(64, 7)),
    "7x7 stride 2, 3 to 64": (3, Layer(64, 7, 2)),
    "depthwise 3x3, 96": (96, Layer(96, is_depthwise=True)),
    "depthwise 7x7, 96": (96, Layer(96, 7, is_depthwise=True)),
}
CONVOLUTION_SIDE = 768


class Case(NamedTuple):
    pixels: np.ndarray  # HxWxB
    model: Callable[[Path], Path]
    exact: Callable[[], np.ndarray]
    peers: dict[str, Callable[[], Any]]
    options: dict[str, Any] = {}  # noqa: RUF012


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _as_image(matrix: np.ndarray) -> np.ndarray:
    """As square as its number of rows allows."""
    height = max(side for side in range(1, math.isqrt(len(matrix)) + 1) if len(matrix) % side == 0)
    return matrix.reshape(height, -1, matrix.shape[1])


def _one_node(
    operator: str, bands: int, outputs: int, constants: list[np.ndarray], folder: Path, **attributes: Any
) -> Path:
    tensors = [numpy_helper.from_array(array, f"c{index}") for index, array in enumerate(constants)]
    node = helper.make_node(operator, ["scene", *(tensor.name for tensor in tensors)], ["result"], **attributes)
    return saved_graph(
        folder / "case.onnx", [node], tensors, [1, None, None, bands], [1, None, None, outputs], opset=23
    )


def matrix_product(rows: int, outputs: int, depth: int) -> Case:
    """Each row of the matrix is a pixel."""
    import torch

    left, right = _noise(rows, depth), _noise(depth, outputs) / math.sqrt(depth)
    peers: dict[str, Any] = {
        "torch": partial(torch.mm, torch.from_numpy(left), torch.from_numpy(right)),
        "numpy": lambda: left @ right,
    }
    model = partial(_one_node, "MatMul", depth, outputs, [right])
    return Case(_as_image(left), model, lambda: _as_image(left.astype(float) @ right.astype(float)), peers)


def row_reduction(operator: str, rows: int, length: int) -> Case:
    import torch
    from torch.nn import functional

    values, (gain, bias) = _noise(rows, length), _noise(2, length)
    ways: dict[str, Any] = {
        "Softmax": (lambda x: functional.softmax(x, -1), []),
        "RMSNormalization": (lambda x, gain: functional.rms_norm(x, [length], gain, EPSILON), [gain]),
        "LayerNormalization": (
            lambda x, gain, bias: functional.layer_norm(x, [length], gain, bias, EPSILON),
            [gain, bias],
        ),
    }
    function, constants = ways[operator]
    tensors = [torch.from_numpy(array) for array in (values, *constants)]
    return Case(
        _as_image(values),
        partial(_one_node, operator, length, length, constants, axis=-1),
        lambda: _as_image(function(*(tensor.double() for tensor in tensors)).numpy()),
        {"torch": partial(function, *tensors)},
    )


def convolution(name: str) -> Case:
    import onnx
    import torch

    bands, layer = CONVOLUTIONS[name]
    pixels, made = _noise(CONVOLUTION_SIDE, CONVOLUTION_SIDE, bands), list[Path]()

    def model(folder: Path) -> Path:
        made.append(stack_network("case", bands, [layer], folder))
        return made[-1]

    def exact() -> np.ndarray:
        weights, bias = (
            torch.tensor(numpy_helper.to_array(one)).double() for one in onnx.load(made[-1]).graph.initializer
        )
        image, padding = torch.from_numpy(pixels).permute(2, 0, 1).double(), layer.kernel // 2 * layer.dilation
        padded, reach = torch.nn.functional.pad(image, [padding] * 4), 2 * padding
        convolve = partial(
            torch.conv2d,
            weight=weights,
            bias=bias,
            stride=layer.stride,
            dilation=layer.dilation,
            groups=bands // weights.shape[1],
        )
        parts = [
            convolve(padded[:, top : top + 32 + reach]) for top in range(0, CONVOLUTION_SIDE, 32)
        ]  # it unfolds its input
        return torch.cat(parts, 1).permute(1, 2, 0).numpy()

    return Case(pixels, model, exact, {})


def to_uint8() -> Case:
    """Among the values are the floats at and on both sides of all 255 rounding edges."""
    import torch

    frames = _noise(*FRAMES) / 3 + 0.5
    edges = ((np.arange(255) + 0.5) / 255).astype(np.float32)
    around = np.concatenate([(edges.view(np.int32) + steps).view(np.float32) for steps in range(-2, 3)])
    frames.ravel()[: len(around)] = around
    pixels, tensor = frames.reshape(-1, *FRAMES[2:]), torch.from_numpy(frames)

    def unfused() -> np.ndarray:
        return np.rint(np.clip(pixels, 0, 1) * 255).astype(np.uint8)

    peers = {"numpy": unfused, "torch": lambda: (tensor.clamp(0, 1) * 255).round().to(torch.uint8)}
    model = partial(_one_node, "Identity", FRAMES[3], FRAMES[3], [])
    return Case(pixels, model, unfused, peers, {"dtype": "uint8", "value_range": (0, 1)})


FAMILIES: dict[str, dict[str, Callable[[], Case]]] = {
    "matrices": {"x".join(map(str, sizes)): partial(matrix_product, *sizes) for sizes in MATRICES},
    "rows": {
        f"{operator} {rows}x{length}": partial(row_reduction, operator, rows, length)
        for operator in ("Softmax", "RMSNormalization", "LayerNormalization")
        for rows, length in ROWS
    },
    "convolutions": {name: partial(convolution, name) for name in CONVOLUTIONS},
    "uint8": {"x".join(map(str, FRAMES)): to_uint8},
}
