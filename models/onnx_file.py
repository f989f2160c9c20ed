"""An ONNX model as the caller gave it. It is parsed only when the cache does not already know it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tiler.errors import ModelError

if TYPE_CHECKING:
    import onnx

_EXTERNAL_DATA_KEY = b"\x0a\x08location"  # as protobuf writes it
PICKLE_SUFFIXES = (".ckpt", ".joblib", ".pickle", ".pkl", ".pt", ".pt2", ".pth")


class OnnxFile:
    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self._path = data, path
        self.name, self.nbytes = str(path or "The model"), len(data)

    @classmethod
    def read(cls, path: Path) -> OnnxFile:
        if path.suffix.lower() in PICKLE_SUFFIXES:
            raise ModelError(
                f"{path} is a pickle, which can run any code, so tiler never opens one. If you trust it, load it "
                "yourself and pass the module, or export it to ONNX."
            )
        try:
            return cls(path.read_bytes(), path)
        except OSError as error:
            raise ModelError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error

    @cached_property
    def digest(self) -> str:
        """Of everything that the model is made of."""
        digest = hashlib.sha256(self._data)
        if _EXTERNAL_DATA_KEY in self._data:
            for path in sorted({self._external_path(tensor) for tensor in self._external_tensors(self.parsed())}):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def proto(self, choose: Callable[[list[str]], list[str]] | None = None) -> onnx.ModelProto:
        """A new copy, with its external data read in, and only the outputs that are chosen by name."""
        model = self.parsed()
        if choose:
            _prune(model.graph, choose([output.name for output in model.graph.output]))
        for tensor in self._external_tensors(model):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with self._external_path(tensor).open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                offset, length = entries.get("offset", "0"), entries.get("length", "0")
                if not (offset.isdecimal() and length.isdecimal() and int(offset) + int(length) <= size):
                    raise ModelError(f"{self.name} or its data file {file.name} is damaged or truncated. Copy both.")
                file.seek(int(offset))
                tensor.raw_data = file.read(int(length) or -1)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return model

    def standalone(self) -> bytes:
        """With any external data read in."""
        return self.proto().SerializeToString() if _EXTERNAL_DATA_KEY in self._data else self._data

    def parsed(self) -> onnx.ModelProto:
        """Without its external data."""
        import onnx
        from google.protobuf.message import DecodeError

        advice = "Pass a whole .onnx file. For PyTorch weights, load them into their module and pass that."
        try:
            model = onnx.load_model_from_string(self._data)
        except DecodeError as error:
            raise ModelError(f"{self.name} is damaged, or is not an ONNX model. {advice}") from error
        if not model.graph.output or not model.opset_import:
            raise ModelError(f"{self.name} is empty or truncated: it lacks outputs or an opset. {advice}")
        return model

    @staticmethod
    def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
        from onnx.external_data_helper import _get_all_tensors, uses_external_data

        return list(filter(uses_external_data, _get_all_tensors(model)))

    def _external_path(self, tensor: onnx.TensorProto) -> Path:
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        if self._path is None:
            raise ModelError(f"The weights of {tensor.name!r} are in {location!r}. Pass the model's path instead.")
        if "\0" in location:
            raise ModelError(f"{self.name} is damaged: it names the data file {location!r}. Copy it again.")
        path = (self._path.parent / location).resolve()
        # A model hub's cache links the model and its data to files that lie side by side elsewhere.
        if not (path.is_relative_to(self._path.parent.resolve()) or path.parent == self._path.resolve().parent):
            raise ModelError(f"{self.name} names the data file {location!r}, outside its folder. Keep them together.")
        if not path.is_file():
            raise ModelError(f"{self.name} keeps its weights in {path}, which is missing. Copy it beside the model.")
        return path


def _prune(graph: onnx.GraphProto, names: list[str]) -> None:
    outputs, needed = {output.name: output for output in graph.output}, set(names)
    del graph.output[:]
    graph.output.extend(outputs[name] for name in names)
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(filter(None, _reads(graph.node[index])))
        else:
            del graph.node[index]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The body of a branch or a loop may name any value outside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
