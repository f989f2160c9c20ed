"""The memory that a way of cutting a pass takes. Every figure is an upper bound, which `bench.budgets` tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tiler.decoding import Blocks, MirroredSample
from tiler.geometry import Size
from tiler.io.array_source import SliceableSource
from tiler.io.chunking import buffer_bytes
from tiler.io.gdal_drivers import DRIVERS, GDAL_BYTES
from tiler.io.raster import Raster
from tiler.models.executor import Executor, Pass
from tiler.outputs import Output
from tiler.tiling import Tiling, second_core

_RUN_BYTES = 4 << 20  # the plan, the journal, and pages of libraries' code that are first used now
_THREAD_BYTES = 4 << 20  # its stack, and a reader's scratch
_GAP_BYTES = 4 << 20  # for each thread, while it finds what is missing or masked
_FLAG_COPIES = 3  # of a region's flags, while they are found


class Inputs(NamedTuple):
    raster: Raster
    blocks: Blocks | None
    bands: int  # that the model is given
    has_gaps: bool  # whether any output may be missing or masked
    opens_gdal: bool
    held_bytes: int  # by the mask, and of the model's file
    thread_bytes: int  # for preprocessing, and for reading the mask


class Projection:
    """What is held throughout, and beside it the largest of three phases: the check, the copy and a pass."""

    def __init__(self, executor: Executor, inputs: Inputs, outputs: Sequence[Output]) -> None:
        self._inputs, self._executor = inputs, executor
        held = (inputs.raster.resident_bytes, *(sink.resident_bytes for _, sink in outputs))
        needs_gdal = inputs.opens_gdal and not any(hasattr(sink, "counts_gdal") for _, sink in outputs)
        self.held_bytes = _RUN_BYTES + executor.weight_bytes + inputs.held_bytes + sum(held) + GDAL_BYTES * needs_gdal

    def of_check(self, core: Size, is_checked: bool) -> int:
        """And of the probes before it."""
        inputs, trials = self._inputs, self._executor.trial_bytes(core if is_checked else None)
        if not (trials and is_checked):
            return trials
        sample = MirroredSample.held_bytes(inputs.blocks, bool(inputs.raster.validity)) if inputs.blocks else 0
        return trials + sample + self.of_reader(inputs.blocks) + inputs.thread_bytes

    def of_reader(self, blocks: Blocks | None) -> int:
        return self._inputs.raster.bytes_per_reader + (blocks.decoding_bytes if blocks else 0)

    def of_readers(self, blocks: Blocks | None, threads: int) -> int:
        """Of a pass. With blocks, one more thread reads ahead. A copy in scratch is read without the library."""
        is_copied = self._inputs.blocks and not blocks and not self._inputs.raster.validity
        return 0 if is_copied else (threads + bool(blocks)) * self.of_reader(blocks)

    def of_thread(self, sweep: Pass, tiling: Tiling, outputs: Sequence[Output], gathers: bool) -> int:
        """Beside its worker. Around skipped parts, boxes come in any order, so a whole region may wait for its last."""
        has_gaps = bool(outputs) and self._inputs.has_gaps
        total = _THREAD_BYTES + self._inputs.thread_bytes + self._reading_bytes(sweep, tiling.core)
        total += region_bytes(tiling, outputs) if gathers or has_gaps else 0
        total += _GAP_BYTES + _FLAG_COPIES * sum(_area(tiling.region_shape, one) for one in outputs) if has_gaps else 0
        rows, columns = min(sweep.write_rows(tiling.core), tiling.size[0]), min(tiling.core[1], tiling.size[1])
        for output in outputs:
            product, sink = output
            down, across = product.head.geometry.stride
            total += _area((rows, columns), output) * product.working_bytes(has_gaps)
            total += buffer_bytes(
                sink, product.spec, math.ceil(tiling.region_shape[1] / across), math.ceil(rows / down)
            )
        return total

    def _reading_bytes(self, sweep: Pass, core: Size) -> int:
        """A read past the image's edge is made of three copies, and one of the caller's own object of its slice."""
        source, typical = self._inputs.raster.source, second_core(sweep, core)
        is_mirrored = self._executor.size != source.shape[:2]
        is_sliced = isinstance(source, SliceableSource) and not source.blocks
        if not (is_mirrored or is_sliced):
            return 0
        read = (max((span.size for span in sweep.reads(axis, span)), default=0) for axis, span in enumerate(typical))
        mirroring = 3 * self._inputs.bands * self._executor.input_dtype.itemsize
        return math.prod(read) * (is_mirrored * mirroring + is_sliced * source.shape[2] * source.dtype.itemsize)


def opens_gdal(raster: Raster) -> bool:
    """For its pixels, or for its coordinate system."""
    has_crs = raster.georeferencing is not None and raster.georeferencing.crs is not None
    return has_crs or any(file.suffix.lower() in DRIVERS for file in raster.files)


def region_bytes(tiling: Tiling, outputs: Sequence[Output]) -> int:
    """Of its outputs, and of a flag for each."""
    return sum(_area(tiling.region_shape, one) * (one.product.spec.pixel_bytes + 1) for one in outputs)


def _area(size: Size, output: Output) -> int:
    return math.ceil(math.prod(size) / math.prod(output.product.head.geometry.stride))
