"""`tiler.open`: from whatever the caller has to a Raster."""

import math
import numbers
import os
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from tiler import arguments
from tiler.errors import OptionError, SourceError
from tiler.files import expanded
from tiler.io.array_source import has_masked_values
from tiler.io.declared_sizes import require_plausible, require_plausible_blocks
from tiler.io.foreign import is_instance
from tiler.io.gdal_drivers import DRIVERS
from tiler.io.mapped import FileMapping
from tiler.io.npy_source import open_npy, open_npz
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.recipe import Recipe, stamp_of
from tiler.io.urls import without_secrets
from tiler.io.variables import open_plain
from tiler.io.zarr_source import is_zarr, is_zarr_folder, open_zarr, open_zarr_path, open_zarr_url

Opener = Callable[[Path, OpenOptions], Raster]


def _on_first_use(name: str) -> Callable[..., Any]:
    """The function "module:function". Importing every format would make up a quarter of `import tiler`."""
    return lambda *arguments: pkgutil.resolve_name(f"tiler.io.{name}")(*arguments)


OPENERS: dict[str, Opener] = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".zarr": open_zarr_path,
    ".hdr": _on_first_use("envi_source:open_envi_header"),
    **dict.fromkeys(DRIVERS, _on_first_use("gdal_source:open_gdal")),
    **dict.fromkeys((".tif", ".tiff", ".btf"), _on_first_use("tiff_slides:open_any_tiff")),
    **dict.fromkeys((".svs", ".tf2", ".tf8"), _on_first_use("tiff_slides:open_slide")),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _on_first_use("netcdf_source:open_netcdf")),
    **dict.fromkeys((".h5", ".hdf5", ".he5"), _on_first_use("hdf5_source:open_hdf5")),
    ".mat": _on_first_use("matlab_source:open_matlab"),
}


def open_raster(
    source: Any,
    *,
    axes: str | None = None,
    variable: str | None = None,
    level: int | None = None,
    nodata: Any = None,
    scale: Any = None,
    offset: Any = None,
    resolution: float | None = None,
    resampling: str | Sequence[str] | None = None,
) -> Raster:
    """Open a path, a URL, a list of band files, or anything sliceable with `.shape` and `.dtype`. No pixel is read.

    >>> tiler.open("cube.npy", axes="BHW").shape
    (145, 145, 200)
    >>> tiler.open(["B04.jp2", "B08.jp2"], nodata=0, scale=1e-4, offset=-0.1).dtype
    dtype('float32')
    >>> tiler.open(["B04.jp2", "B11.jp2"], resolution=10, resampling="bilinear").shape
    (10980, 10980, 2)

    `axes` is the stored order of rows (H), columns (W), bands (B) and further axes (T, Z, F), where the data does not
    say it. `variable` names an array in a container, and `level` a level of a slide's pyramid. `nodata` is the stored
    value that means missing; with `scale` or `offset`, values are `stored * scale + offset`. Each of these three is a
    number or one for each band, and replaces what the file declares. `resolution` is the size of pixel wanted, in the
    units of the CRS or for a slide in micrometres, and `resampling` is how GDAL makes such pixels.
    """
    given = {"axes": axes, "variable": variable, "level": level, "nodata": nodata, "scale": scale, "offset": offset}
    given |= {"resolution": resolution, "resampling": resampling}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(source, Raster) and not given:
        return source
    if isinstance(source, Raster) and source.reopen:
        return source.reopen(**given)
    if not isinstance(variable, str | None):
        raise OptionError(f"variable={variable!r} cannot be used. Pass the name of an array, as text.")
    level = None if level is None else arguments.whole_number("level", level, 0)
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        source = _BandFiles(map(_location, source))
    elif isinstance(source, str | os.PathLike):
        source = _location(source)
    options = OpenOptions(axes, variable, level, nodata, scale, offset, _resolution(resolution, resampling), resampling)
    raster = _open(source, options)
    if level and raster.level is None:
        raise OptionError(f"level={level} chooses within a slide's pyramid, which this input is not. Omit it.")
    if options.resolution and not isinstance(source, _BandFiles):
        names = [str(raster.path or "The input")]
        (raster,) = _on_first_use("regridding:at_resolution")([raster], names, options.resolution, resampling)
    name = str(raster.path or "The input")
    require_plausible(name, raster.shape)
    require_plausible_blocks(name, raster.source.blocks or (), raster.dtype.itemsize)
    return replace(
        raster,
        origin=source if raster.origin is None else raster.origin,
        recipe=Recipe(source, given, tuple(map(stamp_of, raster.files))),
        reopen=lambda **changed: open_raster(source, **given | changed),
    )


def _resolution(resolution: Any, resampling: Any) -> float | None:
    if resolution is None:
        if resampling is not None:
            raise OptionError(f"resampling={resampling!r} says how to reach a resolution=. Pass that too, or omit it.")
        return None
    if isinstance(resolution, bool) or not isinstance(resolution, numbers.Real) or not 0 < float(resolution) < math.inf:
        raise OptionError(f"resolution={resolution!r} cannot be used. Pass the size of a pixel, such as 10 or 0.5.")
    return float(resolution)


class _BandFiles(tuple[Path | str, ...]):
    """Told apart from a list of numbers, which is no raster."""


def _location(given: str | os.PathLike[str]) -> Path | str:
    """An absolute path, or else a URL."""
    text = os.fsdecode(given)
    if text.startswith("file://"):
        return Path(unquote(urlsplit(text).path))
    return text if "://" in text else expanded(text).absolute()


def _open(source: Any, options: OpenOptions) -> Raster:
    if isinstance(source, Path):
        return _open_path(source, options)
    if isinstance(source, str):
        return _open_url(source, options)
    if isinstance(source, _BandFiles):
        return _on_first_use("band_stack:open_bands")(source, options, _open)
    if isinstance(source, np.ndarray):
        return _open_array(source, options)
    if _on_first_use("xarray_source:is_xarray")(source):
        return _on_first_use("xarray_source:open_xarray")(source, options)
    if _on_first_use("hdf5_source:is_hdf5")(source):
        return _on_first_use("hdf5_source:open_hdf5_node")(source, options)
    if is_instance(source, "torch", "Tensor"):
        return _on_first_use("tensor_source:open_tensor")(source, options)
    if is_zarr(source):
        return open_zarr(source, options)
    if not all(hasattr(source, attribute) for attribute in ("shape", "dtype", "__getitem__")):
        raise SourceError(
            f"Cannot read pixels from a {type(source).__name__}. "
            "Pass a path, a list of band files, an array, or an object with .shape, .dtype and slicing."
        )
    return _open_array(source, options)


def _open_path(path: Path, options: OpenOptions) -> Raster:
    try:
        path.stat()
        return _opener_for(path)(path, options)
    except OSError as error:
        raise SourceError(
            f"Cannot open {error.filename or path}: {error.strerror}. Check the path and its permissions."
        ) from error


def _open_url(url: str, options: OpenOptions) -> Raster:
    parts = urlsplit(url)
    suffix = Path(parts.path).suffix.lower()
    if DRIVERS.get(suffix) == "GTiff" and parts.scheme in ("http", "https"):
        return _on_first_use("gdal_source:open_geotiff_url")(url, without_secrets(url), options)
    if suffix in OPENERS and suffix != ".zarr":
        raise SourceError(
            f"{without_secrets(url)} is a URL, and only Zarr, or GeoTIFF over HTTP, is read from one. Pass a copy."
        )
    return open_zarr_url(url, options)


def _opener_for(path: Path) -> Opener:
    if is_zarr_folder(path):
        return open_zarr_path
    if opener := OPENERS.get(path.suffix.lower()):
        return opener
    if path.is_file() and _on_first_use("envi_source:header_beside")(path):
        return _on_first_use("envi_source:open_envi")
    raise SourceError(
        f"{path} is in no format that tiler reads. Pass a file that ends in one of {' '.join(OPENERS)}, "
        "an ENVI file with its .hdr beside it, or an array."
    )


def _open_array(array: Any, options: OpenOptions) -> Raster:
    name = f"the {type(array).__name__}"
    options.refuse_variable(name)
    if isinstance(array, np.ndarray) and has_masked_values(array):
        raise SourceError(
            "The array has masked values, which would be read as data. Pass array.filled(value) and nodata=value."
        )
    mapping = FileMapping.behind(array)
    return open_plain(name, array, options, path=mapping.path if mapping else None)
