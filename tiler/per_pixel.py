"""`preprocess=`: the caller's function or transformer, called on blocks of one shape and held to be per-pixel."""

import math
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tiler.errors import OptionError, SeamError, TilerError
from tiler.models.measuring import measured
from tiler.models.thread_pools import ThreadPools

Function = Callable[[np.ndarray], Any]

# BLAS picks its kernels, and so its rounding, by the shape of a product. Every call therefore has the same shape, in
# whole register tiles, however the image is cut.
_BLOCK_ROWS, _COLUMN_UNIT, _MAX_COLUMN_UNITS = 16, 48, 8
_FUNCTION_VALUES, _TRANSFORMER_VALUES = 1 << 18, 1 << 19  # of a block; scikit-learn's checks cost much for each call
_PROBE_SHAPE, _MIXED_SHAPE = (12, 20), (24, 28)
_PROBE_RANGES = ((0.1, 0.9), (1, 255), (100, 10_000), (-3, 3), (-1000, 0), (1e4, 1e7), (1e-4, 1e-2), (0, 0), (1, 1))
_RESULT_TOLERANCE, _INPUT_TOLERANCE = 1e-4, 1e-6  # of the largest in a probe: the second allows for cancellation


class PerPixel:
    of_each_input: tuple[Any, ...] = ()  # what the caller gave, where this stands for several

    def __init__(self, given: Any, bands: int, source_dtype: np.dtype[Any]) -> None:
        self.given = given
        owner = getattr(given, "__self__", None) if getattr(given, "__name__", None) == "transform" else given
        if _is_transformer(owner):
            # In float32, PCA subtracts the projected mean from a product that has already lost its digits to it.
            self.name, self.input_dtype = type(owner).__name__, np.dtype(np.float64)
            self._function, values = _transforming(owner, bands), _TRANSFORMER_VALUES
        elif callable(given) and not isinstance(given, type):
            self.name = getattr(given, "__name__", type(given).__name__)
            self._function, values = given, _FUNCTION_VALUES
            self.input_dtype = np.promote_types(source_dtype, np.float32)
        else:
            raise OptionError(
                f"preprocess={given!r} cannot be used. Pass a function of HxWxB pixels, or a fitted transformer."
            )
        self.pools = ThreadPools()
        probes = self._probed(bands)
        self.bands, self.dtype = probes[0][1].shape[1], probes[0][1].dtype
        self._require_per_pixel(probes)
        pixels, results = next((probe for probe in probes if np.isfinite(probe[1][0]).all()), probes[0])
        self._witness, self._expected, self._tolerance = pixels[0], results[0], _tolerance(pixels, results)
        units = values // (_BLOCK_ROWS * _COLUMN_UNIT * max(bands, self.bands))
        self._shape = _BLOCK_ROWS, _COLUMN_UNIT * min(max(units, 1), _MAX_COLUMN_UNITS), bands
        self.block_pixels = math.prod(self._shape[:2]) - 1
        own = (self.block_pixels + 1) * max(bands, self.bands) * self.input_dtype.itemsize
        self.block_bytes = own + measured(partial(self._quietly, np.broadcast_to(self._witness, self._shape)))[1]

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """On pixels x bands. Each block ends in a pixel whose result is known, and which the others must not
        change: that shows a dependence which only the real data brings out."""
        block, out = np.empty(self._shape, self.input_dtype), np.empty((len(pixels), self.bands), self.dtype)
        listed, confirmed = block.reshape(-1, self._shape[2]), self._expected.tobytes()
        with self.pools.for_call():
            for first in range(0, len(pixels), self.block_pixels):
                some = pixels[first : first + self.block_pixels]
                listed[: len(some)], listed[len(some) :] = some, self._witness
                results = self._results(block)
                if results.shape[1] != self.bands or not np.can_cast(results.dtype, self.dtype, "same_kind"):
                    raise self._refusal()
                if results[-1].tobytes() != confirmed:
                    if not _agree(results[-1], self._expected, self._tolerance).all():
                        raise self._refusal()
                    confirmed = results[-1].tobytes()
                out[first : first + len(some)] = results[: len(some)]
        return out

    def _results(self, block: np.ndarray) -> np.ndarray:
        try:
            results = np.asarray(self._function(block))
        except Exception as error:
            error.add_note(f"tiler was calling preprocess= on {'x'.join(map(str, block.shape))} {block.dtype} pixels.")
            raise
        if results.shape[:2] != block.shape[:2] or results.ndim > 3 or not results.size:
            raise OptionError(
                f"preprocess= turned pixels of the shape {block.shape} into {results.shape}. "
                "Keep the rows and columns, and put the bands last."
            )
        if results.dtype.kind not in "fiub":
            raise OptionError(f"preprocess= returned {results.dtype}, not real numbers. Return an array of them.")
        return results.reshape(math.prod(block.shape[:2]), -1)

    def _probed(self, bands: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Made-up pixels at many scales, with their results. A scale that the function refuses is left out."""
        random, shape = np.random.default_rng(0), (*_PROBE_SHAPE, bands)
        blocks = [random.uniform(low, high, shape).astype(self.input_dtype) for low, high in _PROBE_RANGES]
        blocks.append(np.where(random.random((*_PROBE_SHAPE, 1)) < 0.5, np.nan, blocks[0]))
        probes, errors = [], []
        for block in blocks:
            try:
                probes.append((block.reshape(-1, bands), self._quietly(block)))
            except TilerError:
                raise
            except Exception as error:
                errors.append(error)
        if len(errors) >= len(blocks) - 1:  # a transformer is not even called on the pixels with NaN
            raise errors[0]
        return probes

    def _require_per_pixel(self, probes: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Pixels must give the same again among other neighbours: those of their own probe, and those of all."""
        if any(results.shape[1] != self.bands for _, results in probes):
            raise self._refusal()
        pixels, expected = (np.concatenate(some) for some in zip(*probes, strict=True))
        count, random = math.prod(_PROBE_SHAPE), np.random.default_rng(1)
        tolerances = np.repeat([[_tolerance(*probe)] for probe in probes], count, axis=0)
        numbers = np.flatnonzero(~np.isnan(pixels[:, 0]))  # one NaN may hide any statistic
        for among in (np.arange(count), numbers, np.arange(len(pixels))):
            chosen = random.choice(among, _MIXED_SHAPE)
            results, chosen = self._quietly(pixels[chosen]), chosen.ravel()
            if results.shape[1] != self.bands or not _agree(results, expected[chosen], tolerances[chosen]).all():
                raise self._refusal()

    def _quietly(self, block: np.ndarray) -> np.ndarray:
        with self.pools.for_call(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return self._results(block.copy()).copy()

    def _refusal(self) -> SeamError:
        return SeamError(
            f"preprocess={self.name} is not per-pixel: its result for a pixel changes with the other pixels, or from "
            "call to call, which would leave seams. Scale by fixed numbers, such as those of scene.statistics(), and "
            "make a filter part of the model."
        )


def _is_transformer(given: Any) -> bool:
    return (
        "sklearn" in sys.modules
        and not isinstance(given, type)
        and hasattr(given, "fit")
        and hasattr(given, "transform")
    )


def _transforming(transformer: Any, bands: int) -> Function:
    """A pixel that the transformer would refuse gives NaN."""
    from tiler.models.estimators import calling

    calling.require_fitted(transformer)
    calling.require_bands(transformer, bands)
    transform = calling.method_of(transformer, "transform")
    allows_nan = calling.takes_nan(transform, bands)

    def function(block: np.ndarray) -> np.ndarray:
        pixels = block.reshape(-1, bands)
        refused = calling.unusable(pixels, allows_nan)
        if refused is not None:
            pixels[refused] = pixels[refused.argmin()]
        results = transform(pixels).astype(np.float64, copy=False)
        if refused is not None:
            results = np.where(refused[:, None], np.nan, results)
        return results.reshape(*block.shape[:2], -1)

    return function


def _tolerance(pixels: np.ndarray, results: np.ndarray) -> float:
    largest = (np.abs(some, dtype=np.float64).max(initial=0, where=np.isfinite(some)) for some in (pixels, results))
    return _INPUT_TOLERANCE * next(largest) + _RESULT_TOLERANCE * next(largest)


def _agree(results: np.ndarray, expected: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    return np.isclose(results.astype(np.float64), expected, rtol=0, atol=tolerance, equal_nan=True)
