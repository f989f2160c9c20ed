"""A module, on the best executor that gives what it gives at each job's size."""

from dataclasses import replace

import numpy as np

from tiler.errors import GeometryError, ModelError, TilerError, UnsupportedError
from tiler.geometry import Size, round_up
from tiler.machine import ForkSafeLock
from tiler.models.backend import Calling
from tiler.models.executor import Executor, Job, Model
from tiler.models.graph_model import require_bands
from tiler.models.one_window import run_one_window
from tiler.models.onnx_file import OnnxFile
from tiler.models.onnx_loading import OnnxLoader
from tiler.models.probing import agree
from tiler.models.pytorch.backend import TorchBackend, summary
from tiler.models.pytorch.exporting import Export, Exporter
from tiler.models.request import Request
from tiler.models.seams import noise
from tiler.models.specialise import MAX_PADDING
from tiler.models.window_model import WindowModel
from tiler.models.windows import Results

_EXAMPLE = (384, 768)  # unlike, and multiples of every usual stride
_SECOND_SIZE = (65, 97)  # or the next at which the export holds
_LARGEST_CHECK = 1 << 20  # pixels
_STAND_IN = 192
_ONE_EXPORT_AT_A_TIME = ForkSafeLock()  # chips of new sizes are prepared from any thread


class TorchModel(Model):
    """`executor`, `geometry` and `notes` describe the latest job, since a module may differ from size to size."""

    def __init__(self, exporter: Exporter, request: Request) -> None:
        self._exporter, self._request = exporter, request
        self._backend = TorchBackend(exporter.module, request)
        self._models: dict[Export, Model] = {}
        self._untrusted: set[Export] = set()
        self._used: dict[Size | None, Export | None] = {}  # by the size of the image; None for the latest chip
        self.executor, self.geometry = request.executor or ("native" if request.allows_native else "torch"), None
        if bands := exporter.likely_bands:
            try:
                export = exporter.export(bands, _EXAMPLE)
            except UnsupportedError as failure:  # it may yet export with a job's bands and size
                self.executor, self.notes = request.executor or "torch", (str(failure),)
            else:
                self._adopt(self._model_of(export))

    def prepare(self, job: Job) -> Executor:
        with _ONE_EXPORT_AT_A_TIME:
            used_for = None if job.is_chip else job.shape[:2]
            try:
                export, size = self._export_for(job)
            except UnsupportedError as failure:
                self._used[used_for] = None
                self._require_to_run(job)
                return self._adopt(self._unseen(failure)).prepare(job)
            self._used[used_for] = export
            return self._adopt(self._model_of(export)).prepare(replace(job, padded=size))

    def trace(self, size: Size) -> OnnxFile | None:
        export = self._used.get(size, self._used.get(None))
        return export.file if export and export not in self._untrusted else None

    def _adopt(self, model: Model) -> Model:
        self.executor, self.geometry, self.notes = model.executor, model.geometry, model.notes
        self.is_serial, self.graph = model.is_serial, model.graph
        return model

    def _export_for(self, job: Job) -> tuple[Export, Size]:
        """With the size that the image is padded to."""
        size, bands = job.shape[:2], job.shape[2]
        if known := self._exporter.known(bands, size):
            return known, size
        if self._takes(bands, size):
            return self._exporter.export(bands, size), size
        self._require_bands(job)
        usual = self._exporter.export(bands, _EXAMPLE)
        padded = _next_size_held(usual, size) or size
        # The export does not hold where a map shrinks to one pixel, though the module may take that size.
        geometry = self._model_of(usual).geometry
        rows, columns = geometry.alignment if geometry else (1, 1)
        aligned = round_up(size[0], rows), round_up(size[1], columns)
        padded = aligned if aligned not in (size, padded) and self._takes(bands, aligned) else padded
        return self._exporter.export(bands, padded), padded

    def _require_bands(self, job: Job) -> None:
        likely = self._exporter.likely_bands
        if (
            likely
            and likely != job.shape[2]
            and not self._takes(job.shape[2], _EXAMPLE)
            and self._takes(likely, _EXAMPLE)
        ):
            require_bands(likely, job)

    def _require_to_run(self, job: Job) -> None:
        """A halo is no use to a module that fails on any size, as it does on the wrong bands."""
        if job.halo is None and not job.is_one_window and self._failure(job.shape[2], _EXAMPLE):
            failure = self._failure(job.shape[2], job.shape[:2])
            if failure and not isinstance(failure, TilerError):
                raise GeometryError(str(self._backend.refusal(failure))) from failure

    def _takes(self, bands: int, size: Size) -> bool:
        return self._failure(bands, size) is None

    def _failure(self, bands: int, size: Size) -> Exception | None:
        """Tried on a small size with the same remainders."""
        rows, columns = (min(length, _STAND_IN + length % _STAND_IN) for length in size)
        try:
            self._called_on(noise((rows, columns, bands), self._backend.input_dtype), Calling())
        except Exception as error:
            return error
        return None

    def _called_on(self, pixels: np.ndarray, calling: Calling) -> Results:
        return next(self._backend.infer(calling, [pixels[None]]))

    def _unseen(self, failure: TilerError) -> Model:
        if self._request.executor not in (None, "torch"):
            raise UnsupportedError(f'{failure} Pass executor="torch", or omit it.') from failure
        return WindowModel(self._backend, self._request, notes=(str(failure),))

    def _model_of(self, export: Export) -> Model:
        if export not in self._models:
            try:
                self._models[export] = self._loaded(export)
            except ModelError as failure:
                self._untrusted.add(export)
                self._models[export] = self._unseen(failure)
        return self._models[export]

    def _loaded(self, export: Export) -> Model:
        request = replace(self._request, layout=self._exporter.layout, head=None)  # the export has only those heads
        loader = OnnxLoader(export.file, request, export.names, export.holds)
        is_float32 = self._backend.dtype_name == "float32" or request.executor == "native"
        model, notes = loader.native() if is_float32 else (None, (f"The module is {self._backend.dtype_name}.",))
        if request.executor == "onnxruntime":
            model = loader.on_onnxruntime(notes)
        if model is None:
            return WindowModel(self._backend, request, *loader.derived(notes))
        self._check(model, export)
        return model

    def _check(self, model: Model, export: Export) -> None:
        size = _next_size_held(export, _SECOND_SIZE) or export.example
        if size[0] * size[1] > _LARGEST_CHECK:
            return
        pixels = noise((*size, export.bands), self._backend.input_dtype)
        actual = run_one_window(model, pixels)
        try:
            expected = self._called_on(pixels, Calling(layouts=model.layouts))
        except Exception as error:
            raise ModelError(f"The module fails on {size[0]}x{size[1]} pixels: {summary(error)}") from error
        for name, result in actual.items():
            if name not in expected or not agree(result, expected[name][0]):
                raise ModelError(
                    f"The exported graph does not give the module's {name!r} on {size[0]}x{size[1]} pixels."
                )


def _next_size_held(export: Export, size: Size) -> Size | None:
    """Each axis is tried beside the example's other one."""
    tall, wide = export.example
    rows = next((n for n in range(size[0], size[0] + MAX_PADDING) if export.holds((n, wide))), 0)
    columns = next((n for n in range(size[1], size[1] + MAX_PADDING) if export.holds((tall, n))), 0)
    return (rows, columns) if rows and columns and export.holds((rows, columns)) else None
