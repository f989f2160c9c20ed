"""From an ONNX model to a native one, through the cache. A warm load imports neither onnx nor numba."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiler.geometry import AxisGeometry, Geometry
from tiler.models import cache, operations, serialise
from tiler.models.epilogue import Epilogue
from tiler.models.formula import Formula
from tiler.models.graph import Graph, Node, Output, Requirement
from tiler.models.native.executor import NativeModel
from tiler.models.native.layer import Layer
from tiler.models.native.lowering import Lowered, lower
from tiler.models.native.target import Tile, host_target
from tiler.models.resampling import Interpolation

_RECORDS = [AxisGeometry, Epilogue, Formula, Geometry, Graph, Interpolation, Lowered, Node, Output, Requirement, Tile]
_LAYERS = [kind for family in Layer.__subclasses__() for kind in (family, *family.__subclasses__())]
_CLASSES = {
    record.__name__: record for record in (*_RECORDS, operations.Taps, *operations.Operation.__subclasses__(), *_LAYERS)
}
_SOURCES = ("*.py", "native/*.py", "onnx_import/*.py", "patches/*.py", "rewrites/*.py", "../geometry.py")


def load_native(identity: Any, import_graph: Callable[[], Graph], quality: str) -> NativeModel:
    """`identity` differs whenever the imported graph would."""
    target = host_target()
    key = cache.key(identity, quality, target, cache.source_digest(*_SOURCES))
    found = cache.find(key, _opened)
    lowered, size = found or cache.store(key, list(serialise.dump(lower(import_graph(), target, quality))), _opened)
    return NativeModel(lowered, target, size)


def _opened(path: Path) -> tuple[Lowered, int]:
    return serialise.load(path, _CLASSES), path.stat().st_size
