"""Opening a TIFF with tifffile."""

import logging
from typing import Any

from tiler.extras import import_extra


def open_tiff(file: Any, mode: str = "rb", **options: Any) -> Any:
    logging.getLogger("tifffile").addFilter(_is_not_about_nodata)
    return import_extra("tifffile", "geo").TiffFile(file, mode=mode, **options)


def _is_not_about_nodata(record: logging.LogRecord) -> bool:
    """tifffile complains of valid values, such as 32767 in int16. We take nodata from GDAL."""
    return "parsing GDAL_NODATA tag" not in record.getMessage()
