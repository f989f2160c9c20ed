"""Matches rasters and constants with an ONNX model's inputs. These are cached, so a warm load parses nothing."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tiler.errors import ModelError, OptionError
from tiler.models import cache
from tiler.models.adapting import Adapter
from tiler.models.inputs import Inputs, Parameters, StackedInput, stack_layout
from tiler.models.layouts import fits
from tiler.models.onnx_file import OnnxFile
from tiler.models.onnx_import.signature import GraphInput, ImageInput, graph_inputs
from tiler.models.request import Request

if TYPE_CHECKING:
    import onnx


class OnnxAdapter(Adapter):
    default_layout = None  # it is derived

    def __init__(self, file: OnnxFile, request: Request) -> None:
        super().__init__(file, request)
        self._inputs = {one.name: one for one in cached_inputs(file)}
        required = [one.name for one in self._inputs.values() if not one.has_default]
        self.parameters = Parameters(required, [name for name in self._inputs if name not in required])
        self.parameters.require_known("constants=", request.constants)
        self.likely_executor = "native" if request.allows_native else "onnxruntime"
        self.constants = {name: _constant(self._inputs[name], value) for name, value in request.constants.items()}
        self._rasters = sorted(self.parameters.rasters(request.constants))

    def declared(self) -> Inputs | None:
        if super().declared() == ():
            return ()
        inputs = []
        for name in self._rasters:
            image, layout = self._image(name)
            bands, steps = image.length(layout, "C"), image.length(layout, "T")
            inputs.append(StackedInput(name, bands, steps if "T" in layout else None) if bands and steps else None)
        return tuple(filter(None, inputs)) if all(inputs) else None

    def checked(self, inputs: Inputs) -> Inputs:
        named = [one._replace(name=one.name or "".join(self._rasters)) for one in super().checked(inputs)]
        for one in named:
            _require_fit(one, *self._image(str(one.name)))
        return tuple(one._replace(dtype=None) for one in named)

    def adapted(self, inputs: Inputs) -> tuple[Any, str | None]:
        images = [self._image(str(one.name)) for one in inputs]
        layout = stack_layout(self._layout) if inputs else self.request.layout

        def adapt(model: onnx.ModelProto) -> None:
            from tiler.models.onnx_import.unstacking import fix_constants, take_stack

            fix_constants(model, self.constants)
            if inputs:
                take_stack(model, inputs, images, str(layout))

        constants = sorted(
            (name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()) for name, value in self.constants.items()
        )
        return _AdaptedFile(self.model, adapt, (inputs, self.request.layout, constants)), layout

    @cached_property
    def _layout(self) -> str:
        if self.request.layout:
            return self.request.layout
        inputs = (self._inputs[name] for name in self._rasters)
        fullest, patch = max(inputs, key=lambda one: len(one.lengths or ())), self.request.patch
        fitting = [one for one in self.request.patch_layouts if patch and fits(fullest.lengths, one, (*patch, None))]
        return (fitting or fullest.as_image().layouts)[0]

    def _image(self, name: str) -> tuple[ImageInput, str]:
        """With its layout. One that has fewer axes than the model's layout lacks time, or else channels too."""
        given, layout = self._inputs[name], self._layout
        shorter = layout.replace("T", "")
        for own in (layout, shorter, shorter.replace("C", "")) if len(self._rasters) > 1 else (layout,):
            if given.lengths is None or len(given.lengths) == len(own):
                return given.as_image(len(own)), own
        raise ModelError(
            f"The model's input {name!r} has {len(given.lengths or ())} axes, which do not fit the layout {layout}. "
            "Pass the right layout=, or its value in constants= if it is not a raster."
        )


class _AdaptedFile(OnnxFile):
    def __init__(self, file: OnnxFile, adapt: Callable[[onnx.ModelProto], None], identity: Any) -> None:
        self._file, self._adapt, self.name = file, adapt, file.name
        self.digest, self.nbytes = cache.key(file.digest, identity), file.nbytes

    def parsed(self) -> onnx.ModelProto:
        return self.proto()

    def proto(self, choose: Callable[[list[str]], list[str]] | None = None) -> onnx.ModelProto:
        model = self._file.proto(choose)
        self._adapt(model)
        return model


def cached_inputs(file: OnnxFile) -> list[GraphInput]:
    key = cache.key("inputs", file.digest, cache.source_digest("onnx_import/signature.py"))
    found = cache.find(key, Path.read_bytes)
    data = found or cache.store(key, [json.dumps(graph_inputs(file.parsed())).encode()], Path.read_bytes)
    return [GraphInput(*fields) for fields in json.loads(data)]


def _require_fit(one: StackedInput, image: ImageInput, layout: str) -> None:
    bands, steps = image.length(layout, "C"), image.length(layout, "T")
    if ("T" in layout) != bool(one.steps) or steps not in (None, one.steps or 1):
        wanted = f"{steps or 'any number of'} time steps" if "T" in layout else "no time steps"
        raise ModelError(
            f"The model takes {wanted} as {one.name!r}, but that raster has {one.steps or 'none'}. "
            "Check axes=, or select them beforehand, as with xarray's isel."
        )
    if bands not in (None, one.bands):
        raise ModelError(
            f"The model takes {bands} bands as {one.name!r}, but that raster has {one.bands}. "
            "Choose them with bands=, or pass axes= if they do not come last."
        )
    if one.dtype is not None and image.dtype.kind != "f" and not np.can_cast(one.dtype, image.dtype):
        raise ModelError(
            f"The model takes {image.dtype} pixels as {one.name!r}, which may not hold these {one.dtype} values. "
            f"Convert that raster to {image.dtype}, and leave it out of mean= and std=."
        )


def _constant(declared: GraphInput, value: Any) -> np.ndarray:
    """In the input's dtype and shape. Axes of length 1 may be left out in front, and one number fills any shape."""
    try:
        given = np.asarray(value)
        with np.errstate(invalid="raise", over="raise"):
            array = given.astype(declared.dtype, casting="unsafe" if given.dtype.kind in "biuf" else "no")
        lengths = array.shape if declared.lengths is None else declared.lengths
        shape = (1,) * (len(lengths) - array.ndim) + array.shape
        wanted = [length or own for length, own in zip(lengths, shape, strict=True)]
        if array.size in (1, math.prod(wanted)) and (array.dtype.kind == "f" or np.array_equal(array, given)):
            return np.broadcast_to(array, wanted)
    except (TypeError, ValueError, FloatingPointError):
        pass
    raise OptionError(
        f"constants= gives {declared.name!r} the value {value!r}, but the model takes "
        f"{declared.dtype or 'no numbers'} of shape {declared.lengths} there. Pass such an array."
    )
