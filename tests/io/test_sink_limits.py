"""Sinks on a disk that fills up, and in flat memory."""

import asyncio
import errno
import json
import sys
from itertools import product

import numpy as np
import pytest
import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from tests.children import output_of, start
from tests.io.helpers import ramp, sink_for
from tiler.errors import SinkError
from tiler.geometry import Box

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_FSIZE and VmHWM")


def in_child(function, *arguments):
    child = start(f"import sys, tests.io.sink_in_child as trials; trials.{function}(*sys.argv[1:])", *arguments)
    return json.loads(output_of(child).splitlines()[-1])


@pytest.mark.parametrize("name", ["a.tif", "cog.tif", "a.png", "a.jpg", "a.zarr"])
def test_a_full_disk_is_an_error_that_leaves_the_old_output(tmp_path, name):
    outcomes = in_child("fill_disk", tmp_path, name)
    is_converted = name in ("cog.tif", "a.png", "a.jpg")
    for outcome in outcomes if is_converted else outcomes[::2]:  # the others have little left to write at the end
        assert outcome.startswith("Cannot write") and name in outcome


@pytest.mark.parametrize("name", ["cog.tif", "a.png", "a.jpg"])
def test_a_staged_format_is_converted_in_flat_memory(tmp_path, name):
    (first, declared), (larger, declared_for_larger) = in_child("measure", tmp_path, name, 2048, 6144)
    assert first <= declared and larger <= declared_for_larger
    assert larger - first <= 32  # the pixels and their mask grow by 64 MiB, and GDAL's heap varies by some 20


def test_a_cog_counts_the_heap_that_its_overviews_leave(tmp_path):
    low, high = (
        sink_for(tmp_path / "a.tif", np.broadcast_to(np.uint8(0), (rows, 4096, 3)), cog=True, has_mask=True)
        for rows in (2048, 24 * 2048)
    )
    assert high.resident_bytes - low.resident_bytes >= 48 << 20  # the most that `measure` has seen between these


@pytest.mark.parametrize("place", ["path", "url", "array"])
@pytest.mark.parametrize("failing", ["chunk", "metadata"])
def test_no_zarr_write_outlasts_a_failure(tmp_path, monkeypatch, place, failing):
    """One write fails at once, and those beside it are slow."""
    pixels, begun, ended = ramp(1100, 1100, 2), [], []
    array = zarr.create_array({}, shape=pixels.shape, dtype=pixels.dtype, chunks=(512, 512, 2))

    def faulty(write):
        async def store(self, key, *arguments):
            if "c/" in key or (failing == "metadata" and (begun or "/" in key)):
                begun.append(key)
                if len(begun) == 1:
                    raise OSError(errno.ENOSPC, "No space left on device")
                await asyncio.sleep(0.05)
                ended.append(key)
            await write(self, key, *arguments)

        return store

    for kind, method in product((LocalStore, FsspecStore, MemoryStore), ("set", "set_if_not_exists")):
        monkeypatch.setattr(kind, method, faulty(getattr(kind, method)))
    out = {"path": tmp_path / "a.zarr", "url": f"memory://{tmp_path.name}/a.zarr", "array": array}[place]
    sink = sink_for(out, pixels)
    with pytest.raises(SinkError, match="No space left"):
        sink.open()
        sink.write(Box.of(pixels.shape), pixels)
    sink.abort()
    assert len(ended) == len(begun) - 1 > 0
    assert not list(tmp_path.iterdir())
