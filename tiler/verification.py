"""`tiler.verify`: measures a tiled run against one window, and against the model's own framework."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from tiler.api import resolve
from tiler.errors import MissingExtraError
from tiler.geometry import AXES, Box, Size, describe_pair, round_up
from tiler.io.opening import open_raster
from tiler.io.raster import Raster
from tiler.models.executor import Head, Model
from tiler.models.labels import SCORES, LabelRule
from tiler.models.seams import texture
from tiler.options import Options, Settings
from tiler.planning import Plan

if TYPE_CHECKING:
    from PIL.Image import Image

_CORE = 64
_FIRST_LOOK = 1024  # only its shape is used, to learn the geometry
_PLACES_PER_AXIS = 7
_PATCH = 32
_STORING = ("region", "mask", "output", "classes", "threshold", "dtype", "value_range", "cog")
IGNORED_OPTIONS = (*_STORING, "overwrite", "resume", "client", "check", "progress")
_TILING = ("core", "halo", "memory", "blend", "window", "overlap")


@dataclass(frozen=True)
class Comparison:
    """Of one head. NaN counts as equal to NaN, and as infinitely far from any number."""

    head: str
    against: str  # "eager", or the framework: "onnxruntime", "torch" or "function"
    largest_error: float
    mean_error: float
    magnitude: float  # the largest finite one, in what it is compared with
    label_disagreement: float | None  # the share of pixels; None if the head holds neither scores nor labels
    errors: np.ndarray = field(repr=False, compare=False)  # rows x columns: the largest over the channels


@dataclass(frozen=True)
class Verification:
    """What `tiler.verify` returns. Print it."""

    executor: str
    crop: Box
    windows: int
    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...]
    source: Raster = field(compare=False)

    def picture(self) -> "Image":
        """The crop, beside a map of each comparison's errors."""
        from tiler.pictures.error_maps import draw_error_maps

        errors = {f"Error of {one.head} against {one.against}": one.errors for one in self.comparisons}
        return draw_error_maps(_cropped(self.source, self.crop), errors, self._title)

    @property
    def _title(self) -> str:
        return (
            f"The crop {self.crop}, in {self.windows} window{'s' * (self.windows > 1)} on the {self.executor} executor"
        )

    def __repr__(self) -> str:
        rows = [("head", "against", "largest error", "mean error", "largest value", "labels that differ")]
        for one in self.comparisons:
            numbers = (f"{number:.3g}" for number in (one.largest_error, one.mean_error, one.magnitude))
            share = "-" if one.label_disagreement is None else f"{one.label_disagreement:.4%}"
            rows.append((one.head, one.against, next(numbers), next(numbers), next(numbers), share))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self._title, *table, *self.notes])


def verify(model: Any, source: Any, **options: Unpack[Options]) -> Verification:
    """Compare a tiled run with eager and with the model's own framework, on a textured crop of your data.

    >>> print(tiler.verify("unet.onnx", "scene.npy", mean=0.2, std=0.1))

    It takes the options of `run`. The crop is treated as an image, so it has borders as well as seams.
    """
    loaded, raster, options = resolve("verify", model, source, options)
    raster = raster.plane((0,) * len(raster.further_axes))
    tiled: Any = {name: value for name, value in options.items() if name not in IGNORED_OPTIONS}
    tiled |= {"check": False, "progress": False}  # seams are measured here
    settings = Settings.of(tiled)
    size, tiled["core"] = _crop_size_and_core(loaded, raster, tiled, settings)
    crop = _textured(raster, size)
    plan = Plan(loaded, _cropped(raster, crop), None, tiled)
    report = plan.run()
    executor, references, notes = loaded.executor, {"eager": loaded}, []
    try:
        own = loaded.on_own_framework()
        references[own.executor] = own
    except MissingExtraError as missing:
        notes.append(f"Not compared with the model's own framework: {missing}")
    comparisons: list[Comparison] = []
    for against, reference in references.items():
        compare = partial(_compared, against, reference, tiled)
        try:
            comparisons += compare(plan, report.output)
        except Exception as error:
            # It may take only one size, where there are still the executor and the preprocessing to compare.
            window = (settings.blend and settings.blend.window) or loaded.declared_size
            if not window or any(window[axis] > raster.shape[axis] for axis in AXES):
                notes.append(f"Not compared with {against}, which fails on the whole crop: {error}")
                continue
            chip = Plan(loaded, _cropped(raster, _textured(raster, window)), None, tiled)
            comparisons += compare(chip, chip.run().output)
            notes.append(f"{against} fails on the whole crop, so it is compared on {describe_pair(window)} px alone.")
    return Verification(executor, crop, report.stats.tiles, tuple(comparisons), tuple(notes), raster)


def _crop_size_and_core(model: Model, raster: Raster, options: Options, settings: Settings) -> tuple[Size, Size | None]:
    """Room for a window that touches no border, and the same remainder as the image, which decides its padding."""
    rows, columns, bands = raster.source.shape
    blank = np.broadcast_to(np.zeros((), raster.dtype), (min(rows, _FIRST_LOOK), min(columns, _FIRST_LOOK), bands))
    look = Plan(model, open_raster(blank), None, options)
    is_cropping = settings.blend is not None and settings.blend.mode == "crop"  # its result depends on the core
    sizes, cores = [], []
    for axis in AXES:
        alignment = math.lcm(*(head.geometry[axis].alignment for head in look.heads))
        halo = max(head.geometry[axis].halo for head in look.heads)
        own = round_up(min(_CORE, math.ceil(raster.shape[axis] / 3)), alignment)
        cores.append(look.core[axis] if settings.core or is_cropping else own)
        least = 2 * (halo + cores[axis]) + own
        sizes.append(min(least + (raster.shape[axis] - least) % alignment, raster.shape[axis]))
    return (sizes[0], sizes[1]), settings.core or (None if settings.blend else (cores[0], cores[1]))


def _cropped(raster: Raster, box: Box) -> Raster:
    """In memory, with the same pixels missing."""
    validity = raster.validity and open_raster(Raster(raster.validity)[box.slices]).source
    pixels = open_raster(raster[box.slices])
    return replace(pixels, nodata=raster.nodata, validity=validity, alpha_band=raster.alpha_band, parts=raster.parts)


def _textured(raster: Raster, size: Size) -> Box:
    """Judged by a patch in the middle of each candidate."""
    shape = [min(_PATCH, side) for side in size]
    middle = Box.of(tuple(shape)).shifted((size[0] - shape[0]) // 2, (size[1] - shape[1]) // 2)
    starts = (np.unique(np.linspace(0, raster.shape[a] - size[a], _PLACES_PER_AXIS, dtype=int)).tolist() for a in AXES)
    corner = max(itertools.product(*starts), key=lambda corner: texture(raster[middle.shifted(*corner).slices]))
    return Box.of(size).shifted(*corner)


def _compared(against: str, reference: Model, options: Options, plan: Plan, output: Any) -> list[Comparison]:
    shared: Any = {name: value for name, value in options.items() if name not in _TILING}
    expected = Plan(reference, plan.source, None, shared, one_window=True).run().output
    if len(plan.heads) == 1:
        return [_comparison(plan.heads[0], against, output, expected)]
    return [_comparison(head, against, output[head.name], expected[head.name]) for head in plan.heads]


def _comparison(head: Head, against: str, actual: np.ndarray, expected: np.ndarray) -> Comparison:
    # Blended windows may give a row or a column more or less than the whole does.
    shared = Box.of(actual.shape).intersect(Box.of(expected.shape)).slices
    actual, expected = actual[shared], expected[shared]
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    errors = np.abs(actual[differs].astype(np.float64) - expected[differs])
    errors[np.isnan(errors)] = math.inf
    magnitude = float(np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0))
    disagreement = float(differs.mean()) if head.returns == "labels" else None
    if head.returns in SCORES:
        rule = LabelRule.of(head)
        disagreement = float(np.mean(rule.apply(actual) != rule.apply(expected)))
    mean = float(errors.sum()) / actual.size
    everywhere = np.zeros(actual.shape)
    everywhere[differs] = errors
    by_pixel = np.atleast_3d(everywhere).max(axis=2)
    return Comparison(head.name, against, float(by_pixel.max()), mean, magnitude, disagreement, by_pixel)
