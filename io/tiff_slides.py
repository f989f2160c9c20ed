"""SVS, OME-TIFF and plain pyramidal TIFF. tifffile finds the levels, and each reading thread decodes its own tiles."""

import math
import operator
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tiler.errors import SourceError, TilerError
from tiler.geometry import Box, Size
from tiler.io import pyramids
from tiler.io.band_stack import PIECE_BYTES, StackSource
from tiler.io.gdal_source import open_gdal
from tiler.io.georeferencing import Georeferencing
from tiler.io.layout import FURTHER_AXES, Layout, find_layout
from tiler.io.open_options import OpenOptions
from tiler.io.protocols import FurtherAxis, Source
from tiler.io.pyramids import PixelSize
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray, RawFile
from tiler.io.tiff_blocks import TiffBlockSource
from tiler.io.tiff_reader import open_tiff
from tiler.io.tiff_strips import STREAMING_BYTES, has_huge_strips, spooled_page
from tiler.io.values import Declared, with_values
from tiler.io.variables import COPIES_WHILE_DECODING

GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)  # GeoTIFF's, GDAL's metadata and nodata, and RPCs
GDAL_SIDECARS = (".aux.xml", ".msk", ".tfw", ".tifw", ".tiffw", ".wld", ".tab", ".rpb", "_rpc.txt")
RESOLUTION_UNITS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # in micrometres
LARGEST_TAGGED_PIXEL = 50  # micrometres. The tags of most TIFFs hold a printer's default, such as 72 or 300 dpi
INDEX_BYTES_PER_TILE = 100
ALPHA = (1, 2)  # of ExtraSamples
PALETTE, YCBCR, JPEG = 3, 6, (6, 7, 33007, 34892)
DAMAGE = (ValueError, RuntimeError, LookupError, ArithmeticError, TypeError, struct.error)


def open_any_tiff(path: Path, options: OpenOptions) -> Raster:
    """GDAL reads maps, single images, and a page by its number."""
    if not (options.variable or "").isdigit() and _is_slide(path, options):
        return open_slide(path, options)
    return open_gdal(path, options)


def open_slide(path: Path, options: OpenOptions) -> Raster:
    name = str(path)
    options.refuse_axes(name)
    with _opened(path) as tiff, path.open("rb") as file:
        image, levels = _choose_image(name, tiff, options)
        pixels = _pixel_sizes(_finest_pixel(tiff, image), levels)
        level = pyramids.choose_level(name, pixels, options)
        raster = _raster(name, levels[level], RawFile(file), path)
    if pixel := pixels[level]:
        raster.georeferencing = Georeferencing(
            transform=(pixel[1], 0.0, 0.0, 0.0, pixel[0], 0.0), units=pyramids.MICROMETRE
        )
    raster.level, raster.notes = level, (pyramids.level_note(level, pixels),)
    return with_values(raster, Declared(), options)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Never with the other files that its OME-XML may name. tifffile's own notes of shapes hide a pyramid's levels."""
    try:
        with open_tiff(path, _multifile=False, is_shaped=False) as tiff:
            yield tiff
    except TilerError:
        raise
    except DAMAGE as error:
        raise SourceError(
            f"Cannot read {path}: {error}. It is truncated, corrupt, or not a TIFF. Copy or write it again."
        ) from error


def _is_slide(path: Path, options: OpenOptions) -> bool:
    endings = (*GDAL_SIDECARS, *map(str.upper, GDAL_SIDECARS))
    if any(path.with_name(start + ending).exists() for start in (path.name, path.stem) for ending in endings):
        return False
    try:
        with _opened(path) as tiff:
            first = tiff.pages.first
            if any(tag in first.tags for tag in GDAL_TAGS):
                return False
            if tiff.is_svs or (tiff.is_ome and not _is_one_of_several(tiff)):
                return True
            if options.resolution and _tagged_pixel(first):
                return True
            if not first.is_tiled and not first.subifds:
                return False
            pages = [level.keyframe for image in tiff.series for level in image.levels]
            return len(_levels(tiff, tiff.series[0])) > 1 and not any(page.is_mask for page in pages)
    except SourceError:  # GDAL says what is wrong with it
        return False


def _is_one_of_several(tiff: Any) -> bool:
    """Of the files of one OME-TIFF. It is then read alone, as a plain TIFF."""
    return tiff.series[0].kind != "ome" and bool(re.search(r"\b(FileName|MetadataFile)=", tiff.ome_metadata))


def _choose_image(name: str, tiff: Any, options: OpenOptions) -> tuple[int, list[Any]]:
    """A slide comes with small pictures, such as its label. Where just one image is a pyramid, that is the default."""
    if tiff.is_ome and tiff.series[0].kind != "ome" and not _is_one_of_several(tiff):
        raise SourceError(f"{name} is truncated or corrupt: its OME-XML does not describe it. Copy it again.")
    images = [_levels(tiff, image) for image in tiff.series]
    large = [at for at, levels in enumerate(images) if len(levels) > 1 or (tiff.is_svs and at == 0)]
    if options.variable is None and len(large) == 1:
        return large[0], images[large[0]]
    given = [(image.name or "").strip("/") for image in tiff.series]
    names = [
        one if one and not one.isdigit() and given.count(one) == 1 else f"Image:{at}" for at, one in enumerate(given)
    ]
    at = names.index(options.choose(name, {one: levels[0].shape for one, levels in zip(names, images, strict=True)}))
    return at, images[at]


def _levels(tiff: Any, image: Any) -> list[Any]:
    """In a plain TIFF, tifffile gathers only levels that shrink by one factor. Scanners write 4, 4 and then 2."""
    if image.kind != "generic" or image is not tiff.series[0]:
        return list(image.levels)
    rows, columns = _size(image)

    def is_level(other: Any) -> bool:
        (height, width), page = _size(other), other.keyframe
        is_smaller = width < columns and abs(height * columns - width * rows) <= 2 * max(rows, columns)
        return (
            is_smaller and (page.is_tiled or page.is_reduced) and (other.axes, other.dtype) == (image.axes, image.dtype)
        )

    found = filter(is_level, (level for other in tiff.series for level in other.levels))
    return [image, *sorted(found, key=_size, reverse=True)]


def _size(level: Any) -> Size:
    return level.shape[level.axes.index("Y")], level.shape[level.axes.index("X")]


def _finest_pixel(tiff: Any, image: int) -> PixelSize | None:
    page = tiff.series[image].keyframe
    if tiff.is_svs:
        found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description) if image == 0 else None
        side = float(found[1].replace(",", ".")) if found else 0
        return (side, side) if side else None
    if tiff.series[image].kind == "ome":
        stored = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels[{*}TiffData]")[image]
        height, width = (
            float(stored.get(f"PhysicalSize{axis}", 0))
            * pyramids.MICROMETRES.get(stored.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "YX"
        )
        if height > 0 and width > 0:
            return height, width
    return _tagged_pixel(page)


def _tagged_pixel(page: Any) -> PixelSize | None:
    unit, (across, down) = RESOLUTION_UNITS.get(page.resolutionunit), page.resolution
    return (unit / down, unit / across) if unit and min(across, down) * LARGEST_TAGGED_PIXEL >= unit else None


def _pixel_sizes(finest: PixelSize | None, levels: Sequence[Any]) -> list[PixelSize | None]:
    def factors(level: Any) -> list[float]:
        """A whole factor where the sizes were only rounded."""
        pairs = list(zip(_size(levels[0]), _size(level), strict=True))
        ratio = max(pairs)[0] / max(pairs)[1]
        for whole in (2 ** round(math.log2(ratio)), round(ratio)):
            if all(abs(full / whole - size) < 1 for full, size in pairs):
                return [whole, whole]
        return [full / size for full, size in pairs]

    return [finest and (finest[0] * down, finest[1] * across) for down, across in map(factors, levels)]


def _raster(name: str, level: Any, file: RawFile, path: Path) -> Raster:
    """Its bands are a page's samples, or else the pages along the channel axis."""
    key, pages = level.keyframe, list(level.pages)
    outer = {at: axis for at, axis in enumerate(level.axes) if axis not in "YXS"}
    sizes = [level.shape[at] for at in outer]
    if len(pages) != math.prod(sizes) or not all(map(_is_whole, pages)):
        raise SourceError(f"{name} is truncated or corrupt: it lacks some of its planes or tiles. Copy it again.")
    if key.photometric == YCBCR and key.compression not in JPEG:
        raise SourceError(f"{name} stores YCbCr without JPEG, which would not be read as RGB. Convert it to RGB.")
    axes, numbers = list(outer.values()), np.arange(len(pages)).reshape(sizes)
    if "C" in axes and key.samplesperpixel == 1:
        numbers = np.moveaxis(numbers, axes.index("C"), -1)
        axes.remove("C")
    else:
        numbers = numbers[..., None]
    layout = find_layout(name, (*_size(level), key.samplesperpixel), key.dtype, None)
    _ = key.decode  # which tifffile makes on first use, from the open file
    stored = layout._replace(axes="BHW" if key.planarconfig == 2 else "HWB")
    spools = [spooled_page(page, stored, file) for page in pages] if has_huge_strips(key) else []

    def plane_source(index: tuple[int, ...]) -> Source:
        sources = [spools[n].source(stored) if spools else _page_source(pages[n], stored, file) for n in numbers[index]]
        return sources[0] if len(sources) == 1 else StackSource(sources)

    source = plane_source((0,) * len(axes))
    block_bytes = math.prod(source.blocks or (0,)) * source.shape[2] * source.dtype.itemsize
    alphas = [at for at, kind in enumerate(key.extrasamples, -len(key.extrasamples)) if kind in ALPHA]
    return Raster(
        source,
        path=path,
        is_labels=key.photometric == PALETTE,
        alpha_band=key.samplesperpixel + alphas[0] if alphas else None,
        resident_bytes=INDEX_BYTES_PER_TILE * len(pages) * len(key.dataoffsets),
        spools=tuple(spools),
        bytes_per_reader=COPIES_WHILE_DECODING * block_bytes
        + PIECE_BYTES * (numbers.shape[-1] > 1)
        + STREAMING_BYTES * bool(spools),
        further_axes=tuple(
            FurtherAxis(FURTHER_AXES.get(axis, axis.lower()), size)
            for axis, size in zip(axes, numbers.shape, strict=False)
        ),
        plane_source=plane_source if axes else None,
    )


def _is_whole(page: Any) -> bool:
    if page is None or not len(page.dataoffsets) == len(page.databytecounts) == math.prod(page.keyframe.chunked):
        return False
    return bool(max(map(operator.add, page.dataoffsets, page.databytecounts)) <= page.parent.filehandle.size)


def _page_source(page: Any, layout: Layout, file: RawFile) -> Source:
    key = page.keyframe
    if key.is_final and not key.is_tiled:  # uncompressed, and often in a single strip
        dtype = layout.dtype.newbyteorder(page.parent.byteorder)
        return RawArray.packed(file, page.dataoffsets[0], layout.stored(*layout.shape), dtype).source(layout)
    blocks = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
    return TiffBlockSource(_Blank(layout, blocks), page, file)


class _Blank:
    """What a tile that was never scanned holds."""

    def __init__(self, layout: Layout, blocks: Size) -> None:
        self.shape, self.dtype, self.blocks = layout.shape, layout.dtype, blocks

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        out[...] = 0
