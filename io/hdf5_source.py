"""Opening HDF5, and NetCDF 4, which is HDF5 with conventions. Nothing that a file points to outside itself is read."""

from pathlib import Path
from typing import Any

from tiler.errors import SourceError
from tiler.extras import import_extra
from tiler.io.foreign import is_instance
from tiler.io.labelled import choose_variable, intact, open_labelled
from tiler.io.open_options import OpenOptions
from tiler.io.raster import Raster
from tiler.io.raw_source import RawArray, RawFile
from tiler.io.variables import Variable, plain_attribute

CHUNK_CACHE_BYTES = 1 << 20  # a run keeps the chunks that it needs itself
NETCDF_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"
NETCDF_RENAMED = "_nc4_non_coord_"
BOOKKEEPING = (
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
)


def is_hdf5(node: object) -> bool:
    return is_instance(node, "h5py", "Dataset", "Group")


def open_file(path: Path) -> Any:
    return import_extra("h5py", "hdf5").File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES)


def open_hdf5(path: Path, options: OpenOptions, *, is_netcdf: bool = False) -> Raster:
    with intact(str(path)):
        contents = Contents(open_file(path), str(path))
        key = choose_variable(str(path), contents.variables, options, contents.outside)
        variable = contents.variable(key)
        variable = Variable(fastest_form(variable.array, path), variable.dimensions, variable.attributes)
        return open_labelled(
            f"{key!r} in {path}",
            variable,
            lambda name: contents.nearest(name, key),
            options,
            unpacks=is_netcdf,
            path=path,
            resident_bytes=CHUNK_CACHE_BYTES,
        )


def open_hdf5_node(node: Any, options: OpenOptions) -> Raster:
    """The caller's dataset or group. It is read through h5py, which may hold writes that the file does not yet."""
    with intact(f"the h5py {type(node).__name__}"):
        path = Path(node.file.filename).absolute()
        if isinstance(node, import_extra("h5py", "hdf5").Group):
            contents = Contents(node, str(path))
            key = choose_variable(str(path), contents.variables, options, contents.outside)
            variable = contents.variable(key)
        else:
            options.refuse_variable(f"{node.name!r} in {path}")
            contents, key, variable = Contents(node.file, str(path)), (node.name or "").lstrip("/"), _variable(node)
        return open_labelled(
            f"{key!r} in {path}",
            variable,
            lambda name: contents.nearest(name, key),
            options,
            origin=variable.array,
            path=path if path.is_file() else None,
        )


class Contents:
    """The datasets under a group, by path."""

    def __init__(self, group: Any, name: str) -> None:
        self._h5py, self._group, self._name = import_extra("h5py", "hdf5"), group, name
        self.variables: dict[str, Variable] = {}
        self.outside: dict[str, str] = {}  # what leads to other files, described
        links: dict[str, Any] = {}
        group.visititems_links(links.__setitem__)  # which follows none of them
        for path, link in links.items():
            self._add(path, link)

    def variable(self, path: str) -> Variable:
        if path in self.outside:
            raise SourceError(
                f"{path!r} in {self._name} is not in that file {self.outside[path]}, and other files are not read "
                "unasked. If you trust it, open it with h5py and pass the dataset."
            )
        return self.variables[path]

    def nearest(self, name: str, to: str) -> Variable | None:
        """In the group of `to` or one above it, as NetCDF scopes names. Else the only one in the file."""
        groups = to.split("/")[:-1]
        for depth in range(len(groups), -1, -1):
            if found := self.variables.get("/".join([*groups[:depth], name])):
                return found
        elsewhere = [each for path, each in self.variables.items() if path.endswith(f"/{name}")]
        return elsewhere[0] if len(elsewhere) == 1 and len(elsewhere[0].dimensions) == 2 else None

    def _add(self, path: str, link: Any) -> None:
        if isinstance(link, self._h5py.ExternalLink):
            self.outside[path] = f"(a link to {link.filename})"
        elif isinstance(link, self._h5py.HardLink) and isinstance(dataset := self._group[path], self._h5py.Dataset):
            if dataset.is_virtual:
                self.outside[path] = "(a virtual dataset)"
            elif dataset.external:
                self.outside[path] = f"(stored in {dataset.external[0][0]})"
            elif dataset.shape is not None and not str(plain_attribute(dataset.attrs.get("NAME"))).startswith(
                NETCDF_PLACEHOLDER
            ):
                self.variables[path.replace(NETCDF_RENAMED, "")] = _variable(dataset)


def fastest_form(dataset: Any, path: Path) -> Any:
    """Contiguous plain numbers are read straight from the file, by all threads at once. h5py admits one."""
    h5py, offset = import_extra("h5py", "hdf5"), dataset.id.get_offset()
    is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if offset is None or not is_plain or dataset.id.get_storage_size() != dataset.nbytes:
        return dataset
    with path.open("rb") as file:
        return RawArray.packed(RawFile(file), offset, dataset.shape, dataset.dtype)


def _variable(dataset: Any) -> Variable:
    stored = {key: dataset.attrs[key] for key in dataset.attrs if key not in BOOKKEEPING}
    attributes = {key: plain_attribute(each) for key, each in stored.items() if not is_instance(each, "h5py", "Empty")}
    if dataset.is_scale and dataset.ndim == 1:
        return Variable(dataset, (dataset.name.rpartition("/")[2],), attributes)
    names = tuple(axis[0].name.rpartition("/")[2] if len(axis) else axis.label or None for axis in dataset.dims)
    return Variable(dataset, names, attributes)
