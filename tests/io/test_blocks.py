import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.io.helpers import Lazy, box, cut, quick, ramp, read
from tiler.errors import SourceError
from tiler.geometry import Box
from tiler.io.blocks import BlockCache
from tiler.io.opening import open_raster

PIXELS = ramp(200, 400, 2)
IMAGE = Box.of(PIXELS.shape)
PATIENCE = 20  # seconds until a deadlock fails the test


@pytest.fixture(autouse=True, scope="module")
def small_entries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tiler.io.blocks.SMALLEST_ENTRY_BYTES", 32 * 32 * 8)
        yield


class Hooked(Lazy):
    def __init__(self, before_read):
        super().__init__(PIXELS, (64, 64, 2))
        self.before_read = before_read

    def __getitem__(self, index):
        self.before_read()
        return super().__getitem__(index)


def cached(lazy, capacity=PIXELS.nbytes):
    return BlockCache(open_raster(lazy).source, capacity)


@quick
@given(
    blocks=st.sampled_from([(1, 400), (3, 5), (64, 64), (50, 130), (256, 512)]),
    size=st.tuples(st.integers(2, 90), st.integers(20, 200)),
    corner=st.tuples(st.integers(0, 100), st.integers(0, 150)),
    down=st.booleans(),
)
def test_a_moving_window_decodes_each_block_once(blocks, size, corner, down):
    lazy = Lazy(PIXELS, (*blocks, 2))
    cache = cached(lazy)
    window = Box.of(size).shifted(*corner)
    while (clipped := window.intersect(IMAGE)).area:
        assert_array_equal(read(cache, clipped), PIXELS[clipped.slices])
        assert cache.held_bytes <= cache.capacity_bytes
        window = window.shifted(size[0] - 1, 0) if down else window.shifted(0, size[1] - 8)
    assert lazy.touched.max() == 1
    assert cache.decoded_pixels == lazy.touched[:, :, 0].sum()
    assert all(index[axis].start % blocks[axis] == 0 for index in lazy.calls for axis in (0, 1))


def test_strips_are_decoded_once_for_all_the_windows_across_them():
    cache = cached(Lazy(PIXELS, (1, 400, 2)), PIXELS[:44].nbytes)
    for window in cut(IMAGE, (40, 40)):
        read(cache, window)
    assert cache.decoded_pixels == IMAGE.area


def test_tiny_blocks_are_fetched_in_batches():
    lazy = Lazy(PIXELS, (2, 2, 2))
    read(cached(lazy), IMAGE)
    assert len(lazy.calls) == 7  # one for each row of 32x32 entries


def test_only_the_wanted_bands_are_decoded():
    lazy = Lazy(PIXELS, (64, 64, 1))
    assert_array_equal(read(cached(lazy), IMAGE, [1]), PIXELS[:, :, 1:])
    assert not lazy.touched[:, :, 0].any()


def test_a_cache_of_no_capacity_still_reads():
    cache = BlockCache(open_raster(Lazy(PIXELS, (64, 64, 2))).source, 0)
    assert_array_equal(read(cache, IMAGE), PIXELS)
    assert cache.held_bytes == 0


def test_different_blocks_decode_at_once():
    both_decoding = threading.Barrier(2, timeout=PATIENCE)
    cache = cached(Hooked(both_decoding.wait))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda window: read(cache, window), [box(0, 9, 0, 9), box(0, 9, 64, 70)]))
    assert cache.decoded_pixels == 2 * 64 * 64


@pytest.mark.parametrize("fails", [False, True])
def test_a_block_in_progress_is_waited_for_while_others_are_decoded(fails):
    first_started, second_started = threading.Event(), threading.Event()

    def hold_the_first_read_until_the_second():
        if first_started.is_set():
            second_started.set()
            return
        first_started.set()
        assert second_started.wait(PATIENCE)
        if fails:
            raise OSError("bad sector")

    lazy = Hooked(hold_the_first_read_until_the_second)
    cache = cached(lazy)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(read, cache, box(0, 9, 0, 9))
        assert first_started.wait(PATIENCE)
        second = pool.submit(read, cache, box(0, 70, 0, 9))
        for reader in (first, second):
            assert isinstance(reader.exception(PATIENCE), SourceError if fails else type(None))
    assert_array_equal(read(cache, box(0, 70, 0, 9)), PIXELS[:70, :9])
    assert lazy.touched.max() == 1
