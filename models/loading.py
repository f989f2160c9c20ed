"""`tiler.load`: from whatever the caller has to a Model."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from tiler import arguments
from tiler.errors import ModelError, OptionError
from tiler.files import expanded
from tiler.models.adapting import Adapter, FunctionAdapter, load_adapted
from tiler.models.backend import FunctionBackend
from tiler.models.estimators.adapting import EstimatorAdapter
from tiler.models.executor import Model
from tiler.models.identity import is_module
from tiler.models.onnx_adapting import OnnxAdapter
from tiler.models.onnx_file import OnnxFile
from tiler.models.onnx_loading import OnnxLoader
from tiler.models.patches.frameworks import FunctionFramework, OnnxFramework
from tiler.models.request import LoadOptions, Request
from tiler.models.window_model import WindowModel


def load(model: Any, **options: Unpack[LoadOptions]) -> Model:
    """Make a model ready to run: an ONNX path or ModelProto, a torch module, or a function from HxWxB to H'xW'xC.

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
    return load_as(model, Request.of(options))


def load_as(model: Any, request: Request) -> Model:
    """It also takes what an adapter holds, so that another process can load the same."""
    return load_adapted(_adapter(model, request), _load_one)


def _adapter(model: Any, request: Request) -> Adapter:
    if isinstance(model, OnnxFile):
        return OnnxAdapter(model, request)
    if isinstance(model, str | os.PathLike):
        return OnnxAdapter(OnnxFile.read(expanded(model)), request)
    if type(model).__name__ == "ModelProto":
        return OnnxAdapter(OnnxFile(model.SerializeToString()), request)
    if is_module(model):
        from tiler.models.pytorch.adapting import TorchAdapter

        return TorchAdapter(model, request)
    if _is_estimator(model):
        return EstimatorAdapter(model, request)
    return FunctionAdapter(model, request) if callable(model) else Adapter(model, request)


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and not isinstance(model, type)


def _load_one(model: Any, request: Request) -> Model:
    """A model of one image. An ONNX model is an OnnxFile by now, and a module is our own copy."""
    framework, load_with = _loader(model, request)

    def loaded_as(request: Request) -> Model:
        loaded = load_with(request)
        loaded.halo, loaded.returns = request.halo, request.returns
        loaded.file_bytes = model.nbytes if isinstance(model, OnnxFile) else 0
        return loaded

    loaded = loaded_as(request)
    loaded.on_own_framework = lambda: loaded_as(replace(request, executor=framework, device="cpu"))
    return loaded


def _loader(model: Any, request: Request) -> tuple[str | None, Callable[[Request], Model]]:
    """The executor that is the model's own framework, and how to load it on any."""
    if request.patch and (framework := _patch_framework(model)):
        from tiler.models.patches.model import PatchModel

        own = None if framework is FunctionFramework else framework.name
        return own, lambda request: PatchModel(framework(model, request), request)
    if isinstance(model, OnnxFile):
        return "onnxruntime", lambda request: OnnxLoader(model, request).load()
    if is_module(model):
        from tiler.models.pytorch.exporting import Exporter
        from tiler.models.pytorch.model import TorchModel

        exporter = Exporter(model, request)
        return "torch", lambda request: TorchModel(exporter, request)
    if _is_estimator(model):
        from tiler.models.estimators.model import EstimatorModel

        return None, lambda request: EstimatorModel(model, request)
    if callable(model):
        return None, lambda request: WindowModel(FunctionBackend(model, request), request)
    raise ModelError(
        f"A {type(model).__name__} is not a model. Pass an ONNX path or ModelProto, a torch.nn.Module, a scikit-learn "
        "estimator, or a function."
    )


def _patch_framework(model: Any) -> Any:
    if is_module(model):
        from tiler.models.pytorch.patches import TorchFramework

        return TorchFramework
    return OnnxFramework if isinstance(model, OnnxFile) else FunctionFramework if callable(model) else None
