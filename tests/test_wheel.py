import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.children import ROOT


def test_the_wheel_built_from_the_sdist_holds_every_module(tmp_path):
    pytest.importorskip("setuptools", "77", reason="the wheel is built without isolation, to need no network")
    project = tmp_path / "project"
    for folder in ("tiler", "io", "models"):
        shutil.copytree(ROOT / folder, project / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, project)
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, project]
    built = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr

    places = {"tiler": "tiler", "io": "tiler/io", "models": "tiler/models"}
    expected = {
        f"{place}/{path.relative_to(project / folder).as_posix()}"
        for folder, place in places.items()
        for path in (project / folder).rglob("*")
        if path.suffix in (".py", ".onnx", ".typed")
    }
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
