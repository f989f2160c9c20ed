"""Each "after" of docs/migrating.md against its "before"."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

import tiler
from tests.graphs import noise
from tests.oracle import assert_close
from tests.pages import blocks

IMAGE = noise(150, 170, 3)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 2, 5, padding=2)).eval()


@pytest.fixture(scope="module")
def sections(net):
    """What is defined after each pair of blocks."""
    names, found, code = {"image": IMAGE, "net": net}, {}, iter(blocks("docs/migrating.md", "python"))
    for section, before, after in zip(("monai", "dask", "loop", "borders"), code, code, strict=True):
        exec(before + after, names)
        found[section] = dict(names)
    return found


def test_blending_equals_monai_and_the_exact_run_equals_the_whole_image(sections, net):
    names = sections["monai"]
    assert_close(names["after"], names["before"])
    assert_close(names["exact"], net(names["batch"])[0].detach().permute(1, 2, 0).numpy())
    assert np.abs(names["exact"] - names["before"]).max() > 1e-3


def test_a_function_equals_map_overlap(sections):
    names = sections["dask"]
    for result in (names["after"], names["smooth"](IMAGE), tiler.run(names["smooth"], names["chunks"], halo=4)):
        assert_array_equal(result, names["before"])
    with pytest.raises(tiler.TilerError, match="halo"):
        tiler.run(names["smooth"], IMAGE, halo=3, core=64)


def test_a_module_equals_the_loop(sections):
    assert_close(sections["loop"]["after"], sections["loop"]["before"])


def test_cropping_keeps_the_result_of_a_loop_with_too_small_a_halo(sections, net):
    names = {"image": IMAGE, "net": net}
    exec(blocks("docs/migrating.md", "python")[4].replace("64, 4", "64, 1"), names)
    assert np.abs(names["before"] - sections["loop"]["before"]).max() > 1e-3
    assert_close(tiler.run(net, IMAGE, executor="torch", blend="crop", core=64, halo=1), names["before"])


def test_padding_first_keeps_dasks_border_and_changes_only_the_edge(sections):
    padded, clipped = sections["borders"]["after"], sections["dask"]["after"]
    assert_array_equal(padded, sections["borders"]["before"])
    assert_array_equal(padded[4:-4, 4:-4], clipped[4:-4, 4:-4])
    assert (padded[3] != clipped[3]).all()
