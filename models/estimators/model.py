"""An estimator as a model, and its executor: a few rows at a time, and only the pixels that are kept."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import ModelError, OptionError
from tiler.geometry import AxisGeometry, Box, Geometry, Size, Span
from tiler.models.estimators import calling
from tiler.models.estimators.predictor import Predictor
from tiler.models.executor import Head, Job, Model, Read, Style, Wanted, Worker, Write
from tiler.models.layouts import ONLY_HEAD
from tiler.models.request import Request
from tiler.models.thread_pools import ThreadPools

_GEOMETRY = Geometry(AxisGeometry(), AxisGeometry())
_STRIPE = 256, 1024
_CALL_PIXELS, _CALL_VALUES = 16384, 1 << 20  # at most, in one call: enough that scikit-learn's checks cost little
_FLOAT64_COPIES = 3  # of a call's pixels and results: ours, and a guess at the estimator's


class EstimatorModel(Model):
    executor = "function"
    geometry = _GEOMETRY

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
        if {request.patch, request.step} - {None, (1, 1)}:
            raise OptionError(
                f"The {self._name} takes the bands of one pixel. Omit patch= and step=, or pass a function that "
                "flattens each patch for it."
            )
        request.check_against(_GEOMETRY)
        self.notes = (f"The {self._name} runs pixel by pixel.",)

    def prepare(self, job: Job) -> "PixelExecutor":
        if job.is_chip:
            raise OptionError(f"The {self._name} runs pixel by pixel, so it has no windows. Omit blend=.")
        calling.require_bands(self._estimator, job.shape[2])
        predictor = Predictor(self._estimator, job.shape[2], job.dtype)
        if predictor.returns != "values" and self.returns not in (None, "labels", predictor.returns):
            raise OptionError(f"The {self._name} returns {predictor.returns}, not {self.returns}. Omit returns=.")
        return PixelExecutor(predictor, job, [self._kind(predictor, output) for output in job.outputs])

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
    kinds: Sequence[str]
    pools: ThreadPools = field(default_factory=ThreadPools)

    style, alignment, preferred_core = Style(), (1, 1), _STRIPE
    batch, scratch_bytes, smallest_share = 1, 0, 2048

    def __post_init__(self) -> None:
        job = self.job
        self.passes, self.input_dtype, self.weight_bytes = [self], job.dtype, self.predictor.weight_bytes
        self.size = self.extent = job.shape[:2]
        self.heads = [self._head(output, kind) for output, kind in zip(job.outputs, self.kinds, strict=True)]
        self._values = job.shape[2] + math.prod(self.predictor.channels)  # of one pixel
        self._call_pixels = max(min(_CALL_PIXELS, _CALL_VALUES // self._values), 1)
        self._rows = job.core[0] if job.core else max(self._call_pixels // min(job.shape[1], _STRIPE[1]), 1)

    def _head(self, output: str, kind: str) -> Head:
        predictor, is_labels = self.predictor, kind == "labels"
        return Head(
            ONLY_HEAD if len(self.kinds) == 1 else output,
            self.size + (() if kind in ("labels", "confidence") else predictor.channels),
            predictor.label_dtype if is_labels else predictor.dtype,
            _GEOMETRY,
            "labels" if is_labels else predictor.returns,
            is_reduced=is_labels,
            serves=output,
            classes=None if predictor.classes is None else tuple(predictor.classes.tolist()),
        )

    def reads(self, axis: int, core: Span) -> list[Span]:
        return [core] if axis or self.job.core else core.cut(self._rows, core.start)

    def work(self, axis: int, core: Span) -> np.ndarray:
        return np.array([core.size], float)

    def worker_bytes(self, core: Box) -> int:
        pixels = self.write_rows(core.shape) * core.columns.size
        results = sum(math.prod(head.shape[2:]) * head.dtype.itemsize for head in self.heads)
        held = self.job.shape[2] * self.input_dtype.itemsize + 2 * results + 8
        return pixels * held + min(pixels, self._call_pixels) * self._values * 8 * _FLOAT64_COPIES

    def write_rows(self, core: Size) -> int:
        return min(self._rows, core[0])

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
            for box in (Box(rows, core.columns) for core in cores for rows in self.reads(0, core.rows)):
                pixels = np.empty((*box.shape, self.job.shape[2]), self.input_dtype)
                read(box, pixels)
                kept = wanted(self.heads[0].name, box).ravel() if wanted else np.ones(box.area, bool)
                try:
                    results = self._results(pixels.reshape(box.area, -1), kept)
                except Exception as error:
                    error.add_note(f"tiler was running the model on the window {box}.")
                    raise
                for head, result in zip(self.heads, results, strict=True):
                    write(head.name, box, result.reshape(box.shape + head.shape[2:]))
        return sum(core.area for core in cores)

    def _results(self, pixels: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        """Nodata for a pixel that is not kept, that the estimator would refuse, or that is NaN throughout."""
        if (refused := calling.unusable(pixels, self.predictor.allows_nan)) is not None:
            kept = kept & ~refused & ~np.isnan(pixels).all(axis=1)
        results = [
            np.full((len(pixels), *head.shape[2:]), np.iinfo(head.dtype).max if head.is_reduced else np.nan, head.dtype)
            for head in self.heads
        ]
        places = np.flatnonzero(kept)
        for span in Span(0, len(places)).cut(self._call_pixels) if len(places) else ():
            some = span.slice if len(places) == len(pixels) else places[span.slice]
            for result, values in zip(results, self.predictor(pixels[some], self.kinds), strict=True):
                result[some] = values
        return results
