"""Writing a `.npy` file."""

import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from tiler.files import reserve, start_syncing, sync, write_rows
from tiler.geometry import Box, Span
from tiler.io.path_sink import DiskUse, PathOptions, PathSink
from tiler.io.protocols import OutputSpec, Plane
from tiler.io.sidecars import NPY_VALID, beside

EFFICIENT_WRITE_BYTES = 16 << 10
SYNCED_BYTES = 1 << 20


class NpySink(PathSink):
    """A mask goes in a second file."""

    chunks = (1, 1)

    def __init__(self, path: Path, spec: OutputSpec, options: PathOptions) -> None:
        super().__init__(path, spec, options)
        self._mask_spec = replace(spec, shape=spec.shape[:2], dtype=np.dtype(bool))
        self.efficient_columns = max(EFFICIENT_WRITE_BYTES // spec.pixel_bytes, 1)
        if spec.georeferencing:
            self.notes += (f"{path.name} holds no georeferencing. A .tif or .zarr would.",)
        if spec.has_mask:
            self.notes += (f"{path.name}{NPY_VALID} is False where a pixel is missing.",)
        self._files: list[_NpyFile] = []

    def write(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None, plane: Plane = ()) -> None:
        if not box.area:
            return
        try:
            self._files[0].write(box, pixels, plane)
            if self.spec.has_mask:
                self._files[1].write(box, np.ones(box.shape, bool) if valid is None else valid, plane)
        except OSError as error:
            raise self._failure(error) from error

    @property
    def disk(self) -> DiskUse:
        return super().disk._replace(least=self.spec.nbytes + self.spec.has_mask * self._mask_spec.nbytes)

    def _create(self, partial: Path) -> None:
        self._open(partial, "xb")
        for file in self._files:
            file.allocate()

    def _reopen(self, partial: Path) -> None:
        self._open(partial, "r+b")
        for file in self._files:
            file.require_whole()

    def _open(self, partial: Path, mode: str) -> None:
        self._files.append(_NpyFile(partial, self.spec, mode))
        if self.spec.has_mask:
            self._files.append(_NpyFile(beside(partial, NPY_VALID), self._mask_spec, mode))

    def _sync(self) -> None:
        for file in self._files:
            sync(file.path)

    def _close(self) -> None:
        while self._files:
            self._files.pop().close()

    def _open_options(self) -> dict[str, Any]:
        further = "T" * len(self.spec.further_axes)
        return {"axes": further + "HWB"[: len(self.spec.shape)]} if further else {}

    def _stale_sidecars(self, path: Path) -> list[Path]:
        return list(filter(Path.is_file, [beside(path, NPY_VALID)]))


class _NpyFile:
    """Rows are written at their offsets. Nothing is mapped, so a full disk is an error and never a signal."""

    def __init__(self, path: Path, spec: OutputSpec, mode: str) -> None:
        self.path, self._spec, self._file = path, spec, path.open(mode, buffering=0)
        self._pixel_bytes, self._row_bytes = spec.pixel_bytes, spec.shape[1] * spec.pixel_bytes
        self.close = self._file.close
        descr = npy_format.dtype_to_descr(np.dtype(spec.dtype))
        npy_format.write_array_header_1_0(
            self._file, {"descr": descr, "fortran_order": False, "shape": spec.full_shape}
        )
        self._offset = self._file.tell()
        self._band_rows = max(SYNCED_BYTES // self._row_bytes, 1)
        self._written, self._lock = Counter[int](), threading.Lock()  # pixels, by unfinished band of rows

    def allocate(self) -> None:
        reserve(self._file, Span(0, self._offset + self._spec.nbytes))
        self._file.truncate(self._offset + self._spec.nbytes)

    def require_whole(self) -> None:
        if self.path.stat().st_size != self._offset + self._spec.nbytes:
            raise EOFError

    def write(self, box: Box, pixels: np.ndarray, plane: Plane) -> None:
        spec, row = self._spec, box.rows.start
        if pixels.dtype != spec.dtype or not pixels[0].flags.c_contiguous:
            pixels = np.ascontiguousarray(pixels, spec.dtype)
        if plane:
            row += int(np.ravel_multi_index(plane, spec.further_shape)) * spec.shape[0]
        start = self._offset + row * self._row_bytes + box.columns.start * self._pixel_bytes
        write_rows(self._file.fileno(), pixels, start, self._row_bytes)
        self._sync_finished_bands(Span(row, row + box.rows.size), box.columns.size)

    def _sync_finished_bands(self, rows: Span, columns: int) -> None:
        """While the run goes on. Unfinished ones would reach the disk in scattered pieces."""
        for part in rows.cut(self._band_rows):
            band = part.snapped(self._band_rows)
            with self._lock:
                self._written[band.start] += part.size * columns
                if self._written[band.start] < band.size * self._spec.shape[1]:
                    continue
                del self._written[band.start]
            start_syncing(self._file.fileno(), Span(*(self._offset + row * self._row_bytes for row in band)))
