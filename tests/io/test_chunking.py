import tracemalloc

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.io.helpers import Lazy, box, cut, quick, ramp, sink_for
from tiler.geometry import Box
from tiler.io.chunking import RegionWriter, buffer_bytes
from tiler.io.protocols import OutputSpec

PIXELS = ramp(45, 53, 2)
sizes = st.tuples(st.integers(2, 20), st.integers(2, 60))


@settings(quick, max_examples=60)
@given(chunks=sizes, core=sizes, chunks_per_region=st.integers(1, 4))
def test_each_chunk_is_written_once_and_whole(chunks, core, chunks_per_region):
    out = Lazy(np.zeros_like(PIXELS), (*chunks, 2))
    sink = sink_for(out, PIXELS)
    for region in cut(Box.of(PIXELS.shape), [side * chunks_per_region for side in chunks]):
        writer = RegionWriter(sink, region)
        for part in cut(region, core):
            writer.write(part, PIXELS[part.slices])
    assert_array_equal(out.pixels, PIXELS)
    assert (out.touched == 1).all()
    assert all(index[axis].start % chunks[axis] == 0 for index in out.calls for axis in (0, 1))


def test_a_sink_without_chunks_gets_each_box_at_once():
    out = Lazy(np.zeros_like(PIXELS))
    RegionWriter(sink_for(out, PIXELS), Box.of(PIXELS.shape)).write(box(2, 5, 3, 9), PIXELS[2:5, 3:9])
    assert out.calls == [np.s_[2:5, 3:9]]


@pytest.mark.parametrize("core", [(2, 1024), (96, 96)])
@pytest.mark.parametrize("shards", [None, (256, 512, 4)])
def test_buffer_bytes_bounds_the_peak(tmp_path, core, shards):
    pixels = np.random.default_rng(0).random((768, 1024, 4), np.float32)  # which does not compress
    out = zarr.create_array(tmp_path, shape=pixels.shape, dtype=pixels.dtype, chunks=(128, 128, 4), shards=shards)
    sink = sink_for(out, pixels)
    writer = RegionWriter(sink, Box.of(pixels.shape))
    tracemalloc.start()
    try:
        for part in cut(Box.of(pixels.shape), core):
            writer.write(part, pixels[part.slices])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= buffer_bytes(sink, OutputSpec(pixels.shape, pixels.dtype), 1024, core[0]) <= 4 * peak
