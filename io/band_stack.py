"""A list of band files, as one raster."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.geometry import AXES, Box, Size
from tiler.io import validity
from tiler.io.copying import copy_bands, spaced_planes
from tiler.io.grids import describe_grid, on_one_grid
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import Source
from tiler.io.raster import Raster
from tiler.io.regridding import at_resolution
from tiler.io.values import per_band

PIECE_BYTES = 4 << 20


def open_bands(files: Sequence[Any], options: OpenOptions, open_one: Callable[[Any, OpenOptions], Raster]) -> Raster:
    own = {name: getattr(options, name) for name in ("nodata", "scale", "offset")}
    spread = {name: per_band(name, given, len(files)) * len(files) for name, given in own.items()}
    bands = [open_one(file, replace(options, **{n: spread[n][at] for n in own})) for at, file in enumerate(files)]
    for file, band in zip(files, bands, strict=True):
        if band.shape[2:] != (1,):
            raise SourceError(f"{file} has shape {band.shape}, but a list takes single bands. Pass that file alone.")
    if options.resolution:
        bands = at_resolution(bands, list(map(str, files)), options.resolution, options.resampling)
    if not all(on_one_grid(bands[0], band) for band in bands[1:]):
        grids = "".join(f"\n  {file}: {describe_grid(band)}" for file, band in zip(files, bands, strict=True))
        raise SourceError(f"The band files lie on different grids. Pass resolution= to resample them to one:{grids}")
    nodata = tuple(band.nodata[0] if band.nodata else None for band in bands)
    masks = [band.validity for band in bands if band.validity]
    stack = StackSource([band.source for band in bands])
    block_bytes = math.prod(stack.blocks or (0,)) * len(bands) * stack.dtype.itemsize
    return Raster(
        stack,
        files=tuple(dict.fromkeys(file for band in bands for file in band.files)),
        georeferencing=bands[0].georeferencing,
        level=bands[0].level,
        zarr_nodes=tuple(node for band in bands for node in band.zarr_nodes),
        nodata=None if set(nodata) == {None} else nodata,
        validity=validity.ValidInAll(StackSource(masks)) if masks else None,
        notes=tuple(dict.fromkeys(note for band in bands for note in band.notes)) + (validity.NOTE,) * bool(masks),
        resident_bytes=sum(band.resident_bytes for band in bands),
        bytes_per_reader=sum(band.bytes_per_reader for band in bands) + max(PIECE_BYTES, block_bytes),
        spools=tuple(spool for band in bands for spool in band.spools),
    )


class StackSource:
    """Its blocks cover the largest of its bands' blocks. Its dtype holds the values of all."""

    def __init__(self, bands: Sequence[Source]) -> None:
        self.shape = (*bands[0].shape[:2], len(bands))
        self.dtype = np.result_type(*(band.dtype for band in bands))
        self.blocks: Size | None = None
        if blocks := [band.blocks for band in bands if band.blocks]:
            rows, columns = (max(each[axis] for each in blocks) for axis in AXES)
            self.blocks = rows, columns
        self._bands = bands

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        chosen = self._bands if bands is None else [self._bands[band] for band in bands]
        block_rows = self.blocks[0] if self.blocks else 1
        row_bytes = out[0].size * self.dtype.itemsize
        for rows in box.rows.cut(max(PIECE_BYTES // (row_bytes * block_rows), 1) * block_rows):
            planes = spaced_planes(len(chosen), rows.size, box.columns.size, self.dtype)
            for source, plane in zip(chosen, planes, strict=True):
                source.read(Box(rows, box.columns), plane[:, :, None])
            copy_bands(planes.transpose(1, 2, 0), out[rows.shifted(-box.rows.start).slice])
