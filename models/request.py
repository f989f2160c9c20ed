"""The options of `tiler.load`, checked."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, TypedDict

from tiler import arguments
from tiler.arguments import Flag
from tiler.errors import GeometryError, OptionError
from tiler.geometry import Geometry, Size, describe_pair
from tiler.models.layouts import LAYOUTS, PATCH_LAYOUTS, SERIES_LAYOUTS, SPECTRUM_LAYOUTS, TIME_LAYOUTS


class LoadOptions(TypedDict, total=False):
    quality: Annotated[str | None, Flag("TEXT", "lossless (default), or high: faster, and within 1e-3 of it.")]
    executor: Annotated[str | None, Flag("TEXT", "native, onnxruntime or torch. Default: the fastest that runs it.")]
    device: Annotated[Any, Flag("TEXT", "cpu, cuda or cuda:1.")]
    batch: Annotated[int | None, Flag("N", "Windows or patches in one call.")]
    halo: Annotated[Any, Flag("N[,N]", "How far it looks, in pixels. Derived where it can be.")]
    stride: Annotated[Any, Flag("N[,N]", "Input pixels per output pixel, such as 2 or 1/4.")]
    alignment: Annotated[Any, Flag("N[,N]", "Windows start on multiples of this.")]
    layout: Annotated[str | None, Flag("TEXT", "Its axes, such as NCHW, NHWC or NCTHW.")]
    returns: Annotated[str | None, Flag("TEXT", "logits, probabilities, labels or values.")]
    head: Annotated[
        str | int | Sequence[str | int] | None, Flag("NAME,...", "The outputs to keep, by name or position.")
    ]
    constants: Annotated[
        Mapping[str, Any] | None, Flag("NAME=VALUE", "An input that is not a raster: numbers, or JSON.", by_name=True)
    ]
    patch: Annotated[Any, Flag("N[,N]", "The size of patch for which it gives one vector.")]
    step: Annotated[Any, Flag("N[,N]", "The distance between patches. Default: 1.")]


@dataclass(frozen=True)
class Request:
    quality: str = "lossless"
    executor: str | None = None
    device: str = "cpu"
    batch: int | None = None
    halo: Size | None = None
    stride: tuple[Fraction, Fraction] | None = None
    alignment: Size | None = None
    layout: str | None = None
    returns: str | None = None
    head: tuple[str | int, ...] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    patch: Size | None = None
    step: Size | None = None

    @classmethod
    def of(cls, options: LoadOptions) -> "Request":
        batch, patch = options.get("batch"), arguments.pixels("patch", options.get("patch"), 1)
        layouts = (*LAYOUTS, *TIME_LAYOUTS, *PATCH_LAYOUTS * bool(patch))
        layouts += (SPECTRUM_LAYOUTS + SERIES_LAYOUTS) * (patch == (1, 1))
        request = cls(
            quality=arguments.choice("quality", options.get("quality"), (None, "lossless", "high")) or "lossless",
            executor=arguments.choice("executor", options.get("executor"), (None, "native", "onnxruntime", "torch")),
            device=_checked_device(options.get("device")),
            batch=None if batch is None else arguments.whole_number("batch", batch, 1),
            halo=arguments.pixels("halo", options.get("halo"), 0),
            stride=arguments.pair("stride", options.get("stride"), partial(arguments.ratio, "stride")),
            alignment=arguments.pixels("alignment", options.get("alignment"), 1),
            layout=arguments.choice("layout", options.get("layout"), (None, *dict.fromkeys(layouts))),
            returns=arguments.choice(
                "returns", options.get("returns"), (None, "logits", "probabilities", "labels", "values")
            ),
            head=_checked_head(options.get("head")),
            constants=_checked_constants(options.get("constants")),
            patch=patch,
            step=arguments.pixels("step", options.get("step"), 1),
        )
        if request.step and not patch:
            raise OptionError("step= is the distance between patches. Pass their size as patch= too.")
        if patch and (request.halo or request.stride or request.alignment):
            raise OptionError("patch= and step= give the geometry. Omit halo=, stride= and alignment=.")
        if request.executor == "native" and request.device != "cpu":
            raise OptionError(f'executor="native" runs only on the CPU. Omit it, or device={request.device!r}.')
        return request

    @property
    def allows_native(self) -> bool:
        return self.executor in (None, "native") and self.device == "cpu"

    @property
    def takes_time(self) -> bool:
        return "T" in (self.layout or "")

    @property
    def patch_layouts(self) -> tuple[str, ...]:
        """Those that a patch classifier may take, likeliest first."""
        return (self.layout,) if self.layout else SPECTRUM_LAYOUTS * (self.patch == (1, 1)) + PATCH_LAYOUTS

    @property
    def function_layout(self) -> str:
        return self.layout or ("NC" if self.patch == (1, 1) else "HWC")

    def heads_among(self, names: Sequence[str]) -> list[str]:
        for head in self.head or ():
            if head not in (names if isinstance(head, str) else range(-len(names), len(names))):
                raise OptionError(
                    f"head={head!r} is not an output of the model. Pass any of {list(names)}, "
                    f"or positions from 0 to {len(names) - 1}."
                )
        return list(dict.fromkeys(head if isinstance(head, str) else names[head] for head in self.head or names))

    def check_against(self, derived: Geometry | None) -> None:
        for name in ("stride", "alignment") if derived else ():
            said, given = getattr(self, name), getattr(derived, name)
            if said not in (None, given):
                raise GeometryError(
                    f"{name}={describe_pair(said)} is declared, but the graph gives {describe_pair(given)}. Omit it."
                )


def _checked_device(device: Any) -> str:
    name = "cpu" if device is None else str(device)  # it may be a torch.device
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise OptionError(f'device={device!r} cannot be used. Pass "cpu", "cuda", or "cuda:1" for another GPU.')
    return name


def _checked_constants(constants: Any) -> dict[str, Any]:
    if not isinstance(constants, Mapping | None) or not all(isinstance(name, str) for name in constants or ()):
        raise OptionError(f"constants={constants!r} cannot be used. Pass a dict from the names of inputs to values.")
    return dict(constants or {})


def _checked_head(head: Any) -> tuple[str | int, ...] | None:
    if head is None:
        return None
    heads = head if isinstance(head, list | tuple) else [head]
    if not heads or not all(isinstance(one, str | numbers.Integral) and not isinstance(one, bool) for one in heads):
        raise OptionError(f"head={head!r} cannot be used. Pass an output's name or position, or a list of them.")
    return tuple(one if isinstance(one, str) else int(one) for one in heads)
