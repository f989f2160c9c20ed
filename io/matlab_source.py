"""Opening the arrays of a MATLAB file, with the shapes that they have in MATLAB."""

import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.io.hdf5_source import CHUNK_CACHE_BYTES, Contents, fastest_form, open_file
from tiler.io.labelled import intact
from tiler.io.layout import real_dtype
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray
from tiler.io.variables import open_plain

CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
HDF5_VERSION = 2  # as SciPy numbers the files of `save -v7.3`


def open_matlab(path: Path, options: OpenOptions) -> Raster:
    matlab = import_extra("scipy.io.matlab", "matlab")
    with path.open("rb") as file, intact(str(path)):
        if matlab.matfile_version(file)[0] == HDF5_VERSION:
            return _open_hdf5(path, options)
        listed = {key: (shape, kind) for key, shape, kind in matlab.whosmat(file) if kind in CLASSES and all(shape)}
    key = options.choose(str(path), {key: shape for key, (shape, _) in listed.items()})
    name, shape, dtype = f"{key!r} in {path}", listed[key][0], np.dtype(CLASSES[listed[key][1]])

    def load() -> np.ndarray:
        with path.open("rb") as file:
            array = matlab.loadmat(file, variable_names=[key])[key]
        if not real_dtype(array.dtype):
            raise SourceError(f"It holds {array.dtype}, and a raster is real")
        return array

    return open_plain(
        name,
        _LoadedWhole(shape, dtype, load),
        options,
        path=path,
        resident_bytes=math.prod(shape) * dtype.itemsize,
        notes=("This MATLAB file can only be loaded whole. One saved with -v7.3 is read in parts.",),
    )


class _LoadedWhole:
    """Loaded when it is first sliced. MATLAB may have stored it in a narrower dtype, in which it stays."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], load: Callable[[], np.ndarray]) -> None:
        self.shape, self.dtype, self._load = shape, dtype, load
        self._array: np.ndarray | None = None
        self._lock = threading.Lock()

    def __getitem__(self, index: Any) -> np.ndarray:
        with self._lock:
            if self._array is None:
                self._array = self._load()
        return self._array[index]


class _Transposed:
    """HDF5 lists the axes of MATLAB's column-major arrays in reverse."""

    def __init__(self, dataset: Any) -> None:
        self.shape, self.dtype, self.chunks = (
            dataset.shape[::-1],
            dataset.dtype,
            dataset.chunks and dataset.chunks[::-1],
        )
        self._dataset = dataset

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        return self._dataset[index[::-1]].T


def _open_hdf5(path: Path, options: OpenOptions) -> Raster:
    contents = Contents(open_file(path), str(path))
    shapes: dict[str, tuple[int, ...] | str] = {
        key: each.array.shape[::-1]
        for key, each in contents.variables.items()
        if each.attributes.get("MATLAB_class") in CLASSES and len(each.array.shape) > 1 and not key.startswith("#")
    }
    key = options.choose(str(path), shapes | dict(contents.outside))
    stored = fastest_form(contents.variable(key).array, path)
    array = stored.transpose() if isinstance(stored, RawArray) else _Transposed(stored)
    return open_plain(f"{key!r} in {path}", array, options, path=path, resident_bytes=CHUNK_CACHE_BYTES)
