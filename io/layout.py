"""How a stored array's axes map to rows, columns and bands, and which arrays are rasters at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tiler.errors import OptionError, SourceError
from tiler.geometry import Size
from tiler.io.declared_sizes import require_plausible

T = TypeVar("T")

REAL_KINDS = "biuf"
RASTER_AXES = "HWB"
FURTHER_AXES = {"T": "time", "Z": "z", "F": "plane"}  # with what each is called where the data has no name for it
DIMENSION_NAMES = {
    "H": "y h row rows line lines height lat latitude northing rlat ny ydim south_north downtrack along_track",
    "W": "x w col cols column columns width lon longitude easting rlon nx xdim west_east crosstrack across_track",
    "B": "b c band bands channel channels wavelength wavelengths",
    "T": "t time times valid_time date",
    "Z": "z depth level lev plev altitude",
}
_AXIS_BY_NAME = {name: axis for axis, names in DIMENSION_NAMES.items() for name in names.split()}


class Layout(NamedTuple):
    """A stored array seen as a raster. `axes` has a letter for each stored axis, in order."""

    axes: str
    shape: tuple[int, int, int]  # HxWxB
    dtype: np.dtype[Any]  # in this machine's byte order
    plane: tuple[int, ...] = ()  # the index that is read on each further axis

    @property
    def further(self) -> list[int]:
        """The positions of the further axes."""
        return [at for at, axis in enumerate(self.axes) if axis not in RASTER_AXES]

    @property
    def plane_axes(self) -> str:
        return "".join(axis for axis in self.axes if axis in RASTER_AXES)

    def stored(self, rows: T, columns: T, bands: T) -> tuple[T, ...]:
        """One value per axis of a plane, in stored order."""
        by_axis = {"H": rows, "W": columns, "B": bands}
        return tuple(by_axis[axis] for axis in self.plane_axes)

    def key(self, rows: slice, columns: slice, bands: slice) -> tuple[slice | int, ...]:
        """What takes that part of the plane from the stored array."""
        parts, plane = iter(self.stored(rows, columns, bands)), iter(self.plane)
        return tuple(next(parts) if axis in RASTER_AXES else next(plane) for axis in self.axes)

    def as_raster(self, stored: np.ndarray) -> np.ndarray:
        """An HxWxB view of a stored plane, or of a part of it."""
        axes = self.plane_axes
        view = stored.transpose([axes.index(axis) for axis in RASTER_AXES if axis in axes])
        return view if view.ndim == 3 else view[:, :, None]

    def plane_of(self, array: np.ndarray) -> np.ndarray:
        """An HxWxB view of the whole stored array."""
        return self.as_raster(np.asarray(array)[self.key(slice(None), slice(None), slice(None))])


def axis_named(dimension: str | None) -> str | None:
    return _AXIS_BY_NAME.get(str(dimension).lower())


def find_layout(
    name: str,
    shape: Sequence[int],
    dtype: Any,
    axes: str | None,
    known: Sequence[str | None] | None = None,
    *,
    bands_last: bool = True,
) -> Layout:
    """Check that the array called `name` is a raster. The caller's `axes` win over the letters that are `known`.

    `bands_last` is whether its format has the custom of putting bands last where it says nothing.
    """
    shape = tuple(shape)
    if len(shape) < 2:
        raise SourceError(f"{name} has shape {shape}, but a raster is HxW or HxWxB. Reshape it to one.")
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise SourceError(f"{name} has shape {shape}. A raster needs a known size of at least 1 on every axis.")
    if (pixel_dtype := real_dtype(dtype)) is None:
        raise SourceError(f"{name} holds {dtype}. Convert it to a NumPy array of bool, integer or float dtype.")
    if axes is not None:
        order = _parse_axes(axes, name, shape)
    else:
        order = _complete_axes(known or [None] * len(shape), name, shape, bands_last)
    sizes = dict(zip(order, map(int, shape), strict=True))
    first_plane = tuple(0 for axis in order if axis not in RASTER_AXES)
    layout = Layout(order, (sizes["H"], sizes["W"], sizes.get("B", 1)), pixel_dtype, first_plane)
    require_plausible(name, (*(shape[at] for at in layout.further), *layout.shape))
    return layout


def real_dtype(dtype: Any) -> np.dtype[Any] | None:
    """`dtype` in this machine's byte order, or None unless it is NumPy's bool, integer or float."""
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        return None
    return found.newbyteorder("=") if found.kind in REAL_KINDS else None


def chunk_shape(chunks: Any, ndim: int) -> tuple[int, ...] | None:
    """From an array's `.chunks`: a size per axis (Zarr, h5py) or a list of sizes per axis (dask)."""
    if not isinstance(chunks, tuple | list) or len(chunks) != ndim:
        return None
    return tuple(int(np.max(sizes)) for sizes in chunks)


def spatial_chunks(chunks: Any, axes: str) -> Size | None:
    shape = chunk_shape(chunks, len(axes))
    return None if shape is None else (shape[axes.index("H")], shape[axes.index("W")])


def _is_order(order: str, ndim: int) -> bool:
    letters = set(order) <= {*RASTER_AXES, *FURTHER_AXES}
    return letters and len(order) == ndim and order.count("H") == order.count("W") == 1 and order.count("B") <= 1


def _parse_axes(axes: object, name: str, shape: tuple[int, ...]) -> str:
    order = axes.upper().translate(str.maketrans("CYX", "BHW")) if isinstance(axes, str) else ""
    if not _is_order(order, len(shape)):
        raise OptionError(f"axes={axes!r} does not describe {name}, of shape {shape}. {_choices(shape)}")
    return order


def _complete_axes(known: Sequence[str | None], name: str, shape: tuple[int, ...], bands_last: bool) -> str:
    """Axes of which nothing is known take those that are left, in the order H, W, B."""
    left = [axis for axis in RASTER_AXES if axis not in known]
    unknown = known.count(None)
    if not left:
        left = ["F"] * unknown
    # Where nothing tells bands from rows, only a last axis that is the shortest is taken for bands.
    sizes = [size for size, axis in zip(shape, known, strict=True) if axis is None]
    is_open = unknown == len(left) == 3 and not bands_last and 1 < sizes[2] >= min(sizes[:2])
    if unknown <= len(left) and not is_open:
        spare = iter(left)
        if _is_order(order := "".join(axis or next(spare) for axis in known), len(shape)):
            return order
    raise SourceError(
        f"{name} has shape {shape}, and does not say which axes are rows, columns and bands. {_choices(shape)}"
    )


def _choices(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "Pass axes='HW' or axes='WH'."
    further = ("TZ" + "F" * len(shape))[: len(shape) - 3]
    orders = ", ".join(f"axes={further + order!r}" for order in ("HWB", "BHW", "HBW"))
    return f"Pass their stored order, such as {orders}; T, Z and F are further axes, which are looped over."
