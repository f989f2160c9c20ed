"""Loads kernels as machine code. Those that the cache lacks are compiled in child processes, which import numba."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tiler.errors import TilerError
from tiler.machine import ForkSafeLock, usable_cpus
from tiler.models import cache
from tiler.models.native.target import Target

ENTRY_POINT = "tiler_kernel"
DRIVER = "driver"
KernelFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

_SOURCES = (
    "epilogue.py",
    "native/abi.py",
    "native/compiler.py",
    "native/pairing.py",
    "native/target.py",
    "native/winograd_schemes.py",
)
_MAX_COMPILERS = 4
_lock = ForkSafeLock()
_loaded: dict[tuple[str, str], tuple[int, Any]] = {}  # each kernel's address, and what keeps its code mapped


def load_kernels(names: Iterable[str], target: Target) -> dict[str, int]:
    """The address of each kernel."""
    wanted = sorted(set(names))
    with _lock:
        missing = [name for name in wanted if (target.name, name) not in _loaded and not _load_cached(name, target)]
        if missing:
            print(f"tiler: compiling {len(missing)} kernels for this CPU. Later runs reuse them.", file=sys.stderr)
            try:
                _build(missing, target)
            except OSError as error:
                raise TilerError(f"Cannot compile kernels: {error}. Set TMPDIR to a folder that has room.") from error
        return {name: _loaded[target.name, name][0] for name in wanted}


def _build(names: list[str], target: Target) -> None:
    for name, code in compile_kernels(names, target).items():
        library = _link(code)
        key, open_code = _key(name, target, linked=bool(library)), _open_library if library else _open_object
        _loaded[target.name, name] = cache.store(key, [library or code], open_code)


def compile_kernels(names: list[str], target: Target) -> dict[str, bytes]:
    """An object file for each kernel."""
    children = min(usable_cpus(), _MAX_COMPILERS, len(names))
    with ThreadPoolExecutor(children) as pool:
        shares = pool.map(lambda index: _compile_in_child(names[index::children], target), range(children))
        return {name: code for share in shares for name, code in share.items()}


def _compile_in_child(names: list[str], target: Target) -> dict[str, bytes]:
    # The user's own numba settings, such as NUMBA_DISABLE_JIT, are not meant for us. We optimise the code ourselves.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"TILER_TARGET": target.name, "NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "tiler.models.native.compiler", folder, *names]
        child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if child.returncode < 0:
            raise TilerError(
                f"The process that compiles kernels was ended by signal {-child.returncode}, as when memory runs out. "
                "Run again, or call tiler.load once where a few hundred MiB are free."
            )
        if child.returncode:
            raise TilerError(f"Compiling the kernels {', '.join(names)} failed:\n{child.stderr}")
        return {name: Path(folder, f"{index}.o").read_bytes() for index, name in enumerate(names)}


def _key(name: str, target: Target, linked: bool) -> str:
    return cache.key(name, target, linked, sys.platform, cache.source_digest(*_SOURCES, "native/kernels/*.py"))


def _load_cached(name: str, target: Target) -> bool:
    for linked, open_code in ((True, _open_library), (False, _open_object)):
        if kernel := cache.find(_key(name, target, linked), open_code):
            _loaded[target.name, name] = kernel
            return True
    return False


def _link(code: bytes) -> bytes | None:
    """A shared library, if this machine has a working linker."""
    linker = shutil.which("cc")
    if not linker:
        return None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(code)
        linking = subprocess.run(
            [linker, "-shared", "-o", "kernel.so", "kernel.o", "-lm"], cwd=folder, capture_output=True
        )
        return None if linking.returncode else Path(folder, "kernel.so").read_bytes()


def _open_library(path: Path) -> tuple[int, Any]:
    library = ctypes.CDLL(str(path))
    return ctypes.cast(library[ENTRY_POINT], ctypes.c_void_p).value or 0, library


def _open_object(path: Path) -> tuple[int, Any]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(path.read_bytes()))
    engine.finalize_object()
    return engine.get_function_address(ENTRY_POINT), engine
