"""A patch classifier: dense where that is exact, and else patch by patch, natively or in batches on its framework."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tiler.errors import ModelError, OptionError, TilerError, UnsupportedError
from tiler.geometry import AXES, Box, Size, describe_pair
from tiler.models.backend import Backend, Calling
from tiler.models.executor import Executor, Head, Job, Model, Style
from tiler.models.graph import Graph
from tiler.models.native.executor import NativeModel
from tiler.models.native.loading import load_native
from tiler.models.onnx_file import OnnxFile
from tiler.models.opaque import head_like
from tiler.models.patches.batches import BatchExecutor
from tiler.models.patches.densify import densify
from tiler.models.patches.frameworks import Framework
from tiler.models.patches.grid import PatchGrid
from tiler.models.patches.singly import NativeBackend, as_one_pixel
from tiler.models.probing import Prober
from tiler.models.request import Request
from tiler.models.windows import Infer, Results

_BATCH_BYTES = 2 << 20  # of patches: a CPU gains nothing from more, and its cache overflows
_GPU_BATCH_BYTES = 64 << 20
_MOST_PATCHES = 16384  # the layers of a small patch are far larger than it
_MEASURED_PIXELS = 4096


class _Way(NamedTuple):
    native: NativeModel | None
    is_dense: bool
    notes: tuple[str, ...]  # what ruled the faster ways out


class PatchModel(Model):
    """`executor` and `notes` describe the latest job, since a model may take any number of bands."""

    def __init__(self, framework: Framework, request: Request) -> None:
        assert request.patch
        self._framework, self._request = framework, request
        self._grid = PatchGrid(request.patch, request.step or (1, 1))
        self.geometry = self._grid.geometry
        self._ways: dict[int, _Way] = {}  # by the number of bands
        self._bands: dict[Size, int] = {}  # of the latest image of each size
        self._lock = threading.Lock()
        self.executor = "native" if request.allows_native and framework.name != "function" else framework.name
        if framework.bands:
            self._way(framework.bands)

    def prepare(self, job: Job) -> Executor:
        if job.is_chip:
            raise OptionError("A patch classifier gives no seams to blend. Omit blend=.")
        with self._lock:
            native, is_dense, _ = self._way(job.shape[2])
            self.is_serial, self._bands[job.shape[:2]] = False, job.shape[2]
            if native is None:
                return self._on_framework(job)
            if not is_dense:
                return self._singly(native, job)
            executor = native.prepare(job)
            executor.style = Style(f"{self._grid}, as one dense network: no layer pads, so patches share their work")
            return executor

    def trace(self, size: Size) -> OnnxFile | None:
        with self._lock, suppress(UnsupportedError):
            return self._framework.graph(self._bands[size])[0]
        return None

    def _way(self, bands: int) -> _Way:
        if bands not in self._ways:
            self._framework.layout(bands)  # refuses a patch that the model cannot take
            self._ways[bands] = self._fastest_way(bands) if self._request.allows_native else _Way(None, False, ())
        way = self._ways[bands]
        self.executor, self.notes = "native" if way.native else self._framework.name, way.notes
        return way

    def _fastest_way(self, bands: int) -> _Way:
        reasons, is_forced = dict[str, None](), self._request.executor == "native"
        rewrites = {
            True: partial(densify, patches=self._grid),
            False: partial(as_one_pixel, patch=self._grid.patch, must_pay=not is_forced),
        }
        for is_dense, rewrite in rewrites.items():
            try:
                return _Way(self._native(bands, is_dense, rewrite), is_dense, tuple(reasons))
            except ModelError as reason:
                reasons[str(reason)] = None
        if is_forced:
            raise UnsupportedError(f"{' '.join(reasons)} Omit executor=, to run patches in batches.")
        return _Way(None, False, tuple(reasons))

    def _native(self, bands: int, is_dense: bool, rewrite: Callable[[Graph], Graph]) -> NativeModel:
        (file, names), layout, request = self._framework.graph(bands), self._framework.layout(bands), self._request

        def imported() -> Graph:
            from tiler.models.onnx_import.patch_graphs import import_patch_graph

            proto = file.proto(request.heads_among if request.head and not names else None)
            return rewrite(import_patch_graph(proto, layout, self._grid.patch, bands)).with_heads_named(names)

        grid = self._grid if is_dense else PatchGrid(self._grid.patch, self._grid.patch)
        model = load_native(
            (file.digest, layout, bands, request.head, request.executor, names, grid, is_dense),
            imported,
            request.quality,
        )
        if is_dense:
            geometries = dict.fromkeys(model.lowered.geometries, grid.geometry)
            model.lowered = replace(model.lowered, geometries=geometries)
        self._framework.require_alike(model, grid, bands)
        return model

    def _singly(self, model: NativeModel, job: Job) -> BatchExecutor:
        backend = NativeBackend(model, self._grid.patch, job.shape[2])
        (sweep,) = backend.executor.passes
        return replace(
            self._executor(backend, Calling(), job, list(backend.executor.heads), self._batch(backend, job), "NHWC"),
            description="one at a time",
            thread_bytes=sweep.worker_bytes(Box.of(sweep.extent)),
        )

    def _on_framework(self, job: Job) -> BatchExecutor:
        bands, patch = job.shape[2], self._grid.patch
        layout = self._framework.layout(bands)
        backend = self._framework.backend(layout, " ".join(self.notes))
        self.is_serial = backend.is_serial
        calling = Calling(job.threads if backend.is_serial else 1, gives_vectors=True)
        infer = partial(backend.infer, calling)
        try:
            prober = _working_prober(infer, bands, backend.dtype_for(job.dtype), patch)
            results = prober.results(patch)
        except TilerError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model fails on a patch of {describe_pair(patch)} px and {bands} bands, laid out as {layout}: "
                f"{str(error).strip()} Pass the size that it was trained on as patch=, and check the bands and layout=."
            ) from error
        returns = {} if self.returns else self._framework.returns(bands)
        heads = [head_like(name, result, (1, 1), self._grid.geometry) for name, result in results.items()]
        heads = [replace(head, returns=returns.get(head.name, head.returns)) for head in heads]
        batch = self._batch(backend, job) if "N" in layout else 1
        if batch > 1 and not prober.takes_batches(patch):
            if self._request.batch:
                raise ModelError(f"batch={batch} cannot be used: the model fails on a batch, or mixes it. Omit it.")
            batch = 1
        count = min(batch, max(_MEASURED_PIXELS // math.prod(patch), 2))
        return replace(
            self._executor(backend, calling, job, heads, batch, layout),
            weight_bytes=backend.weight_bytes + max(backend.library_bytes, prober.setup_bytes),
            infer=prober.infer,
            description=f"in batches of {batch:,} laid out as {layout}",
            activation_bytes=prober.pixel_bytes(count),
            probed_area=count * math.prod(patch),
        )

    def _batch(self, backend: Backend, job: Job) -> int:
        budget = _BATCH_BYTES if self._request.device == "cpu" else _GPU_BATCH_BYTES
        patch_bytes = self._grid.footprint * job.shape[2] * backend.dtype_for(job.dtype).itemsize
        return self._request.batch or min(max(budget // patch_bytes, 1), _MOST_PATCHES)

    def _executor(
        self, backend: Backend, calling: Calling, job: Job, heads: list[Head], batch: int, layout: str
    ) -> BatchExecutor:
        """`heads` are those of one patch."""
        rows, columns = (self._grid.cells(axis, job.shape[axis]) for axis in AXES)
        return BatchExecutor(
            partial(backend.infer, calling),
            job.shape[:2],
            job.shape[2],
            backend.dtype_for(job.dtype),
            [replace(head, shape=(rows, columns, *head.shape[2:]), geometry=self._grid.geometry) for head in heads],
            [(rows, columns)] * len(heads),
            weight_bytes=backend.weight_bytes,
            grid=self._grid,
            patches_per_batch=batch,
            layout=layout,
        )


def _working_prober(infer: Infer, bands: int, dtype: np.dtype[Any], patch: Size) -> Prober:
    """A model that calls `squeeze()` may fail on a batch of one, and is then given a lone patch twice."""
    with suppress(Exception):
        (prober := Prober(infer, bands, dtype)).results(patch)
        return prober
    return Prober(partial(_never_alone, infer), bands, dtype)


def _never_alone(infer: Infer, batches: Iterable[np.ndarray]) -> Iterator[Results]:
    for batch in batches:
        results = next(infer([batch.repeat(2, axis=0) if len(batch) == 1 else batch]))
        yield {name: result[: len(batch)] for name, result in results.items()}
