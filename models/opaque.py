"""Models that we cannot see into. Their halo is declared, and their stride and outputs are read off probes."""

import contextlib
import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from tiler.errors import GeometryError, ModelError
from tiler.geometry import AXES, AxisGeometry, Geometry, Size, describe_pair, round_up
from tiler.models.executor import Head, Job, cropped
from tiler.models.probing import Prober
from tiler.models.request import Request
from tiler.models.seams import require_no_seams
from tiler.models.windows import Results, WindowExecutor

Stride = tuple[Fraction, Fraction]
_PROBE_STEP = 96  # a multiple of the usual strides


def declared_geometry(declared: Request) -> Geometry | None:
    if declared.halo is None:
        return None
    strides = declared.stride or (Fraction(1), Fraction(1))
    return Geometry(*(AxisGeometry(declared.halo[a], strides[a], _alignment(declared, a, [strides])) for a in AXES))


def executor(prober: Prober, declared: Request, job: Job, may_attend: bool) -> WindowExecutor:
    """The job has a halo, or is one window. Attention costs the square of the area, so it gets no needless probe."""
    size = job.shape[:2]
    if job.is_chip:
        return _for_chips(prober, declared, job, may_attend)
    if job.is_one_window and may_attend and math.prod(size) <= (2 * _PROBE_STEP) ** 2:
        with contextlib.suppress(Exception):  # it may take this size only with padding
            return _for_one_size(prober, declared, size)
    try:
        return _for_any_size(prober, declared, job)
    except GeometryError:
        raise
    except Exception:
        if job.is_one_window:
            with contextlib.suppress(Exception):  # the image's own size may be the only one that it takes
                return _for_one_size(prober, declared, size)
        raise


def _for_chips(prober: Prober, declared: Request, job: Job, may_attend: bool) -> WindowExecutor:
    """One size does not tell a stride from a trimmed border, so other sizes are tried where the two could differ."""
    chip = _for_one_size(prober, declared, job.shape[:2])
    if declared.stride or all(head.shape[:2] == chip.size for head in chip.heads):
        return chip
    unlikely = [head for head in chip.heads if any(1 not in s.as_integer_ratio() for s in head.geometry.stride)]
    if unlikely or not may_attend:
        with contextlib.suppress(Exception):
            general = _for_any_size(prober, declared, job)
            if (general.size, general.uncropped) == (chip.size, chip.uncropped):
                return general
    for head in unlikely:
        raise ModelError(
            f"The model gives {head.shape[0]}x{head.shape[1]} outputs for {chip.size[0]}x{chip.size[1]} pixels, "
            "and no other size shows where they lie. Pass stride=, in input pixels per output pixel: 1 if it "
            "only trims the border."
        )
    return chip


def _for_one_size(prober: Prober, declared: Request, size: Size) -> WindowExecutor:
    heads = []
    for name, result in prober.results(size).items():
        if not result.size:
            raise _no_output(size)
        stride = declared.stride or (Fraction(size[0], result.shape[1]), Fraction(size[1], result.shape[2]))
        trims = [size[a] - result.shape[1 + a] * stride[a] for a in AXES]
        grids = (_axis_geometry(0, stride[a], _alignment(declared, a, [stride]), trims[a]) for a in AXES)
        heads.append(head_like(name, result, result.shape[1:3], Geometry(*grids)))
    uncropped = [(head.shape[0], head.shape[1]) for head in heads]
    return WindowExecutor(prober.infer, size, prober.bands, prober.dtype, heads, uncropped)


def _for_any_size(prober: Prober, declared: Request, job: Job) -> WindowExecutor:
    halo = _halo(declared, job)
    step = [math.lcm(_PROBE_STEP, _alignment(declared, axis, [declared.stride])) for axis in AXES]
    base = round_up(2 * halo[0] + 1, step[0]), round_up(2 * halo[1] + 1, step[1])
    samples = prober.results(base)
    strides = _strides(prober, declared, base, (base[0] + step[0], base[1] + step[1]))
    alignment = _alignment(declared, 0, strides.values()), _alignment(declared, 1, strides.values())
    size, probed, results = _size_taken(prober, job.shape[:2], base, alignment)
    heads, uncropped = [], []
    for name, result in results.items():
        stride = strides[name]
        trims = [base[axis] - samples[name].shape[1 + axis] * stride[axis] for axis in AXES]
        if not job.is_one_window:
            _check_trim(halo, trims, stride)
        geometry = Geometry(*(_axis_geometry(halo[a], stride[a], alignment[a], trims[a]) for a in AXES))
        whole = [result.shape[1 + a] + (size[a] - probed[a]) // stride[a] for a in AXES]
        shape = tuple(cropped(whole[a], stride[a], job.shape[a], size[a]) for a in AXES)
        if min(shape) < 1:
            raise _no_output(job.shape[:2])
        heads.append(head_like(name, result, shape, geometry))
        uncropped.append((whole[0], whole[1]))
    return WindowExecutor(prober.infer, size, prober.bands, prober.dtype, heads, uncropped, require_no_seams)


def head_like(name: str, sample: np.ndarray, size: tuple[int, ...], geometry: Geometry) -> Head:
    are_labels = sample.dtype.kind in "iub" and math.prod(sample.shape[3:]) == 1
    return Head(name, (*size, *sample.shape[3:]), sample.dtype, geometry, "labels" if are_labels else "logits")


def _no_output(size: Size) -> GeometryError:
    return GeometryError(f"The model gives no output for {size[0]}x{size[1]} pixels. Pass a larger image.")


def _halo(declared: Request, job: Job) -> Size:
    if job.halo and declared.halo and any(job.halo[axis] < declared.halo[axis] for axis in AXES):
        raise GeometryError(
            f"halo={describe_pair(job.halo)} is too small: the model was loaded with "
            f"halo={describe_pair(declared.halo)}. Pass that, or omit it."
        )
    return job.halo or (0, 0)


def _alignment(declared: Request, axis: int, strides: Iterable[Stride | None]) -> int:
    least = declared.alignment[axis] if declared.alignment else 1
    return math.lcm(least, *(stride[axis].numerator for stride in strides if stride))


def _strides(prober: Prober, declared: Request, small: Size, large: Size) -> dict[str, Stride]:
    strides = {}
    for name, result in prober.results(small).items():
        growth = [prober.results(large)[name].shape[1 + axis] - result.shape[1 + axis] for axis in AXES]
        if min(growth) < 1:
            raise ModelError(
                f"The model's output does not grow with its input: {small} gave {result.shape[1:]}, and {large} "
                f"gave {prober.results(large)[name].shape[1:]}. Return a map, with layout= naming its axes."
            )
        rows, columns = (_simplest_stride(large[axis] - small[axis], growth[axis]) for axis in AXES)
        if declared.stride not in (None, (rows, columns)):
            raise GeometryError(
                f"stride={describe_pair(declared.stride or (0, 0))} is declared, but the outputs have "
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


def _check_trim(halo: Size, trims: list[Fraction], strides: Stride) -> None:
    for axis, trim in enumerate(map(abs, trims)):
        if trim >= strides[axis] and trim > 2 * halo[axis]:
            raise GeometryError(
                f"halo={describe_pair(halo)} is too small: the output and input sizes differ by {trim} px. "
                f"Pass halo={math.ceil(trim / 2)} or more, or stride= if the model's is not {describe_pair(strides)}."
            )


def _size_taken(prober: Prober, size: Size, base: Size, alignment: Size) -> tuple[Size, Size, Results]:
    """The image's size or, if the model fails on windows like it, the next aligned one; with a probe of that."""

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
