"""Resize, and spreading a pooled vector back over the image."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tiler.geometry import AXES
from tiler.models.formula import Extent, Formula, apply
from tiler.models.onnx_import.builder import Call, rule
from tiler.models.onnx_import.declared_sizes import checked_channels
from tiler.models.onnx_import.reshaping import select_channels
from tiler.models.onnx_import.values import COLUMNS, ROWS, Factor, NotLocal, Refusal, Tensor, channel_axis
from tiler.models.operations import Resize
from tiler.models.resampling import COORDINATE_MODES, ROUNDINGS, TAPS, Interpolation

_FINEST_STEP = 64  # as a denominator: the few pixels that unpadded layers trim off are no part of a step


@rule("Resize", "Upsample")
def resize(call: Call) -> Tensor:
    x, is_old = call.x, call.opset < 11
    axes = [axis % x.rank for axis in call.get("axes", range(x.rank))]
    scales = dict(zip(axes, call.numbers(1 if is_old else 2, "scales"), strict=False))
    sizes = dict(zip(axes, call.numbers(3), strict=False))
    if x.node.size is None and sizes:
        return _spread(call, x, [sizes.get(axis, 1) for axis in range(x.rank)])
    spatial = x.spatial_axes()
    if any(scales.get(a, 1) != 1 or sizes.get(a, x.shape[a]) != x.shape[a] for a in axes if a not in spatial):
        raise Refusal("it resizes the batch or the channels")
    factors, size = zip(
        *(_scaled(call, axis, scales.get(spatial[axis], 1), sizes.get(spatial[axis])) for axis in AXES), strict=True
    )
    interpolation = _interpolation(call, is_old, factors)
    rows, columns = (_step(call, x.map_size[axis], size[axis]) for axis in AXES)
    return call.resampled(Resize(interpolation, factors, (rows, columns)), x, size)


@rule("Expand", on_integers=True)
def expand(call: Call) -> Tensor:
    lengths = call.numbers(1)
    x = replace(call.x, axes=((),) * (len(lengths) - call.x.rank) + call.x.axes)
    return _spread(call, x, [1] * (x.rank - len(lengths)) + lengths)


def constant_map(call: Call) -> Tensor:
    """From Expand or ConstantOfShape with a shape that follows the image's, as `zeros_like` gives."""
    value = call.constant(0) if call.operator == "Expand" else call.get("value", np.zeros(1, np.float32))
    lengths = call.numbers(len(call.inputs) - 1)
    axes = tuple(() if isinstance(length, Formula) else channel_axis(length) for length in lengths)
    if value.size != 1 or value.ndim > len(axes) or sum(map(bool, axes)) > 1:
        raise Refusal("it does not repeat one number over the image")
    channels = checked_channels(call.label, math.prod(one for one in lengths if not isinstance(one, Formula)))
    return _spread(call, replace(call.vector(np.full(channels, value.item())), axes=axes, dtype=value.dtype), lengths)


@rule("Tile", on_integers=True)
def tile(call: Call) -> Tensor:
    x, repeats = call.x, call.numbers(1)
    for axis in (axis for axis, count in enumerate(repeats) if count != 1 and call.x.axes[axis]):
        checked_channels(call.label, x.channels * repeats[axis])
        x = select_channels(call, x, np.tile(np.arange(x.channels), repeats[axis]), x.require_channels(axis))
    return _spread(call, x, repeats)


def _spread(call: Call, x: Tensor, lengths: list[Any]) -> Tensor:
    grown = [axis for axis, length in enumerate(lengths) if not x.axes[axis] and length != 1]
    if not grown:
        return x
    if x.channels == 1 and len(grown) == 1 and isinstance(lengths[grown[0]], int) and grown[0] > 0:
        return select_channels(call, x, np.zeros(checked_channels(call.label, lengths[grown[0]]), np.int64), grown[0])
    size = [lengths[axis] for axis in grown] if len(grown) == 2 and not x.size else []
    size = [one if isinstance(one, Formula) else call.earlier_size(axis, one) for axis, one in enumerate(size)]
    if not size or None in size:
        raise NotLocal("it spreads its input to a fixed size")
    x = x.with_axis(grown[0], (Factor(ROWS),)).with_axis(grown[1], (Factor(COLUMNS),))
    return replace(x, size=(size[0], size[1]))


def _scaled(call: Call, axis: int, scale: Any, target: Any) -> tuple[Any, Extent]:
    """The scale, where the sizes do not imply it, and the output's size."""
    size = call.x.map_size[axis]
    if isinstance(target, Formula):
        return None, target
    if target is not None:
        return None, _carried_over(call, axis, size, target)
    if isinstance(scale, Formula) or scale != int(scale):
        return scale, apply("int", apply("float32", apply("mul", size, scale)))
    return scale, size * int(scale)


def _carried_over(call: Call, axis: int, size: Extent, target: int) -> Extent:
    """An export at one size writes a whole factor, or the size of a skip connection, as a constant."""
    declared = call.probe(size)
    if call.builder.declared[axis] and not (target % declared and declared % target):
        call.rely_on_declared_size(axis)
        return size * (target // declared) if target >= declared else size // (declared // target)
    if (earlier := call.earlier_size(axis, target)) is None:
        raise NotLocal(f"it resizes every image to {target} pixels")
    return earlier


def _step(call: Call, size: Extent, output_size: Extent) -> Fraction:
    """The same at every image size: growing 11 pixels back to a skip connection's 23 is a step of 1/2."""
    ratio, other = (Fraction(probe(size), probe(output_size)) for probe in call.builder.large_probes)
    if not math.isclose(ratio, other, rel_tol=0.1):
        raise NotLocal("its output does not grow with the image")
    return ratio.limit_denominator(_FINEST_STEP) if ratio >= 1 else 1 / (1 / ratio).limit_denominator(_FINEST_STEP)


def _interpolation(call: Call, is_old: bool, scales: tuple[Any, ...]) -> Interpolation:
    mode = call.choice("mode", [*TAPS, "bilinear"], "nearest").removeprefix("bi")
    coordinates = call.choice(
        "coordinate_transformation_mode", COORDINATE_MODES, "asymmetric" if is_old else "half_pixel"
    )
    given = [call.probe(scale) for scale in scales if scale is not None]
    if call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal("it uses antialias or keep_aspect_ratio_policy")
    if coordinates == "align_corners" and any(scale % 1 and 1 / scale % 1 for scale in given):
        raise Refusal("runtimes disagree on align_corners with a fractional scale")
    rounding = call.choice("nearest_mode", ROUNDINGS, "round_prefer_floor")
    if is_old:
        if min(given) < 1 < max(given):
            raise Refusal("it shrinks one axis and grows the other, which opset 10 leaves undefined")
        rounding = "ceil" if min(given) < 1 else "floor"
    return Interpolation(
        mode, coordinates, rounding, call.get("cubic_coeff_a", -0.75), bool(call.get("exclude_outside"))
    )
