"""A run, worked out and checked before any pixel is read."""

import math
from dataclasses import replace
from functools import cached_property, partial, reduce
from time import perf_counter
from typing import Any

import numpy as np

from tiler.arguments import describe_bytes
from tiler.errors import OptionError
from tiler.geometry import AXES, Box, Span, describe_pair, round_up
from tiler.io.blocks import BlockCache
from tiler.io.protocols import Source
from tiler.io.raster import Raster
from tiler.models.blending.cropping import CropExecutor
from tiler.models.blending.modes import approximate
from tiler.models.blending.overlapping import BlendExecutor
from tiler.models.executor import Executor, Job, Model, work_of
from tiler.options import Options, Settings
from tiler.outputs import Outputs
from tiler.planner import PassPlan, Planner
from tiler.postprocessing import product_of
from tiler.preprocessing import Preprocessing
from tiler.progress import progress_bar
from tiler.runner import PassRunner
from tiler.stats import Report, Stats, Tally

_STATISTICS_NOTE = (
    "The model uses statistics of the whole image. If it was trained on chips, it may score better with "
    'blend="gaussian" and their size as window=.'
)


class Plan:
    """What `tiler.plan` returns. Print it to see what a run would do."""

    def __init__(self, model: Model, source: Raster, out: Any, options: Options, one_window: bool = False) -> None:
        self.model, self.source = model, source
        settings = Settings.of(options)
        if one_window and settings.blend:
            raise OptionError("tiler.eager runs one window, so it takes no blend=. Omit it, or call tiler.run.")
        settings = replace(settings, core=(source.shape[0], source.shape[1])) if one_window else settings
        self._preprocessing = preprocessing = Preprocessing(source.source, *map(options.get, ("bands", "mean", "std")))
        halo = settings.halo or model.halo
        job = Job(preprocessing.shape, preprocessing.dtype, halo, settings.core, settings.threads)
        job = replace(job, wants_labels=options.get("output") == "labels")
        self._executor: Executor = approximate(model, job, settings.blend) if settings.blend else model.prepare(job)
        if isinstance(self._executor, CropExecutor):
            settings = replace(settings, core=self._executor.core)
        self._settings = settings = replace(settings, threads=1) if model.is_serial else settings
        heads = [replace(head, returns=model.returns or head.returns) for head in self._executor.heads]
        products = [product_of(head, options.get("output", "logits")) for head in heads]
        self._outputs = Outputs(products, out, source, settings.core, settings.overwrite)
        self._passes = Planner(self._executor, source.source, self._outputs, settings).plan()
        self.heads, self.geometry = heads, heads[0].geometry
        self.core, self.threads = self._passes[-1].tiling.core, max(plan.threads for plan in self._passes)
        self.projected_bytes = max(plan.projected_bytes for plan in self._passes)
        self.scratch_bytes, self.padded_size = self._executor.scratch_bytes, self._executor.size

    def run(self) -> Report:
        start = perf_counter()
        seam_error = self._check_seams() if self._settings.check else None
        checked = perf_counter()
        tallies, decoded = [], 0
        with (
            self._outputs.opened() as outputs,
            self._executor.session(self._settings.scratch or self._outputs.folder) as session,
            progress_bar(
                self._settings.progress, sum(math.prod(plan.tiling.extent) for plan in self._passes)
            ) as advance,
        ):
            for index, plan in enumerate(self._passes):
                source = self._cached_source(plan)
                runner = PassRunner(
                    plan, source, self._preprocessing, outputs if plan is self._passes[-1] else [], advance
                )
                tallies.append(runner.run(partial(session.worker, index)))
                session.finish(index)
                decoded += source.decoded_pixels if isinstance(source, BlockCache) else tallies[-1].read_pixels
            output = self._outputs.commit(outputs)
        total = Tally.sum(tallies)
        total.seconds |= {"check": checked - start, "total": perf_counter() - start}
        return Report(output, self._stats(total, decoded), seam_error)

    @cached_property
    def stats(self) -> Stats:
        """As predicted. `decode_amplification` supposes that regions share no decoded block."""
        total, decoded = Tally(seconds={}), 0
        for plan in self._passes:
            cores = [plan.tiling.core_spans(axis) for axis in AXES]
            reads = [[span.size for core in cores[axis] for span in self._reads(plan, axis, core)] for axis in AXES]
            total.tiles += len(cores[0]) * len(cores[1])
            down, across = (np.sum([plan.sweep.work(axis, core) for core in cores[axis]], axis=0) for axis in AXES)
            total.work += float(down @ across)
            if reads[0]:
                total.count_reads(sum(reads[0]) * sum(reads[1]), (max(reads[0]), max(reads[1])))
                decoded += math.prod(
                    self._decoded(plan, axis) if self.source.source.blocks else sum(reads[axis]) for axis in AXES
                )
        return self._stats(total, decoded)

    def __repr__(self) -> str:
        stats, shape = self.stats, self._preprocessing.shape
        padding = "" if self._executor.size == shape[:2] else ", mirrored out to {}x{}".format(*self._executor.size)
        cut = "in stripes of" if isinstance(self._executor, BlendExecutor) else "with core"
        lines = [
            ("executor", self.model.executor),
            *self._remarks(),
            ("input", f"{'x'.join(map(str, shape))} {self.source.dtype}{padding}"),
            *(("output", f"{o.product.head.name}: {o.spec}; {o.product.head.geometry}") for o in self._outputs.planned),
            (
                "windows",
                f"{stats.tiles:,} {cut} {describe_pair(self.core)}, {self.threads} at a time",
            ),
            (
                "passes",
                f"{stats.passes}" + f", with {describe_bytes(self.scratch_bytes)} of scratch disk" * (stats.passes > 1),
            ),
            ("amplification", f"read {stats.read_amplification:.2f}, compute {stats.compute_amplification:.2f}"),
            ("memory", describe_bytes(self.projected_bytes)),
        ]
        return "\n".join(f"{name:<14}{text}" for name, text in lines)

    def _remarks(self) -> list[tuple[str, str]]:
        notes = [("note", note) for note in self.model.notes]
        if isinstance(self._executor, BlendExecutor | CropExecutor):
            return [("mode", f"approximate: {self._executor.describe()}"), *notes]
        return notes + [("note", _STATISTICS_NOTE)] * (len(self._passes) > 1)

    def _cached_source(self, plan: PassPlan) -> Source:
        source = self.source.source
        return BlockCache(source, plan.cache_bytes) if source.blocks else source

    def _check_seams(self) -> float | None:
        read = partial(self._preprocessing.read, self._cached_source(self._passes[0]), count=lambda box: None)
        return self._executor.check_seams(self.core, read)

    def _reads(self, plan: PassPlan, axis: int, core: Span) -> list[Span]:
        return [self._preprocessing.source_span(axis, span) for span in plan.sweep.reads(axis, core)]

    def _decoded(self, plan: PassPlan, axis: int) -> int:
        block, total = (self.source.source.blocks or (1, 1))[axis], 0
        for region in plan.tiling.region_spans(axis):
            spans = (span for core in plan.tiling.cores_in(axis, region) for span in self._reads(plan, axis, core))
            start, stop = reduce(Span.hull, spans)
            total += min(round_up(stop, block), self.source.shape[axis]) - (start - start % block)
        return total

    def _stats(self, tally: Tally, decoded_pixels: int) -> Stats:
        rows, columns, bands = self._preprocessing.shape
        area, largest = tally.largest_read
        untiled = sum(work_of(plan.sweep, Box.of(plan.tiling.extent)) for plan in self._passes)
        tiles = tally.tiles
        if isinstance(self._executor, BlendExecutor):  # its cores are stripes, and its work is the area of its windows
            tiles, untiled = round(tally.work / math.prod(self._executor.window)), rows * columns
        return Stats(
            tiles=tiles,
            read_pixels=tally.read_pixels,
            max_read_shape=(*largest, bands),
            max_read_bytes=area * bands * self.source.dtype.itemsize,
            read_amplification=tally.read_pixels / (rows * columns),
            compute_amplification=tally.work / untiled if untiled else 1.0,
            decode_amplification=decoded_pixels / (rows * columns),
            passes=len(self._passes),
            seconds=tally.seconds,
        )
