"""Tiny inputs that declare absurd sizes. Each case is a call that must be refused."""

import json
import struct
import zlib

import h5py
import numpy as np
import onnx
import tifffile
import zarr
from onnx import helper

import tiler
from tests.graphs import conv, conv_transpose, image, model, noise, op, pad, pool, resize
from tests.io import writers

HUGE = 10**12
PIXELS = noise(20, 20, 3)
X = image(3)


def npy(folder, shape):
    with (folder / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return folder / "a.npy"


def envi(folder, shape, compression):
    rows, columns, bands = shape
    (folder / "a.img").write_bytes(bytes(8))
    lines = f"lines = {rows}\nsamples = {columns}\nbands = {bands}\nfile compression = {compression}"
    (folder / "a.hdr").write_text(f"ENVI\n{lines}\ndata type = 1\ninterleave = bip\nheader offset = 0\n")
    return folder / "a.img"


def store(folder, shape, chunks, shards=None):
    """Edited afterwards, since zarr itself would allocate."""
    small = (1,) * len(shape)
    zarr.create_array(folder / "a.zarr", shape=small, chunks=small, shards=shards and small, dtype="f4")
    metadata = json.loads((folder / "a.zarr/zarr.json").read_text()) | {"shape": shape}
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = shards or chunks
    if shards:
        metadata["codecs"][0]["configuration"]["chunk_shape"] = chunks
    (folder / "a.zarr/zarr.json").write_text(json.dumps(metadata))
    return folder / "a.zarr"


def hdf5(folder, shape, chunks):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", shape, "f4", chunks=chunks, maxshape=(None,) * len(shape))
    return folder / "a.h5"


def tiff(folder, suffix=".tif", **tags):
    path = folder / f"a{suffix}"
    tifffile.imwrite(path, np.zeros((16, 16), np.uint8), tile=(16, 16), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)
    return path


def png(folder, rows, columns):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", columns, rows, 8, 0, 0, 0, 1))
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"")) + chunk(b"IEND"))
    return folder / "a.png"


def reading(make, *arguments, axes=None, **options):
    def run(folder):
        source = tiler.open(make(folder, *arguments, **options), axes=axes)
        return tiler.run(np.negative, source, folder / "out.zarr", halo=0)

    return run


def running(output, **options):
    return lambda folder: tiler.run(output() if callable(output) else model(output), PIXELS, **options)


def calling(**options):
    return lambda folder: tiler.run(np.negative, PIXELS, **{"halo": 0} | options)


def with_huge_weights():
    net = model(conv(X))
    net.graph.initializer[0].dims[0] = HUGE
    return net


def with_a_sparse_constant():
    net = model(X + 1)
    values, indices = (onnx.numpy_helper.from_array(np.zeros(1, dtype), "c0") for dtype in (np.float32, np.int64))
    net.graph.ClearField("initializer")
    net.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [HUGE, 1, 1]))
    return net


def with_nodes(count, operator="Relu"):
    net = model(X.Relu())
    names = [net.graph.input[0].name, *map(str, range(count - 1)), net.graph.output[0].name]
    net.graph.ClearField("node")
    net.graph.node.extend(
        onnx.NodeProto(op_type=operator, input=[names[n]], output=[names[n + 1]]) for n in range(count)
    )
    return net


def with_nested_functions():
    """Each calls the one before it twice."""
    net = with_nodes(1, "f40")
    net.graph.node[0].domain = "own"
    net.opset_import.append(helper.make_opsetid("own", 1))
    for level in range(41):
        inner = {"op_type": f"f{level - 1}", "domain": "own"} if level else {"op_type": "Relu"}
        nodes = [onnx.NodeProto(input=[a], output=[b], **inner) for a, b in ("xt", "ty")]
        net.functions.append(helper.make_function("own", f"f{level}", ["x"], ["y"], nodes, net.opset_import))
    return net


def constant(operator, *inputs):
    """Added to the image, though it is computed from constants alone."""
    return X + type(X)(operator, inputs, {}, 1).ReduceMax()


def ones(*shape):
    return type(X)("ConstantOfShape", (list(shape),), {}, 1)


CASES = {
    "npy rows": reading(npy, (HUGE, 4, 3)),
    "envi rows": reading(envi, (HUGE, 4, 3), 0),
    "gzipped envi rows": reading(envi, (HUGE, 4, 3), 1),
    "gzipped envi bands": reading(envi, (4, 4, 10**9), 1),
    "zarr rows": reading(store, (HUGE, 4, 3), (4, 4, 3)),
    "zarr area": reading(store, (10**9, 10**9, 3), (4, 4, 3)),
    "zarr bands": reading(store, (4, 4, 10**6), (4, 4, 1), axes="HWB"),
    "zarr planes": reading(store, (HUGE, 4, 4, 3), (1, 4, 4, 3), axes="THWB"),
    "zarr chunk": reading(store, (4, 4, 3), (10**6, 10**6, 3)),
    "zarr chunk of bands": reading(store, (4, 4, 3), (4, 4, HUGE)),
    "zarr shard": reading(store, (4, 4, 3), (1, 1, 3), (10**6, 10**6, 3)),
    "hdf5 rows": reading(hdf5, (HUGE, 4, 3), (4, 4, 3)),
    "hdf5 bands": reading(hdf5, (4, 4, 10**6), (4, 4, 3), axes="HWB"),
    "tiff size": reading(tiff, ImageLength=2**31 - 1, ImageWidth=2**31 - 1),
    "tiff tile": reading(tiff, TileLength=2**20, TileWidth=2**20),
    "slide size": reading(tiff, ".svs", ImageLength=2**31 - 1, ImageWidth=2**31 - 1),
    "slide tile": reading(tiff, ".svs", TileLength=2**20, TileWidth=2**20),
    "png size": reading(png, 10**6, 10**6),
    "resolution": lambda folder: tiler.open(placed(folder), resolution=1e-12),
    "weights": running(with_huge_weights),
    "sparse constant": running(with_a_sparse_constant, halo=0),
    "nodes": running(lambda: with_nodes(100_001)),
    "nested functions": running(with_nested_functions),
    "input bands": running(image(10**9) + 1),
    "input size": running(conv(image(3, size=(HUGE, HUGE))), blend="gaussian"),
    "kernel": running(pool(X, kernel=10**9, stride=1, pads=10**9 // 2)),
    "dilation": running(conv(X, dilation=10**9, pads=10**9)),
    "stride": running(conv(X, stride=HUGE)),
    "strides": running(conv(conv(conv(X, stride=1000), stride=1000), stride=1000)),
    "conv pads": running(conv(X, pads=10**9)),
    "pad": running(pad(X, 10**9, 10**9, 0, 0)),
    "reflected pad": running(pad(X, 10**9, 0, 0, 0, "reflect")),
    "channel pad": running(X.Pad([0, 10**9, 0, 0, 0, 0, 0, 0])),
    "resize": running(resize(X, 10**9)),
    "resizes": running(resize(resize(resize(X, 1000), 1000), 1000)),
    "linear resize": running(resize(X, 10**5, "linear")),
    "shrinking": running(resize(X, 1e-9, "linear")),
    "transposed stride": running(conv_transpose(X, stride=1000)),
    "tiled channels": running(X.Tile([1, 10**9, 1, 1])),
    "expanded channels": running(conv(X, 1).Expand([1, 10**9, 1, 1])),
    "filled constant": running(constant("ConstantOfShape", [10**6, 10**6]), halo=0),
    "range": running(constant("Range", 0.0, 1e12, 1.0), halo=0),
    "outer sum": running(X + op("Add", ones(10**6, 1), ones(1, 10**6)).ReduceMax(), halo=0),
    "core": running(conv(X), core=10**30),
    "halo": calling(halo=HUGE),
    "halo and bands": calling(halo=16_000),
    "patch and bands": lambda folder: tiler.run(np.sum, noise(2, 2, 999), patch=9999),
    "window and bands": lambda folder: tiler.run(np.negative, noise(2, 2, 999), blend="mean", window=9999),
    "declared stride": calling(stride=HUGE),
    "alignment": calling(alignment=HUGE),
    "window": calling(halo=None, blend="gaussian", window=10**6),
    "cropped halo": calling(blend="crop", halo=10**6, core=8),
    "overlap": calling(halo=None, blend="gaussian", window=8, overlap=HUGE),
    "patch": calling(halo=None, patch=10**6),
    "step": calling(halo=None, patch=1, step=HUGE),
    "threads": calling(threads=10**9, core=1),
    "batch": calling(halo=None, patch=1, batch=HUGE),
    "bands": calling(bands=range(HUGE)),
    "classes": calling(output="labels", classes=range(HUGE)),
    "memory": calling(memory="9" * 400),
}


def placed(folder):
    writers.gdal(folder / "a.tif", PIXELS, crs="EPSG:32633", transform=(10, 0, 0, 0, -10, 0))
    return folder / "a.tif"
