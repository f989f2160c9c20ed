"""Formats that only decode forwards: they are decoded once, into a temporary file that is then read at will."""

import math
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from tiler.errors import BudgetError, SourceError
from tiler.files import write_rows
from tiler.geometry import Box
from tiler.io.layout import Layout
from tiler.io.protocols import Source
from tiler.io.raw_source import RawArray, RawFile

PIECE_BYTES = 1 << 20


class Spool:
    """An array whose bytes `decode()` yields in order. Nothing is decoded or created until it is read.

    With `by_rows`, decoding stops at the last row that has been asked for. Without, it runs to the end at once, where
    a stream's checksum is.
    """

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        decode: Callable[[], Iterator[Any]],
        *,
        fortran_order: bool = False,
        by_rows: bool = False,
    ) -> None:
        self.shape, self.dtype, self.nbytes = tuple(shape), dtype, math.prod(shape) * dtype.itemsize
        self.folder: Path | None = None  # None for the system's temporary folder
        self._name, self._decode, self._fortran_order, self._by_rows = name, decode, fortran_order, by_rows
        self._array: RawArray | None = None
        self._pieces: Iterator[Any] | None = None
        self._position = self._ready = 0
        self._lock = threading.Lock()

    def source(self, layout: Layout) -> Source:
        return SpooledSource(self, layout)

    def through(self, row_stop: int) -> RawArray:
        """The array, once it holds the rows before `row_stop`."""
        needed = self.nbytes // self.shape[0] * row_stop if self._by_rows else self.nbytes
        if self._ready < needed:
            with self._lock:
                try:
                    self._fill(needed)
                except BaseException:
                    self._pieces = None  # a generator that has raised is spent
                    raise
        assert self._array is not None
        return self._array

    def _fill(self, needed: int) -> None:
        array = self._array = self._array or self._create()
        if self._pieces is None:
            self._pieces, self._position = self._decode(), 0
        while self._ready < needed:
            if (piece := next(self._pieces, None)) is None:
                raise SourceError(
                    f"{self._name} is truncated: it decodes to {self._position:,} bytes of pixels, not "
                    f"{self.nbytes:,}. Copy or write it again."
                )
            data = np.frombuffer(piece, np.uint8)[None, : self.nbytes - self._position]
            try:
                write_rows(array.file.fd, data, self._position, data.size)
            except OSError as error:
                raise self._no_room(error) from error
            self._position += data.size
            if self._position == self.nbytes:
                for _ in self._pieces:  # to its checksum, and so that the decoder is freed
                    pass
            self._ready = max(self._ready, self._position)

    def _create(self) -> RawArray:
        try:
            with tempfile.TemporaryFile(dir=self.folder) as temporary:
                temporary.truncate(self.nbytes)
                file = RawFile(temporary, f"the decoded copy of {self._name}")
        except OSError as error:
            raise self._no_room(error) from error
        return RawArray.packed(file, 0, self.shape, self.dtype, self._fortran_order)

    def _no_room(self, error: OSError) -> BudgetError:
        return BudgetError(
            f"{self._name} only decodes forwards, so its {self.nbytes:,} bytes of pixels go to a file in "
            f"{self.folder or tempfile.gettempdir()}, which failed: {error.strerror}. Free space there, or set TMPDIR."
        )


class SpooledSource:
    blocks = None

    def __init__(self, spool: Spool, layout: Layout) -> None:
        self.shape, self.dtype = layout.shape, layout.dtype
        self._spool, self._layout = spool, layout
        self._decoded: Source | None = None

    def read(self, box: Box, out: np.ndarray, bands: Sequence[int] | None = None) -> None:
        if out.size:
            array = self._spool.through(box.rows.stop)
            self._decoded = self._decoded or array.source(self._layout)
            self._decoded.read(box, out, bands)


def pieces_of(stream: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    while piece := stream.read(PIECE_BYTES):
        yield piece
