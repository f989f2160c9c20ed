"""A source on another grid, through GDAL's warper.

The warper's last bits depend on the window that it is given. So it is only ever given the cells of one fixed lattice,
each with all the source pixels that its kernel reaches, and any read is cut from those.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiler.geometry import AXES, Box, Size, Span
from tiler.io.blocks import BlockCache, decoding_bytes, entry_size
from tiler.io.copying import copy_bands
from tiler.io.gdal_handles import bounded_cache, import_rasterio
from tiler.io.protocols import Source

# Each of GDAL's methods, with how many pixels its kernel reaches past a pixel's own area.
REACH = {"nearest": 0, "bilinear": 1, "cubic": 2, "cubic_spline": 2, "lanczos": 3, "average": 0, "mode": 0}
_CELL_BYTES = {512: 1 << 20, 256: 4 << 20, 128: 4 << 20} | {2**power: 16 << 20 for power in range(6, 0, -1)}
_STRIP_SHAPE = 8  # cells over strips are this much lower and wider
_CELL_COPIES = 5
_ROWS_IN_FLIGHT = 1024  # of a run that goes across the image
_LARGEST_CACHE = 64 << 20
_FEWEST_CACHED = 16
_UNIT = 2.0**20  # of the plane that cells are warped in. Exact, and never the identity that GDAL takes for no transform
_GDAL_DTYPES = {"bool": "uint8", "float16": "float32"}


class WarpedSource:
    """`to_source` is the Affine from its (column, row) to the source's. What the source does not cover is `nodata`."""

    def __init__(self, source: Source, to_source: Any, size: Size, method: str, nodata: Sequence[float | None]) -> None:
        self.shape, self.dtype = (*size, source.shape[2]), source.dtype
        self._to_source, self._method, self._nodata = to_source, method, nodata
        self._steps = math.hypot(to_source.b, to_source.e), math.hypot(to_source.a, to_source.d)
        self._margin = REACH[method] and math.ceil(REACH[method] * max(*self._steps, 1)) + 1
        self._crs = import_rasterio().CRS.from_wkt('LOCAL_CS["pixels"]')

        pixel_bytes = source.shape[2] * source.dtype.itemsize
        cost = math.ceil(max(math.prod(self._steps), 1) * pixel_bytes)
        side = next((side for side, most in _CELL_BYTES.items() if side * side * cost <= most), 1)
        is_stripped = source.blocks and max(source.blocks[0], _STRIP_SHAPE) < side < source.shape[1] <= source.blocks[1]
        self.blocks = (side // _STRIP_SHAPE, side * _STRIP_SHAPE) if is_stripped else (side, side)
        self.working_bytes = _CELL_COPIES * side * side * cost

        self._source, self.cache_bytes = source, 0
        if source.blocks:  # neighbouring cells share blocks
            rows, columns = entry_size(source)
            held_rows = min(math.ceil(_ROWS_IN_FLIGHT * self._steps[0]) + 2 * rows, source.shape[0])
            most = max(_LARGEST_CACHE, _FEWEST_CACHED * rows * columns * pixel_bytes)
            self.cache_bytes = min(held_rows * source.shape[1] * pixel_bytes, most)
            self._source = BlockCache(source, self.cache_bytes)
            self.working_bytes += decoding_bytes(rows * columns * pixel_bytes)

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        cells = (box[axis].snapped(self.blocks[axis]).intersect(Span(0, self.shape[axis])) for axis in AXES)
        with import_rasterio().Env():
            for cell in itertools.starmap(Box, itertools.product(*map(Span.cut, cells, self.blocks))):
                part, pixels = cell.intersect(box), self._cell(cell, bands).transpose(1, 2, 0)
                copy_bands(pixels[part.relative_to(cell).slices], out[part.relative_to(box).slices])

    def _cell(self, cell: Box, bands: Sequence[int] | None) -> np.ndarray:
        """Bands x rows x columns. The warper is three times as fast without nodata, so it gets that only if needed."""
        nodata = self._nodata if bands is None else [self._nodata[band] for band in bands]
        dtype = _GDAL_DTYPES.get(self.dtype.name, self.dtype.name)
        result = np.empty((len(nodata), *cell.shape), dtype)
        window = footprint(self._to_source, cell, self._margin).intersect(Box.of(self._source.shape))
        planes = np.empty((len(nodata), *window.shape), dtype)
        if window.area:
            self._source.read(window, planes.transpose(1, 2, 0), bands)
        shift = import_rasterio().Affine.translation
        placed = shift(-window.columns.start, -window.rows.start) @ self._to_source
        placed @= shift(cell.columns.start, cell.rows.start)

        is_covered = covers(placed, cell.shape, window.shape)
        whole = [at for at, value in enumerate(nodata) if is_covered and not _matches(planes[at], value).any()]
        if whole:
            result[whole] = self._warp(planes[whole], placed, cell.shape, None)
        for at, value in enumerate(nodata):
            if at not in whole or _matches(result[at], value).any():  # the warper steps a valid result off nodata
                is_empty = _matches(planes[at], value).all()
                result[at] = value if is_empty else self._warp(planes[at : at + 1], placed, cell.shape, value)[0]
        return result.astype(self.dtype, copy=False)

    def _warp(self, planes: np.ndarray, placed: Any, size: Size, nodata: float | None) -> np.ndarray:
        """Between datasets, because rasterio wraps arrays inside catch_warnings, which is not safe in threads."""
        from rasterio.warp import reproject

        rasterio = import_rasterio()
        method, unit = rasterio.enums.Resampling[self._method], rasterio.Affine.scale(_UNIT)

        def dataset(size: tuple[int, ...], transform: Any) -> Any:
            profile = {"count": len(planes), "height": size[0], "width": size[1], "dtype": planes.dtype}
            return rasterio.io.DatasetWriter("", "w+", driver="MEM", transform=transform, crs=self._crs, **profile)

        with bounded_cache(self.working_bytes), dataset(planes.shape[1:], unit) as source:
            source.write(planes)
            if nodata is None and self._is_plain_average(planes, placed, size):
                window = rasterio.windows.Window(placed.c, placed.f, size[1] * placed.a, size[0] * placed.e)
                return source.read(out_shape=(len(planes), *size), window=window, resampling=method)
            with dataset(size, unit @ placed) as target:
                reproject(
                    *(rasterio.band(one, list(one.indexes)) for one in (source, target)),
                    resampling=method,
                    src_nodata=nodata,
                    dst_nodata=nodata,
                    XSCALE=1 / self._steps[1],  # GDAL would estimate the kernel's width from each window
                    YSCALE=1 / self._steps[0],
                )
                return target.read()

    def _is_plain_average(self, planes: np.ndarray, placed: Any, size: Size) -> bool:
        """As of a slide. GDAL's overview code then takes the same mean, seven times as fast."""
        shrinks = self._method == "average" and not (placed.b or placed.d) and min(placed.a, placed.e) > 1
        is_inside = footprint(placed, Box.of(size), 0) == Box.of(planes.shape[1:])
        return shrinks and is_inside and planes.dtype in (np.uint8, np.uint16)


def footprint(to_source: Any, box: Box, margin: int) -> Box:
    """The source pixels under the box, and `margin` more."""
    columns, rows = zip(*(to_source @ corner for corner in itertools.product(box.columns, box.rows)), strict=True)
    return Box(*(Span(math.floor(min(ends)), math.ceil(max(ends))).grown(margin) for ends in (rows, columns)))


def covers(to_source: Any, size: Size, source: Size) -> bool:
    """Whether the centre of every pixel lies on the source."""
    centres = (to_source @ corner for corner in itertools.product((0.5, size[1] - 0.5), (0.5, size[0] - 0.5)))
    return all(0 <= column < source[1] - 1e-9 and 0 <= row < source[0] - 1e-9 for column, row in centres)


def _matches(values: np.ndarray, nodata: float | None) -> np.ndarray:
    if nodata is None:
        return np.zeros((), bool)
    return np.isnan(values) if math.isnan(nodata) else values == nodata
