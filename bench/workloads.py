"""The table of workloads, and their input. To add a model, add its maker to `bench.networks` and a row here."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bench.networks import (
    NCHW,
    NHWC,
    Layer,
    csmask_efficientnet,
    csmask_unet,
    exported_module,
    given_file,
    reference_network,
    stack_network,
    text_detector,
)
from tiler.geometry import Size, round_up

CHUNK_ROWS = 32
FULL_WIDTH = 2**31  # cores are clipped to the scene


@dataclass(frozen=True)
class Workload:
    network: Callable[[Path], Path]
    size: Size
    bands: int
    threads: int
    # What a peer must be told. tiler derives all of it from the network.
    layout: str
    channels: int
    stride: Fraction
    alignment: int
    halo: int  # the smallest multiple of the alignment that holds the receptive field
    peer_cores: Sequence[Size]  # the sweep picks from these; none where only the whole image is right
    loops_are_exact: bool = True
    oracle_is_accurate: bool = True  # else ONNX Runtime's own rounding nears the tolerance
    dtype: str = "float32"  # of the scene
    module: str = ""  # its name in `bench.modules`, if it has one
    # Options of `tiler.plan` to measure beside the default plan, by contender name.
    plans: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def overridden(self, size: Size | None, threads: int | None) -> Self:
        return replace(self, size=size or self.size, threads=threads or self.threads)

    def describe_input(self) -> dict[str, Any]:
        shape = (*self.size, self.bands)
        return {
            "shape_hwb": list(shape),
            "dtype": self.dtype,
            "element_mib": float(np.prod(shape)) * np.dtype(self.dtype).itemsize / 2**20,
            "construction": f"coordinate-defined synthetic; generated in {CHUNK_ROWS}-row chunks before worker runs",
        }


def squares(*sides: int) -> list[Size]:
    return [(side, side) for side in sides]


def strips(*heights: int) -> list[Size]:
    """Cores of whole rows, which a peer reads without a copy."""
    return [(height, FULL_WIDTH) for height in heights]


def _module(name: str, side: int, *for_peers: Any, loops_are_exact: bool = True) -> Workload:
    """On three bands and two threads. `for_peers` are the fields from `channels` to `peer_cores`."""
    workload = Workload(partial(exported_module, name), (side, side), 3, 2, NCHW, *for_peers)
    return replace(workload, loops_are_exact=loops_are_exact, module=name)


def _stack(name: str, side: int, bands: int, *layers: Layer, dtype: str = "float32") -> Workload:
    """On two threads."""
    stride, halo = 1, 0
    for layer in layers:
        stride, halo = stride * layer.stride, halo + layer.kernel // 2 * layer.dilation * stride
    network, cores = partial(stack_network, name, bands, layers), squares(96, 192, 384) + strips(128)
    for_peers = (layers[-1].channels, Fraction(stride), stride, round_up(halo, stride), cores)
    return Workload(network, (side, side), bands, 2, NCHW, *for_peers, dtype=dtype)


def _separable(channels: int, stride: int = 1) -> list[Layer]:
    return [Layer(4 * channels, 1), Layer(4 * channels, 3, stride, is_depthwise=True), Layer(channels, 1)]


WORKLOADS = {
    "reference": Workload(
        reference_network,
        size=(768, 1024),
        bands=32,
        threads=1,
        layout=NCHW,
        channels=8,
        stride=Fraction(2),
        alignment=2,
        halo=4,
        peer_cores=squares(48, 64, 96, 128, 192, 256, 384) + strips(32, 64, 128),
        plans={"tiler-core96": {"core": 96, "halo": 4}},
    ),
    "unet": Workload(
        csmask_unet,
        size=(2048, 2048),
        bands=6,
        threads=2,
        layout=NHWC,
        channels=5,
        stride=Fraction(1),
        alignment=16,
        halo=96,
        peer_cores=squares(512, 688, 1024) + strips(1024),
    ),
    "super-resolution": Workload(
        partial(given_file, "pytorch_super_resolution.onnx"),
        (2048, 2048),
        1,
        2,
        NCHW,
        1,
        Fraction(1, 3),
        1,
        5,
        squares(96, 192, 384),
    ),
    "bilinear-unet": _module("bilinear-unet", 2048, 4, Fraction(1), 8, 56, squares(512), loops_are_exact=False),
    "aspp": _module("aspp", 3072, 8, Fraction(1), 8, 200, strips(1536)),
    "esrgan": _module("esrgan", 768, 3, Fraction(1, 2), 1, 33, strips(384)),
    "resnet18": _module("resnet18", 4096, 1000, Fraction(32), 32, 224, strips(2048)),
    "convnext": _module("convnext", 2048, 8, Fraction(16), 16, 256, strips(1024)),
    "odd-channels": _stack("odd-channels", 2048, 5, Layer(20), Layer(50), Layer(37), Layer(11), dtype="uint16"),
    "200-bands": _stack("200-bands", 1024, 200, Layer(64), Layer(64), Layer(16, 1), dtype="uint16"),
    "large-kernels": _stack("large-kernels", 1536, 4, Layer(32, 7), Layer(32, 5), Layer(32, 7), Layer(6, 5)),
    "dilated": _stack("dilated", 1536, 3, Layer(48), *(Layer(48, dilation=d) for d in (2, 4, 8, 16)), Layer(4, 1)),
    "depthwise": _stack(
        "depthwise", 3072, 3, Layer(16, stride=2), *_separable(24), *_separable(32, 2), *_separable(32)
    ),
    "deep-narrow": replace(_stack("deep-narrow", 2048, 1, *[Layer(16)] * 20, Layer(1)), oracle_is_accurate=False),
    "wide-shallow": _stack("wide-shallow", 768, 12, Layer(384), Layer(384), Layer(10, 1)),
    # These have image-wide statistics.
    "efficientnet": Workload(csmask_efficientnet, (2048, 2048), 6, 2, NCHW, 3, Fraction(1), 32, 0, [], False),
    "text-detector": Workload(text_detector, (2048, 2048), 3, 2, NCHW, 1, Fraction(1), 32, 0, [], False),
    "groupnorm-unet": _module("groupnorm-unet", 2048, 4, Fraction(1), 8, 0, [], loops_are_exact=False),
    "aspp-pooled": _module("aspp-pooled", 2048, 8, Fraction(1), 8, 0, [], loops_are_exact=False),
}


class Fixture(NamedTuple):
    """A workload's files, in a folder that also takes its outputs."""

    folder: Path
    model: Path
    source: Path


@contextmanager
def fixture(workload: Workload) -> Iterator[Fixture]:
    with tempfile.TemporaryDirectory(prefix="tiler-bench-") as name:
        folder = Path(name).resolve()
        source = folder / "scene.npy"
        write_scene(source, *workload.size, workload.bands, workload.dtype)
        yield Fixture(folder, workload.network(folder), source)


def write_scene(path: Path, height: int, width: int, bands: int, dtype: str = "float32") -> None:
    """Waves of about unit variance, or 1000 times that above 2000 for integers.

    A sample depends only on its coordinates, so any size has the same corner.
    """
    band = np.arange(bands)
    across = np.arange(width)[:, None] * (0.031 + 0.007 * band) + band
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (height, width, bands)}
        np.lib.format.write_array_header_1_0(file, header)
        for top in range(0, height, CHUNK_ROWS):
            down = np.arange(top, min(top + CHUNK_ROWS, height))[:, None, None] * (0.017 + 0.011 * band)
            waves = np.sin(across) + np.cos(down)
            (waves if np.dtype(dtype).kind == "f" else 1000 * waves + 2000).astype(dtype).tofile(file)
