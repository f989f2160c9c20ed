"""The executor for `blend="crop"`: cores with a halo that may be too small, each window run as a chip."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from tiler.errors import GeometryError
from tiler.geometry import AXES, Box, Geometry, Size, Span, describe_pair, round_up
from tiler.models.blending.chips import SIZES_KEPT, Chips, batch_of, chip_bytes
from tiler.models.executor import Executor, Head, Read, Style, cropped
from tiler.models.seams import measure_seams
from tiler.models.windows import WindowExecutor

_DEFAULT_CORE = 512  # the result depends on the core, so no budget or thread count may choose it
_COMPARED = 6  # copies
_PROBE_STEP = 96  # a multiple of the usual strides


@dataclass(frozen=True, kw_only=True)
class CropExecutor(WindowExecutor):
    chips: Chips
    sample: Executor
    core: Size
    fixed_window: Size | None  # for a model that takes one size: windows move inward at the image's edges

    @property
    def grid(self) -> Size:
        """The model's alignment."""
        return super().alignment

    @property
    def alignment(self) -> Size:
        """Whole cores, so that no sink's chunks cut one short. The planner refuses one that is off the grid."""
        rows, columns = (grid if core % grid else core for core, grid in zip(self.core, self.grid, strict=True))
        return rows, columns

    @property
    def style(self) -> Style:
        window = f", window {describe_pair(self.fixed_window)}" if self.fixed_window else ""
        cut = f"core {describe_pair(self.core)}, halo {describe_pair(self.halo)}{window}"
        return Style(f'approximate: blend="crop", {cut}', self.core)

    def window(self, axis: int, core: Span) -> Span:
        size, is_last = self.size[axis], core.stop >= self.extent[axis]
        if self.fixed_window:
            side = self.fixed_window[axis]
            before = (side - max(_trim(self.sample, head, axis) for head in self.sample.heads) - self.core[axis]) // 2
            start = min(core.start - before + before % self.grid[axis], size - side)
            return Span(0, side).shifted(size - side if is_last else max(start, 0))
        core = Span(core.start, size) if is_last else core
        return reduce(Span.hull, (head.geometry[axis].window(core, size) for head in self.heads))

    def worker_bytes(self, core: Box) -> int:
        if isinstance(self.sample, WindowExecutor):
            return super().worker_bytes(core)
        chip = self.chips.executor((self.window(0, core.rows).size, self.window(1, core.columns).size))
        return chip_bytes(chip, self.bands) * (1 if self.fixed_window else SIZES_KEPT)

    def trial_bytes(self, core: Size | None) -> int:
        """Seams are measured by one worker, which keeps a core's results and compares them in float64."""
        if core is None:
            return self.sample.trial_bytes(None)
        typical = Box.of(core).intersect(Box.of(self.extent))
        return max(self.trial_bytes(None), self.worker_bytes(typical) + _COMPARED * typical.area * self.result_bytes)

    def check_seams(self, core: Size, read: Read) -> float | None:
        with self.session(None) as ready:
            return measure_seams(ready, core, read, self.grid, may_shrink=not self.fixed_window)

    @contextmanager
    def session(self, scratch: Path | None) -> Iterator[CropExecutor]:
        with self.chips.opened(self.sample, scratch) as infer:
            yield replace(self, infer=infer)


def crop_executor(chips: Chips, halo: Size, core: Size | None, window: Size | None) -> CropExecutor:
    """Windows are clipped at the image's edges, unless `window` is given or the model takes only one size."""
    if not window:
        with suppress(Exception):  # if size is not the cause, the same fault stops the fixed window
            return _clipped(chips, halo, core)
        sides = core or (_DEFAULT_CORE, _DEFAULT_CORE)
        window = (None if core else chips.model.declared_size) or (sides[0] + 2 * halo[0], sides[1] + 2 * halo[1])
    return _fixed(chips, halo, core, window)


def _clipped(chips: Chips, halo: Size, core: Size | None) -> CropExecutor:
    """One small chip shows the model's grid, and another how it takes sizes like the image's."""
    first = chips.executor((round_up(2 * halo[0] + 1, _PROBE_STEP), round_up(2 * halo[1] + 1, _PROBE_STEP)))
    image, grid = chips.job.shape, _grid(first)
    rows, columns = (first.size[a] + grid[a] + (image[a] - first.size[a]) % grid[a] for a in AXES)
    try:
        taken = chips.executor((rows, columns)).size
    except Exception:  # as in an exact run, the image is then padded to the grid
        taken = round_up(rows, grid[0]), round_up(columns, grid[1])
    sample = chips.executor(taken)
    for small, large in zip(first.heads, sample.heads, strict=True):
        growth = ((large.shape[a] - small.shape[a]) * small.geometry[a].stride for a in AXES)
        if any(abs(grown - taken[a] + first.size[a]) >= grid[a] for a, grown in enumerate(growth)):
            raise GeometryError("The model's output does not grow with its input.")
    size = image[0] + taken[0] - rows, image[1] + taken[1] - columns
    core = core or (round_up(_DEFAULT_CORE, grid[0]), round_up(_DEFAULT_CORE, grid[1]))
    return _assembled(chips, first, sample, size, halo, core, None)


def _fixed(chips: Chips, halo: Size, core: Size | None, window: Size) -> CropExecutor:
    sample = chips.taking(window)
    image, grid = chips.job.shape, _grid(sample)
    margins = [max(2 * halo[a], *(_trim(sample, head, a) for head in sample.heads)) for a in AXES]
    rows, columns = core or ((window[a] - margins[a]) // grid[a] * grid[a] for a in AXES)
    if not (0 < rows <= window[0] - margins[0] and 0 < columns <= window[1] - margins[1]):
        raise GeometryError(
            f"A window of {describe_pair(window)} cannot hold a core of {describe_pair(core or grid)} with "
            f"halo={describe_pair(halo)}. Pass a smaller halo{', or omit core=' if core else ''}."
        )
    tall, wide = (window[a] + round_up(max(image[a] - window[a], 0), grid[a]) for a in AXES)
    return _assembled(chips, sample, sample, (tall, wide), halo, (rows, columns), window)


def _assembled(
    chips: Chips, first: Executor, sample: Executor, size: Size, halo: Size, core: Size, window: Size | None
) -> CropExecutor:
    """`first` gives the geometry. `sample` differs in size from the padded image by a multiple of the grid."""
    image, grid = chips.job.shape, _grid(first)
    heads, uncropped = [], []
    for head, sampled in zip(first.heads, sample.heads, strict=True):
        stride = head.geometry.stride
        whole = [sampled.shape[a] + (size[a] - sample.size[a]) // stride[a] for a in AXES]
        shape = [cropped(whole[a], stride[a], image[a], size[a]) for a in AXES]
        if min(shape) < 1:
            raise GeometryError(f"The model gives no output for {image[0]}x{image[1]} pixels. Pass a larger image.")
        # Without padding in the model, a window must be larger than its core to give all of it.
        least = [_trim(first, head, a) - head.geometry[a].shift for a in AXES]
        geometry = Geometry(*(replace(head.geometry[a], halo=max(halo[a], least[a]), alignment=grid[a]) for a in AXES))
        heads.append(replace(head, shape=(*shape, *head.shape[2:]), geometry=geometry))
        uncropped.append((whole[0], whole[1]))
    return CropExecutor(
        infer=lambda batches: iter(()),  # each session has its own
        size=size,
        bands=image[2],
        input_dtype=sample.input_dtype,
        heads=heads,
        uncropped=uncropped,
        batch=batch_of(sample),
        weight_bytes=sample.weight_bytes,
        activation_bytes=sample.activation_bytes if isinstance(sample, WindowExecutor) else 0,
        chips=chips,
        sample=sample,
        core=core,
        fixed_window=window,
    )


def _grid(chip: Executor) -> Size:
    rows, columns = (math.lcm(*(head.geometry[axis].alignment for head in chip.heads)) for axis in AXES)
    return rows, columns


def _trim(chip: Executor, head: Head, axis: int) -> int:
    """How many pixels the head falls short of its chip by. Less than one output is rounding."""
    stride = head.geometry[axis].stride
    trim = chip.size[axis] - head.shape[axis] * stride
    return math.ceil(trim) if trim >= stride else 0
