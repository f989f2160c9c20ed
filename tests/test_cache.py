"""The cache of kernels and imported models, as fresh processes see it."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import tiler
from tests.children import output_of, start
from tests.graphs import conv, image, model
from tiler.errors import OptionError
from tiler.models import cache

NETWORK = model(conv(image(3), 4))
RUN = """
import json, sys, numpy, tiler
total = tiler.run(sys.argv[1], numpy.ones((9, 9, 3))).sum().item()
print(json.dumps([total, [name for name in ("llvmlite", "numba", "onnx") if name in sys.modules]]))
"""


def launch(folder, **environment):
    return start(RUN, folder / "net.onnx", TILER_CACHE_DIR=folder / "cache", **environment)


def finish(child):
    """Whether it compiled, and which heavy modules it imported."""
    output = output_of(child)
    total, modules = json.loads(output.splitlines()[-1])
    assert total == tiler.run(NETWORK, np.ones((9, 9, 3))).sum()
    return "compiling" in output, modules


@pytest.fixture(scope="module")
def raced(tmp_path_factory, kernels):
    """A cache that two processes filled at once."""
    folder = tmp_path_factory.mktemp("raced")
    onnx.save(NETWORK, folder / "net.onnx")
    return folder, [finish(child) for child in [launch(folder), launch(folder)]]


@pytest.fixture
def warm(raced, tmp_path):
    return shutil.copytree(raced[0], tmp_path / "warm")


def test_racing_first_runs_say_that_they_compile_and_leave_whole_entries(raced):
    folder, runs = raced
    assert any(compiled for compiled, _ in runs)
    assert not any("numba" in modules for _, modules in runs)
    assert not list(folder.glob("cache/entries/partial-*"))


def test_a_warm_run_imports_neither_numba_nor_onnx(warm):
    assert finish(launch(warm)) == (False, [] if shutil.which("cc") else ["llvmlite"])


def test_damaged_entries_are_rebuilt(warm):
    for index, entry in enumerate(sorted(warm.glob("cache/entries/*"))):
        data = entry.read_bytes()
        entry.write_bytes([b"", data[:-1], data[:99] + bytes([data[99] ^ 1]) + data[100:]][index % 3])
    assert finish(launch(warm))[0]
    assert not finish(launch(warm))[0]


def test_without_a_linker(tmp_path, kernels):
    onnx.save(NETWORK, tmp_path / "net.onnx")
    assert finish(launch(tmp_path, PATH="", NUMBA_DISABLE_JIT=1)) == (True, ["llvmlite", "onnx"])
    assert finish(launch(tmp_path, PATH="")) == (False, ["llvmlite"])


def test_a_changed_model_under_the_same_name_is_seen(tmp_path, kernels):
    for gain in (2, 3):
        onnx.save(model(image(1) * gain), tmp_path / "net.onnx")
        assert tiler.run(tmp_path / "net.onnx", np.ones((1, 1))) == gain


def test_the_least_recently_used_entries_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for time, key in enumerate("ab"):
        os.utime(cache.store(key, [bytes(100)]), (time, time))
    cache.find("a")
    cache.store("c", [bytes(100)])
    assert [key for key in "abc" if cache.find(key)] == ["a", "c"]


@pytest.mark.skipif(os.name != "posix", reason="it sets POSIX permissions")
def test_a_folder_that_others_may_write_to_is_refused(tmp_path, monkeypatch):
    (tmp_path / "entries").mkdir()
    (tmp_path / "entries").chmod(0o777)
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    with pytest.raises(OptionError, match="Set TILER_CACHE_DIR"):
        tiler.load(NETWORK)
