"""Wraps a module so that it takes one stacked image. Inputs and constants are keywords of its `forward`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiler.errors import ModelError
from tiler.models.adapting import Adapter, called, keywords_for, parameters_of
from tiler.models.inputs import Inputs, Parameters, stack_layout, unstacked
from tiler.models.pytorch.backend import input_dtype
from tiler.models.pytorch.patches import TorchFramework
from tiler.models.pytorch.snapshot import snapshot
from tiler.models.request import Request


class TorchAdapter(Adapter):
    default_layout = "NCHW"

    def __init__(self, module: Any, request: Request) -> None:
        super().__init__(snapshot(module), request)
        self.parameters = _parameters_of(self.model)
        self.likely_executor = "native" if request.allows_native else "torch"
        self.constants = {name: _own(value, input_dtype(self.model)) for name, value in request.constants.items()}

    def checked(self, inputs: Inputs) -> Inputs:
        return tuple(one._replace(dtype=None) for one in super().checked(inputs))

    def adapted(self, inputs: Inputs) -> tuple[Any, str | None]:
        if not inputs:
            return self._of_stack(inputs, "NCHW"), self.request.layout
        layout = self.request.layout or self._layout_taken(inputs)
        return self._of_stack(inputs, layout), stack_layout(layout)

    def _of_stack(self, inputs: Inputs, layout: str) -> "_OfStack":
        names = keywords_for(inputs, self.parameters, self.constants)
        return _OfStack(self.model, inputs, names, layout, self.constants)

    def _layout_taken(self, inputs: Inputs) -> str:
        for layout in self.request.patch_layouts if self.request.patch else ():
            framework = TorchFramework(self._of_stack(inputs, layout), replace(self.request, layout=layout))
            with suppress(ModelError):
                return framework.layout(sum(one.channels for one in inputs))
        return "NCHW"


class _OfStack(torch.nn.Module):
    def __init__(
        self, module: Any, inputs: Inputs, names: list[str | None], layout: str, constants: dict[str, Any]
    ) -> None:
        super().__init__()
        self.tiler_adapted, self._inputs, self._names, self._layout = module, inputs, names, layout
        self.in_channels = sum(one.channels for one in inputs) or None  # the exporter looks for it
        self._constants, self._tensors = constants, torch.nn.Module()
        for name in filter(lambda name: torch.is_tensor(constants[name]), constants):
            self._tensors.register_buffer(f"of_{name}", constants[name])  # so that it moves with the weights

    def forward(self, stack: Any) -> Any:
        parts = unstacked(stack, self._inputs, self._layout, torch.permute) if self._inputs else [stack]
        constants = {name: getattr(self._tensors, f"of_{name}", value) for name, value in self._constants.items()}
        return called(self.tiler_adapted, self._names, [part.contiguous() for part in parts], constants)


def _parameters_of(module: Any) -> Parameters:
    if not isinstance(module, torch.jit.ScriptModule):
        return parameters_of(module.forward)
    arguments = module.forward.schema.arguments[1:]
    optional = [one.name for one in arguments if one.has_default_value()]
    return Parameters([one.name for one in arguments if one.name not in optional], optional)


def _own(constant: Any, dtype: Any) -> Any:
    """An array becomes a tensor, with the module's kind of floats."""
    if isinstance(constant, np.ndarray):
        return torch.tensor(constant.copy(), dtype=dtype if constant.dtype.kind == "f" else None)
    return constant.detach().to("cpu", copy=True) if torch.is_tensor(constant) else constant
