"""A run, worked out and checked before any pixel is read."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from time import perf_counter
from typing import Any

import numpy as np

from tiler.arguments import describe_bytes
from tiler.coverage import Mask
from tiler.decoding import Blocks, MirroredSample, spilled
from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Span, describe_pair
from tiler.io.blocks import BlockCache
from tiler.io.missing import Feed
from tiler.io.protocols import Plane, Source
from tiler.io.raster import Raster
from tiler.models.blending.modes import approximate
from tiler.models.executor import Executor, Job, Model, work_of
from tiler.options import Options, Settings
from tiler.outputs import Output, Outputs
from tiler.part import checked_region, scope_of
from tiler.planner import Inputs, Planner
from tiler.postprocessing import Postprocessing
from tiler.prediction import predict
from tiler.preprocessing import Preprocessing
from tiler.progress import progress_bar
from tiler.runner import Ends, PassRunner
from tiler.stats import Report, Stats, Tally

_STATISTICS_NOTE = (
    "The model uses statistics of the whole image. If it was trained on chips, it may score better with "
    'blend="gaussian" and their size as window=.'
)


class Plan:
    """What `tiler.plan` returns. Print it to see what a run would do."""

    def __init__(self, model: Model, source: Raster, out: Any, options: Options, one_window: bool = False) -> None:
        self.model, self.source = model, source
        settings, postprocessing = Settings.of(options), Postprocessing(options)
        self._preprocessing = preprocessing = Preprocessing(source, options)
        if one_window and settings.blend:
            raise OptionError("tiler.eager runs one window, so it takes no blend=. Omit it, or call tiler.run.")
        region = checked_region(options.get("region"), preprocessing.shape[:2])
        self._mask = mask = None if options.get("mask") is None else Mask(options["mask"], source)
        core = preprocessing.shape[:2] if one_window else settings.core
        job = Job(preprocessing.shape, preprocessing.dtype, settings.halo or model.halo, core, settings.threads)
        job = replace(job, wants_labels=postprocessing.wants_plain_labels, outputs=postprocessing.kinds)
        self._executor: Executor = approximate(model, job, settings.blend) if settings.blend else model.prepare(job)
        core = self._executor.style.core or core
        self._settings = settings = replace(settings, core=core, threads=1 if model.is_serial else settings.threads)
        self.heads = [replace(head, returns=model.returns or head.returns) for head in self._executor.heads]

        has_gaps = preprocessing.has_gaps or mask is not None
        products = postprocessing.products(self.heads, region, has_gaps)
        self._rasters = [source, mask.raster] if mask else [source]
        self._outputs = Outputs(products, out, postprocessing.gives_dict, self._rasters, settings)
        self._blocks = Blocks.of(source.source, preprocessing.bands)
        mask_bytes = mask.cache_bytes + mask.raster.resident_bytes if mask else 0
        inputs = Inputs(source, self._blocks, has_gaps, mask_bytes, preprocessing.thread_bytes)
        rows, columns = (
            scope_of(self._executor.passes[-1], axis, self.heads, region, job.is_one_window) for axis in AXES
        )
        self._passes, self._copiers = Planner(self._executor, inputs, self._outputs, (rows, columns), settings).plan()

        self.geometry, self.padded_size = self.heads[0].geometry, self._executor.size
        self.core, self.threads = self._passes[-1].tiling.core, max(plan.threads for plan in self._passes)
        self.projected_bytes = max(plan.projected_bytes for plan in self._passes)
        copy_bytes = self._area_read.area * self._blocks.pixel_bytes if self._blocks and self._copiers else 0
        users: tuple[Any, ...] = (self._executor, *self._rasters, *(sink for _, sink in self._outputs.planned))
        self.scratch_bytes = copy_bytes + sum(user.scratch_bytes for user in users)
        self._planes = tuple(axis.size for axis in source.further_axes)

    def run(self) -> Report:
        start = perf_counter()
        for raster in self._rasters:
            raster.use_scratch(self._outputs.scratch_folder)
        seam_error = self._check_seams() if self._settings.check else None
        checked = perf_counter()
        pixels = math.prod(self._planes) * sum(math.prod(plan.tiling.size) for plan in self._passes)
        with self._outputs.opened() as outputs:
            with progress_bar(self._settings.progress, pixels) as advance, self._preprocessing.running():
                total = Tally.sum(self._run_plane(plane, outputs, advance) for plane in np.ndindex(self._planes))
            computed = perf_counter()
            output = self._outputs.commit(outputs)
        end = perf_counter()
        total.seconds |= {"check": checked - start, "commit": end - computed, "total": end - start}
        return Report(output, self._stats(total), seam_error, total.input_range.ends)

    @cached_property
    def stats(self) -> Stats:
        """As predicted, with nothing skipped."""
        tallies = [predict(plan, self._preprocessing, None if self._copiers else self._blocks) for plan in self._passes]
        plane = Tally.sum(tallies)
        if self._blocks and self._copiers:
            snapped = Box(*map(Span.snapped, self._area_read, self._blocks.copy_size))
            plane.decoded_pixels = snapped.intersect(Box.of(self._blocks.image)).area
        return self._stats(Tally.sum([plane] * math.prod(self._planes)))

    def __repr__(self) -> str:
        stats, step = self.stats, self._preprocessing.per_pixel
        shape = (*self._preprocessing.shape[:2], self._preprocessing.bands_used)
        padding = "" if self.padded_size == shape[:2] else ", mirrored out to {}x{}".format(*self.padded_size)
        planes = "".join(f", for each of {axis.size} along {axis.name}" for axis in self.source.further_axes)
        cut = "in stripes of" if self._executor.style.overlapping_window else "with core"
        lines = [
            ("executor", self.model.executor),
            *self._remarks(),
            ("input", f"{'x'.join(map(str, shape))} {self.source.dtype}{padding}{planes}"),
            *([("preprocess", f"{step.name}, which gives {step.bands} bands of {step.dtype}")] if step else []),
            *(("note", note) for note in self.source.notes),
            *([("mask", str(self._mask))] if self._mask else []),
            *(("note", note) for _, sink in self._outputs.planned for note in sink.notes),
            *(
                ("output", f"{product.spec.name}: {product.spec}; {product.head.geometry}")
                for product, _ in self._outputs.planned
            ),
            ("windows", f"{stats.tiles:,} {cut} {describe_pair(self.core)}, {self.threads} at a time"),
            ("passes", f"{stats.passes}{', after a copy of the input to scratch' if self._copiers else ''}"),
            ("amplification", stats.amplifications),
            ("memory", describe_bytes(self.projected_bytes)),
            ("scratch disk", describe_bytes(self.scratch_bytes)),
        ]
        return "\n".join(f"{name:<14}{text}" for name, text in lines)

    def _remarks(self) -> list[tuple[str, str]]:
        notes = [("note", note) for note in self.model.notes]
        if description := self._executor.style.description:
            return [("mode", description), *notes]
        return notes + [("note", _STATISTICS_NOTE)] * (len(self._passes) > 1)

    def _run_plane(self, plane: Plane, outputs: list[Output], advance: Callable[[int], None]) -> Tally:
        raster, tallies = self.source.plane(plane), []
        with self._feed(raster) as (feed, copied), self._executor.session(self._outputs.scratch_folder) as session:
            for index, plan in enumerate(self._passes):
                cached = Feed(
                    _cached(feed.source, plan.cache_bytes),
                    feed.bands,
                    feed.validity and _cached(feed.validity, plan.validity_cache_bytes),
                )
                ends = Ends(cached, self._preprocessing, outputs if plan is self._passes[-1] else [], self._mask, plane)
                tally = PassRunner(plan, ends, advance).run(partial(session.worker, index))
                tally.decoded_pixels = (
                    cached.source.decoded_pixels if isinstance(cached.source, BlockCache) else tally.read_pixels
                )
                tallies.append(tally)
                session.finish(index)
        total = Tally.sum(tallies)
        total.decoded_pixels = copied or total.decoded_pixels
        return total

    @contextmanager
    def _feed(self, raster: Raster) -> Iterator[tuple[Feed, int]]:
        """Also how many pixels were copied to scratch."""
        bands = self._preprocessing.bands
        if not self._copiers:
            yield Feed(raster.source, bands, raster.validity), 0
            return
        with spilled(raster.source, bands, self._is_read, self._outputs.scratch_folder, self._copiers) as (
            copy,
            pixels,
        ):
            yield Feed(copy, None, raster.validity), pixels

    def _is_read(self, box: Box) -> bool:
        """Whether any kept output may depend on it. What else is computed, from the zeros of a hole, is dropped."""
        if not box.intersect(self._area_read).area:
            return False
        if self._mask is None or len(self._passes) > 1 or self._settings.blend:
            return True
        grids = [[head.geometry[axis] for head in self.heads] for axis in AXES]
        reach = [max(2 * (one.halo + one.alignment + math.ceil(abs(one.offset))) for one in some) for some in grids]
        margins = [reach[axis] + self.padded_size[axis] - self._preprocessing.shape[axis] for axis in AXES]
        return self._mask.keeps_any(Box(*map(Span.grown, box, margins)))

    @cached_property
    def _area_read(self) -> Box:
        spans = []
        for axis in AXES:
            covers = [(plan.sweep, plan.tiling.scopes[axis].cover) for plan in self._passes]
            reads = [span for sweep, cover in covers for span in (cover, *sweep.reads(axis, cover))]
            spans.append(reduce(Span.hull, (self._preprocessing.source_span(axis, span) for span in reads)))
        return Box(*spans)

    def _check_seams(self) -> float | None:
        raster = self.source.plane((0,) * len(self._planes))
        feed = Feed(raster.source, self._preprocessing.bands, raster.validity)
        if self._blocks:
            validity = feed.validity and MirroredSample(feed.validity, self._blocks)
            feed = Feed(MirroredSample(feed.source, self._blocks), feed.bands, validity)
        return self._executor.check_seams(self.core, partial(self._preprocessing.read, feed, count=lambda box: None))

    def _stats(self, tally: Tally) -> Stats:
        (rows, columns, _), bands = self._preprocessing.shape, self._preprocessing.bands_used
        pixels, (area, largest) = math.prod(self._planes) * rows * columns, tally.largest_read
        untiled = math.prod(self._planes) * sum(work_of(plan.sweep, Box.of(plan.sweep.extent)) for plan in self._passes)
        tiles = tally.tiles
        if window := self._executor.style.overlapping_window:
            tiles, untiled = round(tally.work / math.prod(window)), pixels
        return Stats(
            tiles=tiles,
            read_pixels=tally.read_pixels,
            max_read_shape=(*largest, bands),
            max_read_bytes=area * bands * self.source.dtype.itemsize,
            read_amplification=tally.read_pixels / pixels,
            compute_amplification=tally.work / untiled if untiled else 1.0,
            decode_amplification=tally.decoded_pixels / pixels,
            passes=len(self._passes),
            seconds=tally.seconds,
        )


def _cached(source: Source, capacity: int) -> Source:
    return BlockCache(source, capacity) if source.blocks else source
