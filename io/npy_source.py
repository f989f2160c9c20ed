"""Opening `.npy` files, and the arrays in `.npz` files. Nothing is unpickled."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from tiler.errors import SourceError
from tiler.io.layout import real_dtype
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray, RawFile
from tiler.io.sidecars import NPY_VALID, beside
from tiler.io.spool import Spool, pieces_of
from tiler.io.variables import open_plain

HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
    (3, 0): npy_format.read_array_header_2_0,  # 3.0 only adds UTF-8 field names, and a raster has no fields
}


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    size: int  # in bytes

    def array_in(self, file: IO[bytes], start: int) -> RawArray:
        """`start` is where the header begins."""
        return RawArray.packed(RawFile(file), start + self.size, self.shape, self.dtype, self.fortran_order)


def open_npy(path: Path, options: OpenOptions) -> Raster:
    options.refuse_variable(str(path))
    with path.open("rb") as file:
        raster = open_plain(str(path), _read_header(file, str(path)).array_in(file, 0), options, path=path)
    if not (sidecar := beside(path, NPY_VALID)).is_file():  # the mask of one of our own quantised outputs
        return raster
    valid = open_npy(sidecar, OpenOptions(options.axes and re.sub("[BC]", "", options.axes.upper())))
    if valid.shape[:-1] != raster.shape[:-1]:
        raise SourceError(f"{sidecar} is not the size of {path.name}, so it is not its mask. Remove it.")
    return replace(raster, validity=valid.source, plane_validity=valid.plane_source, files=(path, sidecar))


def open_npz(path: Path, options: OpenOptions) -> Raster:
    with path.open("rb") as file, _archive(file, path) as archive:
        headers = {}
        for member in (member for member in archive.namelist() if member.endswith(".npy")):
            with archive.open(member) as stream:
                headers[member.removesuffix(".npy")] = _read_header(stream, f"{member} in {path}")
        shapes = {key: each.shape for key, each in headers.items() if len(each.shape) > 1 and real_dtype(each.dtype)}
        key = options.choose(str(path), shapes)
        header, info, name = headers[key], archive.getinfo(f"{key}.npy"), f"{key!r} in {path}"
        if info.file_size < header.size + math.prod(header.shape) * header.dtype.itemsize:
            raise SourceError(f"{name} is truncated: it is shorter than its header says. Write it again.")
        if info.compress_type == zipfile.ZIP_STORED:
            with archive.open(info):  # which leaves the file at the member's first byte
                return open_plain(name, header.array_in(file, file.tell()), options, path=path)

    def decode() -> Iterator[bytes]:
        with _archive(path, path) as archive, archive.open(info) as stream:
            stream.read(header.size)
            yield from pieces_of(stream)

    spool = Spool(name, header.shape, header.dtype, decode, fortran_order=header.fortran_order)
    return open_plain(name, spool, options, path=path)


@contextmanager
def _archive(file: IO[bytes] | Path, path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError, UnicodeError) as error:
        raise SourceError(f"{path} is not an intact .npz file: {error}. Write it again with numpy.savez.") from error


def _read_header(file: IO[bytes], name: str) -> Header:
    try:
        version = npy_format.read_magic(file)
        if version not in HEADER_READERS:
            raise ValueError(f"format version {version} is unknown")
        return Header(*HEADER_READERS[version](file), file.tell())
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise SourceError(f"{name} is not a valid .npy file: {error}. Write it with numpy.save.") from error
