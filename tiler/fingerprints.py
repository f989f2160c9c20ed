"""What tells one run from another. docs/reliability.md says what counts as the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiler.classes import checked_classes
from tiler.digests import UNKNOWN, digest_of
from tiler.geometry import Box
from tiler.io import identity as sources
from tiler.io.missing import UsedBands
from tiler.io.raster import Raster
from tiler.journal import Fingerprint
from tiler.models import identity as models
from tiler.models.blending.modes import DEFAULT_OVERLAP
from tiler.models.executor import Model
from tiler.models.request import LoadOptions
from tiler.options import OpenOptions, Options, Settings
from tiler.part import checked_region
from tiler.per_pixel import PerPixel

CANNOT_CHANGE_PIXELS = ("threads", "memory", "progress", "check", "scratch", "overwrite", "resume", "client", "batch")
_ELSEWHERE = {*CANNOT_CHANGE_PIXELS, *LoadOptions.__annotations__, *OpenOptions.__annotations__}
_LARGEST_HASHED_MASK = 256 << 20  # bytes


def fingerprint_of(model: Model, rasters: Sequence[Raster], options: Options) -> Fingerprint:
    """`rasters` are the input, and then any mask. A part that is not wholly known is None, unless the run is named:
    the name then vouches for what is unknown, and the rest is still compared."""
    source, *masks = rasters
    parts = {
        "model": models.identity_of(model, source.source.shape[:2]),
        "source": sources.identity_of(source),
        "options": _of_options(options, model, source) | ({"mask": _of_mask(masks[0])} if masks else {}),
    }
    is_named = isinstance(options.get("resume"), str)
    digests = {name: digest_of(part) for name, part in parts.items()}
    return {name: text if is_complete or is_named else None for name, (text, is_complete) in digests.items()}


def _of_options(options: Options, model: Model, source: Raster) -> dict[str, Any]:
    """Each in one spelling. Defaults are left out, so that a new option leaves the digests of old runs as they are."""
    given: dict[str, Any] = {name: value for name, value in options.items() if name not in _ELSEWHERE}
    settings, size, bands = Settings.of(options), source.source.shape[:2], UsedBands(source, given.get("bands")).numbers
    region, mean, fill = checked_region(given.get("region"), size), given.get("mean"), given.get("fill")
    classes, dtype = given.get("classes"), given.get("dtype")
    given |= {
        "core": settings.core,
        "halo": settings.halo or model.halo,
        "window": settings.blend and settings.blend.window,
        "overlap": None if not settings.blend or settings.blend.overlap == DEFAULT_OVERLAP else settings.blend.overlap,
        "cog": settings.cog or None,
        "bands": None if list(bands) == list(range(source.shape[-1])) else list(bands),
        "fill": _of_numbers(mean if fill is None else fill) or None,
        "mean": _of_numbers(mean),
        "std": _of_numbers(given.get("std")),
        "preprocess": _of_preprocess(given.get("preprocess")),
        "region": None if region == Box.of(size) else region,
        "mask": None,
        "output": None if given.get("output") == "logits" else given.get("output"),
        "classes": checked_classes(classes) or (None if classes is None else UNKNOWN),  # an iterator is used up by now
        "dtype": None if dtype is None else np.dtype(dtype).name,
        "value_range": None if given.get("value_range") is None else list(given["value_range"]),
    }
    return {name: value for name, value in given.items() if value is not None}


def _of_numbers(values: Any) -> Any:
    return None if values is None else sources.per_band(np.asarray(values, np.float64))


def _of_preprocess(given: Any) -> Any:
    if isinstance(given, PerPixel):  # of several inputs
        return list(map(_of_preprocess, given.of_each_input))
    is_transform = getattr(given, "__name__", None) == "transform"
    return models.state_of(getattr(given, "__self__", given) if is_transform else given)


def _of_mask(mask: Raster) -> Any:
    identity = digest_of(sources.identity_of(mask))
    is_in_memory = isinstance(mask.origin, np.ndarray) or mask.is_data_array or hasattr(mask.origin, "numpy")
    if identity.is_complete or not is_in_memory or np.prod(mask.shape) * mask.dtype.itemsize > _LARGEST_HASHED_MASK:
        return identity
    rows = max((1 << 20) // mask.shape[1], 1)
    pixels = [digest_of(mask[first : first + rows]) for first in range(0, len(mask), rows)]
    return pixels, mask.nodata, mask.georeferencing and mask.georeferencing.transform
