"""The tiles or strips of one TIFF page, decoded by tifffile on the thread that reads them."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import AXES, Box
from tiler.io.copying import copy_bands
from tiler.io.protocols import Source
from tiler.io.raw_source import RawFile


class TiffBlockSource:
    def __init__(self, sparse: Source, page: Any, file: RawFile) -> None:
        """`sparse` gives the shape, and the pixels of blocks that the file leaves out."""
        self.shape, self.dtype, self.blocks = sparse.shape, sparse.dtype, sparse.blocks or (1, 1)
        self._sparse, self._file, self._decode = sparse, file, page.decode
        if page.jpegtables or page.keyframe.jpegheader:  # as a slide has
            self._decode = partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.keyframe.jpegheader)
        self._offsets, self._sizes = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
        self._is_planar = page.keyframe.planarconfig == 2 and self.shape[2] > 1
        self._counts = [-(-self.shape[axis] // self.blocks[axis]) for axis in AXES]

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        for part in itertools.starmap(Box, itertools.product(*(box[axis].cut(self.blocks[axis]) for axis in AXES))):
            target = out[part.relative_to(box).slices]
            if self._is_planar:
                for place, band in enumerate(range(self.shape[2]) if bands is None else bands):
                    self._read_block(part, band, target[..., place : place + 1], None)
            else:
                self._read_block(part, 0, target, bands)

    def _read_block(self, part: Box, plane: int, out: np.ndarray, bands: Sequence[int] | None) -> None:
        row, column = (part[axis].start // self.blocks[axis] for axis in AXES)
        index = (plane * self._counts[0] + row) * self._counts[1] + column
        if index >= len(self._sizes) or not self._sizes[index]:
            self._sparse.read(part, out, [plane] if self._is_planar else bands)
            return
        data = np.empty((1, self._sizes[index]), np.uint8)
        self._file.read_rows(data, int(self._offsets[index]), data.size)
        within = part.shifted(-row * self.blocks[0], -column * self.blocks[1])
        try:
            copy_bands(self._decode(data[0].data, index)[0][0][within.slices], out, bands)
        except (ValueError, RuntimeError) as error:  # tifffile's errors, and the codecs'
            raise SourceError(f"{self._file.name} is damaged in {part}: {error}. Copy or write it again.") from error
