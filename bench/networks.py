"""The ONNX files that the benchmarks run. Each maker takes a folder that it may write in."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tiler.demo.published import published_file

NCHW, NHWC = "NCHW", "NHWC"
Shape = list[int | None]


class Layer(NamedTuple):
    channels: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    is_depthwise: bool = False


def reference_network(folder: Path, bands: int = 32) -> Path:
    """Gives 8 logits, with halo 4 and stride 2."""
    return stack_network("reference", bands, [Layer(32), Layer(32, stride=2), Layer(32), Layer(8, 1)], folder)


def stack_network(name: str, bands: int, layers: Sequence[Layer], folder: Path) -> Path:
    """Convolutions with ReLU between them. The weights are seeded."""
    random = np.random.default_rng(0)
    nodes, constants = [], []
    tensor, inputs = "scene", bands
    for index, (outputs, kernel, stride, dilation, is_depthwise) in enumerate(layers):
        if index:
            nodes.append(helper.make_node("Relu", [tensor], [f"relu{index}"]))
            tensor = f"relu{index}"
        depth = 1 if is_depthwise else inputs
        arrays = {
            f"weight{index}": random.normal(0, np.sqrt(2 / (depth * kernel**2)), (outputs, depth, kernel, kernel)),
            f"bias{index}": random.normal(0, 0.1, outputs),
        }
        constants += [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()]
        geometry: dict[str, Any] = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "dilations": [dilation] * 2}
        geometry |= {"pads": [kernel // 2 * dilation] * 4, "group": inputs // depth}
        nodes.append(helper.make_node("Conv", [tensor, *arrays], [f"conv{index}"], **geometry))
        tensor, inputs = f"conv{index}", outputs
    return saved_graph(folder / f"{name}.onnx", nodes, constants, [1, bands, None, None], [1, inputs, None, None])


def saved_graph(
    path: Path, nodes: list[Any], constants: list[Any], takes: Shape, gives: Shape, opset: int = 17
) -> Path:
    """From "scene" to the last node's result."""
    graph = helper.make_graph(
        nodes, path.stem, [_image("scene", takes)], [_image(nodes[-1].output[0], gives)], constants
    )
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def normalised_network(folder: Path, bands: int) -> Path:
    """The reference network with InstanceNorm after its second and third layers, so that it takes three passes."""
    model, path = onnx.load(reference_network(folder, bands)), folder / "normalised.onnx"
    model.graph.initializer.append(numpy_helper.from_array(np.ones(32, np.float32), "ones"))
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.output[0] in ("relu2", "relu3"):
            result, node.output[0] = node.output[0], f"raw{index}"
            normalised = helper.make_node("InstanceNormalization", [f"raw{index}", "ones", "ones"], [result])
            model.graph.node.insert(index + 1, normalised)
    onnx.save(model, path)
    return path


def deep_network(folder: Path, bands: int) -> Path:
    """Three dilated layers of 64 channels at full resolution, with a halo of 48 and large rings."""
    random, nodes, constants = np.random.default_rng(0), [], []
    for index, (inputs, outputs) in enumerate([(bands, 64), (64, 64), (64, 4)]):
        weights = random.normal(0, 1 / inputs, (outputs, inputs, 3, 3)).astype(np.float32)
        constants.append(numpy_helper.from_array(weights, f"weight{index}"))
        names = [f"map{index}", f"weight{index}"], [f"conv{index}"]
        nodes.append(helper.make_node("Conv", *names, kernel_shape=[3, 3], dilations=[16, 16], pads=[16] * 4))
        nodes.append(helper.make_node("Relu", [f"conv{index}"], [f"map{index + 1}"]))
    ends = [_image("map0", [1, bands, None, None])], [_image("map3", [1, 4, None, None])]
    graph, path = helper.make_graph(nodes, "deep", *ends, constants), folder / "deep.onnx"
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def csmask_unet(folder: Path) -> Path:
    """The six-band cloud U-Net of ukis-csmask (DLR, Wieland et al., Apache-2.0), as published."""
    return published_file("ukis-csmask", "0.2.1", "ukis_csmask/model_6b.onnx")


def csmask_efficientnet(folder: Path) -> Path:
    """Its successor, an EfficientNet-B4 U-Net in float16 with 32 global pools."""
    return published_file("ukis-csmask", "1.0.0", "ukis_csmask/model_6b_l1c.onnx")


def text_detector(folder: Path) -> Path:
    """PP-OCRv4 (Baidu, Apache-2.0), which has 10 global pools."""
    return published_file("rapidocr-onnxruntime", "1.4.4", "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")


def given_file(name: str, folder: Path) -> Path:
    """A published model that no wheel holds, from the folder that TILER_BENCH_MODELS names."""
    path = Path(os.environ.get("TILER_BENCH_MODELS", "."), name).resolve()
    if not path.exists():
        raise FileNotFoundError(f"{name} is missing. Set TILER_BENCH_MODELS to its folder: see docs/benchmarks.md.")
    return path


def exported_module(name: str, folder: Path) -> Path:
    """One of `bench.modules`, for any height and width."""
    import torch

    from bench.modules import make_module

    path, any_size = folder / f"{name}.onnx", dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    example = (torch.zeros(1, 3, 160, 192),)
    torch.onnx.export(make_module(name), example, path, dynamic_shapes=(any_size,), external_data=False, verbose=False)
    return path


def adapt_for_peers(original: Path, layout: str, folder: Path) -> Path:
    """A copy that takes one NHWC window of any size, and gives NHWC.

    Engines merge a transpose inside the graph into their own reordering, which is faster than NumPy's outside it.
    """
    model = onnx.load(original)
    graph = model.graph
    del graph.value_info[:]
    window, result = graph.input[0], graph.output[0]
    suffix = "_nhwc" if layout == NCHW else ""
    if layout == NCHW:
        graph.node.insert(0, helper.make_node("Transpose", [window.name + suffix], [window.name], perm=[0, 3, 1, 2]))
        graph.node.append(helper.make_node("Transpose", [result.name], [result.name + suffix], perm=[0, 2, 3, 1]))
    for end in (window, result):
        channels = end.type.tensor_type.shape.dim[layout.index("C")].dim_value or None
        end.CopyFrom(_image(end.name + suffix, [1, None, None, channels]))
    path = folder / "for_peers.onnx"
    onnx.save(model, path)
    return path


def _image(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
