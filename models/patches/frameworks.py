"""What a patch classifier needs of its framework: how patches are laid out, a graph, and a way to run batches."""

from collections.abc import Callable
from typing import Any

from tiler.errors import ModelError, OptionError, UnsupportedError
from tiler.geometry import describe_pair
from tiler.models.backend import Backend, FunctionBackend
from tiler.models.executor import Model
from tiler.models.layouts import fits
from tiler.models.onnx_adapting import cached_inputs
from tiler.models.onnx_file import OnnxFile
from tiler.models.patches.grid import PatchGrid
from tiler.models.request import Request


class Framework:
    name: str
    bands: int | None = None  # where the model says

    def __init__(self, request: Request) -> None:
        assert request.patch
        self.request, self.patch = request, request.patch

    def layout(self, bands: int) -> str:
        """Refuses a patch that the model cannot take."""
        raise NotImplementedError

    def graph(self, bands: int) -> tuple[OnnxFile, tuple[str, ...]]:
        """With names for its outputs, unless their own hold."""
        raise NotImplementedError

    def returns(self, bands: int) -> dict[str, str]:
        """By head, where the graph shows it."""
        return {}

    def require_alike(self, dense: Model, grid: PatchGrid, bands: int) -> None:
        """Where the graph is only a trace of what runs."""

    def backend(self, layout: str, reason: str) -> Backend:
        """`reason` says why the model does not run natively."""
        raise NotImplementedError


class FunctionFramework(Framework):
    name = "function"

    def __init__(self, function: Callable[..., Any], request: Request) -> None:
        super().__init__(request)
        self._backend = FunctionBackend(function, request)

    def layout(self, bands: int) -> str:
        return self.request.function_layout

    def graph(self, bands: int) -> tuple[OnnxFile, tuple[str, ...]]:
        raise UnsupportedError("A function has no graph in which patches could share their work.")

    def backend(self, layout: str, reason: str) -> Backend:
        return self._backend


class OnnxFramework(Framework):
    name = "onnxruntime"

    def __init__(self, file: OnnxFile, request: Request) -> None:
        super().__init__(request)
        if request.executor == "torch":
            raise OptionError('executor="torch" runs modules, not ONNX. Pass executor="onnxruntime", or omit it.')
        self._file, self._backends = file, dict[str, Backend]()
        self._lengths = next((one.lengths for one in cached_inputs(file) if not one.has_default), None)
        layout = self.layout(None)
        self.bands = self._lengths[layout.index("C")] if self._lengths and "C" in layout else None

    def layout(self, bands: int | None) -> str:
        for layout in self.request.patch_layouts:
            if fits(self._lengths, layout, (*self.patch, bands)):
                return layout
        shape = "x".join(str(length or "any") for length in self._lengths or ())
        raise ModelError(
            f"The model takes an input of {shape}, which does not fit patch={describe_pair(self.patch)}"
            f"{f' and {bands} bands' if bands else ''}. Pass its own size as patch=, and check the bands and layout=."
        )

    def graph(self, bands: int) -> tuple[OnnxFile, tuple[str, ...]]:
        return self._file, ()

    def returns(self, bands: int) -> dict[str, str]:
        return returns_of(self._file.proto(), ())

    def backend(self, layout: str, reason: str) -> Backend:
        from tiler.models.onnxruntime_backend import OnnxRuntimeBackend

        if layout not in self._backends:
            proto = self._file.proto(self.request.heads_among if self.request.head else None)
            heads = [output.name for output in proto.graph.output]
            self._backends[layout] = OnnxRuntimeBackend(proto, heads, layout, self.request.device, reason)
        return self._backends[layout]


def returns_of(proto: Any, names: tuple[str, ...]) -> dict[str, str]:
    """The heads that end in a softmax or a sigmoid, so that they are not squashed twice."""
    makers, returns = {node.output[0]: node for node in proto.graph.node if node.output}, {}
    for index, output in enumerate(proto.graph.output):
        node = makers.get(output.name)
        while node and node.op_type in ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"):
            node = makers.get(node.input[0])
        if node and node.op_type in ("Softmax", "Sigmoid"):
            returns[names[index] if names else output.name] = "probabilities"
    return returns
