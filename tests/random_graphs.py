"""Random networks with branches, skips, strides and odd channel counts, each with an image size."""

import random
from functools import cache
from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from tests import graphs
from tests.graphs import concat, conv, conv_transpose, pad, per_channel, pool, resize, resize_like
from tiler.errors import GeometryError
from tiler.models.executor import Job
from tiler.models.graph_model import specialise
from tiler.models.onnx_import.importer import import_graph
from tiler.models.reach import derive_geometry

CHANNELS = (1, 2, 3, 5, 8, 9, 16, 17, 24, 33, 48, 70)
END = 1 << 40


class Example(NamedTuple):
    seed: int
    proto: object
    shape: tuple[int, int, int]

    def __repr__(self):
        return f"<graph {self.seed} on {self.shape}>"


def examples(**options):
    return st.deferred(lambda: st.sampled_from(examples_with(**options)))


@cache
def examples_with(**options):
    """Known beforehand, so that their kernels can be compiled at once."""
    return [one for seed in range(settings().max_examples) if _has_an_output(one := example(seed, **options))]


def _has_an_output(one):
    """Not where skip connections fit together at no size, or the image is too small."""
    try:
        graph = import_graph(one.proto)
        specialise(graph, derive_geometry(graph), Job(one.shape, np.dtype(np.float32)))
    except GeometryError:
        return False
    return True


def example(seed, statistics=False, periodic=False):
    """A `periodic` graph treats every part of the image alike, as a resize to an odd size does not."""
    grower = _Grower(random.Random(seed), statistics, periodic)
    x = source = graphs.image(grower.pick(*CHANNELS[:-2]))
    tensors = []
    for _ in range(grower.pick(1, 2, 3, 4)):
        x = grower.pick(grower.block, grower.block, grower.regridded)(x)
        tensors.append(x)
    outputs = [x, *(one for one in tensors[:-1] if grower.pick(True, False, False))]
    rows, columns = (grower.random.randint(*grower.pick((1, 12), (8, 70), (30, 70))) for _ in range(2))
    return Example(seed, graphs.model(*outputs), (rows, columns, source.channels))


class _Grower:
    def __init__(self, random, statistics, periodic):
        self.random, self.statistics, self.periodic = random, statistics, periodic

    def pick(self, *choices):
        return self.random.choice(choices)

    def pair(self, *choices):
        return self.pick(self.pick(*choices), self.pick(*choices), (self.pick(*choices), self.pick(*choices)))

    def conv(self, x, channels=None, **options):
        channels = channels or self.pick(x.channels, self.pick(*CHANNELS))
        group = self.pick(1, 1, *(n for n in (2, 3, x.channels) if x.channels % n == channels % n == 0))
        options = {"kernel": self.pair(1, 3, 3, 3, 5, 7), "dilation": self.pair(1, 1, 1, 2, 3), **options}
        return conv(x, channels, group=group, seed=self.random.randrange(100), **options)

    def activation(self, x):
        return self.pick(
            x,
            x.Relu(),
            x.LeakyRelu(),
            x * x.Sigmoid(),
            x.HardSwish(),
            graphs.batch_norm(x),
            x.PRelu(per_channel(x) / 4),
        )

    def block(self, x, depth=0):
        """Keeps the size."""
        kinds = [self.layer, self.layer, self.side_step, self.rearranged]
        kinds += [self.branches, self.branches, self.down_and_up] * (depth < 2) + [self.normalised] * self.statistics
        return self.activation(self.pick(*kinds)(x, depth + 1))

    def layer(self, x, depth):
        return self.conv(x)

    def side_step(self, x, depth):
        mode = self.pick("constant", "edge", "reflect")
        before, after = self.pick(0, 1, 2), self.pick(0, 1, 2)
        return self.pick(
            pool(x, self.pick("Max", "Average"), 3, 1, pads=1),
            conv(x, kernel=before + after + 1, pads=[before, after, after, before]),
            conv(pad(pad(x, 1, 1, 1, 1, "edge"), before, 0, 2 - before, 2, mode), kernel=5, pads=0),
            conv_transpose(x, self.pick(*CHANNELS), 3, 1, pads=1),
        )

    def rearranged(self, x, depth):
        indices = [self.random.randrange(x.channels) for _ in range(self.pick(1, 3, 18))]
        return self.pick(
            x.Gather(indices, axis=1, channels=len(indices)), x.Tanh().Softmax(axis=1), concat(x, x.Relu())
        )

    def normalised(self, x, depth):
        return self.pick(graphs.squeeze_excite(x), x - x.GlobalMaxPool() / 4, x + x.GlobalAveragePool())

    def branches(self, x, depth):
        return self.joined(self.pick(x, self.block(x, depth)), self.block(self.block(x, depth), depth))

    def joined(self, a, b):
        a, b = self.pick((a, b), (b, a))
        if self.pick(True, False):
            return self.conv(concat(a, b))
        b = b if b.channels in (1, a.channels) else self.conv(b, a.channels)
        return self.pick(a + b, a + b, a * b.Sigmoid(), a.Max(b))

    def down_and_up(self, x, depth):
        factor = self.pick(2, 2, 2, 3)
        small = self.block(self.shrunk(x, factor), depth)
        to_size = resize_like(small, x, self.pick("nearest", "linear"), self.pick("half_pixel", "align_corners"))
        return self.joined(x, self.pick(*[self.grown(small, factor)] * 3, *[to_size] * (not self.periodic)))

    def shrunk(self, x, factor):
        return self.pick(
            self.conv(x, stride=factor),
            conv(x, self.pick(*CHANNELS), stride=factor),
            conv(x, kernel=self.pick(2, 3, 4), stride=factor, auto_pad=self.pick("SAME_UPPER", "SAME_LOWER")),
            pool(x, self.pick("Max", "Average"), factor, factor, ceil_mode=self.pick(0, 1)),
            pool(x, self.pick("Max", "Average"), 3, factor, pads=1),
            conv(x.SpaceToDepth(blocksize=factor, channels=x.channels * factor**2), x.channels, 1),
            x.Slice([0, 0], [END, END], [2, 3], [factor, factor]),
        )

    def grown(self, x, factor):
        channels = self.pick(*CHANNELS[:6])
        coordinates = self.pick("half_pixel", "asymmetric", *["align_corners"] * (not self.periodic))
        return self.pick(
            conv_transpose(x, channels, factor, factor),
            conv_transpose(x, kernel=factor + 2, stride=factor, pads=1, group=self.pick(1, x.channels)),
            resize(x, factor, self.pick("nearest", "linear", "cubic"), coordinates),
            conv(x, channels * factor**2).DepthToSpace(blocksize=factor, mode="CRD", channels=channels),
        )

    def regridded(self, x):
        pads = [self.pick(0, 0, 1, 2, 5) for _ in range(4)]
        return self.pick(
            self.shrunk(x, self.pick(2, 3)),
            self.grown(x, 2),
            self.conv(x, kernel=self.pair(1, 2, 3, 4, 5), stride=self.pair(1, 1, 2, 3), pads=pads),
            conv_transpose(x, self.pick(3, 9), self.pair(1, 2, 3), self.pair(1, 2), self.pair(1, 2)),
            pad(x, *pads, self.pick("constant", "edge")),
            x.Slice(pads[:2], [-1 - pads[2], END], [2, 3]),
        )
