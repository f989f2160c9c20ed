"""A run, worked out and checked before any pixel is read."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, cached_property, partial, reduce
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tiler.arguments import as_table, describe_bytes
from tiler.checkpoints import Checkpoints
from tiler.describing import work_lines
from tiler.disk import require_room
from tiler.execution import Execution
from tiler.fingerprints import fingerprint_of
from tiler.geometry import AXES, Box, Span, describe_pair
from tiler.io.protocols import OutputSpec
from tiler.io.raster import Raster
from tiler.journal import Done, Fingerprint, Journal
from tiler.machine import release_free_memory
from tiler.models.executor import Model, work_of
from tiler.options import Options
from tiler.outputs import Output
from tiler.planner import Schedule
from tiler.prediction import predict
from tiler.recovery import Recovery
from tiler.stats import Report, Stats, Tally
from tiler.work import Work

if TYPE_CHECKING:
    from PIL.Image import Image

    from tiler.cluster.planning import Cluster


class Plan:
    """What `tiler.plan` returns. Print it to see what a run would do."""

    def __init__(
        self,
        model: Model,
        source: Raster,
        out: Any,
        options: Options,
        one_window: bool = False,
        cluster: "Cluster | None" = None,
    ) -> None:
        self.model, self.source, self._options = model, source, options
        self._work = work = Work(model, source, out, options, one_window, cluster.workers if cluster else 0)
        self._cluster = cluster
        if cluster:
            cluster.prepare(model, work)
        if one_window:  # which is another run than one in windows
            self._options = {**options, "core": work.settings.core}
        self._earlier = self._recovery(work.outputs.planned).earlier_work()
        self._schedule = work.scheduled(self._earlier.grid if self._earlier else None)
        passes, copiers = self._schedule.passes, self._schedule.copiers

        self.heads, self.geometry, self.padded_size = work.heads, work.heads[0].geometry, work.executor.size
        self.core, self.threads = passes[-1].tiling.core, max(plan.threads for plan in passes)
        self.projected_bytes = self._schedule.projected_bytes
        self.regions = math.prod(work.planes) * passes[-1].tiling.region_count
        self.finished_regions = len(self._earlier.done) if self._earlier else 0
        copy_bytes = work.area_read(passes).area * work.blocks.pixel_bytes if work.blocks and copiers else 0
        users: tuple[Any, ...] = (work.executor, *work.rasters, *(sink for _, sink in work.outputs.planned))
        self.scratch_bytes = copy_bytes + sum(user.scratch_bytes for user in users)
        self._disk_notes = require_room(work.outputs, cluster.scratch_bytes if cluster else self.scratch_bytes)

    def run(self) -> Report:
        work, start = self._work, perf_counter()
        for raster in work.rasters:
            raster.use_scratch(work.outputs.scratch_folder)
        seam_error = work.check_seams(self.core) if work.settings.check else None
        checked = perf_counter()
        with work.outputs.claimed() as outputs:
            recovery = self._recovery(outputs)
            schedule, journal = self._opened(outputs, recovery)
            fingerprints = recovery.fingerprints()
            with Checkpoints(recovery.sinks, fingerprints, journal) if fingerprints else nullcontext() as checkpoints:
                job = work, schedule, outputs, journal, checkpoints
                total = self._cluster.run(*job) if self._cluster else Execution(*job).run()
            computed = perf_counter()
            release_free_memory()
            output = work.outputs.commit(outputs)
        end = perf_counter()
        total.seconds |= {"check": checked - start, "commit": end - computed, "total": end - start}
        return Report(output, self._stats(total), seam_error, total.input_range.ends, len(journal.done))

    def _recovery(self, outputs: list[Output]) -> Recovery:
        of_run: Callable[[], Fingerprint] = partial(fingerprint_of, self.model, self._work.rasters, self._options)
        return Recovery(outputs, self._work.settings, cache(of_run))

    def _opened(self, outputs: list[Output], recovery: Recovery) -> tuple[Schedule, Journal]:
        """The journal is read again, since the disk may have changed since the plan was made."""
        earlier, schedule = recovery.earlier_work(), self._schedule
        if earlier and all(sink.reopen() for sink in recovery.sinks):
            is_planned = self._earlier and self._earlier.grid == earlier.grid
            return schedule if is_planned else self._work.scheduled(earlier.grid), earlier
        for output in outputs:
            output.sink.open()
        return schedule, Journal({}, schedule.passes[-1].tiling.grid)

    @cached_property
    def stats(self) -> Stats:
        """As predicted, with nothing skipped."""
        work, passes, copiers = self._work, self._schedule.passes, self._schedule.copiers
        plane = Tally.sum(predict(plan, work.preprocessing, None if copiers else work.blocks) for plan in passes)
        if work.blocks and copiers:
            snapped = Box(*map(Span.snapped, work.area_read(self._schedule.passes), work.blocks.copy_size))
            plane.decoded_pixels = snapped.intersect(Box.of(work.blocks.image)).area
        return self._stats(Tally.sum([plane] * math.prod(work.planes)))

    @property
    def outputs(self) -> list[OutputSpec]:
        return [product.spec for product, _ in self._work.outputs.planned]

    def lines(self) -> list[tuple[str, str]]:
        stats, cut = self.stats, "in stripes of" if self._work.executor.style.overlapping_window else "with core"
        done = f"{self.finished_regions:,} of {self.regions:,} regions are done"
        return [
            *work_lines(self.model, self._work),
            ("windows", f"{stats.tiles:,} {cut} {describe_pair(self.core)}, {self.threads} at a time"),
            *(self._cluster.lines() if self._cluster else ()),
            ("passes", f"{stats.passes}{', after a copy of the input to scratch' if self._schedule.copiers else ''}"),
            ("amplification", stats.amplifications),
            ("memory", describe_bytes(self.projected_bytes)),
            ("disk", f"{describe_bytes(sum(spec.nbytes for spec in self.outputs))} of output, before any compression"),
            ("scratch disk", describe_bytes(self.scratch_bytes)),
            *(("note", note) for note in self._disk_notes),
            *[("resumes", done)] * bool(self._earlier),
        ]

    def preview(self, output: Any) -> "Image":
        """A small picture of the input beside `output`, which this plan's run gave."""
        from tiler.pictures.preview import draw_preview

        work = self._work
        bands = (work.preprocessing.bands or range(work.preprocessing.bands_used))[: work.preprocessing.bands_used]
        return draw_preview(self.source, bands, [product for product, _ in work.outputs.planned], output)

    def require_apart(self, path: Path) -> None:
        """Refuses a further file that would replace an input or an output."""
        self._work.outputs.require_apart(path)

    def __repr__(self) -> str:
        return as_table(self.lines())

    def _repr_html_(self) -> str:
        from tiler.pictures.notebook import table, tile_grid

        last = self._schedule.passes[-1]
        cores = [
            last.tiling.cores_in(axis, spans[len(spans) // 2])[0]
            for axis, spans in enumerate(map(last.tiling.region_spans, AXES))
        ]
        rows, columns = (reduce(Span.hull, last.sweep.reads(axis, core), core) for axis, core in enumerate(cores))
        return table(
            self.lines(), tile_grid(last.tiling, Box(rows, columns), self._earlier.done if self._earlier else Done())
        )

    def _stats(self, tally: Tally) -> Stats:
        (rows, columns, _), bands = self._work.preprocessing.shape, self._work.preprocessing.bands_used
        pixels, (area, largest) = math.prod(self._work.planes) * rows * columns, tally.largest_read
        untiled = math.prod(self._work.planes) * sum(
            work_of(plan.sweep, Box.of(plan.sweep.extent)) for plan in self._schedule.passes
        )
        tiles = tally.tiles
        if window := self._work.executor.style.overlapping_window:
            tiles, untiled = round(tally.work / math.prod(window)), pixels
        return Stats(
            tiles=tiles,
            read_pixels=tally.read_pixels,
            max_read_shape=(*largest, bands),
            max_read_bytes=area * bands * self.source.dtype.itemsize,
            read_amplification=tally.read_pixels / pixels,
            compute_amplification=tally.work / untiled if untiled else 1.0,
            decode_amplification=tally.decoded_pixels / pixels,
            passes=len(self._schedule.passes),
            seconds=tally.seconds,
        )
