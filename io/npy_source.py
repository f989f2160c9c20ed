"""Opening a `.npy` file."""

from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from tiler.errors import SourceError
from tiler.io.layout import find_layout
from tiler.io.raster import OpenOptions, Raster
from tiler.io.raw_source import open_raw

HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
    (3, 0): npy_format.read_array_header_2_0,  # 3.0 only adds UTF-8 field names, and a raster has no fields
}


def open_npy(path: Path, options: OpenOptions) -> Raster:
    options.refuse_variable(str(path))
    with path.open("rb") as file:
        shape, fortran_order, dtype = _read_header(file)
        layout = find_layout(str(path), shape, dtype, options.axes)
        if fortran_order:
            layout = layout._replace(axes=layout.axes[::-1])
        return Raster(open_raw(file, file.tell(), layout, dtype), origin=path, path=path)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        version = npy_format.read_magic(file)
        if version not in HEADER_READERS:
            raise ValueError(f"format version {version} is unknown")
        return HEADER_READERS[version](file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise SourceError(f"{file.name} is not a valid .npy file: {error}. Write it with numpy.save.") from error
