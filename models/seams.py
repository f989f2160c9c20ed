"""The seam check, for models whose geometry is declared and not derived.

For each axis, a narrow strip of the image stands in for the whole. It is cut as the plan cuts the image, with a seam
through a place that has texture, and the stitched result must equal the result for the strip in one window.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tiler.errors import SeamError
from tiler.geometry import AXES, AXIS_NAMES, Box, Size, Span, describe_pair, round_up
from tiler.models.executor import Read
from tiler.models.windows import WindowExecutor

TOLERANCE = 1e-5  # of the largest output magnitude
_CANDIDATES_PER_AXIS = 6
_PATCH = 16
_PLACES = 3
_STRIP_WIDTH = 64


class Disagreement(NamedTuple):
    error: float
    allowed: float
    magnitude: float
    where: str


def require_no_seams(executor: WindowExecutor, core: Size, read: Read) -> float | None:
    found = disagreements(executor, core, read)
    for error, allowed, magnitude, where in found:
        if error > allowed:
            raise SeamError(
                f"With core={describe_pair(core)} and halo={describe_pair(executor.halo)}, windows differ from one "
                f"larger window by up to {error:.3g} in outputs of up to {magnitude:.3g}, {where}. Pass a larger halo; "
                "or alignment=, if the model pools or strides inside. No halo helps a model that uses statistics of "
                "its whole input: take those out of it, or accept seams with blend=."
            )
    return max((one.error for one in found), default=None)


def measure_seams(executor: WindowExecutor, core: Size, read: Read) -> float | None:
    return max((one.error for one in disagreements(executor, core, read)), default=None)


def disagreements(executor: WindowExecutor, core: Size, read: Read) -> list[Disagreement]:
    axes = [axis for axis in AXES if core[axis] < executor.extent[axis]]
    places = _textured_places(executor, read) if axes else []
    found = []
    for axis, (index, place) in itertools.product(axes, enumerate(places)):
        # Two seams in a row show that both the core and the halo keep windows on the model's grid.
        strip = executor.resized(_strip_size(executor, core, axis, seams=1 if index else 2))
        seam = (core[0], strip.size[1] // 2) if axis == 0 else (strip.size[0] // 2, core[1])
        pixels = _pixels_around(executor, read, place, strip.size, seam) if place else _noise(executor, strip.size)
        pieces = [
            Box.of(strip.extent)._replace(**{AXIS_NAMES[axis]: span})
            for span in Span(0, strip.extent[axis]).cut(core[axis])
        ]
        whole, stitched = _run(strip, [Box.of(strip.extent)], pixels), _run(strip, pieces, pixels)
        where = f"across {AXIS_NAMES[axis]} " + (f"near pixel {place}" if place else "on random pixels")
        found += [Disagreement(*_compare(whole[name], stitched[name]), where) for name in whole]
    return found


def _textured_places(executor: WindowExecutor, read: Read) -> list[Size | None]:
    """The most varied of a grid of patches. None, which stands for noise, fills in for constant ones."""
    shape = [min(_PATCH, size) for size in executor.size]
    corners = (
        np.unique(np.linspace(0, executor.size[a] - shape[a], _CANDIDATES_PER_AXIS, dtype=int)).tolist() for a in AXES
    )
    patch, textures = np.empty((*shape, executor.bands), executor.input_dtype), {}
    for row, column in itertools.product(*corners):
        read(Box.of(patch.shape).shifted(row, column), patch)
        with np.errstate(all="ignore"):
            steps = [np.abs(np.diff(patch.astype(np.float64), axis=axis)).mean() for axis in AXES if shape[axis] > 1]
        # A patch with NaN or infinity in it hides errors, and stripes hide those along one axis.
        if steps and 0 < np.min(steps) <= np.max(steps) < math.inf:
            textures[row + shape[0] // 2, column + shape[1] // 2] = min(steps)
    places: list[Size | None] = [*sorted(textures, key=textures.__getitem__, reverse=True)[:_PLACES]]
    return places if len(places) == _PLACES else [*places, None]


def _strip_size(executor: WindowExecutor, core: Size, axis: int, seams: int) -> Size:
    """Made of whole cores or of divisors of one, in case the model has a grid that was not declared."""
    size = []
    for a in AXES:
        least = _STRIP_WIDTH + 2 * executor.halo[a] * (2 if a == axis else 1)
        unit = math.lcm(math.gcd(core[a], 192), executor.alignment[a])
        length = round_up(least, unit) + (seams * core[a] if a == axis else 0)
        size.append(min(length + executor.size[a] % unit, executor.size[a]))
    return size[0], size[1]


def _pixels_around(executor: WindowExecutor, read: Read, place: Size, size: Size, seam: Size) -> np.ndarray:
    """An image of `size` with `place` at `seam`, mirrored where that passes the real image's edge."""
    wanted = Box.of(size).shifted(place[0] - seam[0], place[1] - seam[1])
    real = wanted.intersect(Box.of(executor.size))
    pixels = np.empty((*real.shape, executor.bands), executor.input_dtype)
    read(real, pixels)
    margins = [(real[axis].start - wanted[axis].start, wanted[axis].stop - real[axis].stop) for axis in AXES]
    return np.pad(pixels, [*margins, (0, 0)], mode="symmetric")


def _noise(executor: WindowExecutor, size: Size) -> np.ndarray:
    return noise((*size, executor.bands), executor.input_dtype)


def noise(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """From 0 to 1, or to 100 for integers."""
    values = np.random.default_rng(0).random(shape, np.float32)
    return (values if dtype.kind == "f" else values > 0.5 if dtype.kind == "b" else values * 100).astype(dtype)


def _run(strip: WindowExecutor, cores: list[Box], pixels: np.ndarray) -> dict[str, np.ndarray]:
    outputs = {head.name: np.empty(head.shape, head.dtype) for head in strip.heads}

    def read(box: Box, out: np.ndarray) -> None:
        out[...] = pixels[box.slices]

    def write(name: str, box: Box, result: np.ndarray) -> None:
        outputs[name][box.slices] = result

    strip.worker(0)(cores, read, write)
    return outputs


def _compare(whole: np.ndarray, stitched: np.ndarray) -> tuple[float, float, float]:
    """The largest error, the largest that rounding explains, and the largest magnitude."""
    magnitude = float(np.abs(whole[np.isfinite(whole)].astype(np.float64)).max(initial=0))
    differs = (whole != stitched) & ~(np.isnan(whole) & np.isnan(stitched))
    errors = np.abs(whole[differs].astype(np.float64) - stitched[differs])
    tolerance = max(TOLERANCE, 2 * float(np.finfo(whole.dtype).eps)) if whole.dtype.kind == "f" else 0
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max(initial=0)), tolerance * magnitude, magnitude
