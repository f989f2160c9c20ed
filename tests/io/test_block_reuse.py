"""The block cache recycles its memory, since what one thread frees is of no use to another's heap."""

import numpy as np
from numpy.testing import assert_array_equal

from tests.io.helpers import box, ramp, read
from tiler.io.blocks import BlockCache

PIXELS = ramp(2048, 256, 4)


class Blocked:
    shape, dtype, blocks = PIXELS.shape, PIXELS.dtype, (256, 256)

    def __init__(self, keep):
        self.keep, self.kept = keep, []

    def read(self, window, out, bands=None):
        out[...] = PIXELS[window.slices]
        self.kept.append(self.keep(out))


def kept_by(keep):
    cache = BlockCache(Blocked(keep), 1 << 20)
    for top in range(0, 2048, 256):
        assert_array_equal(read(cache, box(top, top + 256, 0, 256)), PIXELS[top : top + 256])
    return cache.source.kept


def test_an_evicted_entry_is_filled_again():
    assert len({id(memory) for memory in kept_by(lambda entry: entry.base)}) == 2


def test_not_while_anyone_has_a_view_of_it():
    assert_array_equal(np.concatenate(kept_by(lambda entry: entry[:, :9])), PIXELS[:, :9])
