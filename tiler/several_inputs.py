"""From a dict of sources, or one with time steps, to one stacked raster and the options that mean the same for it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiler.errors import OptionError, SourceError, TilerError
from tiler.io.opening import open_raster
from tiler.io.raster import Raster
from tiler.models.inputs import Inputs, StackedInput, listed, with_bands
from tiler.options import OpenOptions, Options
from tiler.per_pixel import PerPixel
from tiler.preprocessing import Preprocessing

_PER_BAND = ("bands", "fill", "mean", "std", "preprocess")
Rasters = dict[str | None, Raster]  # a lone one has no name


def opened(source: Any, options: Options) -> Rasters:
    sources: dict[Any, Any] = source if isinstance(source, dict) else {None: source}
    if isinstance(source, dict) and not (source and all(isinstance(name, str) for name in source)):
        raise SourceError(f"source has the keys {list(source)}. Pass a dict from the model's input names to rasters.")
    for option, value in options.items():
        is_by_name = option in (*_PER_BAND, *OpenOptions.__annotations__) and isinstance(value, Mapping)
        if is_by_name and (unknown := [name for name in dict(value) if name not in sources]):  # type: ignore[call-overload]
            has = f"has {listed(list(source))}" if isinstance(source, dict) else "is one raster"
            raise OptionError(f"{option}= names {listed(unknown)}, but source {has}. Use the keys of source.")
    rasters = {}
    for name in sources:
        with _blamed(name):
            rasters[name] = open_raster(sources[name], **_own(name, options, OpenOptions.__annotations__))
    return rasters


def as_one(rasters: Rasters, takes_time: bool, options: Options) -> tuple[Raster, Inputs, Options]:
    """The stack, how the model is to take it apart, and the options for its bands."""
    if None in rasters and not takes_time:
        return rasters[None], (), options
    from tiler.io.input_stack import Member, stacked

    members, each, inputs = [], [], []
    for name, raster in rasters.items():
        with _blamed(name):
            own = _own(name, options, _PER_BAND)
            members.append(member := Member(name, raster, own.get("bands"), takes_time))
            each.append(one := Preprocessing(raster, own))
            inputs.append(StackedInput(name, one.shape[2], member.steps if member.time else None, one.dtype))
    if takes_time and not any(member.time for member in members):
        shapes = ", ".join(str(raster.shape) for raster in rasters.values())
        raise SourceError(
            f"The model's layout has time steps, but source, of shape {shapes}, has no time axis. "
            'Pass one that has, with axes="TBHW" or the like if it does not name it.'
        )
    steps = [one for one, member in zip(each, members, strict=True) for _ in range(member.steps)]
    joined: Any = {name: value for name, value in options.items() if name not in _PER_BAND}
    for name, neutral in (("fill", 0), ("mean", 0), ("std", 1)):
        if any(one.per_band[name] is not None for one in each):
            joined[name] = np.concatenate(
                [
                    np.full(one.bands_used, neutral if one.per_band[name] is None else one.per_band[name])
                    for one in steps
                ]
            )
    if any(one.per_pixel for one in each):
        joined["preprocess"] = _EachStep(each, tuple(inputs))
    # Scaling one input must not round another, whose integers float32 cannot hold.
    needs_float64 = np.result_type(*(one.dtype for one in each)) == np.float64 and "preprocess" not in joined
    return stacked(members, np.dtype(np.float64 if needs_float64 else bool)), tuple(inputs), joined


class _EachStep(PerPixel):
    """Gives each time step of each input to that input's own `preprocess`, if it has one."""

    def __init__(self, each: Sequence[Preprocessing], inputs: Inputs) -> None:
        self._each, self._inputs = each, inputs
        self.of_each_input = tuple(one.per_pixel and one.per_pixel.given for one in each)
        functions = [one.per_pixel for one in each if one.per_pixel]
        self.name, self.pools = ", ".join(dict.fromkeys(one.name for one in functions)), functions[0].pools
        self.input_dtype = np.result_type(*(one.per_pixel.input_dtype if one.per_pixel else one.dtype for one in each))
        self.bands, self.dtype = sum(one.channels for one in inputs), np.result_type(*(one.dtype for one in each))
        self.block_pixels = max(one.block_pixels for one in functions)
        self.block_bytes = max(one.block_bytes for one in functions)

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        results, first = np.empty((len(pixels), self.bands), self.dtype), 0
        for one, (given, bands) in zip(self._each, with_bands(self._inputs), strict=True):
            own = pixels[:, first : (first := first + one.bands_used * (given.steps or 1))]
            own = one.per_pixel.apply(own.reshape(-1, one.bands_used)) if one.per_pixel else own
            results[:, bands.start : bands.stop] = own.reshape(len(pixels), -1)
        return results


def _own(name: str | None, options: Mapping[str, Any], names: Any) -> Any:
    """An option is one setting for every input, or a dict by name."""
    given = {option: options[option] for option in names if option in options}
    return {option: value.get(name) if isinstance(value, Mapping) else value for option, value in given.items()}


@contextmanager
def _blamed(name: str | None) -> Iterator[None]:
    try:
        yield
    except TilerError as error:
        if name is None:
            raise
        advice = " An option may also be a dict by input name." * isinstance(error, OptionError)
        raise type(error)(f"For the input {name!r}: {error}{advice}") from error
