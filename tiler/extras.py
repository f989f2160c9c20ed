"""The frameworks that are installed only on request."""

import importlib
import os
from types import ModuleType

from tiler.errors import MissingExtraError


def import_extra(module: str, extra: str, reason: str = "") -> ModuleType:
    """`reason` says why it is needed, if the caller did not ask for it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this once, and onnxscript may import it
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f'{module} is not installed. In tiler\'s folder, run: pip install ".[{extra}]"'
        raise MissingExtraError(f"{reason} {advice}".lstrip()) from error
