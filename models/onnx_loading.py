"""Chooses the executor for an ONNX model. A warm native load imports neither onnx nor onnxruntime."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tiler.errors import GeometryError, OptionError, TilerError, UnsupportedError
from tiler.geometry import Size
from tiler.models.derived import Derived
from tiler.models.executor import Model
from tiler.models.graph import Graph
from tiler.models.native.loading import load_native
from tiler.models.onnx_file import OnnxFile
from tiler.models.request import Request
from tiler.models.window_model import WindowModel

if TYPE_CHECKING:
    import onnx


class OnnxLoader:
    def __init__(
        self,
        file: OnnxFile,
        request: Request,
        names: tuple[str, ...] | None = None,
        holds: Callable[[Size], bool] = lambda size: True,
    ) -> None:
        """For an exported module, `names` replace those of the outputs, and the graph `holds` only at some sizes."""
        self._file, self._request, self._names, self._holds = file, request, names, holds

    def load(self) -> Model:
        if self._request.executor == "torch":
            raise OptionError('executor="torch" runs modules, not ONNX. Pass executor="onnxruntime", or omit it.')
        model, notes = self.native()
        return model or self.on_onnxruntime(notes)

    def native(self) -> tuple[Model | None, tuple[str, ...]]:
        """The model, or a note of what ruled it out."""
        request = self._request
        if not request.allows_native:
            return None, ()
        try:
            model = load_native(
                (self._file.digest, request.layout, request.head, self._names), self._graph, request.quality
            )
        except (UnsupportedError, GeometryError) as refusal:
            if request.executor == "native":
                raise
            return None, (str(refusal),)
        request.check_against(model.geometry)
        model.layouts = {output.name: output.layout for output in model.lowered.graph.outputs}
        return model, ()

    def derived(self, notes: tuple[str, ...]) -> tuple[Derived | TilerError, tuple[str, ...]]:
        """The geometry, or why it is not known, which is then also the last note."""
        try:
            return Derived.of(self._graph(any_operation=True), self._holds), notes
        except (UnsupportedError, GeometryError) as refusal:
            return refusal, tuple(dict.fromkeys([*notes, str(refusal)]))

    def on_onnxruntime(self, notes: tuple[str, ...]) -> Model:
        from tiler.models.onnxruntime_backend import OnnxRuntimeBackend

        derived, all_notes = self.derived(notes)
        layout = derived.layout if isinstance(derived, Derived) else self._request.layout
        proto = self._proto()
        heads = self._names or [output.name for output in proto.graph.output]
        backend = OnnxRuntimeBackend(proto, heads, layout, self._request.device, " ".join(notes))
        return WindowModel(backend, self._request, derived, all_notes)

    def _proto(self) -> onnx.ModelProto:
        return self._file.proto(self._request.heads_among if self._request.head else None)

    def _graph(self, any_operation: bool = False) -> Graph:
        from tiler.models.onnx_import.foreign import GEOMETRY_RULES
        from tiler.models.onnx_import.importer import RULES, import_graph

        graph = import_graph(self._proto(), self._request.layout, GEOMETRY_RULES if any_operation else RULES)
        return graph.with_heads_named(self._names or ())
