"""Models that we cannot see into. Their halo is declared, and their stride and outputs are read off probes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tiler.errors import GeometryError, ModelError
from tiler.geometry import AXES, AxisGeometry, Box, Geometry, Size, describe_pair, round_up
from tiler.models.executor import Head, Job, Model
from tiler.models.layouts import from_layout, named_results, to_layout
from tiler.models.seams import noise, require_no_seams
from tiler.models.windows import Infer, Results, WindowExecutor

_PROBE_STEP = 96  # a multiple of the usual strides


@dataclass(frozen=True)
class Declared:
    """What the caller says about a model."""

    halo: Size | None = None
    stride: tuple[Fraction, Fraction] | None = None
    alignment: Size | None = None


class OpaqueModel(Model):
    def __init__(
        self, executor: str, infer: Infer, declared: Declared, input_dtype: Any = None, batch: int = 1
    ) -> None:
        """Without an `input_dtype`, the model gets the data's own."""
        self.executor, self.halo = executor, declared.halo
        self._infer, self._declared, self._input_dtype, self._batch = infer, declared, input_dtype, batch
        self.geometry = None
        if declared.halo:
            strides = declared.stride or (Fraction(1), Fraction(1))
            self.geometry = Geometry(
                *(AxisGeometry(declared.halo[a], strides[a], self._alignment(a, [strides])) for a in AXES)
            )

    def prepare(self, job: Job) -> WindowExecutor:
        halo = self._halo(job)
        dtype = np.dtype(self._input_dtype or job.dtype)
        prober = _Prober(self._infer, job.shape[2], dtype)
        step = [math.lcm(_PROBE_STEP, self._alignment(axis, [self._declared.stride])) for axis in AXES]
        base = round_up(2 * halo[0] + 1, step[0]), round_up(2 * halo[1] + 1, step[1])
        samples = prober.results(base)
        strides = self._strides(prober, base, (base[0] + step[0], base[1] + step[1]))
        alignment = self._alignment(0, strides.values()), self._alignment(1, strides.values())
        size, probed, results = _size_taken(prober, job.shape[:2], base, alignment)
        heads, uncropped = [], []
        for name, result in results.items():
            stride = strides[name]
            trims = [base[axis] - samples[name].shape[1 + axis] * stride[axis] for axis in AXES]
            if not job.is_one_window:
                _check_trim(halo, trims, stride)
            geometry = Geometry(*(_axis_geometry(halo[a], stride[a], alignment[a], trims[a]) for a in AXES))
            whole = [result.shape[1 + a] + (size[a] - probed[a]) // stride[a] for a in AXES]
            shape = [whole[a] - math.floor((size[a] - job.shape[a]) / stride[a]) for a in AXES]
            if min(shape) < 1:
                raise GeometryError(
                    f"The model gives no output for {job.shape[0]}x{job.shape[1]} pixels. Pass a larger image."
                )
            are_labels = result.dtype.kind in "iub" and math.prod(result.shape[3:]) == 1
            heads.append(
                Head(name, (*shape, *result.shape[3:]), result.dtype, geometry, "labels" if are_labels else "logits")
            )
            uncropped.append((whole[0], whole[1]))
        return WindowExecutor(self._infer, size, job.shape[2], dtype, heads, uncropped, require_no_seams, self._batch)

    def _halo(self, job: Job) -> Size:
        if job.halo is None and job.is_one_window:
            return 0, 0
        if job.halo is None:
            reason = f" {self.notes[0]}" if self.notes else ""
            raise GeometryError(
                f"The model's halo cannot be derived.{reason} Pass halo=, the number of pixels that it looks past "
                "each output pixel: 0 if it works pixel by pixel, 1 for a 3x3 filter."
            )
        if self.halo and any(job.halo[axis] < self.halo[axis] for axis in AXES):
            raise GeometryError(
                f"halo={describe_pair(job.halo)} is too small: the model was loaded with "
                f"halo={describe_pair(self.halo)}. Pass that, or omit it."
            )
        return job.halo

    def _alignment(self, axis: int, strides: Iterable[tuple[Fraction, Fraction] | None]) -> int:
        declared = self._declared.alignment[axis] if self._declared.alignment else 1
        return math.lcm(declared, *(stride[axis].numerator for stride in strides if stride))

    def _strides(self, prober: _Prober, small: Size, large: Size) -> dict[str, tuple[Fraction, Fraction]]:
        strides = {}
        for name, result in prober.results(small).items():
            growth = [prober.results(large)[name].shape[1 + axis] - result.shape[1 + axis] for axis in AXES]
            if min(growth) < 1:
                raise ModelError(
                    f"The model's output does not grow with its input: {small} gave {result.shape[1:]}, and {large} "
                    f"gave {prober.results(large)[name].shape[1:]}. Return a map, with layout= naming its axes."
                )
            rows, columns = (_simplest_stride(large[axis] - small[axis], growth[axis]) for axis in AXES)
            if self._declared.stride not in (None, (rows, columns)):
                raise GeometryError(
                    f"stride={describe_pair(self._declared.stride or (0, 0))} is declared, but the outputs have "
                    f"stride {describe_pair((rows, columns))}, in input pixels per output pixel. Pass that, or omit it."
                )
            strides[name] = rows, columns
        return strides


def _simplest_stride(inputs: int, outputs: int) -> Fraction:
    """A whole stride that does not divide the probes' difference shows only to the nearest output."""
    exact = Fraction(inputs, outputs)
    return exact if exact < 4 else Fraction(round(exact))


def _axis_geometry(halo: int, stride: Fraction, alignment: int, trim: Fraction) -> AxisGeometry:
    """`trim` is how many input pixels the model's output falls short by, as without padding."""
    trim = Fraction(0) if abs(trim) < stride else trim  # less than one output is rounding
    return AxisGeometry(halo, stride, alignment, trim / 2, math.ceil(trim / 2))


def _check_trim(halo: Size, trims: list[Fraction], strides: tuple[Fraction, Fraction]) -> None:
    for axis, trim in enumerate(map(abs, trims)):
        if trim >= strides[axis] and trim > 2 * halo[axis]:
            raise GeometryError(
                f"halo={describe_pair(halo)} is too small: the output and input sizes differ by {trim} px. "
                f"Pass halo={math.ceil(trim / 2)} or more."
            )


def _size_taken(prober: _Prober, size: Size, base: Size, alignment: Size) -> tuple[Size, Size, Results]:
    """The image's size or, if the model fails on windows like it, the next aligned one; with such a window's results."""

    def probe(taken: Size) -> tuple[Size, Size, Results]:
        rows, columns = (min(taken[a], base[a] + (taken[a] - base[a]) % alignment[a]) for a in AXES)
        return taken, (rows, columns), prober.results((rows, columns))

    aligned = round_up(size[0], alignment[0]), round_up(size[1], alignment[1])
    try:
        return probe(size)
    except Exception:
        if aligned == size:
            raise
    return probe(aligned)


class _Prober:
    def __init__(self, infer: Infer, bands: int, dtype: np.dtype[Any]) -> None:
        self._infer, self._bands, self._dtype = infer, bands, dtype
        self._results: dict[Size, Results] = {}

    def results(self, size: Size) -> Results:
        if size not in self._results:
            try:
                results = next(self._infer([noise((1, *size, self._bands), self._dtype)]))
            except Exception as error:
                error.add_note(
                    f"tiler was probing the model with {self._bands} random {self._dtype} bands in the window "
                    f"{Box.of(size)}. If it needs sizes that are multiples of a number, pass that as alignment=."
                )
                raise
            self._results[size] = results
        return self._results[size]


def function_infer(function: Callable[[np.ndarray], Any], layout: str) -> Infer:
    def infer(batches: Iterable[np.ndarray]) -> Iterator[Results]:
        for windows in batches:
            result = function(to_layout(windows, layout))
            arrays = {name: np.asarray(value) for name, value in named_results(result).items()}
            if not arrays or any(array.dtype.kind not in "fiub" for array in arrays.values()):
                raise ModelError(f"The function returned {type(result).__name__}, not real numbers. Return an array.")
            yield {name: from_layout(array, layout) for name, array in arrays.items()}

    return infer
