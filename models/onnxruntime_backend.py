"""Runs windows on ONNX Runtime."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from tiler.errors import ModelError, OptionError, UnsupportedError
from tiler.extras import import_extra
from tiler.models.backend import Backend, Calling
from tiler.models.layouts import to_layout
from tiler.models.onnx_import.signature import image_input
from tiler.models.windows import Results

_FATAL_ONLY = 4  # its errors reach the caller as exceptions


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    library_bytes = 24 << 20

    def __init__(
        self, model: onnx.ModelProto, heads: Sequence[str], layout: str | None, device: str, reason: str = ""
    ) -> None:
        """`model` is changed. `heads` names its outputs, and `reason` says why it does not run natively."""
        self._runtime = import_extra("onnxruntime", "onnxruntime", reason)
        self._runtime.disable_telemetry_events()
        self._providers = _providers(self._runtime, device)
        image = image_input(model, layout)
        self._input, self._heads, self._reason = image.name, heads, reason
        self._layout = layout or image.layouts[0]
        rows, columns = (image.length(self._layout, letter) for letter in "HW")
        self.declared_size = (rows, columns) if rows and columns else None
        self._fixed_batch = image.length(self._layout, "N")
        _free_sizes(model, image.name, self._layout)
        self._data = model.SerializeToString()
        self.input_dtype, self.is_serial = image.dtype, device != "cpu"
        self.weight_bytes = 3 * len(self._data)  # ours, the session's, and its packed copy
        self._sessions: dict[int, Any] = {}
        self._session(1)  # so that what it cannot run is refused at load

    def infer(self, calling: Calling, batches: Iterable[np.ndarray]) -> Iterator[Results]:
        session = self._session(calling.threads)
        for windows in batches:
            count = self._fixed_batch or len(windows)
            parts = [self._run(session, calling, windows[at : at + count]) for at in range(0, len(windows), count)]
            yield parts[0] if len(parts) == 1 else {n: np.concatenate([part[n] for part in parts]) for n in self._heads}

    def refusal(self, error: Exception) -> Exception:
        advice = "Check the bands, and pass alignment= if it takes only multiples of some size."
        if self.declared_size:
            advice = (
                "The file declares {}x{} pixels, and may take no other size. Export it with dynamic height and width, "
                "or pass blend=."
            ).format(*self.declared_size)
        return ModelError(f"ONNX Runtime cannot run the model on this input: {str(error).strip()} {advice}")

    def _run(self, session: Any, calling: Calling, windows: np.ndarray) -> Results:
        count = len(windows)
        if self._fixed_batch and count < self._fixed_batch:
            windows = np.resize(windows, (self._fixed_batch, *windows.shape[1:]))
        results = session.run(None, {self._input: np.ascontiguousarray(to_layout(windows, self._layout))})
        return {
            name: calling.arranged(name, np.asarray(result), self._layout, len(windows))[:count]
            for name, result in zip(self._heads, results, strict=True)
        }

    def _session(self, threads: int) -> Any:
        if (session := self._sessions.get(threads)) is not None:
            return session
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False  # it would keep a block for each shape of window
        try:
            session = self._runtime.InferenceSession(self._data, options, self._providers, enable_fallback=False)
        except Exception as error:
            cause = f"{self._reason} ONNX Runtime cannot load the model: {str(error).strip()}"
            raise UnsupportedError(f"{cause.lstrip()} Export it again, with standard operators only.") from error
        if session.get_providers()[0] != self._providers[0][0]:
            raise OptionError('ONNX Runtime could not start its CUDA provider. Check the driver, or pass device="cpu".')
        self._sessions = {threads: session}
        return session


def _providers(runtime: Any, device: str) -> list[tuple[str, dict[str, Any]]]:
    cpu: tuple[str, dict[str, Any]] = ("CPUExecutionProvider", {})
    if device == "cpu":
        return [cpu]
    if "CUDAExecutionProvider" not in runtime.get_available_providers():
        raise OptionError(
            f"device={device!r} cannot be used: this ONNX Runtime has no CUDA provider. "
            'On a machine with a GPU, install onnxruntime-gpu in its place. Or pass device="cpu".'
        )
    return [("CUDAExecutionProvider", {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0}), cpu]


def _free_sizes(model: onnx.ModelProto, image: str, layout: str) -> None:
    """A model whose operations do depend on the declared height and width then fails on its first probe."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    axes = next(value for value in model.graph.input if value.name == image).type.tensor_type.shape.dim
    for letter, axis in zip(layout, axes, strict=False):
        if letter in "HW":
            axis.dim_param = f"tiler_{letter}"
