"""What an estimator gives for pixels x bands: probabilities and labels, labels alone, or values."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from tiler.errors import ModelError, SeamError
from tiler.models.estimators import calling
from tiler.models.estimators.forest import Forest

Call = Callable[[np.ndarray], np.ndarray]
_TOLERANCE = 1e-3  # of the largest value


class Predictor:
    """Labels are positions in `classes` or, where the estimator lists none, its own numbers."""

    def __init__(self, estimator: Any, bands: int, dtype: np.dtype[Any]) -> None:
        self.name = type(estimator).__name__
        if type(estimator) in (GridSearchCV, RandomizedSearchCV):
            estimator = estimator.best_estimator_
        last = estimator[-1] if type(estimator) is Pipeline else estimator
        self._forest = Forest(estimator, last) if Forest.takes(last) else None
        self._predict = calling.method_of(estimator, "predict" if hasattr(estimator, "predict") else "transform")
        sample = _sample(self._predict, bands, dtype, is_needed=not hasattr(estimator, "predict"))
        self.allows_nan = calling.takes_nan(self._predict, bands)
        self._estimator, self._bands = estimator, bands
        self.weight_bytes = self._forest.nbytes if self._forest else 0

        kind = get_tags(estimator).estimator_type
        is_labelling = hasattr(estimator, "predict") and sample.ndim == 1 and kind != "regressor"
        self.classes = _classes(estimator, last) if is_labelling else None
        self.returns, self.channels = "values", sample.shape[1:]
        self.dtype = np.promote_types(sample.dtype, np.float32) if sample.dtype.kind == "f" else np.dtype(np.float64)
        if self.classes is not None and hasattr(estimator, "predict_proba"):
            self._probabilities = calling.method_of(estimator, "predict_proba")
            self.returns, self.channels = "probabilities", (len(self.classes),)
            self.dtype = _sample(self._probabilities, bands, dtype, is_needed=False).dtype
        elif self.classes is not None or (is_labelling and sample.dtype.kind in "iu"):
            self.returns = "labels"
        elif sample.dtype.kind not in "fiub":
            raise ModelError(
                f"The {self.name} gives {sample.dtype} of the shape {self.channels} for a pixel, not numbers. "
                "Fit it on numbers, or fit one classifier for each target."
            )
        self.label_dtype = np.dtype(np.int32) if self.classes is None else np.min_scalar_type(len(self.classes))

    def __call__(self, pixels: np.ndarray, kinds: Sequence[str]) -> list[np.ndarray]:
        """For each of "values", "probabilities", "labels" and "confidence" that is asked for."""
        known = {}
        if self._forest:
            known[self.returns] = means = self._forest(pixels).reshape(len(pixels), *self.channels)
            if self.classes is not None:
                known["labels"] = means.argmax(axis=1)
        elif self.returns == "values":
            known["values"] = self._predict(pixels)
        else:
            # predict need not give the most probable class, so it is always asked. It may scale its input in place.
            if {"labels", "confidence"}.intersection(kinds):
                known["labels"] = self._positions(self._predict(pixels.copy()))
            if {"probabilities", "confidence"}.intersection(kinds):
                known["probabilities"] = self._probabilities(pixels)
        if "confidence" in kinds:
            known["confidence"] = known["probabilities"][np.arange(len(pixels)), known["labels"]]
        return [known[kind] for kind in kinds]

    def require_independent_pixels(self) -> None:
        """Tries the transforming steps, where the caller's own functions are, on made-up pixels together and apart."""
        steps = self._estimator
        if isinstance(steps, Pipeline) and len(steps) > 1 and hasattr(steps, "predict"):
            steps = steps[:-1]
        elif hasattr(steps, "predict"):
            return
        transform = calling.method_of(steps, "transform")
        groups = np.random.default_rng(0).uniform(0.1, 1, (3, 8, self._bands)) * [[[1]], [[100]], [[10_000]]]
        with warnings.catch_warnings(action="ignore"):
            try:
                together = np.split(transform(np.concatenate(groups)), len(groups))
            except ValueError:  # such values are not among its categories
                return
            apart = [transform(group).astype(np.float64) for group in groups]
        for one, other in zip(apart, together, strict=True):
            largest = np.abs(one).max(initial=0, where=np.isfinite(one))
            if not np.allclose(one, other.astype(np.float64), rtol=0, atol=_TOLERANCE * largest, equal_nan=True):
                raise SeamError(
                    f"The {self.name} transforms a pixel differently among other pixels, which would leave seams. Use "
                    "only statistics that were fitted. If that is a solver's tolerance, as in NMF, pass check=False."
                )

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return labels
        order = np.argsort(self.classes)
        positions = order.take(np.searchsorted(self.classes, labels, sorter=order), mode="clip")
        if (strange := self.classes[positions] != labels).any():
            raise ModelError(f"The {self.name} predicted {labels[strange][0]}. Add that to its classes_.")
        return positions


def _classes(estimator: Any, last: Any) -> np.ndarray | None:
    if hasattr(estimator, "classes_"):
        return np.asarray(estimator.classes_)
    if is_outlier_detector(estimator):
        return np.array([-1, 1])
    centres = getattr(last, "cluster_centers_", getattr(last, "means_", ()))
    return np.arange(len(centres)) if len(centres) else None


def _sample(call: Call, bands: int, dtype: np.dtype[Any], is_needed: bool) -> np.ndarray:
    """The result for made-up pixels. An encoder may know neither as a category, and one number is then assumed."""
    with warnings.catch_warnings(action="ignore"):
        with suppress(ValueError):
            return call(np.ones((2, bands), dtype))
        with suppress(*[] if is_needed else [ValueError]):
            return call(np.zeros((2, bands), dtype))
    return np.zeros(2)
