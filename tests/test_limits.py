"""Absurd sizes are refused before anything is allocated for them, and large real ones are not."""

import json
import sys

import pytest
import zarr

import tiler
from tests.absurd import CASES
from tests.children import output_of, start
from tests.graphs import conv, image, model
from tiler import limits

# A case that is not refused must not take the machine with it.
IN_CHILD = """
import json, pathlib, resource, sys, psutil, tiler
from tests.absurd import CASES
def peak():
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (4 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
found = {}
for name, case in CASES.items():
    (folder := pathlib.Path(sys.argv[1], name)).mkdir()
    before = peak()
    try:
        outcome = repr(case(folder))
    except Exception as error:
        outcome = "refused" if isinstance(error, tiler.TilerError) else repr(error)
    found[name] = outcome, peak() - before
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return json.loads(output_of(start(IN_CHILD, tmp_path_factory.mktemp("absurd"))).splitlines()[-1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads VmHWM")
@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_without_a_large_allocation(outcomes, name):
    outcome, mebibytes = outcomes[name]
    assert outcome == "refused" and mebibytes < 128


def test_a_scene_of_a_million_by_a_million_opens_and_plans(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**6, 10**6, 3), chunks=(512, 512, 3), dtype="u1")
    plan = tiler.plan(model(conv(image(3), 2)), tmp_path / "a.zarr", tmp_path / "b.zarr", output="labels")
    assert plan.heads[0].shape[:2] == (10**6, 10**6)


def test_a_limit_is_the_last_size_that_is_taken(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(limits.SIDE, 9), chunks=(512, 9), dtype="u1")
    assert tiler.open(tmp_path / "a.zarr")[-1, -1] == 0
    zarr.create_array(tmp_path / "a.zarr", shape=(limits.SIDE + 1, 9), chunks=(512, 9), dtype="u1", overwrite=True)
    with pytest.raises(tiler.TilerError, match="268,435,457 rows, and the limit is 268,435,456"):
        tiler.open(tmp_path / "a.zarr")
