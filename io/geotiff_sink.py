"""Writing a tiled, compressed GeoTIFF, plain or cloud-optimised."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from tiler.errors import SinkError
from tiler.geometry import AXES, Size, round_up
from tiler.io.auxiliary import write_auxiliary
from tiler.io.chunking import chunk_side
from tiler.io.gdal_drivers import GDAL_BYTES
from tiler.io.gdal_sink import GdalSink, convert
from tiler.io.path_sink import PathOptions
from tiler.io.protocols import OutputSpec
from tiler.io.tiff_header import CLASSIC_TIFF_BYTES, holds_crs, padded_bytes, predictor_for, tiff_header
from tiler.io.tiff_reader import open_tiff
from tiler.io.tiff_tiles import index_bytes

TILE_UNIT = 16  # TIFF's rule
LARGEST_TILE = 256  # regions hold whole tiles, so larger ones share the work out less evenly
MAX_BANDS = 65535
SMALLEST_COG_TILE = 128
COG_TRAILER_BYTES = 4  # after each tile
COG_CACHE_BYTES = 16 << 20
COG_CACHED_TILES = 24  # with fewer, GDAL decodes a tile again for each band of an overview
COG_WORK_BYTES = 64 << 20  # as measured
COG_LEVEL_BYTES = 12 << 20  # what GDAL holds is flat, but each overview leaves holes in glibc's heap


class GeoTiffSink(GdalSink):
    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        if self._unheld:
            raise SinkError(
                f"The input is placed by the coordinates {', '.join(self._unheld)}, which are on no regular grid, "
                "so a GeoTIFF cannot hold them. Write a .zarr."
            )
        if self._where.transform and self._where.gcps:
            self.notes += (f"{path.name} holds the transform and not the control points. A .zarr would hold both.",)
            self._where = replace(self._where, gcps=())
        self.chunks = _choose_tile(spec)
        self.resident_bytes = GDAL_BYTES + index_bytes(spec.shape, self.chunks) * (1 + spec.has_mask)
        self._level = 6 if spec.is_labels else 1  # on other values, higher levels cost much time and save little

    def _check(self, spec: OutputSpec) -> None:
        if spec.channels > MAX_BANDS or np.dtype(spec.dtype).itemsize > 8:
            raise SinkError(f"A GeoTIFF cannot hold the {spec} output. Write a .npy.")
        if spec.nodata is not None and abs(spec.nodata) > 2**53:
            raise SinkError(f"rasterio would round the nodata value {spec.nodata}. Write a .zarr, or smaller labels.")

    def _tile_files(self, partial: Path) -> list[tuple[Path, bytes, int]]:
        return [(partial, tiff_header(self.spec, self.chunks, "deflate"), self._level)]

    def _complete(self, partial: Path) -> None:
        where = None if holds_crs(self._files[0].header, self._where) else self._where
        write_auxiliary(partial, self.spec, where, describes_bands=False)


class CogSink(GeoTiffSink):
    """Its overviews come first in the file, so it cannot be written until every pixel is known."""

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        self._side = max(chunk_side(spec), SMALLEST_COG_TILE)
        self._cache_bytes = max(COG_CACHE_BYTES, COG_CACHED_TILES * self._side**2 * spec.pixel_bytes)
        levels = ((max(spec.shape[:2]) - 1) // self._side).bit_length()
        most = 2 * self._cache_bytes + COG_WORK_BYTES + levels * COG_LEVEL_BYTES
        self.resident_bytes += min(most, 16 * padded_bytes(spec, (self._side, self._side)))
        self.scratch_bytes = padded_bytes(spec, self.chunks) * 4 // 3  # with GDAL's temporary overviews

    def _tile_files(self, partial: Path) -> list[tuple[Path, bytes, int]]:
        return [self._staging(self.spec)]

    def _complete(self, partial: Path) -> None:
        spec = self.spec
        may_be_big = padded_bytes(spec, (self._side, self._side)) * 1.5 > CLASSIC_TIFF_BYTES  # with its overviews
        with self._converting(self._cache_bytes) as staged:
            convert(
                staged,
                partial,
                _has_every_tile,
                driver="COG",
                blocksize=self._side,
                compress="deflate",
                level=self._level,
                predictor="no" if predictor_for(spec) == 1 else "yes",
                bigtiff="yes" if may_be_big else "no",
                overview_resampling="nearest" if spec.is_labels else "average",
            )
        super()._complete(partial)


def _has_every_tile(path: Path) -> bool:
    import tifffile

    try:
        with open_tiff(path) as tiff:
            size = tiff.filehandle.size - COG_TRAILER_BYTES
            return len(tiff.pages) > 0 and all(
                min(page.databytecounts) > 0 and max(np.add(page.dataoffsets, page.databytecounts)) <= size
                for page in tiff.pages
            )
    except tifffile.TiffFileError:
        return False


def _choose_tile(spec: OutputSpec) -> Size:
    """On the run's grid, unless that makes tiles too large for other readers."""
    sides = []
    for axis in AXES:
        wanted = min(chunk_side(spec), LARGEST_TILE, spec.shape[axis])
        on_grid = round_up(wanted, math.lcm(spec.grid[axis], TILE_UNIT))
        sides.append(int(on_grid if on_grid <= 2 * wanted else round_up(wanted, TILE_UNIT)))
    return sides[0], sides[1]
