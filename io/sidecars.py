"""The files beside an output that readers take as describing it."""

import glob
from collections.abc import Iterable
from pathlib import Path

AUXILIARY = ".aux.xml"
MASK = ".msk"
NPY_VALID = ".valid.npy"

_AFTER_NAME = (AUXILIARY, MASK, ".ovr", ".aux", ".msk.ovr", ".msk.aux.xml", ".ovr.aux.xml", "w")
_AFTER_STEM = (".wld", ".tab", ".aux", ".rpb", "_rpc.txt")
_NO_RASTERS = ("", ".npy", ".zarr", ".txt", ".json", ".xml", ".prj", ".log", ".csv", ".onnx", ".py")


def beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def world_file(path: Path) -> Path:
    """`a.pgw` for `a.png`."""
    return path.with_suffix(f".{path.suffix[1:2]}{path.suffix[-1:]}w".lower())  # a link's target may have no ending


def own_sidecars(path: Path) -> list[Path]:
    """Those that exist and that GDAL reads with this file and no other."""
    return _existing(path, path.name, _AFTER_NAME) + _existing(path, path.stem, [world_file(path).suffix])


def shared_sidecars(path: Path) -> list[Path]:
    """Those that exist and that GDAL reads with any raster of the same stem."""
    return _existing(path, path.stem, _AFTER_STEM)


def namesakes(path: Path) -> list[Path]:
    """Other files of the same stem, to which the shared sidecars may belong."""
    known = {path, *own_sidecars(path), *shared_sidecars(path)}
    others = (other for other in path.parent.glob(f"{glob.escape(path.stem)}.*") if other not in known)
    return [other for other in others if other.stem == path.stem and other.suffix not in _NO_RASTERS]


def _existing(path: Path, start: str, endings: Iterable[str]) -> list[Path]:
    found: list[Path] = []
    for ending in endings:
        cases = [case for case in map(path.with_name, (start + ending, start + ending.upper())) if case.is_file()]
        found += cases[:1] if len(cases) == 2 and cases[0].samefile(cases[1]) else cases  # where case is ignored
    return found
