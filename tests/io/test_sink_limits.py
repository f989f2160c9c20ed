"""Sinks on a disk that fills up, and in flat memory."""

import json
import sys

import numpy as np
import pytest

from tests.children import output_of, start
from tests.io.helpers import sink_for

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
