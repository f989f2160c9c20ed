"""Memory does not grow with the image. tracemalloc sees every NumPy buffer, touched or not."""

import tracemalloc

import numpy as np
import onnx
import pytest

import tiler
from tests.children import output_of, start
from tests.graphs import conv, image, model, noise, unet
from tests.oracle import assert_same_bytes
from tiler.errors import BudgetError
from tiler.geometry import Span

pytestmark = pytest.mark.usefixtures("kernels")
MIB = 1 << 20


class Endless:
    """Ones of any shape that hold no memory, and a place to throw results away."""

    def __init__(self, *shape, dtype="uint8"):
        self.shape, self.dtype, self.largest, self.written = shape, np.dtype(dtype), 0, 0
        self._ones = np.broadcast_to(np.ones((), dtype), shape)

    def __getitem__(self, index):
        self.largest = max(self.largest, self._ones[index].size)
        return self._ones[index]

    def __setitem__(self, index, values):
        self.written += values.size

    def __array__(self, *args, **kwargs):
        raise AssertionError("loaded whole")


def peak_of(plan):
    tracemalloc.start()
    try:
        plan.run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_logits_behind_labels_never_exist():
    plan = tiler.plan(model(conv(image(3), 100, 1)), Endless(2048, 2048, 3), output="labels", threads=1)
    assert peak_of(plan) < 24 * MIB  # 4 of labels; the logits would be 1600


def test_a_huge_lazy_source_is_read_in_bounded_pieces():
    source, out = Endless(20000, 20000, 3), Endless(20000, 20000)
    tiler.run(lambda x: x[..., 0], source, out, halo=1, core=1000, threads=1)
    assert (out.written, source.largest) == (20000**2, 1002 * 1002 * 3)


@pytest.mark.parametrize("size", [(192, 50_000), (50_000, 192)])
def test_a_long_image_costs_no_more_than_a_short_one(size):
    def peak(*size):
        return peak_of(tiler.plan(loaded, Endless(*size, 3), Endless(*size, 1, dtype="float32"), threads=1))

    loaded = tiler.load(model(conv(conv(image(3), 8), 1)))
    assert peak(*size) < peak(*(side if side == 192 else side // 4 for side in size)) + MIB < 16 * MIB


WITHIN_BUDGET = """
import sys, tiler
from bench.memory import peak_meter
meter, plan = peak_meter(), tiler.plan(*sys.argv[1:4], memory=sys.argv[4], threads=1)
before = meter()
plan.run()
print((meter() - before) * 2**20)
"""


def test_a_budget_bounds_the_process_and_keeps_the_bytes(tmp_path):
    paths = [tmp_path / name for name in ("net.onnx", "in.npy", "out.npy")]
    onnx.save(model(conv(conv(conv(unet(image(3), 4), 200, 1), kernel=7, group=200), 2, 1)), paths[0])
    np.save(paths[1], noise(96, 2000, 3))
    free = tiler.plan(*paths, threads=1)
    plan = tiler.plan(*paths, threads=1, memory=free.projected_bytes // 2)
    assert plan.stats.tiles > free.stats.tiles
    growth = float(output_of(start(WITHIN_BUDGET, *paths, free.projected_bytes // 2)))
    assert growth <= plan.projected_bytes <= free.projected_bytes // 2
    assert_same_bytes(np.load(paths[2]), tiler.eager(*paths[:2]))


def test_a_budget_that_is_too_small_names_one_that_works():
    proto, pixels = model(unet(image(3))), noise(64, 64, 3)
    with pytest.raises(BudgetError, match=r'Pass memory="\d+MiB"') as refusal:
        tiler.plan(proto, pixels, memory="1MiB")
    tiler.run(proto, pixels, memory=str(refusal.value).split('"')[1])


def test_a_result_that_memory_cannot_hold_is_refused():
    with pytest.raises(tiler.TilerError, match="out"):
        tiler.plan(model(conv(image(3), 100, 1)), Endless(10**6, 10**6, 3))


def test_a_skip_connection_does_not_wait_a_step_for_each_layer():
    x = deep = conv(image(8), 16)
    for _ in range(12):
        deep = conv(deep)
    plan = tiler.plan(model(deep + x), Endless(512, 64, 8), Endless(512, 64, 16, dtype="float32"), threads=1)
    sweep = plan._schedule.passes[0].sweep
    layout = sweep.stream.lay_out(*(sweep.footprint(axis, Span(0, plan.core[axis]))[0] for axis in (0, 1)))
    computed = [steps for steps in layout.steps if steps.action == "compute"]
    assert layout.rings[computed[0].tensor].depth <= 12 + 2 * computed[0].rows_per_step
