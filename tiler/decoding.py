"""Reading planned around a source's blocks, so that each is decoded about once.

Short regions go row by row down a swath of the image, and share a cache that holds one row of them. A swath is several
blocks wide, so that few blocks lie between two, and the cache does not grow with the image. Where even that would be
large, as for strips of a very wide image, the source is decoded once into a scratch file instead.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tiler.errors import BudgetError
from tiler.files import write_rows
from tiler.geometry import AXES, Box, Size, Span, round_up
from tiler.io.blocks import BATCH_BYTES, BlockCache, decoding_bytes, entry_size
from tiler.io.layout import Layout
from tiler.io.protocols import Source
from tiler.io.raw_source import RawArray, RawFile
from tiler.models.axis_maps import fold
from tiler.tiling import Tiling

SWATH_BLOCKS = 10
SWATH_COLUMNS = 4096
_LONG_HALO = 32
_SMALLEST_CACHE = 16 << 20  # room for a thread that falls behind
_LARGEST_CACHE = 512 << 20
_LARGEST_CACHE_FOR_A_DEEP_MODEL = 64 << 20  # beside its work, a copy costs nothing
_SAMPLE_BYTES = 16 << 20
_SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Blocks:
    size: Size
    image: Size
    pixel_bytes: int

    @classmethod
    def of(cls, source: Source | None, bands: Sequence[int] | None = None) -> "Blocks | None":
        if source is None or source.blocks is None:
            return None
        return cls(
            entry_size(source), source.shape[:2], (len(bands) if bands else source.shape[2]) * source.dtype.itemsize
        )

    @property
    def decoding_bytes(self) -> int:
        return min(
            decoding_bytes(math.prod(self.size) * self.pixel_bytes), 2 * math.prod(self.image) * self.pixel_bytes
        )

    @property
    def copy_size(self) -> Size:
        """What is copied to scratch at once."""
        return self.size[0], max(BATCH_BYTES // (math.prod(self.size) * self.pixel_bytes), 1) * self.size[1]

    def in_swaths(self, tiling: Tiling, halo: Size) -> Tiling:
        return replace(
            tiling,
            swath=max(SWATH_BLOCKS * self.size[1], SWATH_COLUMNS)
            if self._are_shared(tiling, halo, 1)
            else tiling.region[1],
        )

    def cache_bytes(self, tiling: Tiling, halo: Size, threads: int) -> int:
        """For a row of regions in a swath, and the regions that the threads and the reading ahead have begun."""
        rows, columns = tiling.region_shape
        per_row = math.ceil(min(tiling.swath or tiling.size[1], tiling.size[1]) / columns)
        whole_rows, rest = divmod(threads + 2, per_row)
        whole_rows += self._are_shared(tiling, halo, 0)
        above, below = (self._touched(tiling, halo, 0, rows * count) for count in (whole_rows, whole_rows + 1))
        across, begun = (self._touched(tiling, halo, 1, columns * count) for count in (per_row, rest))
        touched = above * across + max(below - above, self.size[0]) * begun
        whole = math.prod(map(round_up, self.image, self.size))
        return min(max(touched * self.pixel_bytes, _SMALLEST_CACHE), whole * self.pixel_bytes)

    def _are_shared(self, tiling: Tiling, halo: Size, axis: int) -> bool:
        return bool(
            halo[axis] or tiling.region[axis] % self.size[axis] or tiling.scopes[axis].cover.start % self.size[axis]
        )

    def _touched(self, tiling: Tiling, halo: Size, axis: int, length: int) -> int:
        """By the windows of regions of that length in all, wherever among the blocks they start."""
        side, step = self.size[axis], math.gcd(self.size[axis], tiling.region[axis])
        before = side - step + (tiling.scopes[axis].cover.start - halo[axis]) % step
        return round_up(min(before + length + 2 * halo[axis], self.image[axis]), side) if length else 0


def largest_cache(halo: Size) -> int:
    return _LARGEST_CACHE if max(halo) < _LONG_HALO else _LARGEST_CACHE_FOR_A_DEEP_MODEL


@contextmanager
def spilled(
    source: Source, bands: Sequence[int] | None, is_read: Callable[[Box], bool], folder: Path | None, threads: int
) -> Iterator[tuple[Source, int]]:
    """Those bands of the blocks that are read, in a scratch file that has no name, and how many pixels that is."""
    blocks = Blocks.of(source, bands)
    assert blocks is not None
    shape = (*blocks.image, blocks.pixel_bytes // source.dtype.itemsize)
    row_bytes = shape[1] * blocks.pixel_bytes

    def copy(part: Box) -> int:
        if not is_read(part):
            return 0
        pixels = np.empty((*part.shape, shape[2]), source.dtype)
        source.read(part, pixels, bands)
        try:
            write_rows(
                file.fileno(), pixels, part.rows.start * row_bytes + part.columns.start * blocks.pixel_bytes, row_bytes
            )
        except OSError as error:
            place = folder or tempfile.gettempdir()
            raise BudgetError(
                f"Cannot copy the input to {place}: {error.strerror}. Pass another folder as scratch=."
            ) from error
        return part.area

    with tempfile.TemporaryFile(buffering=0, dir=folder) as file:
        file.truncate(shape[0] * row_bytes)
        with ThreadPoolExecutor(threads) as pool:
            # A source that is not cut across may decode only forwards, so its rows go in order.
            across, down = Span(0, shape[1]).cut(blocks.copy_size[1]), Span(0, shape[0]).cut(blocks.size[0])
            copied = sum(sum(pool.map(copy, [Box(rows, columns) for columns in across])) for rows in down)
        stored = RawArray.packed(RawFile(file, "the scratch copy of the input"), 0, shape, source.dtype)
        yield stored.source(Layout("HWB", shape, source.dtype)), copied


class MirroredSample:
    """Stands in for a source in the seam check, which reads a little from everywhere and would decode most of it.

    A large image is replaced by a few blocks from its middle, mirrored out to the same size.
    """

    blocks = None

    def __init__(self, source: Source, blocks: Blocks) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        shape = self._shape(blocks)
        corner = [(blocks.image[axis] - shape[axis]) // 2 // blocks.size[axis] * blocks.size[axis] for axis in AXES]
        self._area = Box.of(shape).shifted(*corner)
        self._source = BlockCache(source, 2 * self._area.area * blocks.pixel_bytes)

    @classmethod
    def held_bytes(cls, blocks: Blocks, has_validity: bool) -> int:
        return math.prod(map(round_up, cls._shape(blocks), blocks.size)) * (blocks.pixel_bytes + has_validity)

    @staticmethod
    def _shape(blocks: Blocks) -> Size:
        pixels = _SAMPLE_BYTES // blocks.pixel_bytes
        columns = min(round_up(max(math.isqrt(pixels), pixels // blocks.image[0]), blocks.size[1]), blocks.image[1])
        return min(round_up(max(pixels // columns, _SAMPLE_ROWS), blocks.size[0]), blocks.image[0]), columns

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        area = self._area
        indices = [fold(np.arange(*box[a]) - area[a].start, area[a].size, "reflect") + area[a].start for a in AXES]
        real = Box(*(Span(int(some.min()), int(some.max()) + 1) for some in indices))
        pixels = np.empty((*real.shape, out.shape[2]), out.dtype)
        self._source.read(real, pixels, bands)
        out[...] = pixels.take(indices[0] - real.rows.start, axis=0).take(indices[1] - real.columns.start, axis=1)
