"""What tells one model from another, as plain values for `digest_of`."""

import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tiler.digests import UNKNOWN, Digest, digest_of
from tiler.geometry import Size
from tiler.models.executor import Model
from tiler.models.onnx_file import OnnxFile
from tiler.models.request import Request

# The packages whose code is taken as fixed. The caller's own may have been edited since the last run.
_LIBRARIES = ("builtins", "collections", "copyreg", "functools", "lightgbm", "numpy", "scipy", "sklearn", "xgboost")
# These cannot change a prediction. A neighbour search's `_tree` is built from `_fit_X`, and counts its queries.
_INCIDENTAL = ("n_jobs", "n_threads", "verbose", "_sklearn_version", "cv_results_", "refit_time_", "_tree")
_graphs: WeakKeyDictionary[OnnxFile, Digest] = WeakKeyDictionary()


def identity_of(model: Model, size: Size) -> Any:
    """As it runs on an image of that size. Its halo is left to the run's options, where it may be given too."""
    if (adapter := model.adapter) is None:
        return UNKNOWN
    given, request = adapter.model, adapter.request
    if isinstance(given, OnnxFile):
        content: Any = given.digest
    elif trace := model.trace(size):
        content = _of_graph(trace)
    elif is_module(given):
        content = UNKNOWN, state_of(given.state_dict())
    else:
        content = state_of(given) if hasattr(given, "__sklearn_tags__") else UNKNOWN
    options = {field.name: getattr(request, field.name) for field in fields(Request)}
    options |= {
        "executor": model.executor,
        "quality": None if request.quality == "lossless" else request.quality,
        "device": request.device.partition(":")[0],
        "layout": None if request.layout == adapter.default_layout and not request.patch else request.layout,
        "constants": state_of(adapter.constants) if adapter.constants else None,
        "step": None if request.step == (1, 1) else request.step,
        "batch": None,
        "halo": None,
    }
    return content, {name: value for name, value in options.items() if value is not None}


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def state_of(root: Any) -> Any:
    """Of an estimator, or the like. A hash of its pickle would vary with the process, and would trust any function."""
    seen: dict[int, tuple[Any, Digest | None]] = {}  # each is held, so that its id is not used again

    def state(value: Any) -> Any:
        if isinstance(value, str | bytes | bytearray | int | float | np.generic | None):
            return value
        if isinstance(value, np.ndarray):
            return (value.shape, list(map(state, value.flat))) if value.dtype == object else value
        if isinstance(value, Mapping):
            return {key: state(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(state, value))
        if isinstance(value, set | frozenset):
            return {digest_of(state(item)) for item in value}
        if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):
            return _of_tensor(value)
        if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            return value.__name__ if _is_from_a_library(value) else UNKNOWN
        if not _is_from_a_library(type(value)):
            return (UNKNOWN, _fitted_arrays(value)) if hasattr(value, "__sklearn_tags__") else UNKNOWN
        if id(value) not in seen:
            seen[id(value)] = value, None  # for whatever within it refers back to it
            seen[id(value)] = value, digest_of(state(_reduced(value)))
        return seen[id(value)][1]

    try:
        return state(root)
    except (TypeError, AttributeError, RuntimeError):  # part of it cannot be pickled, or it is nested too deeply
        return UNKNOWN


def _is_from_a_library(code: Any) -> bool:
    if isinstance(code, np.ufunc):  # one that wraps the caller's function is named for it
        return any(getattr(sys.modules.get(name), code.__name__, None) is code for name in ("numpy", "scipy.special"))
    is_bound = not isinstance(getattr(code, "__self__", None), types.ModuleType | None)
    is_closure = "<" in code.__qualname__
    return str(code.__module__).partition(".")[0] in (*_LIBRARIES, "_loss") and not (is_bound or is_closure)


def _fitted_arrays(estimator: Any) -> dict[str, np.ndarray]:
    """All that is sure to be the same in the next process, of an estimator that the caller wrote."""
    return {name: one for name, one in vars(estimator).items() if name.endswith("_") and isinstance(one, np.ndarray)}


def _reduced(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return value.str
    if isinstance(reduced := value.__reduce_ex__(4), str):  # the name of a global
        return reduced if _is_from_a_library(value) else UNKNOWN
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if hasattr(value, "__sklearn_tags__") and len(parts) > 2 and isinstance(parts[2], dict):
        return type(value), {name: item for name, item in parts[2].items() if name not in _INCIDENTAL}
    return parts


def _of_tensor(tensor: Any) -> Any:
    plain = (tensor.dequantize() if tensor.is_quantized else tensor.to_dense()).detach().cpu().contiguous()
    return str(tensor.dtype), tuple(tensor.shape), plain.reshape(-1).view(sys.modules["torch"].uint8).numpy()


def _of_graph(file: OnnxFile) -> Digest:
    """Of an export, without the names and versions that the exporter wrote into it."""
    if file not in _graphs:
        from onnx.numpy_helper import to_array

        graph, numbers = file.parsed().graph, dict[str, int]()

        def numbered(names: Any) -> list[int]:
            return [numbers.setdefault(name, len(numbers)) if name else -1 for name in names]

        nodes = [
            (node.op_type, numbered(node.input), numbered(node.output), [a.SerializeToString() for a in node.attribute])
            for node in graph.node
        ]
        weights = {numbers[one.name]: digest_of(to_array(one)) for one in graph.initializer if one.name in numbers}
        _graphs[file] = digest_of((nodes, weights, numbered(output.name for output in graph.output)))
    return _graphs[file]
