"""`tiler.load`: from whatever the caller has to a Model."""

import os
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

from tiler import arguments
from tiler.errors import GeometryError, ModelError, OptionError
from tiler.geometry import describe_pair
from tiler.models.executor import Model
from tiler.models.graph import Graph
from tiler.models.layouts import LAYOUTS
from tiler.models.native.loading import load_native
from tiler.models.onnx_file import OnnxFile
from tiler.models.opaque import Declared, OpaqueModel, function_infer


class LoadOptions(TypedDict, total=False):
    halo: Any
    stride: Any
    alignment: Any
    layout: str | None
    returns: str | None


def load(model: Any, **options: Unpack[LoadOptions]) -> Model:
    """Make a model ready to run: an ONNX path or ModelProto, or a function from HxWxB to H'xW'xC.

    >>> tiler.load("unet.onnx").geometry
    halo 94, stride 1, alignment 16, offset 0

    A function needs a `halo`, here or in `run`. docs/api.md lists the options.
    """
    arguments.known_options("load", options, LoadOptions.__annotations__)
    given = [name for name, value in options.items() if value is not None]
    if isinstance(model, Model):
        if given:
            raise OptionError(f"{given[0]}= cannot change a model that is already loaded. Pass it to tiler.load.")
        return model
    declared = Declared(
        arguments.pixels("halo", options.get("halo"), 0),
        arguments.pair("stride", options.get("stride"), partial(arguments.ratio, "stride")),
        arguments.pixels("alignment", options.get("alignment"), 1),
    )
    layout = arguments.choice("layout", options.get("layout"), (None, *LAYOUTS))
    returns = arguments.choice("returns", options.get("returns"), (None, "logits", "probabilities", "labels", "values"))
    loaded = _load(model, declared, layout)
    loaded.halo, loaded.returns = declared.halo, returns
    return loaded


def _load(model: Any, declared: Declared, layout: str | None) -> Model:
    if isinstance(model, str | os.PathLike):
        return _load_onnx(OnnxFile.read(Path(model).expanduser()), declared, layout)
    if type(model).__name__ == "ModelProto":
        return _load_onnx(OnnxFile(model.SerializeToString()), declared, layout)
    if callable(model):
        return OpaqueModel("function", function_infer(model, layout or "HWC"), declared)
    raise ModelError(f"A {type(model).__name__} is not a model. Pass an ONNX path or ModelProto, or a function.")


def _load_onnx(file: OnnxFile, declared: Declared, layout: str | None) -> Model:
    def import_graph() -> Graph:
        from tiler.models.onnx_import.importer import import_graph

        return import_graph(file.proto(), layout)

    model = load_native((file.digest, layout), import_graph)
    for name in ("stride", "alignment"):
        said, derived = getattr(declared, name), getattr(model.geometry, name)
        if said not in (None, derived):
            raise GeometryError(
                f"{name}={describe_pair(said)} is declared, but the graph gives {describe_pair(derived)}. Omit it."
            )
    return model
