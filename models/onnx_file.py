"""An ONNX model as the caller gave it. It is parsed only when the cache does not already know it."""

from __future__ import annotations

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tiler.errors import ModelError

if TYPE_CHECKING:
    import onnx

_EXTERNAL_DATA_KEY = b"\x0a\x08location"  # as protobuf writes it


class OnnxFile:
    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self._path = data, path
        self.name = str(path or "The model")

    @classmethod
    def read(cls, path: Path) -> OnnxFile:
        try:
            return cls(path.read_bytes(), path)
        except OSError as error:
            raise ModelError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error

    @cached_property
    def digest(self) -> str:
        """Of everything that the model is made of."""
        digest = hashlib.sha256(self._data)
        if _EXTERNAL_DATA_KEY in self._data:
            for path in sorted({self._external_path(tensor) for tensor in self._external_tensors(self._parse())}):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def proto(self) -> onnx.ModelProto:
        """A new copy, with its external data read in."""
        model = self._parse()
        for tensor in self._external_tensors(model):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            with self._external_path(tensor).open("rb") as file:
                file.seek(int(entries.get("offset", 0)))
                tensor.raw_data = file.read(int(entries.get("length", -1)))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        return model

    def _parse(self) -> onnx.ModelProto:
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
        path = (self._path.parent / location).resolve()
        # A model hub's cache links the model and its data to files that lie side by side elsewhere.
        if not (path.is_relative_to(self._path.parent.resolve()) or path.parent == self._path.resolve().parent):
            raise ModelError(f"{self.name} names the data file {location!r}, outside its folder. Keep them together.")
        if not path.is_file():
            raise ModelError(f"{self.name} keeps its weights in {path}, which is missing. Copy it beside the model.")
        return path
