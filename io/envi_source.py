"""Opening an ENVI raster, by its data file or its header."""

import gzip
import math
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.io.envi_header import EnviHeader
from tiler.io.gdal_handles import import_rasterio, open_dataset, reading
from tiler.io.gdal_source import georeferencing_of
from tiler.io.georeferencing import Georeferencing
from tiler.io.layout import Layout
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray, RawFile
from tiler.io.sidecars import AUXILIARY, beside
from tiler.io.spool import Spool, pieces_of
from tiler.io.values import Declared, with_values
from tiler.io.variables import Variable, raster_over

DATA_TYPES = {"1": "u1", "2": "i2", "3": "i4", "4": "f4", "5": "f8", "12": "u2", "13": "u4", "14": "i8", "15": "u8"}
INTERLEAVES = {"bsq": "BHW", "bil": "HBW", "bip": "HWB"}
BYTE_ORDERS: dict[str, Any] = {"0": "<", "1": ">"}
DATA_SUFFIXES = ("", ".img", ".dat", ".raw", ".bin", ".envi", ".bsq", ".bil", ".bip")
OTHER_SUFFIXES = (".hdr", ".sta", ".xml", ".enp", ".txt", ".json", ".prj", ".ovr", ".png", ".jpg", ".tif", ".npy")
GEOREFERENCING_KEYS = ("map info", "projection info", "coordinate system string", "geo points", "rpc info")


def header_beside(data: Path) -> Path | None:
    names = (base + suffix for base in (data.name, data.stem) for suffix in (".hdr", ".HDR", ".Hdr"))
    return next(filter(Path.is_file, map(data.with_name, names)), None)


def open_envi_header(path: Path, options: OpenOptions) -> Raster:
    header = EnviHeader(path)
    named = sorted(file for file in path.parent.iterdir() if path.stem in (file.name, file.stem) and file.is_file())
    usual = [file for file in named if file.name.removeprefix(path.stem).lower() in DATA_SUFFIXES]
    found = usual or [file for file in named if file.suffix.lower() not in OTHER_SUFFIXES]
    if len(found) != 1:
        problem = (
            f"could describe {' or '.join(file.name for file in found)}" if found else "has no data file beside it"
        )
        raise SourceError(f"{path} {problem}. Pass the data file, named as its header is: {path.stem}.img, for one.")
    return _open(found[0], header, options)


def open_envi(path: Path, options: OpenOptions) -> Raster:
    header = header_beside(path)
    assert header is not None
    return _open(path, EnviHeader(header), options)


def _open(path: Path, header: EnviHeader, options: OpenOptions) -> Raster:
    options.refuse_variable(str(path))
    options.refuse_axes(str(header.path))
    layout, dtype = _layout(header, path)
    shape, offset = layout.stored(*layout.shape), header.whole_number("header offset", 0, default=0)
    notes: tuple[str, ...] = ()
    array: RawArray | Spool
    if header.whole_number("file compression", 0, default=0):
        array = Spool(str(path), shape, dtype, lambda: _decompress(path, offset))
    else:
        with path.open("rb") as file:
            array = RawArray.packed(RawFile(file), offset, shape, dtype)
        if (spare := path.stat().st_size - offset - math.prod(shape) * dtype.itemsize) > 0:
            if header.text("header offset") is None:
                raise header.leaves_open("header offset", f"{spare} if the spare bytes come first, or 0 if last")
            notes = (f"{path.name} has more bytes than its header describes. The last {spare:,} are not read.",)
    auxiliary = list(filter(_holds_georeferencing, [beside(path, AUXILIARY)]))
    raster = raster_over(
        str(path),
        Variable(array),
        layout,
        path=path,
        files=(header.path, *auxiliary),
        georeferencing=_georeferencing(header, auxiliary),
        notes=notes,
    )
    return with_values(raster, _declared(header, layout.shape[2]), options)


def _layout(header: EnviHeader, path: Path) -> tuple[Layout, np.dtype[Any]]:
    """And the dtype as it is stored."""
    if re.search("meta file|virtual mosaic|spectral library|tiff", header.text("file type") or "", re.IGNORECASE):
        raise header.unusable("file type", "a file of the type ENVI Standard")
    for key in ("major frame offsets", "minor frame offsets"):
        if any(header.numbers(key)):
            raise header.unusable(key, "a copy without frames, as gdal_translate writes")
    rows, columns, bands = (header.whole_number(key, 1) for key in ("lines", "samples", "bands"))
    dtype = np.dtype(header.choice("data type", DATA_TYPES, f"one of {', '.join(DATA_TYPES)}"))
    if dtype.itemsize > 1:
        dtype = dtype.newbyteorder(header.choice("byte order", BYTE_ORDERS, "0 (little-endian) or 1 (big-endian)"))
    extension = path.suffix[1:].lower()
    implied = "bsq" if bands == 1 else extension if extension in INTERLEAVES else None
    axes = header.choice("interleave", INTERLEAVES, "bsq, bil or bip", implied)
    return Layout(axes, (rows, columns, bands), dtype.newbyteorder("=")), dtype


def _declared(header: EnviHeader, bands: int) -> Declared:
    def per_band(key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        if len(values := header.numbers(key) or default) not in (0, 1, bands):
            raise header.unusable(key, "one number, or one for each band")
        return values

    reflectance = tuple(1 / factor for factor in header.numbers("reflectance scale factor")[:1] if factor)
    if len(missing := header.numbers("data ignore value")) > 1:
        raise header.unusable("data ignore value", "one number, with a point for decimals")
    return Declared(
        (missing,) if missing else (),
        per_band("data gain values", reflectance or (1,)),
        per_band("data offset values", (0,)),
    )


def _decompress(path: Path, offset: int) -> Iterator[bytes]:
    try:
        with gzip.open(path) as stream:
            stream.seek(offset)
            yield from pieces_of(stream)
    except (OSError, EOFError, zlib.error) as error:
        raise SourceError(f"Cannot decompress {path}: {error}. Copy or write it again.") from error


def _holds_georeferencing(auxiliary: Path) -> bool:
    """Most hold only statistics, which are no reason to need rasterio."""
    return auxiliary.is_file() and bool(re.search(rb"<(SRS|GeoTransform|GCPList)\b", auxiliary.read_bytes()))


def _georeferencing(header: EnviHeader, auxiliary: list[Path]) -> Georeferencing | None:
    """GDAL knows ENVI's projections. It gets those entries alone, in the header of a one-pixel image in memory."""
    entries = {key: text for key in GEOREFERENCING_KEYS if (text := header.text(key))}
    if not (entries or auxiliary):
        return None
    if "map info" in entries:  # GDAL finds these two only in lower case and without spaces
        entries["map info"] = re.sub(r"(?i)(units|rotation) ?= ?", lambda m: f"{m[1].lower()}=", entries["map info"])
    lines = ["ENVI", "samples = 1", "lines = 1", "bands = 1"]
    lines += [f"{key} = {{{text}}}".replace(",", ",\n") for key, text in entries.items()]
    files = {"pixel.img": bytes(2), "pixel.hdr": "\n".join(lines).encode("ascii", "replace")}
    files |= {f"pixel.img{AUXILIARY}": path.read_bytes() for path in auxiliary}
    memory_file, folder = import_rasterio().MemoryFile, uuid.uuid4().hex
    with reading(str(header.path)), ExitStack() as stack:
        held = [stack.enter_context(memory_file(data, dirname=folder, filename=name)) for name, data in files.items()]
        with open_dataset(held[0].name, "ENVI") as dataset:
            return georeferencing_of(dataset)
