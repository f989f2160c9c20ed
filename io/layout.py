"""How a stored array's axes map to rows, columns and bands, and which arrays are rasters at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tiler.errors import OptionError, SourceError
from tiler.geometry import Size

T = TypeVar("T")

REAL_KINDS = "biuf"
DIMENSION_NAMES = {
    "H": ("y", "h", "row", "rows", "line", "lines", "height", "lat", "latitude", "northing"),
    "W": ("x", "w", "col", "cols", "column", "columns", "width", "lon", "longitude", "easting"),
    "B": ("b", "c", "band", "bands", "channel", "channels", "wavelength", "wavelengths"),
}
_AXIS_BY_NAME = {name: axis for axis, names in DIMENSION_NAMES.items() for name in names}


class Layout(NamedTuple):
    """A stored array seen as a raster. `axes` has one of H, W and B for each stored axis, in order."""

    axes: str
    shape: tuple[int, int, int]  # HxWxB
    dtype: np.dtype[Any]  # in this machine's byte order

    def stored(self, rows: T, columns: T, bands: T) -> tuple[T, ...]:
        """One value per raster axis, in stored order."""
        by_axis = {"H": rows, "W": columns, "B": bands}
        return tuple(by_axis[axis] for axis in self.axes)

    def as_raster(self, stored: np.ndarray) -> np.ndarray:
        """An HxWxB view of the stored array, or of a part of it."""
        view = stored.transpose([self.axes.index(axis) for axis in "HWB" if axis in self.axes])
        return view if view.ndim == 3 else view[:, :, None]


def find_layout(
    name: str, shape: Sequence[int], dtype: Any, axes: str | None, dimensions: Sequence[str | None] | None = None
) -> Layout:
    """Check that the array called `name` is a raster. The caller's `axes` win over its own `dimensions`."""
    shape = tuple(shape)
    if len(shape) not in (2, 3):
        raise SourceError(f"{name} has shape {shape}, but a raster is HxW or HxWxB. Select or reshape to one.")
    if not all(isinstance(size, int | np.integer) and size > 0 for size in shape):
        raise SourceError(f"{name} has shape {shape}. A raster needs a known size of at least 1 on every axis.")
    if (pixel_dtype := real_dtype(dtype)) is None:
        raise SourceError(f"{name} holds {dtype}. Convert it to a NumPy bool, integer or float dtype.")
    if axes is not None:
        order = _parse_axes(axes, name, shape)
    else:
        order = _axes_from_dimensions(dimensions or [None] * len(shape), name)
    sizes = dict(zip(order, map(int, shape), strict=True))
    return Layout(order, (sizes["H"], sizes["W"], sizes.get("B", 1)), pixel_dtype)


def real_dtype(dtype: Any) -> np.dtype[Any] | None:
    """`dtype` in this machine's byte order, or None unless it is NumPy's bool, integer or float."""
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        return None
    return found.newbyteorder("=") if found.kind in REAL_KINDS else None


def spatial_chunks(chunks: Any, axes: str) -> Size | None:
    """Rows and columns of an array's `.chunks`: a size per axis (Zarr, h5py) or a list of sizes per axis (dask)."""
    if not isinstance(chunks, tuple | list) or len(chunks) != len(axes):
        return None
    return int(np.max(chunks[axes.index("H")])), int(np.max(chunks[axes.index("W")]))


def _parse_axes(axes: object, name: str, shape: tuple[int, ...]) -> str:
    order = axes.upper().replace("C", "B") if isinstance(axes, str) else ""
    if sorted(order) != sorted("HWB"[: len(shape)]):
        choices = "'HW' or 'WH'" if len(shape) == 2 else "H, W and B once each, such as 'BHW' or 'HWB'"
        raise OptionError(f"axes={axes!r} does not describe {name}, of shape {shape}. Pass {choices}.")
    return order


def _axes_from_dimensions(dimensions: Sequence[str | None], name: str) -> str:
    """Dimensions whose names say nothing take the axes that are left, in the order H, W, B."""
    wanted = "HWB"[: len(dimensions)]
    known = [_AXIS_BY_NAME.get(str(dimension).lower()) for dimension in dimensions]
    left = (axis for axis in wanted if axis not in known)
    order = "".join(axis or next(left) for axis in known)
    if sorted(order) != sorted(wanted):
        raise SourceError(
            f"The dimensions {tuple(dimensions)} of {name} do not say which are rows and columns. "
            f"Pass their order, such as axes={wanted!r}."
        )
    return order
