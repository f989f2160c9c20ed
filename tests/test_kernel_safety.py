"""Kernels have no bounds checks, so they run here between guards, for every instruction set."""

import ctypes
import ctypes.util
import os
import signal
import struct
import sys

import pytest
from hypothesis import settings

from tests import guards
from tests.children import ROOT, output_of, start
from tests.graphs import conv, image, model
from tests.operation_cases import CASES, compile_for, kernel_names
from tests.oracle import assert_matches_onnxruntime
from tests.random_graphs import examples_with
from tests.targets import use_target
from tiler.models.native.layer import Layer
from tiler.models.native.library import compile_kernels
from tiler.models.native.rings import Ring
from tiler.models.native.target import TARGETS, host_target

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need mprotect")
# Every way of addressing memory, in few kernels.
SAMPLE = (
    *(
        "direct to",
        "direct stride",
        "depthwise stride 2",
        "transposed depthwise 4x4",
        "winograd 3 stride 1",
        "winograd 3 stride 2 to 29",
    ),
    *(
        "max pool 2x3",
        "resize linear half_pixel (",
        "concat",
        "Add mask first",
        "Floor",
        "Softmax",
        "squeeze-excite thrice",
    ),
)


def in_child(call, **environment):
    return start(f"from tests.test_kernel_safety import *; {call}", **environment)


def run_cases(prefixes):
    cases = {name: case for name, case in CASES.items() if name.startswith(prefixes)}
    compile_for(cases.values())
    for name, case in cases.items():
        print(name, flush=True)
        assert_matches_onnxruntime(case.proto, case.shape, case.layout)


def run_random_graphs(count):
    settings.register_profile("guarded", max_examples=count)
    settings.load_profile("guarded")
    compile_for(examples_with(statistics=True))
    for one in examples_with(statistics=True):
        print(one, flush=True)
        assert_matches_onnxruntime(one.proto, one.shape)


def run_with_fault(fault):
    guards.install(ends=[fault != "store"])
    destination = Layer.destination
    if fault == "load":
        Ring.slack = 0
    elif fault == "stale":
        Ring.padding = lambda *_: []
    else:

        def past_the_ring(*arguments):
            out = destination(*arguments)
            return out._replace(stop=out.stop + 8)

        Layer.destination = past_the_ring
    assert_matches_onnxruntime(model(conv(image(5), 16)), (8, 14, 5))


def test_this_cpu(kernels):
    cases = (*SAMPLE, "winograd", "1x1", "convs on", "depthwise", "transposed")
    output_of(in_child(f"guards.install(); run_cases({cases}); run_random_graphs({settings().max_examples})"))


@pytest.mark.parametrize("target", ["avx512", "avx2", "sse"])
def test_other_instruction_sets(target, monkeypatch):
    if TARGETS[target].tiles == host_target().tiles:
        pytest.skip("the other tests use these kernels")
    use_target(target, monkeypatch)
    output_of(in_child("guards.install(); run_cases(SAMPLE)"))


@pytest.mark.parametrize(("fault", "sign"), [("stale", "nan location mismatch"), ("store", "stored outside")])
def test_the_guards_catch(fault, sign, kernels):
    assert sign in in_child(f"run_with_fault({fault!r})").communicate()[0]


def test_the_guards_catch_a_load_past_a_buffer(kernels):
    child = in_child("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); run_with_fault('load')")
    child.communicate()
    assert -child.returncode in (signal.SIGSEGV, signal.SIGBUS)


def undefined_symbols(elf):
    (table,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = [struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * index) for index in range(count)]
    _, _, _, _, offset, size, link, *_ = next(section for section in sections if section[1] == 2)  # SHT_SYMTAB
    symbols = struct.iter_unpack("<IBBHQQ", elf[offset : offset + size])
    names = elf[sections[link][4] :]
    return {names[name:].partition(b"\0")[0].decode() for name, _, _, section, _, _ in symbols if name and not section}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads ELF objects")
def test_every_kernel_family_compiles_for_neon():
    cases = [case for name, case in CASES.items() if name.startswith((*SAMPLE, "Pow 1.7"))]
    names = set().union(*(kernel_names(case.proto, TARGETS["neon"]) for case in cases)) | {"quantise:8", "forest"}
    families = {path.stem for path in ROOT.glob("models/native/kernels/*.py") if "\ndef build(" in path.read_text()}
    assert {name.split(":")[0] for name in names} == families
    libm = ctypes.CDLL(ctypes.util.find_library("m"))  # also finds libc's symbols
    for name, elf in compile_kernels(sorted(names), TARGETS["neon"]).items():
        assert struct.unpack_from("<4s14xH", elf) == (b"\x7fELF", 183), name  # EM_AARCH64
        assert [symbol for symbol in undefined_symbols(elf) if not hasattr(libm, symbol)] == [], name
