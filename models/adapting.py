"""Makes a model of several inputs, constants or time steps into one that takes a single image."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tiler.errors import OptionError
from tiler.models.executor import Model
from tiler.models.inputs import Inputs, Parameters, stack_layout, unstacked
from tiler.models.request import Request


class Adapter:
    """For a model that takes only a lone raster. Each framework that takes more has a subclass."""

    parameters = Parameters((), takes_any=True)  # so that `adapted` explains
    likely_executor = "function"
    default_layout: str | None = "HWC"

    def __init__(self, model: Any, request: Request) -> None:
        self.model, self.request = model, request
        self.constants: Any = request.constants  # as the model is given them

    def declared(self) -> Inputs | None:
        """The inputs that it takes, or None if only data will show."""
        return None if self.request.takes_time or len(self.parameters.rasters(self.request.constants)) > 1 else ()

    def ordered(self, names: Collection[Any]) -> list[Any]:
        """The inputs' names, in the order in which they are stacked."""
        return sorted(names)

    def checked(self, inputs: Inputs) -> Inputs:
        """With only what bears on the adapted model."""
        self.parameters.require_given(inputs, self.request.constants)
        return inputs

    def adapted(self, inputs: Inputs) -> tuple[Any, str | None]:
        """The model of one image, and its layout."""
        raise OptionError(
            f"A {type(self.model).__name__} takes no constants= or time steps. Pass a function that calls it."
        )


def load_adapted(adapter: Adapter, load_one: Callable[[Any, Request], Model]) -> Model:
    """`load_one` loads a model of one image."""
    adapter.parameters.require_known("constants=", adapter.request.constants)
    return _Variants(adapter, load_one, adapter.declared()).first()


@dataclass
class _Variants:
    """One model, adapted to each set of inputs. It does not hold the first, which holds it, so weights go promptly."""

    adapter: Adapter
    load_one: Callable[[Any, Request], Model]
    inputs: Inputs | None  # of the first; without any, it only describes the variant that was last asked for
    others: dict[Inputs, Model] = field(default_factory=dict)

    def first(self) -> Model:
        adapter, request = self.adapter, self.adapter.request
        if self.inputs is None:
            loaded = Model()
            loaded.executor, loaded.geometry = request.executor or adapter.likely_executor, None
        elif self.inputs or request.constants:
            model, layout = adapter.adapted(self.inputs)
            loaded = self.load_one(model, replace(request, layout=layout))
            loaded.file_bytes *= 2  # the adapter keeps the original
        else:
            loaded = self.load_one(adapter.model, request)
        loaded.variants, loaded.takes_time, loaded.adapter = self.taking, request.takes_time, adapter
        return loaded

    def taking(self, first: Model, given: Inputs) -> Model:
        inputs = self.adapter.checked(given)
        if inputs == self.inputs:
            return first
        if inputs not in self.others:
            self.others[inputs] = _Variants(self.adapter, self.load_one, inputs).first()
        model = self.others[inputs]
        if self.inputs is None:
            first.executor, first.geometry, first.notes = model.executor, model.geometry, model.notes
        return model


class FunctionAdapter(Adapter):
    """Inputs and constants are keywords."""

    def __init__(self, model: Any, request: Request) -> None:
        super().__init__(model, request)
        self.parameters = parameters_of(model)

    def adapted(self, inputs: Inputs) -> tuple[Any, str | None]:
        layout, constants = self.request.function_layout, self.request.constants
        names = keywords_for(inputs, self.parameters, constants)

        def of_stack(stack: np.ndarray) -> Any:
            parts = zip(inputs, unstacked(stack, inputs, layout, np.transpose), strict=True)
            rasters = [np.ascontiguousarray(part, one.dtype) for one, part in parts] or [stack]
            return called(self.model, names, rasters, constants)

        return of_stack, stack_layout(layout) if inputs else layout


def parameters_of(function: Callable[..., Any]) -> Parameters:
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # it is compiled
        return Parameters((), takes_any=True)
    named = [one for one in found if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    # A decorator may pass some itself, so none is sure to be needed.
    required = [one.name for one in named if one.default is one.empty and not hasattr(function, "__wrapped__")]
    optional = [one.name for one in named if one.name not in required]
    return Parameters(required, optional, any(one.kind == one.VAR_KEYWORD for one in found))


def keywords_for(inputs: Inputs, parameters: Parameters, constants: Iterable[str]) -> list[str | None]:
    """A lone raster is passed by position, unless a constant holds the first place."""
    if inputs and inputs[0].name is not None:
        return [one.name for one in inputs]
    names = [*parameters.required, *parameters.optional]
    free = [name for name in names if name not in constants]
    return [free[0] if free and free[0] != names[0] else None]


def called(function: Callable[..., Any], names: list[str | None], rasters: list[Any], constants: Any) -> Any:
    if names == [None]:
        return function(*rasters, **constants)
    return function(**dict(zip(map(str, names), rasters, strict=True)), **constants)
