"""Exports a module to ONNX. An export follows one path through `forward`, so it holds only at some image sizes."""

import ast
import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tiler.errors import TilerError, UnsupportedError
from tiler.extras import import_extra
from tiler.geometry import Size
from tiler.models.layouts import layout_shape
from tiler.models.onnx_file import OnnxFile
from tiler.models.pytorch.backend import ONE_CALL_AT_A_TIME, input_dtype, summary
from tiler.models.pytorch.snapshot import chosen_tensors, training_refusal
from tiler.models.request import Request


@dataclass(frozen=True, eq=False)
class Export:
    file: OnnxFile
    names: tuple[str, ...]  # of the heads
    bands: int
    example: Size
    holds: Callable[[Size], bool]  # whether `forward` takes the same path at that size


class _Heads(torch.nn.Module):
    """Returns the chosen outputs as a flat tuple. Their names go to a callback, since export undoes attributes."""

    def __init__(self, module: Any, request: Request, take_names: Callable[[Iterable[str]], None]) -> None:
        super().__init__()
        self.module, self._request, self._take_names = module, request, take_names

    def forward(self, image: Any) -> tuple[Any, ...]:
        results = chosen_tensors(self.module(image), self._request)
        self._take_names(results)
        return tuple(results.values())


class Exporter:
    """Holds a snapshot of the module, and what has been exported from it."""

    def __init__(self, module: Any, request: Request) -> None:
        self.module, self._request = module, request
        self.layout = request.layout or "NCHW"
        self._exports: list[Export] = []
        self._failures: dict[tuple[int, Size], str] = {}

    @property
    def likely_bands(self) -> int | None:
        """An export shows whether this is right."""
        counts = (getattr(layer, "in_channels", None) for layer in self.module.modules())
        return next((count for count in counts if isinstance(count, int)), None)

    def known(self, bands: int, size: Size) -> Export | None:
        return next((export for export in self._exports if export.bands == bands and export.holds(size)), None)

    def export(self, bands: int, size: Size) -> Export:
        """One that holds at that size."""
        if known := self.known(bands, size):
            return known
        if isinstance(self.module, torch.jit.ScriptModule):
            raise UnsupportedError("A TorchScript module has no graph that can be exported.")
        if (bands, size) not in self._failures:
            import_extra("onnxscript", "torch", "Modules are exported to find their geometry.")
            try:
                with ONE_CALL_AT_A_TIME, _quietly():  # tracing swaps the weights for fakes, and sets global flags
                    self._exports.append(export := self._exported(bands, size))
                return export
            except TilerError:
                raise
            except Exception as error:
                self._failures[bands, size] = summary(error)
        raise UnsupportedError(
            f"The module cannot be exported for {size[0]}x{size[1]}x{bands} pixels: {self._failures[bands, size]}"
        )

    def _exported(self, bands: int, size: Size) -> Export:
        names: list[str] = []
        heads = _Heads(self.module, self._request, names.extend)
        axes = [] if self._request.patch else [self.layout.index(letter) for letter in "HW"]
        with torch._subclasses.FakeTensorMode():  # it has no memory, so it can be as large as the image
            example = torch.empty(layout_shape((1, *size, bands), self.layout), dtype=input_dtype(self.module))
        dynamic = dict.fromkeys(axes, torch.export.Dim.AUTO)
        with torch.no_grad():
            program = torch.export.export(heads, (example,), dynamic_shapes=(dynamic,), strict=False)
        _require_no_dropout(program)
        image = [node for node in program.graph.nodes if node.op == "placeholder"][-1].meta["val"]
        holds = _guards([image.shape[axis] for axis in axes])
        # Its optimiser is slow, and can allocate constants as large as the image.
        proto = torch.onnx.export(program, optimize=False, verbose=False).model_proto
        _name_after_layers(proto)
        return Export(OnnxFile(proto.SerializeToString()), tuple(dict.fromkeys(names)), bands, size, holds)


def _guards(lengths: list[Any]) -> Callable[[Size], bool]:
    """From what torch assumed about the height and width while it traced."""
    free = [axis for axis, length in enumerate(lengths) if isinstance(length, torch.SymInt)]
    fixed = {axis: length for axis, length in enumerate(lengths) if axis not in free}
    shapes: Any = lengths[free[0]].node.shape_env if free else None
    guards = shapes.produce_guards_expression([lengths[axis] for axis in free]) if free else None

    def holds(size: Size) -> bool:
        if any(size[axis] != length for axis, length in fixed.items()):
            return False
        with contextlib.suppress(ArithmeticError):
            return not guards or bool(shapes.evaluate_guards_expression(guards, [size[axis] for axis in free]))
        return False

    return holds


def _require_no_dropout(program: Any) -> None:
    """The functional form is no layer, so only the graph shows it."""
    for node in program.graph.nodes:
        if node.op == "call_function" and "dropout" in str(node.target) and len(node.args) > 2 and all(node.args[1:3]):
            path, _ = list(node.meta["nn_module_stack"].values())[-1]
            raise training_refusal(f"The dropout in {_own_path(path)!r}")


def _name_after_layers(proto: Any) -> None:
    """So that refusals name the caller's layers. The rest of the metadata would vary the cache's key."""
    for index, node in enumerate(proto.graph.node):
        scopes = next((entry.value for entry in node.metadata_props if entry.key.endswith(".name_scopes")), "[]")
        path = ast.literal_eval(scopes)[-2:]
        node.name = f"{_own_path('.'.join(path))}#{index}"  # ONNX Runtime needs unique names
        del node.metadata_props[:]
    del proto.graph.metadata_props[:]


def _own_path(path: str) -> str:
    """Without our wrappers."""
    return path.replace(".tiler_adapted", "", 1).removeprefix("module.")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
