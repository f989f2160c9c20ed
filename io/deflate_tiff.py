"""The pixels of a deflated TIFF, through tifffile. GDAL skips deflate's checksum, and so reads damage as data."""

from pathlib import Path
from typing import Any

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.files import can_read_rows
from tiler.io.protocols import Source
from tiler.io.raw_source import RawFile
from tiler.io.tiff_blocks import TiffBlockSource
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
                return TiffBlockSource(gdal, page, RawFile(file))
    except (tifffile.TiffFileError, StopIteration) as error:
        raise SourceError(f"{path} is damaged: {error}. Copy or write it again.") from error
