"""What a framework offers to the window-by-window executor, and the simplest one: a function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiler.errors import ModelError, OptionError
from tiler.geometry import Size
from tiler.models.labels import LabelRule
from tiler.models.layouts import from_layout, from_vectors, named_results, to_layout
from tiler.models.request import Request
from tiler.models.windows import Results


@dataclass(frozen=True)
class Calling:
    """How the model is to be called in one job."""

    threads: int = 1  # within one call
    layouts: Mapping[str, str] = field(default_factory=dict)  # of each head, where the graph gives them
    labels: Mapping[str, LabelRule] = field(default_factory=dict)  # for the heads that are wanted only as labels
    gives_vectors: bool = False  # one for each window, which is a patch

    def arranged(
        self, head: str, result: Any, layout: str, count: int, permute: Callable[..., Any] = np.transpose
    ) -> Any:
        """To batch x rows x columns, and x channels if it has them. The model was given `count` windows in `layout`."""
        if self.gives_vectors:
            return from_vectors(result, layout, count)
        return from_layout(result, self.layouts.get(head, layout), permute)


class Backend:
    name: str
    input_dtype: np.dtype[Any] | None = None  # None takes the data's own
    weight_bytes = 0
    library_bytes = 0  # of code that is paged in, and of caches, once it runs
    activation_copies = 3  # of the tensors that are alive: itself, in another layout, and the holes in its pool
    declared_size: Size | None = None
    is_serial = False
    makes_labels = False

    def infer(self, calling: Calling, batches: Iterable[np.ndarray]) -> Iterator[Results]:
        raise NotImplementedError

    def dtype_for(self, given: np.dtype[Any]) -> np.dtype[Any]:
        dtype = np.dtype(self.input_dtype or given)
        if dtype.kind != "f" and not np.can_cast(given, dtype):
            raise ModelError(
                f"The model takes {dtype} pixels, which may not hold these {given} values. "
                f"Convert the input to {dtype}, and omit mean= and std=."
            )
        return dtype

    def refusal(self, error: Exception) -> Exception:
        """What the caller sees when the model fails on a probe."""
        return error


class FunctionBackend(Backend):
    name = "function"

    def __init__(self, function: Callable[[np.ndarray], Any], request: Request) -> None:
        self._function, self._request, self._layout = function, request, request.function_layout
        if request.executor or request.device != "cpu":
            raise OptionError("A function is called as it is, so it takes no executor= or device=. Omit them.")
        if (request.batch or 1) > 1 and "N" not in self._layout:
            raise OptionError(f'batch={request.batch} needs a function that takes a batch. Pass layout="NHWC" too.')

    def infer(self, calling: Calling, batches: Iterable[np.ndarray]) -> Iterator[Results]:
        for windows in batches:
            result = self._function(to_layout(windows, self._layout))
            values = named_results(result)
            arrays = {name: np.asarray(values[name]) for name in self._request.heads_among(list(values))}
            if not arrays or any(array.dtype.kind not in "fiub" for array in arrays.values()):
                given = getattr(result, "dtype", type(result).__name__)
                raise ModelError(f"The function returned {given}, not real numbers. Return an array of them.")
            yield {name: calling.arranged(name, array, self._layout, len(windows)) for name, array in arrays.items()}
