"""Opening NetCDF. Values are decoded as xarray decodes them."""

import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.io.hdf5_source import open_hdf5
from tiler.io.labelled import choose_variable, intact, open_labelled
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray, RawFile
from tiler.io.variables import Variable, plain_attribute

CLASSIC = (b"CDF\x01", b"CDF\x02")
CDF_5 = b"CDF\x05"


def open_netcdf(path: Path, options: OpenOptions) -> Raster:
    with path.open("rb") as file:
        signature, raw_file = file.read(4), RawFile(file)
    if signature == CDF_5:
        raise SourceError(f"{path} is CDF-5, which tiler does not read. Convert it with nccopy -k nc4.")
    if signature not in CLASSIC:
        return open_hdf5(path, options, is_netcdf=True)
    with intact(str(path)):
        variables = _classic_variables(path, raw_file)
        key = choose_variable(str(path), variables, options)
        return open_labelled(f"{key!r} in {path}", variables[key], variables.get, options, unpacks=True, path=path)


def _classic_variables(path: Path, file: RawFile) -> dict[str, Variable]:
    """By SciPy's reader, because the NetCDF library reads what a truncated classic file lacks as zeros."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot close a netcdf_file")
        try:
            with import_extra("scipy.io", "netcdf").netcdf_file(path, mmap=True) as dataset:
                return {name: _variable(each, file) for name, each in dataset.variables.items()}
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or the half-read file would give that warning later
            raise


def _variable(stored: Any, file: RawFile) -> Variable:
    """SciPy's array is a view of the mapped file, and so says where the values lie in it."""
    whole = data = stored.data
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    array = RawArray(file, byte_bounds(data)[0] - byte_bounds(whole)[0], data.shape, data.dtype, data.strides)
    return Variable(array, stored.dimensions, {key: plain_attribute(each) for key, each in stored._attributes.items()})
