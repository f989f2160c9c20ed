"""A module as a patch classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tiler.errors import ModelError, OptionError, UnsupportedError
from tiler.geometry import Span, describe_pair
from tiler.models.backend import Calling
from tiler.models.executor import Model
from tiler.models.one_window import run_one_window
from tiler.models.onnx_file import OnnxFile
from tiler.models.patches.frameworks import Framework, returns_of
from tiler.models.patches.grid import PatchGrid
from tiler.models.probing import agree
from tiler.models.pytorch.backend import TorchBackend, summary
from tiler.models.pytorch.exporting import Export, Exporter
from tiler.models.request import Request
from tiler.models.seams import noise
from tiler.models.windows import Results

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


class TorchFramework(Framework):
    name = "torch"

    def __init__(self, module: Any, request: Request) -> None:
        super().__init__(request)
        if request.executor == "onnxruntime":
            raise OptionError('A module\'s patches run natively or on executor="torch". Export it for ONNX Runtime.')
        self._module, self._layouts, self._exporters = module, dict[int, str](), dict[int, Exporter]()

    def layout(self, bands: int) -> str:
        """The first that it takes. A batch of two shows a layer that mistakes the batch for its channels."""
        if bands in self._layouts:
            return self._layouts[bands]
        failures = []
        for count in (2, 1):
            for layout in self.request.patch_layouts:
                try:
                    self._called_on(noise((count, *self.patch, bands), np.dtype(np.float32)), layout)
                    return self._layouts.setdefault(bands, layout)
                except OptionError:
                    raise
                except Exception as error:
                    failures.append((layout, error))
        kernels = (layer.kernel_size for layer in self._module.modules() if isinstance(layer, _CONVOLUTIONS))
        axes = 2 + len(next(kernels, ()))
        layout, failure = min(failures, key=lambda failure: len(failure[0]) != axes)  # as its first layer would have it
        raise ModelError(
            f"The module fails on a patch of {describe_pair(self.patch)} px and {bands} bands, laid out as {layout}: "
            f"{summary(failure)} Pass the size that it was trained on as patch=, and check the bands and layout=."
        ) from failure

    def graph(self, bands: int) -> tuple[OnnxFile, tuple[str, ...]]:
        export = self._export(bands)
        dtype = self.backend(self.layout(bands), "").dtype_name
        if dtype != "float32" and self.request.executor != "native":
            raise UnsupportedError(f"The module is {dtype}.")
        return export.file, export.names

    def returns(self, bands: int) -> dict[str, str]:
        try:
            export = self._export(bands)
        except UnsupportedError:
            return {}
        return returns_of(export.file.proto(), export.names)

    def require_alike(self, dense: Model, grid: PatchGrid, bands: int) -> None:
        """On the first patch that lies wholly within the image."""
        first = [max(-(-grid.before(axis) // step), 0) for axis, step in enumerate(grid.step)]
        rows, columns = (grid.covered(axis, Span(at, at + 1)) for axis, at in enumerate(first))
        pixels = noise((rows.stop, columns.stop, bands), np.dtype(np.float32))
        expected = self._called_on(pixels[None, rows.slice, columns.slice], self.layout(bands))
        for name, result in run_one_window(dense, pixels).items():
            if name not in expected or not agree(result[first[0], first[1]], expected[name][0, 0, 0]):
                raise ModelError(f"The exported graph does not give the module's {name!r}.")

    def backend(self, layout: str, reason: str) -> TorchBackend:
        return TorchBackend(self._module, replace(self.request, layout=layout))

    def _export(self, bands: int) -> Export:
        if bands not in self._exporters:
            self._exporters[bands] = Exporter(self._module, replace(self.request, layout=self.layout(bands)))
        return self._exporters[bands].export(bands, self.patch)

    def _called_on(self, patches: np.ndarray, layout: str) -> Results:
        return next(self.backend(layout, "").infer(Calling(gives_vectors=True), [patches]))
