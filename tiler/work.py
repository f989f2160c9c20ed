"""What a run is to compute, with its options checked, and how that is cut up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from tiler.coverage import Mask
from tiler.decoding import Blocks, MirroredSample
from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Size, Span
from tiler.io.missing import Feed
from tiler.io.raster import Raster
from tiler.models.blending.modes import approximate
from tiler.models.executor import Executor, Job, Model
from tiler.models.native import shared_scratch
from tiler.options import Options, Settings
from tiler.outputs import Outputs
from tiler.part import checked_region, scope_of
from tiler.planner import PassPlan, Planner, Schedule
from tiler.postprocessing import Postprocessing
from tiler.preprocessing import Preprocessing
from tiler.projection import Inputs, opens_gdal
from tiler.tiling import Grid


class Work:
    def __init__(
        self, model: Model, source: Raster, out: Any, options: Options, one_window: bool, workers: int = 0
    ) -> None:
        """`workers` are those of a cluster."""
        self.source, self.planes = source, tuple(axis.size for axis in source.further_axes)
        settings, postprocessing = Settings.of(options), Postprocessing(options)
        self.preprocessing = preprocessing = Preprocessing(source, options)
        if one_window and settings.blend:
            raise OptionError("tiler.eager runs one window, so it takes no blend=. Omit it, or call tiler.run.")
        region = checked_region(options.get("region"), preprocessing.shape[:2])
        self.mask = mask = None if options.get("mask") is None else Mask(options["mask"], source)
        core = preprocessing.shape[:2] if one_window else settings.core
        job = Job(preprocessing.shape, preprocessing.dtype, settings.halo or model.halo, core, settings.threads)
        job = replace(job, wants_labels=postprocessing.wants_plain_labels, outputs=postprocessing.kinds)
        self.executor: Executor = approximate(model, job, settings.blend) if settings.blend else model.prepare(job)
        core = self.executor.style.core or core
        is_staged = len(self.executor.passes) > 1  # then the planes wait for each other
        settings = replace(settings, workers=max(math.ceil(workers / (1 if is_staged else math.prod(self.planes))), 1))
        self.settings = settings = replace(settings, core=core, threads=1 if model.is_serial else settings.threads)
        self.heads = [replace(head, returns=model.returns or head.returns) for head in self.executor.heads]

        has_gaps = preprocessing.has_gaps or mask is not None
        products = postprocessing.products(self.heads, region, has_gaps, model.executor == "native")
        self.rasters = [source, mask.raster] if mask else [source]
        self.outputs = Outputs(products, out, postprocessing.gives_dict, self.rasters, settings)
        self.blocks = Blocks.of(source.source, preprocessing.bands)
        held_bytes = model.file_bytes + (mask.cache_bytes + mask.raster.resident_bytes if mask else 0)
        thread_bytes = preprocessing.thread_bytes + (mask.thread_bytes if mask else 0)
        thread_bytes += shared_scratch.thread_bytes(self.executor.passes) if workers and is_staged else 0
        gdal = any(map(opens_gdal, self.rasters))
        self._inputs = Inputs(source, self.blocks, preprocessing.shape[2], has_gaps, gdal, held_bytes, thread_bytes)
        rows, columns = (scope_of(self.executor.passes[-1], a, self.heads, region, job.is_one_window) for a in AXES)
        self._scopes = rows, columns

    def scheduled(self, grid: Grid | None) -> Schedule:
        """With a `grid`, the last pass has its regions."""
        return Planner(self.executor, self._inputs, self.outputs, self._scopes, self.settings, grid).plan()

    def area_read(self, passes: Sequence[PassPlan], cores: Box | None = None) -> Box:
        """For the cores within that box, or for all."""
        spans = []
        for axis in AXES:
            covers = [(plan.sweep, cores[axis] if cores else plan.tiling.scopes[axis].cover) for plan in passes]
            reads = [span for sweep, cover in covers for span in (cover, *sweep.reads(axis, cover))]
            spans.append(reduce(Span.hull, (self.preprocessing.source_span(axis, span) for span in reads)))
        return Box(*spans)

    def is_read(self, area_read: Box, box: Box) -> bool:
        """Whether any kept output may depend on it. What else is computed, from the zeros of a hole, is dropped."""
        if not box.intersect(area_read).area:
            return False
        if self.mask is None or len(self.executor.passes) > 1 or self.settings.blend:
            return True
        grids = [[head.geometry[axis] for head in self.heads] for axis in AXES]
        reach = [max(2 * (one.halo + one.alignment + math.ceil(abs(one.offset))) for one in some) for some in grids]
        margins = [reach[axis] + self.executor.size[axis] - self.preprocessing.shape[axis] for axis in AXES]
        return self.mask.keeps_any(Box(*map(Span.grown, box, margins)))

    def check_seams(self, core: Size) -> float | None:
        raster = self.source.plane((0,) * len(self.planes))
        feed = Feed(raster.source, self.preprocessing.bands, raster.validity)
        if self.blocks:
            validity = feed.validity and MirroredSample(feed.validity, self.blocks)
            feed = Feed(MirroredSample(feed.source, self.blocks), feed.bands, validity)
        return self.executor.check_seams(core, partial(self.preprocessing.read, feed, count=lambda box: None))
