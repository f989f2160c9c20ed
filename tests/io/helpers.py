"""Pixels that all differ, and stand-ins that count what is asked of them."""

import errno
import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from tiler.geometry import Box, Span
from tiler.io.opening import open_raster
from tiler.io.protocols import OutputSpec
from tiler.io.sinks import make_sink

quick = settings(derandomize=True, deadline=None, database=None, max_examples=25)


def ramp(*shape, dtype="float32"):
    return np.arange(math.prod(shape)).reshape(shape).astype(dtype)


def box(top, bottom, left, right):
    return Box(Span(top, bottom), Span(left, right))


def spans(size):
    return st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True).map(lambda ends: Span(*sorted(ends)))


def boxes(shape):
    return st.builds(Box, spans(shape[0]), spans(shape[1]))


def cut(region, size):
    return [Box(rows, columns) for rows in region.rows.cut(size[0]) for columns in region.columns.cut(size[1])]


def read(source, window, bands=None):
    out = np.empty((*window.shape, source.shape[2] if bands is None else len(bands)), source.dtype)
    source.read(window, out, bands)
    return out


def sink_for(out, like, *, overwrite=False, source=None, cog=False, scratch=None, **spec):
    source = open_raster(np.zeros((1, 1)) if source is None else source)
    spec = OutputSpec(like.shape, like.dtype, **spec)
    return make_sink(out, spec, overwrite=overwrite, source=source, cog=cog, scratch=scratch)


def store(out, pixels, valid=None, **options):
    sink = sink_for(out, pixels, has_mask=valid is not None, **options)
    sink.open()
    sink.write(Box.of(pixels.shape), pixels, valid)
    return sink.commit()


def mapped(path, pixels, mode):
    np.save(path, pixels)
    return np.load(path, mmap_mode=mode)


def full_disk(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


class Lazy:
    """An array-like that must not be loaded whole. It counts calls, and how often each sample was touched."""

    def __init__(self, pixels, chunks=None):
        self.pixels, self.shape, self.dtype, self.chunks = pixels, pixels.shape, pixels.dtype, chunks
        self.touched = np.zeros(pixels.shape, int)
        self.calls = []

    def __getitem__(self, index):
        self._count(index)
        return self.pixels[index]

    def __setitem__(self, index, values):
        self._count(index)
        self.pixels[index] = values

    def __array__(self, *args, **kwargs):
        raise AssertionError("loaded whole")

    def _count(self, index):
        self.calls.append(index)
        self.touched[index] += 1
