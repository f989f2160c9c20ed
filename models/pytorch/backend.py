"""Runs windows on PyTorch. The CPU has streams and events that do nothing, so it takes the same path as a GPU."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from tiler.errors import ModelError, OptionError
from tiler.machine import ForkSafeLock
from tiler.models.backend import Backend, Calling
from tiler.models.labels import LabelRule
from tiler.models.layouts import to_layout
from tiler.models.pytorch.snapshot import chosen_tensors, weights
from tiler.models.request import Request
from tiler.models.windows import Results

# Modules keep state between their layers, as hooks do, and the settings that we change are the whole process's.
ONE_CALL_AT_A_TIME = ForkSafeLock()


class _InFlight(NamedTuple):
    """A batch whose results are on their way to the host."""

    results: dict[str, Any]
    arrived: Any  # an event
    in_use: list[Any]  # memory that another stream still reads, and that must not be reused until then

    def wait(self) -> Results:
        self.arrived.synchronize()
        return {name: tensor.numpy() for name, tensor in self.results.items()}


class TorchBackend(Backend):
    name = "torch"
    is_serial = makes_labels = True
    library_bytes = 32 << 20

    def __init__(self, module: Any, request: Request) -> None:
        """`module` is a snapshot, on the CPU."""
        self._request, self._layout, self._device = request, request.layout or "NCHW", _checked_device(request.device)
        self._is_gpu = self._device.type != "cpu"
        self._module = copy.deepcopy(module).to(self._device) if self._is_gpu else module
        self._dtype = input_dtype(module)
        self.dtype_name = str(self._dtype).removeprefix("torch.")
        self.input_dtype: np.dtype[Any] = np.dtype(np.float64 if self._dtype == torch.float64 else np.float32)
        self.weight_bytes = sum(tensor.nbytes for tensor in weights(module))
        # A GPU holds them itself. The CPU convolves other types than float32 by unfolding the input.
        self.activation_copies = 1 if self._is_gpu else 4 if self._dtype == torch.float32 else 16
        self._streams = torch.get_device_module(self._device)
        self._upload, self._compute, self._download = (
            self._streams.Stream(self._device) if self._is_gpu else self._streams.Stream() for _ in range(3)
        )

    def infer(self, calling: Calling, batches: Iterable[np.ndarray]) -> Iterator[Results]:
        """Each batch is read and started before the last one is waited for, so two are in flight."""
        previous = None
        for windows in batches:
            try:
                started = self._start(calling, windows)
            finally:  # an error comes after the results before it, so that it is blamed on its own window
                if previous:
                    yield previous.wait()
            previous = started
        if previous:
            yield previous.wait()

    def refusal(self, error: Exception) -> Exception:
        return ModelError(
            f"The module fails on this input: {summary(error)} Check the bands. If it takes only multiples of some "
            "size, pass that as alignment=. If it takes only one size, pass blend= with that window=, or that patch= "
            "if it gives one vector for it."
        )

    def _start(self, calling: Calling, windows: np.ndarray) -> _InFlight:
        with ONE_CALL_AT_A_TIME, _settings(calling.threads, self._is_gpu), torch.no_grad():
            staged = self._staged(torch.from_numpy(to_layout(windows, self._layout)))
            with self._streams.stream(self._upload):
                image = staged.to(self._device, non_blocking=True)
            self._compute.wait_stream(self._upload)
            with self._streams.stream(self._compute):
                tensors = chosen_tensors(self._module(image), self._request)
                results = {name: self._reduced(calling, name, tensor, len(windows)) for name, tensor in tensors.items()}
            self._download.wait_stream(self._compute)
            with self._streams.stream(self._download):
                copies = {name: self._downloaded(tensor) for name, tensor in results.items()}
                arrived = self._streams.Event()
                arrived.record()
        return _InFlight(copies, arrived, [staged, image, results])

    def _downloaded(self, result: Any) -> Any:
        """In its own order of axes. The CPU copies too, since a module may write its next result over this one."""
        return torch.empty_like(result, device="cpu", pin_memory=self._is_gpu).copy_(result, non_blocking=True)

    def _staged(self, image: Any) -> Any:
        """Pinned, so that copies do not block. torch keeps such blocks for reuse."""
        return torch.empty(image.shape, dtype=self._dtype, pin_memory=self._is_gpu).copy_(image)

    def _reduced(self, calling: Calling, name: str, tensor: Any, count: int) -> Any:
        scores = calling.arranged(name, tensor, self._layout, count, torch.permute)
        scores = scores.float() if scores.dtype == torch.bfloat16 else scores  # NumPy has none
        return labels(scores, calling.labels[name]) if name in calling.labels else scores


def labels(scores: Any, rule: LabelRule) -> Any:
    """What `rule.apply` gives, for a batch."""
    scores = scores if scores.ndim == 4 else scores[..., None]
    highest, channel = scores.max(dim=3)  # the first of equals, and NaN if there is one
    chosen = channel if scores.shape[3] > 1 else (highest > rule.threshold).long()
    return chosen.masked_fill(highest.isnan(), rule.nodata).to(getattr(torch, rule.dtype.name))


def input_dtype(module: Any) -> Any:
    return next((tensor.dtype for tensor in weights(module) if tensor.is_floating_point()), torch.float32)


def summary(error: BaseException) -> str:
    """One sentence: torch wraps an error in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:300]}".rstrip(":. ") + "."


def _checked_device(name: str) -> Any:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise OptionError(
            f"device={name!r} cannot be used: PyTorch {torch.__version__} finds {count or 'no'} GPUs. "
            'Check the driver and that this build has CUDA, or pass device="cpu".'
        )
    return device


@contextlib.contextmanager
def _settings(threads: int, is_gpu: bool) -> Iterator[None]:
    with contextlib.ExitStack() as restoring:
        if threads != torch.get_num_threads():
            restoring.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        for flags in (torch.backends.cudnn.conv, torch.backends.cuda.matmul) if is_gpu else ():
            restoring.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
            flags.fp32_precision = "ieee"  # TF32, the default for convolutions, keeps 10 bits
        yield
