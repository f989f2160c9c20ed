"""Opening GeoTIFF, JPEG 2000, PNG and JPEG through rasterio."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tiler.geometry import Box, Size
from tiler.io import deflate_tiff, validity
from tiler.io.copying import copy_bands
from tiler.io.decoder_memory import whole_image_bytes
from tiler.io.gdal_drivers import DRIVERS
from tiler.io.gdal_handles import Handles, bounded_cache, open_dataset, reading
from tiler.io.georeferencing import ControlPoint, Georeferencing
from tiler.io.layout import Layout, find_layout
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import Source
from tiler.io.raster import Raster
from tiler.io.sidecars import world_file
from tiler.io.spool import Spool
from tiler.io.values import Declared, with_values

SIDECAR_RASTERS = (".msk", ".MSK", ".ovr", ".OVR")
PIECE_BYTES = 2 << 20  # blocks are read in groups of up to this size
HANDLE_BYTES = 2 << 20
JPEG_2000_SAMPLE_BYTES = 12  # OpenJPEG holds 32-bit samples, several times over


class GdalSource:
    """A dataset's bands, or with `is_mask` their masks."""

    def __init__(self, handles: Handles, layout: Layout, blocks: Size, is_mask: bool = False) -> None:
        self.shape, self.dtype, self.blocks = layout.shape, layout.dtype, blocks
        self._handles, self._is_mask = handles, is_mask
        self.block_bytes = math.prod(blocks) * self.shape[2] * self.dtype.itemsize
        count = max(PIECE_BYTES // self.block_bytes, 1)
        across = min(count, -(-self.shape[1] // blocks[1]))
        self._piece = blocks[0] * (count // across), blocks[1] * across
        self.piece_bytes = max(PIECE_BYTES, self.block_bytes)
        self.cache_bytes = self.piece_bytes + PIECE_BYTES

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if not out.size:
            return
        indexes = [int(band) + 1 for band in (range(self.shape[2]) if bands is None else bands)]
        with bounded_cache(self.cache_bytes), self._handles.borrow() as dataset:
            read = dataset.read_masks if self._is_mask else dataset.read
            for rows in box.rows.cut(self._piece[0]):
                for columns in box.columns.cut(self._piece[1]):
                    part = out[Box(rows, columns).relative_to(box).slices]
                    is_direct = part.dtype == self.dtype and min(part.strides) > 0  # GDAL casts unlike NumPy
                    pixels = part if is_direct else np.empty(part.shape, self.dtype)
                    read(indexes, out=pixels.transpose(2, 0, 1), window=(rows, columns))
                    if not is_direct:
                        copy_bands(pixels, part)

    def spooled(self) -> Spool:
        """For a file that only decodes forwards, where any step back would start again from the top."""

        def decode() -> Iterator[np.ndarray]:
            image = Box.of(self.shape)
            for rows in image.rows.cut(self._piece[0]):
                pixels = np.empty((rows.size, *self.shape[1:]), self.dtype)
                self.read(Box(rows, image.columns), pixels)
                yield pixels
            self._handles.close_idle()

        return Spool(self._handles.name, self.shape, self.dtype, decode, by_rows=True)


def open_gdal(path: Path, options: OpenOptions) -> Raster:
    for sidecar in filter(Path.exists, (path.with_name(path.name + suffix) for suffix in SIDECAR_RASTERS)):
        with reading(str(sidecar)):  # GDAL would open it with any driver
            open_dataset(str(sidecar), "GTiff").close()
    return _open(str(path), str(path), DRIVERS[path.suffix.lower()], path, options)


def open_geotiff_url(url: str, name: str, options: OpenOptions) -> Raster:
    return _open(name, f"/vsicurl/{url}", "GTiff", None, options)


def georeferencing_of(dataset: Any) -> Georeferencing | None:
    points, points_crs = dataset.gcps
    units = dataset.tags().get("TRANSFORM_UNITS")  # of our own outputs, where the identity means pixels of 1 µm
    found = Georeferencing(
        crs=dataset.crs.to_wkt() if dataset.crs else None,
        transform=None if dataset.transform.is_identity and not units else tuple(dataset.transform)[:6],
        gcps=tuple(ControlPoint(p.row, p.col, p.x, p.y, p.z or 0.0, p.id or "", p.info or "") for p in points),
        gcps_crs=points_crs.to_wkt() if points_crs else None,
        rpcs=dataset.rpcs.to_dict() if dataset.rpcs else None,
        units=units,
    )
    return None if found == Georeferencing() else found


def _open(name: str, location: str, driver: str, path: Path | None, options: OpenOptions) -> Raster:
    options.refuse_axes(name)
    handles = Handles(name, location, driver, path)
    with handles.borrow() as dataset:
        descriptions = [text for key, text in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_DESC")]
    if descriptions and driver == "GTiff":
        page = options.choose(name, {text.split()[1]: text[text.index("(") :] for text in descriptions})
        location = f"GTIFF_DIR:{page}:{location}"
        handles = Handles(name, location, driver, path)
    else:
        options.refuse_variable(name)
    with handles.borrow() as dataset:
        return _raster(dataset, handles, Handles(name, location, driver, path), path, options)


def _raster(dataset: Any, handles: Handles, mask_handles: Handles, path: Path | None, options: OpenOptions) -> Raster:
    layout = find_layout(handles.name, (dataset.height, dataset.width, dataset.count), dataset.dtypes[0], None)
    blocks, flags = dataset.block_shapes[0], {flag.name for flag in dataset.mask_flag_enums[0]}
    colours = [colour.name for colour in dataset.colorinterp]
    pixels = GdalSource(handles, layout, blocks)
    in_decoder = JPEG_2000_SAMPLE_BYTES / layout.dtype.itemsize if dataset.driver == "JP2OpenJPEG" else 2
    whole_image = whole_image_bytes(path, dataset.driver, layout) if path else 0
    forwards, spools = _only_decodes_forwards(dataset), []

    def readable(source: GdalSource) -> Source:
        if not forwards:
            return deflate_tiff.checked(source, dataset, path) if path and source is pixels else source
        spools.append(source.spooled())
        return spools[-1].source(Layout("HWB", source.shape, source.dtype))

    source, mask = readable(pixels), None
    notes = ("The values are indices into the file's colour table, not colours.",) * ("palette" in colours)
    if path and dataset.transform.is_identity and world_file(path).is_file():
        notes += (
            f"GDAL takes no transform from {world_file(path).name}. Save it as six lines of ASCII, without a BOM.",
        )
    working = (
        HANDLE_BYTES + pixels.cache_bytes + pixels.piece_bytes + int(in_decoder * pixels.block_bytes) + whole_image
    )
    has_own_masks = not all(dataset.mask_flag_enums)
    if has_own_masks or ("per_dataset" in flags and "alpha" not in flags):
        mask_layout = Layout("HWB", (*layout.shape[:2], dataset.count if has_own_masks else 1), np.dtype(np.uint8))
        mask, working = readable(GdalSource(mask_handles, mask_layout, blocks, is_mask=True)), 2 * working
        if mask.shape[2] > 1:
            mask, notes = validity.ValidInAll(mask), (*notes, validity.NOTE)
    elif source is not pixels and not forwards:  # tifffile decodes it
        working = HANDLE_BYTES + 3 * pixels.block_bytes
    raster = Raster(
        source,
        path=path,
        files=tuple(map(Path, dataset.files)) if path else (),
        georeferencing=georeferencing_of(dataset),
        validity=mask,
        alpha_band=colours.index("alpha") if "alpha" in colours else None,
        notes=notes,
        resident_bytes=working if forwards else 0,
        bytes_per_reader=0 if forwards else working,
        spools=tuple(spools),
    )
    # With a transparent colour, a pixel is missing only where all its bands match, which the mask says.
    missing = () if flags >= {"per_dataset", "nodata"} else (dataset.nodatavals,)
    return with_values(raster, Declared(missing, dataset.scales, dataset.offsets), options)


def _only_decodes_forwards(dataset: Any) -> bool:
    if dataset.driver != "GTiff":
        return dataset.driver in ("PNG", "JPEG")
    # GDAL presents a tall image that is one compressed strip as a block for each row. Only the first has an offset.
    first, last = (dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", bidx=1) for row in (0, dataset.height - 1))
    return dataset.block_shapes[0][0] == 1 and bool(dataset.compression and first and not last)
