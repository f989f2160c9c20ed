"""Runs a test on the kernels of another processor."""

import runpy
from pathlib import Path

import pytest

from tiler.models.native.target import TARGETS, runnable_targets

_WITHOUT_AVX512 = Path(__file__).with_name("without_avx512")


def use_target(name, monkeypatch):
    """Here and in child processes."""
    if name not in runnable_targets():
        for known, target in TARGETS.items():
            monkeypatch.setitem(TARGETS, known, target)  # so that it is put back
        runpy.run_path(str(_WITHOUT_AVX512 / "sitecustomize.py"))
        monkeypatch.syspath_prepend(_WITHOUT_AVX512)
        monkeypatch.setenv("PYTHONPATH", str(_WITHOUT_AVX512), prepend=":")
    if name not in runnable_targets():
        pytest.skip(f"this CPU does not run {name}")
    monkeypatch.setenv("TILER_TARGET", name)
