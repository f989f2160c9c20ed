import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiler
from tests.io.helpers import box, full_disk, ramp, sink_for, store
from tiler.errors import SinkError, SourceError
from tiler.geometry import Box
from tiler.io.opening import open_raster

PIXELS = ramp(20, 300, 4)
positioned_io = pytest.mark.skipif(not hasattr(os, "preadv"), reason="needs preadv and pwritev")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npy"


@pytest.fixture
def reads(monkeypatch):
    """The buffers of each call of preadv."""
    calls, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda fd, buffers, at: calls.append(buffers) or preadv(fd, buffers, at))
    return calls


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (1, 1, 1)])
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", "<i4", ">i8", "f2", ">f8", "g"])
def test_every_real_dtype(path, dtype, shape, order):
    pixels = np.asarray(ramp(*shape, dtype=dtype), order=order)
    np.save(path, pixels)
    native = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="))
    assert_array_equal(open_raster(path)[:], native, strict=True)
    assert_array_equal(open_raster(path)[1:4, 2:5], native[1:4, 2:5])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version(path, version):
    with path.open("wb") as file:
        np.lib.format.write_array(file, PIXELS, version)
    assert_array_equal(open_raster(path)[:], PIXELS)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:40], "not a valid"),
        (lambda data: b"", "not a valid"),
        (lambda data: b"PK" + data, "not a valid"),
        (lambda data: data.replace(b"NUMPY\x01", b"NUMPY\x09"), "version"),
        (lambda data: data.replace(b"4), }", b"4,  }"), "not a valid"),
        (lambda data: data.replace(b"(20,", b"(-2,"), "at least 1"),
    ],
)
def test_damaged_file_is_refused_at_open(path, damage, message):
    np.save(path, PIXELS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SourceError, match=message) as refusal:
        open_raster(path)
    assert str(path) in str(refusal.value)


def test_objects_are_never_unpickled(path):
    np.save(path, np.full((2, 2), None))
    with pytest.raises(SourceError, match="holds object"):
        open_raster(path)


@positioned_io
@pytest.mark.parametrize("order", "CF")
def test_truncation_after_open_is_an_error(path, order):
    np.save(path, np.asarray(PIXELS, order=order))
    raster = open_raster(path)
    os.truncate(path, 1000)
    with pytest.raises(SourceError, match="truncated"):
        raster[:]


@positioned_io
@pytest.mark.parametrize(("window", "calls"), [(box(2, 12, 0, 300), 1), (box(2, 12, 5, 109), 10)])
def test_rows_go_straight_into_a_padded_buffer(path, reads, window, calls):
    np.save(path, PIXELS)
    out = np.empty((10, 310, 4), "float32")[:, : window.columns.size]
    open_raster(path).source.read(window, out)
    assert_array_equal(out, PIXELS[window.slices])
    assert len(reads) == calls
    assert all(np.shares_memory(buffer, out) for buffers in reads for buffer in buffers)


@positioned_io
def test_short_rows_share_calls(path, reads):
    pixels = ramp(3000, 20, 1)
    np.save(path, pixels)
    raster = open_raster(path)
    assert_array_equal(raster[:, 3:5], pixels[:, 3:5])
    assert len(reads) == 1
    out = np.empty((3000, 24, 1), "float32")[:, :20]  # more rows than one call takes buffers
    raster.source.read(Box.of(pixels.shape), out)
    assert_array_equal(out, pixels)
    assert len(reads) == 4


def test_a_cast_goes_through_scratch_in_steps(path, monkeypatch):
    monkeypatch.setattr("tiler.io.raw_source.SCRATCH_BYTES", 15_000)
    np.save(path, PIXELS.astype(">f4"))
    assert_array_equal(open_raster(path)[:], PIXELS)


@pytest.mark.parametrize(("order", "axes"), [("F", "HWB"), ("C", "BWH")])
def test_layouts_with_short_runs_ask_to_be_read_in_blocks(path, order, axes):
    np.save(path, np.asarray(PIXELS, order=order))
    assert min(open_raster(path, axes=axes).source.blocks) >= 16


@positioned_io
def test_short_reads_and_writes_are_completed(path, monkeypatch):
    def short(transfer):
        return lambda fd, buffers, at: transfer(fd, [memoryview(buffers[0]).cast("B")[:1001]], at)

    monkeypatch.setattr(os, "preadv", short(os.preadv))
    monkeypatch.setattr(os, "pwritev", short(os.pwritev))
    raster = store(path, PIXELS)
    assert_array_equal(np.load(path), PIXELS)
    assert_array_equal(raster[:], PIXELS)
    assert_array_equal(raster[3:9, 10:200], PIXELS[3:9, 10:200])


def test_writing_without_pwritev_or_fallocate(path, monkeypatch):
    monkeypatch.delattr(os, "pwritev", raising=False)
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    store(path, PIXELS[:, :100])
    assert_array_equal(np.load(path), PIXELS[:, :100])


def test_an_output_larger_than_the_disk_is_refused_before_any_work(path):
    huge = np.broadcast_to(np.uint8(0), (shutil.disk_usage(path.parent).total >> 19, 1 << 20))
    with pytest.raises(tiler.TilerError, match="MiB free"):
        tiler.plan(lambda pixels: pixels, huge, path, halo=0)


@pytest.mark.parametrize("call", ["posix_fallocate", "pwritev"])
def test_a_disk_that_fills_up(path, monkeypatch, call):
    monkeypatch.setattr(os, call, full_disk, raising=False)
    sink = sink_for(path, PIXELS)
    with pytest.raises(SinkError, match=r"a\.npy: No space left"):
        sink.open()
        sink.write(Box.of(PIXELS.shape), PIXELS)
    sink.abort()
    assert not list(path.parent.iterdir())


def test_rows_go_to_the_disk_once_they_are_whole(path, monkeypatch):
    started = []
    monkeypatch.setattr("tiler.io.npy_sink.start_syncing", lambda fd, extent: started.append(extent))
    pixels = ramp(1024, 1024, 1, dtype="f4")
    sink = sink_for(path, pixels)
    sink.open()
    sink.write(box(0, 1024, 0, 600), pixels[:, :600])
    sink.write(box(0, 255, 600, 1024), pixels[:255, 600:])
    assert started == []
    sink.write(box(255, 1024, 600, 1024), pixels[255:, 600:])
    assert started == [(128 + (band << 20), 128 + (band + 1 << 20)) for band in range(4)]
    assert_array_equal(sink.commit()[:], pixels)


@positioned_io
def test_a_cheap_function_writes_whole_rows(path, monkeypatch):
    sizes, pwritev = [], os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda *arguments: sizes.append(pwritev(*arguments)) or sizes[-1])
    pixels = ramp(1024, 8192, 1, dtype="f4")
    assert_array_equal(tiler.run(np.negative, pixels, path, halo=0, threads=1)[:], -pixels)
    assert min(sizes) >= 1 << 20
