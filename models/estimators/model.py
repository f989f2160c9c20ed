"""An estimator as a model, and its executor: a few rows at a time, and only the pixels that are kept."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import ModelError, OptionError
from tiler.geometry import AXES, Box, Size, Span, round_up
from tiler.models.estimators import calling
from tiler.models.estimators.predictor import Predictor
from tiler.models.executor import Head, Job, Model, Read, Style, Wanted, Worker, Write
from tiler.models.layouts import ONLY_HEAD
from tiler.models.measuring import measured
from tiler.models.patches.grid import PatchGrid
from tiler.models.request import Request
from tiler.models.thread_pools import ThreadPools

_STRIPE = 256, 1024
_CALL_PIXELS, _CALL_VALUES = 16384, 1 << 20  # at most, in one call: enough that scikit-learn's checks cost little
_FLOAT64_COPIES = 2  # that we make of a call's pixels and results
_MEASURED_PIXELS = 256


class EstimatorModel(Model):
    executor = "function"

    def __init__(self, estimator: Any, request: Request) -> None:
        self._estimator, self._name = estimator, type(estimator).__name__
        calling.require_fitted(estimator)
        if not (hasattr(estimator, "predict") or hasattr(estimator, "transform")):
            raise ModelError(
                f"The {self._name} has no predict or transform, so it cannot take new pixels. Use an estimator that "
                "has, or fit a classifier on its labels."
            )
        for name in ("executor", "device", "batch", "layout", "head"):
            if getattr(request, name) != getattr(Request, name):
                raise OptionError(
                    f"An estimator is called on pixels x bands as it is, so it takes no {name}=. Omit it."
                )
        self._grid = PatchGrid(request.patch or (1, 1), request.step or (1, 1))
        self.geometry = self._grid.geometry
        request.check_against(self.geometry)
        way = f"with {self._grid}, flattened by row, column and band" if request.patch else "pixel by pixel"
        self.notes = (f"The {self._name} runs {way}.",)

    def prepare(self, job: Job) -> "PixelExecutor":
        if job.is_chip:
            raise OptionError(f"The {self._name} runs pixel by pixel, so it has no windows. Omit blend=.")
        calling.require_bands(self._estimator, job.shape[2], pixels := math.prod(self._grid.patch))
        predictor = Predictor(self._estimator, pixels * job.shape[2], job.dtype)
        if predictor.returns != "values" and self.returns not in (None, "labels", predictor.returns):
            raise OptionError(f"The {self._name} returns {predictor.returns}, not {self.returns}. Omit returns=.")
        return PixelExecutor(predictor, job, self._grid, [self._kind(predictor, output) for output in job.outputs])

    def _kind(self, predictor: Predictor, output: str) -> str:
        """What the estimator is asked for. Values go on through the same post-processing as any model's."""
        if predictor.returns == "values":
            return "values"
        if output == "logits":
            return self.returns or predictor.returns
        if output != "labels" and "labels" in (predictor.returns, self.returns):
            raise OptionError(
                f'output="{output}" needs predict_proba, but the {self._name} gives only labels. Pass output="labels", '
                "or fit a classifier within CalibratedClassifierCV."
            )
        return output


@dataclass
class PixelExecutor:
    """Its own only pass, session and worker. It has a head for each output of the job."""

    predictor: Predictor
    job: Job
    grid: PatchGrid
    kinds: Sequence[str]
    pools: ThreadPools = field(default_factory=ThreadPools)

    style, preferred_core = Style(), _STRIPE
    batch, scratch_bytes, smallest_share = 1, 0, 2048

    def __post_init__(self) -> None:
        job = self.job
        self.passes, self.input_dtype, self.weight_bytes = [self], job.dtype, self.predictor.weight_bytes
        self.size, self.alignment, step = job.shape[:2], self.grid.step, self.grid.step
        self._cells = self.grid.cells(0, self.size[0]), self.grid.cells(1, self.size[1])
        self.extent = self._cells[0] * step[0], self._cells[1] * step[1]
        self.heads = [self._head(output, kind) for output, kind in zip(job.outputs, self.kinds, strict=True)]
        self._values = math.prod(self.grid.patch) * job.shape[2] + math.prod(self.predictor.channels)  # of one pixel
        self._call_pixels = max(min(_CALL_PIXELS, _CALL_VALUES // self._values), 1)
        rows = max(self._call_pixels // min(job.shape[1], _STRIPE[1]), self.grid.patch[0])
        self._rows = round_up(job.core[0] if job.core else rows, step[0])
        self._call_bytes = self._values * 8 * _FLOAT64_COPIES + self._measured_bytes()

    def _measured_bytes(self) -> int:
        """For each pixel of a call. A kernel method or a network holds far more than its input."""
        shape = min(_MEASURED_PIXELS, self._call_pixels), math.prod(self.grid.patch) * self.job.shape[2]
        # An encoder may refuse made-up pixels.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"), self.pools.for_call():
            return measured(partial(self.predictor, np.ones(shape, self.input_dtype), self.kinds))[1] // shape[0]
        return 0

    def _head(self, output: str, kind: str) -> Head:
        predictor, is_labels = self.predictor, kind == "labels"
        return Head(
            ONLY_HEAD if len(self.kinds) == 1 else output,
            self._cells + (() if kind in ("labels", "confidence") else predictor.channels),
            predictor.label_dtype if is_labels else predictor.dtype,
            self.grid.geometry,
            "labels" if is_labels else predictor.returns,
            is_reduced=is_labels,
            serves=output,
            classes=None if predictor.classes is None else tuple(predictor.classes.tolist()),
        )

    def reads(self, axis: int, core: Span) -> list[Span]:
        return [self.grid.window(axis, cells, self.size[axis]) for cells in self._parts(axis, core)]

    def _parts(self, axis: int, core: Span) -> list[Span]:
        """The outputs that are computed together."""
        parts = [core] if axis or self.job.core else core.cut(self._rows, core.start)
        return list(map(self.grid.geometry[axis].outputs, parts))

    def work(self, axis: int, core: Span) -> np.ndarray:
        return np.array([core.size], float)

    def worker_bytes(self, core: Box) -> int:
        pixels = (self.write_rows(core.shape) + self.grid.patch[0] - 1) * (core.columns.size + self.grid.patch[1] - 1)
        results = sum(math.prod(head.shape[2:]) * head.dtype.itemsize for head in self.heads)
        held = 2 * self.job.shape[2] * self.input_dtype.itemsize + 2 * results + 8
        return pixels * held + max(min(pixels, self._call_pixels), _MEASURED_PIXELS) * self._call_bytes

    def write_rows(self, core: Size) -> int:
        return min(self._rows, core[0])

    def trial_bytes(self, core: Size | None) -> int:
        return _MEASURED_PIXELS * self._call_bytes

    def check_seams(self, core: Size, read: Read) -> None:
        with self.pools.for_call():
            self.predictor.require_independent_pixels()

    @contextmanager
    def session(self, scratch: Path | None) -> Iterator["PixelExecutor"]:
        with self.pools.for_run():
            yield self

    def worker(self, index: int) -> Worker:
        return self._compute

    def finish(self, index: int) -> None:
        """Pixels share nothing."""

    def _compute(self, cores: Sequence[Box], read: Read, write: Write, wanted: Wanted | None = None) -> float:
        with self.pools.for_call():
            for box in (Box(*spans) for core in cores for spans in itertools.product(*map(self._parts, AXES, core))):
                window = Box(*map(self.grid.window, AXES, box, self.size))
                read(window, pixels := np.empty((*window.shape, self.job.shape[2]), self.input_dtype))
                kept = wanted(self.heads[0].name, box).ravel() if wanted else np.ones(box.area, bool)
                try:
                    results = self._results(self.grid.cut(box, window, pixels).transpose(0, 1, 3, 4, 2), kept)
                except Exception as error:
                    error.add_note(f"tiler was running the model on the window {window}.")
                    raise
                for head, result in zip(self.heads, results, strict=True):
                    write(head.name, box, result.reshape(box.shape + head.shape[2:]))
        return sum(core.area for core in cores)

    def _results(self, patches: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        """Nodata for a pixel that is not kept, that the estimator would refuse, or that is NaN throughout."""
        results = [
            np.full((len(kept), *head.shape[2:]), np.iinfo(head.dtype).max if head.is_reduced else np.nan, head.dtype)
            for head in self.heads
        ]
        places = np.flatnonzero(kept)
        is_every_pixel = len(places) == len(kept) and self.grid == ((1, 1), (1, 1))  # which needs no copy
        for span in Span(0, len(places)).cut(self._call_pixels) if len(places) else ():
            some: Any = span.slice if is_every_pixel else places[span.slice]
            chosen = (
                patches.reshape(len(kept), -1)[some] if is_every_pixel else patches[np.divmod(some, patches.shape[1])]
            )
            features = chosen.reshape(span.size, -1)
            if (refused := calling.unusable(features, self.predictor.allows_nan)) is not None:
                usable = ~refused & ~np.isnan(features).all(axis=1)
                some, features = places[span.slice][usable], features[usable]
            if len(features):
                for result, values in zip(results, self.predictor(features, self.kinds), strict=True):
                    result[some] = values
        return results
