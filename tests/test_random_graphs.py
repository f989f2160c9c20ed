import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiler
from tests.graphs import noise
from tests.operation_cases import compile_for
from tests.oracle import assert_matches_onnxruntime, assert_same_bytes, core_near, heads
from tests.random_graphs import examples, examples_with
from tiler.geometry import AXES, Box, Span, round_up
from tiler.models.specialise import next_size_taken

cores = st.tuples(st.integers(4, 40), st.integers(4, 40))


@pytest.fixture(scope="module", autouse=True)
def _kernels(kernels):
    compile_for(examples_with() + examples_with(statistics=True) + examples_with(periodic=True))


def loaded_for(example):
    return tiler.load(example.proto, executor="native")


class Counted:
    def __init__(self, like):
        self.shape, self.dtype, self.writes = like.shape, like.dtype, np.zeros(like.shape, int)

    def __setitem__(self, index, values):
        self.writes[index] += 1


@given(examples())
def test_tiled_equals_eager_and_matches_onnxruntime(example):
    assert_matches_onnxruntime(example.proto, example.shape)


@given(examples(statistics=True))
def test_the_same_with_statistics(example):
    assert_matches_onnxruntime(example.proto, example.shape)


@given(examples(statistics=True), cores, st.integers(1, 3))
def test_each_output_is_written_once(example, core, threads):
    loaded, pixels = loaded_for(example), noise(*example.shape)
    out = {f"y{index}": Counted(head) for index, head in enumerate(heads(tiler.eager(loaded, pixels)))}
    tiler.run(loaded, pixels, out, core=core_near(loaded, *core), threads=threads)
    assert all((counted.writes == 1).all() for counted in out.values())


@given(examples(statistics=True), st.none() | cores, st.integers(1, 3), st.booleans())
def test_predicted_stats_equal_counted_stats(example, core, threads, with_halo):
    loaded = loaded_for(example)
    halo = max(max(geometry.halo) for geometry in loaded.lowered.geometries.values()) + 1 if with_halo else None
    plan = tiler.plan(loaded, noise(*example.shape), core=core and core_near(loaded, *core), threads=threads, halo=halo)
    predicted, counted = ({**vars(stats), "seconds": 0} for stats in (plan.stats, plan.run().stats))
    assert predicted.pop("compute_amplification") == pytest.approx(counted.pop("compute_amplification"))
    assert predicted == counted


@given(examples(periodic=True), st.integers(0, 99), st.integers(0, 99))
def test_a_window_holds_the_receptive_field_of_its_core(example, row, column):
    loaded = loaded_for(example)
    geometry, size = loaded.geometry, next_size_taken(loaded.lowered.graph, np.add(example.shape[:2], 30).tolist())
    pixels = noise(*size, example.shape[2])
    expected = heads(tiler.eager(loaded, pixels))[0]
    spans = [Span(0, round_up(side, step)).cut(step) for side, step in zip(size, geometry.alignment, strict=True)]
    core = Box(spans[0][row % len(spans[0])], spans[1][column % len(spans[1])])
    window = Box(*(geometry[axis].reach(core[axis]) for axis in AXES)).intersect(Box.of(size))
    poisoned = np.full_like(pixels, np.nan)
    if window.area:
        poisoned[window.slices] = pixels[window.slices]
    kept = Box(*(geometry[axis].outputs(core[axis]) for axis in AXES)).slices
    assert_same_bytes(heads(tiler.eager(loaded, poisoned))[0][kept], expected[kept])


@given(examples())
def test_nan_spreads_as_in_eager(example):
    loaded, pixels = loaded_for(example), noise(*example.shape)
    pixels[len(pixels) // 2, pixels.shape[1] // 3, 0] = np.nan
    tiled = tiler.run(loaded, pixels, core=core_near(loaded, 6, 9))
    for actual, expected in zip(heads(tiled), heads(tiler.eager(loaded, pixels)), strict=True):
        assert_same_bytes(actual, expected)
