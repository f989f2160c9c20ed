"""The seam check, for models whose geometry is declared and not derived, and the measure of accepted seams.

In the check, for each axis, a narrow strip of the image stands in for the whole. It is cut as the plan cuts the image,
with a seam through a place that has texture, and the stitched result must equal that for the strip in one window.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiler import limits
from tiler.errors import GeometryError, SeamError
from tiler.geometry import AXES, AXIS_NAMES, Box, Size, Span, describe_pair
from tiler.models.executor import Read, Worker
from tiler.models.windows import WindowExecutor

TOLERANCE = 1e-5  # of the largest output magnitude
_CANDIDATES_PER_AXIS = 6
_PATCH = 16
_PLACES = 3
_NOISE_PERIOD = 262_139  # a prime, so that rows and bands still differ
_MEASURED_SHARE = 1 / 10  # of the run's work
_SMALLEST_MEASURED_CORE = 32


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


def measure_seams(executor: WindowExecutor, core: Size, read: Read, grid: Size, may_shrink: bool) -> float | None:
    """The largest difference between a core that ends where seams cross and a core that is centred there.

    No window is larger than the run's, since the model may take no other size. With `may_shrink`, a short run is
    measured with smaller cores, behind the same halo.
    """
    seams = [range(core[axis], executor.extent[axis], core[axis]) for axis in AXES]
    if not any(seams):
        return 0.0
    affordable = _MEASURED_SHARE * math.prod(executor.extent) / 2  # for each place, two cores are run
    sides = list(core)
    for a in AXES if may_shrink else ():
        side = min(max(math.isqrt(int(affordable)) - 2 * executor.halo[a], _SMALLEST_MEASURED_CORE), core[a])
        sides[a] = max(side - side % grid[a], 2 * grid[a])
    candidates = [_spread(seams[axis]) or [executor.extent[axis] // 2] for axis in AXES]
    places = _by_texture(_patches(executor, read, candidates)) or [(candidates[0][0], candidates[1][0])]
    worker, errors = executor.worker(0), []
    for place in places[: min(max(int(affordable / math.prod(sides)), 1), _PLACES)]:
        ending, centred = [], []
        for a in AXES:
            start = max(place[a] - sides[a], 0) if seams[a] else max(place[a] - sides[a] // 2, 0) // grid[a] * grid[a]
            shift = sides[a] // 2 // grid[a] * grid[a] if seams[a] else 0
            ending.append(Span(start, min(place[a] if seams[a] else start + sides[a], executor.extent[a])))
            centred.append(Span(start + shift, min(start + shift + sides[a], executor.extent[a])))
        if ending != centred:
            errors += _differences(worker, Box(*ending), Box(*centred), read)
    return max(errors, default=None)


def _differences(worker: Worker, first: Box, second: Box, read: Read) -> list[float]:
    """For each head, the largest where the two cores overlap."""
    kept: dict[str, tuple[Box, np.ndarray]] = {}
    errors = []

    def keep(name: str, box: Box, pixels: np.ndarray) -> None:
        kept[name] = box, pixels.copy()

    def compare(name: str, box: Box, pixels: np.ndarray) -> None:
        other, others = kept[name]
        shared = box.intersect(other)
        if shared.area:
            errors.append(_compare(pixels[shared.relative_to(box).slices], others[shared.relative_to(other).slices])[0])

    worker([first], read, keep)
    worker([second], read, compare)
    return errors


def disagreements(executor: WindowExecutor, core: Size, read: Read) -> list[Disagreement]:
    axes = [axis for axis in AXES if core[axis] < executor.extent[axis]]
    if not axes:
        return []
    halves = [(min(_PATCH, size) // 2, size - min(_PATCH, size)) for size in executor.size]
    patches = _patches(executor, read, [_spread(range(half, half + room + 1)) for half, room in halves])
    places, found = _by_texture(patches)[:_PLACES], []

    def around(place: Size, axis: int, seams: int) -> np.ndarray:
        size = executor.strip_size(core, axis, seams)
        seam = (core[0], size[1] // 2) if axis == 0 else (size[0] // 2, core[1])
        return _pixels_around(executor, read, place, size, seam)

    for axis in axes:
        # Two seams in a row show that both the core and the halo keep windows on the model's grid.
        for index, place in enumerate(places):
            found += _across(executor, core, axis, around(place, axis, 1 if index else 2), f"near pixel {place}")
        if len(places) < _PLACES:
            found += _on_noise(executor, core, axis, executor.strip_size(core, axis, 1 if places else 2))
    for place, unlike in _contrasts(patches):
        pixels = around(place, axes[0], 1)
        pixels[: unlike.shape[0], : unlike.shape[1]] = unlike
        found += _across(executor, core, axes[0], pixels, f"near pixel {place}, beside a patch from elsewhere")
    return found


def _across(executor: WindowExecutor, core: Size, axis: int, pixels: np.ndarray, where: str) -> list[Disagreement]:
    strip = executor.resized((pixels.shape[0], pixels.shape[1]))
    pieces = [
        Box.of(strip.extent)._replace(**{AXIS_NAMES[axis]: span})
        for span in Span(0, strip.extent[axis]).cut(core[axis])
    ]
    whole, stitched = _run(strip, [Box.of(strip.extent)], pixels), _run(strip, pieces, pixels)
    where = f"across {AXIS_NAMES[axis]} {where}"
    return [Disagreement(*_compare(whole[name], stitched[name]), where) for name in whole]


def _on_noise(executor: WindowExecutor, core: Size, axis: int, size: Size) -> list[Disagreement]:
    shape, dtype = (*size, executor.bands), executor.input_dtype
    if dtype.kind in "iu":
        with contextlib.suppress(Exception):  # a look-up table takes only small integers
            return _across(executor, core, axis, noise(shape, dtype, 100), "on random pixels")
    return _across(executor, core, axis, noise(shape, dtype), "on random pixels")


def _contrasts(patches: Mapping[Size, np.ndarray]) -> Iterator[tuple[Size, np.ndarray]]:
    """The darkest place with the brightest patch, and the reverse.

    Places with texture may all hold the image's maximum and minimum, which hides a model that scales by them.
    """
    finite = {place: patch for place, patch in patches.items() if np.isfinite(patch).all()}
    for sign in (1, -1) if finite else ():
        peaks = {place: (sign * patch.astype(np.float64)).max() for place, patch in finite.items()}
        lowest, highest = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
        if lowest != highest:
            yield lowest, finite[highest]


def _spread(values: range) -> list[int]:
    indices = np.linspace(0, len(values) - 1, min(len(values), _CANDIDATES_PER_AXIS), dtype=int)
    return [values[index] for index in indices]


def _patches(executor: WindowExecutor, read: Read, candidates: Sequence[Sequence[int]]) -> dict[Size, np.ndarray]:
    """Around each crossing of these rows and columns."""
    shape, patches = [min(_PATCH, size) for size in executor.size], {}
    for place in itertools.product(candidates[0], candidates[1]):
        corner = (min(max(place[a] - shape[a] // 2, 0), executor.size[a] - shape[a]) for a in AXES)
        patches[place] = patch = np.empty((*shape, executor.bands), executor.input_dtype)
        read(Box.of(patch.shape).shifted(*corner), patch)
    return patches


def _by_texture(patches: Mapping[Size, np.ndarray]) -> list[Size]:
    """The places that have texture, the most varied first."""
    textures = {place: varied for place, patch in patches.items() if (varied := texture(patch))}
    return sorted(textures, key=textures.__getitem__, reverse=True)


def texture(patch: np.ndarray) -> float:
    """0 for a patch that hides errors: one with NaN or infinity in it, or stripes, which hide those along one axis."""
    with np.errstate(all="ignore"):
        steps = [np.abs(np.diff(patch.astype(np.float64), axis=axis)).mean() for axis in AXES if patch.shape[axis] > 1]
    return float(min(steps)) if steps and np.isfinite(steps).all() else 0.0


def _pixels_around(executor: WindowExecutor, read: Read, place: Size, size: Size, seam: Size) -> np.ndarray:
    """An image of `size` with `place` at `seam`, mirrored where that passes the real image's edge."""
    wanted = Box.of(size).shifted(place[0] - seam[0], place[1] - seam[1])
    real = wanted.intersect(Box.of(executor.size))
    pixels = np.empty((*real.shape, executor.bands), executor.input_dtype)
    read(real, pixels)
    margins = [(real[axis].start - wanted[axis].start, wanted[axis].stop - real[axis].stop) for axis in AXES]
    return pixels if real == wanted else np.pad(pixels, [*margins, (0, 0)], mode="symmetric")


def noise(shape: tuple[int, ...], dtype: np.dtype, levels: int = 2) -> np.ndarray:
    """From 0 to 1, or integers below `levels`."""
    if math.prod(shape) > limits.PROBE_VALUES:
        raise GeometryError(
            f"The model's smallest window is {'x'.join(map(str, shape[-3:]))}, past the limit of "
            f"{limits.PROBE_VALUES:,} values. Check halo=, alignment=, window=, patch= and axes=."
        )
    values = np.random.default_rng(0).random(min(math.prod(shape), _NOISE_PERIOD), np.float32)
    return np.resize((values if dtype.kind == "f" else np.floor(values * levels)).astype(dtype), shape)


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
