"""Our own copy of the caller's module, so that theirs is never moved, called or changed."""

import copy
import itertools
from typing import Any

import torch

from tiler.errors import ModelError
from tiler.models.layouts import named_results
from tiler.models.request import Request

# By the name of a base class, which a TorchScript layer keeps too.
_DIFFER_IN_TRAINING = ("BatchNorm", "Dropout", "RReLU")


def chosen_tensors(result: Any, request: Request) -> dict[str, Any]:
    tensors = {name: value for name, value in named_results(result).items() if isinstance(value, torch.Tensor)}
    if not tensors:
        raise ModelError(
            f"The module returned {type(result).__name__}, with no tensor in it. "
            "Return a tensor, or a tuple, dict or dataclass of them."
        )
    return {name: tensors[name] for name in request.heads_among(list(tensors))}


def snapshot(module: Any) -> Any:
    """On the CPU."""
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    for name, layer in module.named_modules():
        _require_ready(name, layer)
    # A tensor that was computed from parameters, as weight_norm leaves one, cannot be deep-copied.
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = {id(value): value.detach() for value in attributes if torch.is_tensor(value) and not value.is_leaf}
    try:
        return copy.deepcopy(module, computed).cpu()
    except Exception as error:
        raise ModelError(
            f"The module cannot be copied: {error}. Remove that attribute, or pass a function that calls the module."
        ) from error


def weights(module: Any) -> list[Any]:
    return list(itertools.chain(module.parameters(), module.buffers()))


def _require_ready(name: str, layer: Any) -> None:
    kind = getattr(layer, "original_name", type(layer).__name__)
    where = f"The {kind} layer {name!r}" if name else f"The {kind} module"
    families = " ".join([kind, *(base.__name__ for base in type(layer).__mro__ if base.__module__.startswith("torch"))])
    is_leaf = next(layer.children(), None) is None
    differs = is_leaf and any(family in families for family in _DIFFER_IN_TRAINING) and getattr(layer, "p", 1) != 0
    if getattr(layer, "training", False) and (differs or getattr(layer, "track_running_stats", False)):
        raise training_refusal(where)
    if any(map(torch.nn.parameter.is_lazy, layer.parameters(recurse=False))):
        raise ModelError(f"{where} has no weights yet. Load them first.")


def training_refusal(where: str) -> ModelError:
    return ModelError(f"{where} is in training mode, where each window would get its own result. Call .eval() first.")
