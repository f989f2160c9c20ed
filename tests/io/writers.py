"""HxWxB pixels written to each format by that format's own library. Each writer returns the path."""

import gzip
import warnings
from contextlib import contextmanager

import h5py
import netCDF4
import numpy as np
import rasterio
import scipy.io
import zarr

DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jp2": "JP2OpenJPEG"}
ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13, "i8": 14, "u8": 15}
ENVI_AXES = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500000, 0, -10, 4000000)}


@contextmanager
def open_quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(*args, **options) as dataset:
            yield dataset


def read_with_rasterio(path):
    with open_quietly(path) as dataset:
        return dataset.read().transpose(1, 2, 0)


def gdal(path, pixels, mask=None, scales=None, offsets=None, **options):
    height, width, count = pixels.shape
    options.setdefault("driver", DRIVERS.get(path.suffix, "GTiff"))
    with open_quietly(path, "w", height=height, width=width, count=count, dtype=pixels.dtype, **options) as dataset:
        dataset.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            dataset.write_mask(mask)
        if scales:
            dataset.scales, dataset.offsets = scales, offsets
    return path


def lossless_jpeg_2000(path, pixels):
    return gdal(path, pixels, reversible=True, quality=100, blockxsize=64, blockysize=32, resolutions=2)


def envi(path, pixels, interleave="bsq", order="<", offset=0, compress=False, more=""):
    data = b"\xff" * offset + pixels.transpose(ENVI_AXES[interleave]).astype(pixels.dtype.newbyteorder(order)).tobytes()
    path.write_bytes(gzip.compress(data) if compress else data)
    rows, columns, bands = pixels.shape
    path.with_suffix(".hdr").write_text(
        f"ENVI\ndescription = {{\n  Made for a test}}\nsamples = {columns}\nlines   = {rows}\nbands   = {bands}\n"
        f"header offset = {offset}\nfile type = ENVI Standard\ndata type = {ENVI_TYPES[pixels.dtype.str[1:]]}\n"
        f"interleave = {interleave}\nbyte order = {int(order == '>')}\n" + "file compression = 1\n" * compress + more
    )
    return path


def npz(path, pixels, compress=False):
    (np.savez_compressed if compress else np.savez)(path, wavelengths=np.arange(3), cube=pixels)
    return path


def hdf5(path, pixels, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("cube", data=pixels, **options)
    return path


def netcdf(path, pixels, kind="NETCDF4", unlimited=False, attributes=None, **options):
    attributes = dict(attributes or {})
    with netCDF4.Dataset(path, "w", format=kind) as dataset:
        for name, size in zip(("y", "x", "band"), pixels.shape, strict=True):
            dataset.createDimension(name, None if unlimited and name == "band" else size)
        dataset.createVariable("band", "i2", ("band",))[:] = np.arange(pixels.shape[2])
        fill = attributes.pop("_FillValue", None)
        cube = dataset.createVariable("cube", pixels.dtype, ("band", "y", "x"), fill_value=fill, **options)
        cube.set_auto_maskandscale(False)
        cube.setncatts(attributes)
        cube[:] = pixels.transpose(2, 0, 1)
    return path


def matlab(path, pixels, compress=True):
    scipy.io.savemat(path, {"wavelengths": np.arange(3), "title": "text", "cube": pixels}, do_compression=compress)
    return path


def matlab_hdf5(path, pixels, **options):
    with h5py.File(hdf5(path, pixels.T, 512, **options), "r+") as file:
        file["cube"].attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def ome_zarr(path, stored, names="cyx", zarr_format=3):
    """Two levels, of pixels 0.5 and 1 micrometre wide, whose first corner lies at 10."""
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    axes = [{"name": name, **kinds.get(name, {"type": "space", "unit": "micrometer"})} for name in names]
    others, datasets, group = len(names) - 2, [], zarr.create_group(path, zarr_format=zarr_format)
    for level, size in enumerate((0.5, 1.0)):
        group.create_array(str(level), data=stored[..., :: level + 1, :: level + 1])
        steps = [
            {"type": "scale", "scale": [2.0] * others + [size] * 2},
            {"type": "translation", "translation": [0.0] * others + [10 + size / 2] * 2},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    metadata = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    group.attrs.update({"ome": {"version": "0.5", **metadata}} if zarr_format == 3 else metadata)
    return path
