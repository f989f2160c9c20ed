"""Takes one region's results from a head to its sinks: cropped to the part asked for, converted, and masked."""

from collections.abc import Sequence

import numpy as np

from tiler.coverage import Coverage
from tiler.geometry import AXES, Box, Span, round_up
from tiler.io.chunking import RegionWriter
from tiler.io.protocols import Plane, Sink
from tiler.models.executor import owned
from tiler.planner import PassPlan
from tiler.postprocessing import Product
from tiler.skipping import Kept

_BLANK_BYTES = 1 << 20


def head_box(product: Product, plan: PassPlan, region: Box) -> Box:
    """The head's pixels that belong to a region."""
    part, size = product.part, plan.tiling.size
    spans = (owned(product.head.geometry[a], region[a], size[a], part[a].size).shifted(part[a].start) for a in AXES)
    return Box(*spans)


class Delivery:
    def __init__(
        self,
        stores: Sequence[tuple[Product, Sink]],
        plan: PassPlan,
        region: Box,
        plane: Plane,
        coverage: Coverage | None,
    ) -> None:
        """The products are all of one head."""
        first = stores[0][0]
        self._head, self._part, self._extent = first.head, first.part, plan.sweep.extent
        self.box = head_box(first, plan, region)
        self._kept = coverage.kept(self._head.geometry, self.box) if coverage else None
        stored = self.box.relative_to(self._part)
        self._writers = [(product, sink, RegionWriter(sink, stored, plan.gathers, plane)) for product, sink in stores]

    @property
    def kept(self) -> Kept:
        assert self._kept is not None
        return Kept(self._outputs, self.box, self._kept)

    def wanted(self, box: Box) -> np.ndarray:
        flags, inside = np.zeros(box.shape, bool), box.intersect(self.box)
        if inside.area:
            flags[inside.relative_to(box).slices] = self.kept.kept[inside.relative_to(self.box).slices]
        return flags

    def write(self, box: Box, pixels: np.ndarray) -> int:
        """Returns how many of the pixels belong to the region."""
        inside = box.intersect(self.box)
        if inside.area:
            pixels = pixels if inside == box else pixels[inside.relative_to(box).slices]
            kept = None if self._kept is None else self._kept[inside.relative_to(self.box).slices]
            for product, _, writer in self._writers:
                writer.write(inside.relative_to(self._part), *product.stored(pixels, kept))
        return inside.area

    def skip(self, core: Box) -> None:
        box = Box(*map(self._outputs, AXES, core)).intersect(self.box).relative_to(self._part)
        for product, sink, writer in self._writers if box.area else []:
            step = round_up(max(_BLANK_BYTES // (box.columns.size * product.spec.pixel_bytes), 1), sink.chunks[0])
            for rows in box.rows.cut(step):
                writer.write(Box(rows, box.columns), *product.blank(Box(rows, box.columns)))

    def _outputs(self, axis: int, core: Span) -> Span:
        return owned(self._head.geometry[axis], core, self._extent[axis], self._head.shape[axis])
