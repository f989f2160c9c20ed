"""The pixels of a deflated TIFF, through tifffile. GDAL skips deflate's checksum, and so reads damage as data."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.files import can_read_rows
from tiler.geometry import AXES, Box
from tiler.io.copying import copy_bands
from tiler.io.protocols import Source
from tiler.io.raw_source import RawFile
from tiler.io.tiff_reader import open_tiff

_PLAIN_COLOURS = (0, 1, 2, 3)  # grey either way, RGB and palette: GDAL converts the others


def checked(gdal: Source, dataset: Any, path: Path) -> Source:
    """`gdal` itself, unless the file is deflated and its samples are stored as they are read."""
    if dataset.driver != "GTiff" or dataset.profile.get("compress") != "deflate" or not can_read_rows():
        return gdal
    tifffile, directory = import_extra("tifffile", "geo"), int(dataset.get_tag_item("IFD_OFFSET", "TIFF", bidx=1))
    try:
        with open_tiff(path) as tiff:
            page = next(page for page in tiff.pages if page.offset == directory).aspage()
            is_plain = page.photometric in _PLAIN_COLOURS and page.bitspersample == 8 * gdal.dtype.itemsize
            blocks = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
            if not is_plain or page.dtype != gdal.dtype or blocks != gdal.blocks:
                return gdal
            with path.open("rb") as file:
                return DeflateSource(gdal, page, RawFile(file))
    except (tifffile.TiffFileError, StopIteration) as error:
        raise SourceError(f"{path} is damaged: {error}. Copy or write it again.") from error


class DeflateSource:
    def __init__(self, gdal: Source, page: Any, file: RawFile) -> None:
        self.shape, self.dtype, self.blocks = gdal.shape, gdal.dtype, gdal.blocks or (1, 1)
        self._gdal, self._file, self._decode = gdal, file, page.decode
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
        if index >= len(self._sizes) or not self._sizes[index]:  # a sparse file's block, whose value GDAL knows
            self._gdal.read(part, out, [plane] if self._is_planar else bands)
            return
        data = np.empty((1, self._sizes[index]), np.uint8)
        self._file.read_rows(data, int(self._offsets[index]), data.size)
        within = part.shifted(-row * self.blocks[0], -column * self.blocks[1])
        try:
            copy_bands(self._decode(data[0].data, index)[0][0][within.slices], out, bands)
        except (ValueError, RuntimeError) as error:  # tifffile's errors, and the codecs'
            raise SourceError(f"{self._file.name} is damaged in {part}: {error}. Copy or write it again.") from error
