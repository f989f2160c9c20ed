"""Writing a `.npy` file."""

import shutil
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from tiler.errors import SinkError
from tiler.files import reserve, write_rows
from tiler.geometry import Box, Span
from tiler.io.path_sink import PathSink
from tiler.io.protocols import OutputSpec

EFFICIENT_WRITE_BYTES = 16 << 10


class NpySink(PathSink):
    """Rows are written at their offsets. Nothing is mapped, so a full disk is an error and never a signal."""

    chunks = (1, 1)

    def __init__(self, path: Path, spec: OutputSpec, *, overwrite: bool) -> None:
        super().__init__(path, spec, overwrite=overwrite)
        if spec.nbytes > (free := shutil.disk_usage(self._target.parent).free):
            raise SinkError(
                f"{path} would take {spec.nbytes >> 20:,} MiB, but its disk has {free >> 20:,} MiB free. "
                "Make room, or write a compressed .zarr."
            )
        self.efficient_columns = max(EFFICIENT_WRITE_BYTES // spec.pixel_bytes, 1)
        self._file: IO[bytes] | None = None
        self._offset = 0
        self._pixel_bytes = spec.pixel_bytes
        self._row_bytes = spec.shape[1] * spec.pixel_bytes

    def write(self, box: Box, pixels: np.ndarray) -> None:
        assert self._file is not None, "write comes after open"
        if not box.area:
            return
        if pixels.dtype != self.spec.dtype or not pixels[0].flags.c_contiguous:
            pixels = np.ascontiguousarray(pixels, self.spec.dtype)
        start = self._offset + box.rows.start * self._row_bytes + box.columns.start * self._pixel_bytes
        try:
            write_rows(self._file.fileno(), pixels, start, self._row_bytes)
        except OSError as error:
            raise self._failure(error) from error

    def _create(self, partial: Path) -> None:
        self._file = file = partial.open("xb", buffering=0)
        descr = npy_format.dtype_to_descr(np.dtype(self.spec.dtype))
        shape = tuple(map(int, self.spec.shape))  # the header is their repr, and np.int64(3) is no literal
        npy_format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        self._offset = file.tell()
        reserve(file, Span(0, self._offset + self.spec.nbytes))
        file.truncate(self._offset + self.spec.nbytes)

    def _close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _may_replace(self, existing: Path) -> bool:
        return existing.is_file()
