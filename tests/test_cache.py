"""The cache of kernels and imported models, as fresh processes see it."""

import errno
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
        entry.write_bytes([b"", data[:-1], data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]][index % 3])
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
        cache.store(key, [bytes(100)], str)
        os.utime(cache.find(key, str), (time, time))
    cache.find("a", str)
    cache.store("c", [bytes(100)], str)
    assert [key for key in "abc" if cache.find(key, str)] == ["a", "c"]


@pytest.mark.skipif(os.name != "posix", reason="it sets POSIX permissions")
def test_a_folder_that_others_may_write_to_is_refused(tmp_path, monkeypatch):
    (tmp_path / "entries").mkdir()
    (tmp_path / "entries").chmod(0o777)
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    with pytest.raises(OptionError, match="Set TILER_CACHE_DIR"):
        tiler.load(NETWORK)


def test_entries_may_go_between_being_found_and_being_opened(tmp_path, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    net, checksum = model(image(1) * 2), cache._checksum
    tiler.load(net)

    def then_deleted(path):
        found = checksum(path)
        if path.is_relative_to(tmp_path):
            path.unlink()
        return found

    monkeypatch.setattr(cache, "_checksum", then_deleted)
    assert tiler.run(net, np.ones((1, 1))) == 2


def test_a_model_outlives_its_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    loaded = [tiler.load(model(image(1) * gain)) for gain in (2, 3)]
    shutil.rmtree(tmp_path / "cache")
    loaded.append(tiler.load(model(image(1) * 4)))
    assert [tiler.run(one, np.ones((1, 1))).item() for one in loaded] == [2, 3, 4]


READ_ONLY = """
import errno, os, sys
def refuse_changes(event, arguments):
    is_change = event in ("os.utime", "os.remove", "os.rename", "os.mkdir", "tempfile.mkstemp")
    if is_change and str(arguments[0]).startswith(os.environ["TILER_CACHE_DIR"]):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse_changes)
"""


def test_a_read_only_cache_is_used_as_far_as_it_is_whole(warm):
    def run():
        return finish(start(READ_ONLY + RUN, warm / "net.onnx", TILER_CACHE_DIR=warm / "cache"))

    assert run() == (False, [] if shutil.which("cc") else ["llvmlite"])
    for entry in warm.glob("cache/entries/*"):
        if b"ELF" not in entry.read_bytes()[:4]:
            entry.write_bytes(b"")
    assert "onnx" in run()[1]


@pytest.mark.parametrize("fault", ["full", "not a folder", "no home"])
def test_without_a_usable_cache_a_process_keeps_its_own_entries(tmp_path, monkeypatch, fault):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    fdopen, stored = os.fdopen, []

    def full(descriptor, mode):
        file = fdopen(descriptor, mode)
        stored.append(file)
        if fault == "full" and any(tmp_path.glob("entries/partial-*")):
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(os, "fdopen", full)
    if fault == "not a folder":
        (tmp_path / "entries").touch()
    if fault == "no home":
        for name in ("TILER_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert tiler.run(model(image(1) * 5), np.ones((1, 1))) == 5
    stored.clear()
    assert tiler.run(model(image(1) * 5), np.ones((1, 1))) == 5
    assert not stored
    assert [path for path in tmp_path.rglob("*") if path.name != "entries"] == []


def test_what_a_killed_process_left_goes_but_not_what_another_is_writing(tmp_path, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    (tmp_path / "entries").mkdir(mode=0o700)
    for name in ("partial-old", "partial-new"):
        (tmp_path / "entries" / name).write_bytes(b"half")
    os.utime(tmp_path / "entries/partial-old", (0, 0))
    cache.store("a", [b"whole"], str)
    assert [path.name for path in tmp_path.glob("entries/partial-*")] == ["partial-new"]


@pytest.mark.skipif(os.name != "posix", reason="it runs a shell script")
def test_a_killed_compiler_is_reported_and_leaves_nothing(tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\nkill -9 $$\n")
    (tmp_path / "python").chmod(0o700)
    with monkeypatch.context() as patch:
        patch.setenv("TILER_CACHE_DIR", str(tmp_path))
        patch.setattr("tiler.models.native.library._loaded", {})
        patch.setattr("sys.executable", str(tmp_path / "python"))
        with pytest.raises(tiler.TilerError, match="signal 9"):
            tiler.load(NETWORK)
    assert not list(tmp_path.glob("entries/partial-*"))
    assert tiler.load(NETWORK).executor == "native"
