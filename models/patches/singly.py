"""Runs patches on the native executor one at a time, each as a small image of its own."""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tiler.errors import UnsupportedError
from tiler.geometry import Size
from tiler.models.backend import Backend, Calling
from tiler.models.epilogue import Epilogue
from tiler.models.executor import Job
from tiler.models.graph import Graph, Node
from tiler.models.native.executor import NativeModel
from tiler.models.one_window import OneWindowRunner
from tiler.models.operations import Conv, Pool, Statistic, Taps
from tiler.models.specialise import SizedGraph
from tiler.models.windows import Results

_LEAST_WORK = 5_000_000  # multiplications: below this, what each call costs in Python shows
_LEAST_REUSE = 8  # of a weight within a patch: below this, a batch gains by reading each weight once


def as_one_pixel(graph: Graph, patch: Size, must_pay: bool) -> Graph:
    """The graph of a patch, with its vectors as maps of one pixel."""
    sized, nodes = SizedGraph(graph, patch), {graph.image.name: graph.image}
    for name, node in list(sized.nodes.items())[1:]:
        sizes = {sized.sizes[operand] for operand in node.operands if nodes[operand].size}
        if len(sizes) > 1:
            raise UnsupportedError(f"{node.label} combines a patch's pixels with what is pooled from that patch.")
        node = _as_pool(node, sized.sizes[node.inputs[0]]) if isinstance(node.operation, Statistic) else node
        nodes[name] = replace(node, size=sized.sizes[name] if sizes else None)
    weights = {name: node.operation.weights.size for name, node in nodes.items() if isinstance(node.operation, Conv)}
    work = sum(count * math.prod(sized.sizes[name]) for name, count in weights.items())
    if must_pay and work < max(_LEAST_WORK, _LEAST_REUSE * sum(weights.values())):
        raise UnsupportedError("Patches this small are faster in batches.")
    return Graph(tuple(nodes.values()), graph.outputs)


def _as_pool(node: Node, size: Size) -> Node:
    assert isinstance(node.operation, Statistic)
    if node.operation.kind not in ("mean", "max", "sum") or node.operation.group_size > 1:
        raise UnsupportedError(f"{node.label} works on each patch as a whole.")
    pool = Pool("max" if node.operation.kind == "max" else "mean", (Taps(size[0]), Taps(size[1])))
    gain = float(math.prod(size)) if node.operation.kind == "sum" else 1.0
    return replace(node, operation=pool, epilogue=Epilogue(gain=gain))


class NativeBackend(Backend):
    name = "native"
    input_dtype = np.dtype(np.float32)

    def __init__(self, model: NativeModel, patch: Size, bands: int) -> None:
        self.executor = model.prepare(Job((*patch, bands), self.input_dtype, core=patch, is_chip=True))
        self.weight_bytes = model.weight_bytes
        self._of_thread = threading.local()

    def infer(self, calling: Calling, batches: Iterable[np.ndarray]) -> Iterator[Results]:
        if not hasattr(self._of_thread, "runner"):
            self._of_thread.runner = OneWindowRunner(self.executor, None)
        return map(self._of_thread.runner.run, batches)
