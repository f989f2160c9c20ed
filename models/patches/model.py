"""A patch classifier: dense on the native executor where that is exact, and else in batches on its framework."""

from __future__ import annotations

import math
import threading
from dataclasses import replace
from functools import partial

from tiler.errors import ModelError, OptionError, TilerError, UnsupportedError
from tiler.geometry import AXES, describe_pair
from tiler.models.backend import Calling
from tiler.models.executor import Executor, Job, Model, Style
from tiler.models.graph import Graph
from tiler.models.native.executor import NativeModel
from tiler.models.native.loading import load_native
from tiler.models.onnx_file import OnnxFile
from tiler.models.opaque import head_like
from tiler.models.patches.batches import BatchExecutor
from tiler.models.patches.frameworks import Framework
from tiler.models.patches.grid import PatchGrid
from tiler.models.probing import Prober
from tiler.models.request import Request

_BATCH_BYTES = 2 << 20  # of patches: a CPU gains nothing from more, and its cache overflows
_GPU_BATCH_BYTES = 64 << 20
_ACTIVATION_BYTES = 1024  # for each pixel of a patch


class PatchModel(Model):
    """`executor` and `notes` describe the latest job, since a model may take any number of bands."""

    def __init__(self, framework: Framework, request: Request) -> None:
        assert request.patch
        self._framework, self._request = framework, request
        self._grid = PatchGrid(request.patch, request.step or (1, 1))
        self.geometry = self._grid.geometry
        self._dense: dict[int, NativeModel | str] = {}  # by the number of bands: the model, or why there is none
        self._lock = threading.Lock()
        self.executor = "native" if request.allows_native and framework.name != "function" else framework.name
        if framework.bands:
            self._dense_model(framework.bands)

    def prepare(self, job: Job) -> Executor:
        if job.is_chip:
            raise OptionError("A patch classifier gives no seams to blend. Omit blend=.")
        with self._lock:
            dense = self._dense_model(job.shape[2])
            return self._in_batches(job) if dense is None else self._densely(dense, job)

    def _dense_model(self, bands: int) -> NativeModel | None:
        if bands not in self._dense:
            self._framework.layout(bands)  # refuses a patch that the model cannot take
            try:
                self._dense[bands] = self._loaded_dense(bands) if self._request.allows_native else ""
            except ModelError as reason:
                if self._request.executor == "native":
                    raise UnsupportedError(f"{reason} Omit executor=, to run patches in batches.") from reason
                self._dense[bands] = str(reason)
        dense = self._dense[bands]
        if isinstance(dense, str):
            self.executor, self.notes = self._framework.name, (dense,) if dense else ()
            return None
        self.executor, self.notes, self.is_serial = "native", (), False
        return dense

    def _loaded_dense(self, bands: int) -> NativeModel:
        (file, names), layout = self._framework.graph(bands), self._framework.layout(bands)
        identity = (file.digest, layout, bands, self._request.head, names, tuple(self._grid))
        model = load_native(identity, partial(self._dense_graph, file, names, layout, bands))
        model.lowered = replace(model.lowered, geometries=dict.fromkeys(model.lowered.geometries, self._grid.geometry))
        self._framework.require_alike(model, self._grid, bands)
        return model

    def _dense_graph(self, file: OnnxFile, names: tuple[str, ...], layout: str, bands: int) -> Graph:
        from tiler.models.onnx_import.patch_graphs import import_patch_graph
        from tiler.models.patches.densify import densify

        proto = file.proto(self._request.heads_among if self._request.head and not names else None)
        return densify(import_patch_graph(proto, layout, self._grid.patch, bands), self._grid).with_heads_named(names)

    def _densely(self, model: NativeModel, job: Job) -> Executor:
        executor = model.prepare(job)
        executor.style = Style(f"{self._grid}, as one dense network: no layer pads, so patches share their work")
        return executor

    def _in_batches(self, job: Job) -> BatchExecutor:
        bands, grid = job.shape[2], self._grid
        layout = self._framework.layout(bands)
        backend = self._framework.backend(layout, " ".join(self.notes))
        self.is_serial = backend.is_serial
        calling = Calling(job.threads if backend.is_serial else 1, gives_vectors=True)
        prober = Prober(partial(backend.infer, calling), bands, backend.dtype_for(job.dtype))
        try:
            results = prober.results(grid.patch)
        except TilerError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model fails on a patch of {describe_pair(grid.patch)} px and {bands} bands, as {layout}: "
                f"{str(error).strip()} Pass the size that it was trained on as patch=, and check the bands and layout=."
            ) from error
        rows, columns = (grid.cells(axis, job.shape[axis]) for axis in AXES)
        heads = [head_like(name, result, (rows, columns), grid.geometry) for name, result in results.items()]
        returns = {} if self.returns else self._framework.returns(bands)
        return BatchExecutor(
            prober.infer,
            job.shape[:2],
            bands,
            prober.dtype,
            [replace(head, returns=returns.get(head.name, head.returns)) for head in heads],
            [(rows, columns)] * len(heads),
            weight_bytes=backend.weight_bytes,
            activation_bytes=_ACTIVATION_BYTES,
            grid=grid,
            patches_per_batch=self._batch(prober, layout),
            layout=layout,
        )

    def _batch(self, prober: Prober, layout: str) -> int:
        request, patch = self._request, self._grid.patch
        budget = _BATCH_BYTES if request.device == "cpu" else _GPU_BATCH_BYTES
        batch = request.batch or max(budget // (math.prod(patch) * prober.bands * prober.dtype.itemsize), 1)
        if batch == 1 or "N" not in layout:
            return 1
        if prober.takes_batches(patch):
            return batch
        if request.batch:
            raise ModelError(
                f"batch={batch} cannot be used: the model fails on a batch, or mixes its patches. Omit it."
            )
        return 1
