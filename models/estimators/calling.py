"""How a fitted estimator is called on pixels, as a model or as `preprocess=`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from tiler.errors import ModelError
from tiler.extras import import_extra


def require_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "__sklearn_tags__"):  # it only looks like an estimator, and so cannot tell
        return
    try:
        check_is_fitted(estimator)
    except NotFittedError as error:
        raise ModelError(
            f"The {type(estimator).__name__} is not fitted. Call its fit on pixels x bands first."
        ) from error


def require_bands(estimator: Any, bands: int, pixels: int = 1) -> None:
    fitted = getattr(estimator, "n_features_in_", pixels * bands)
    if fitted != pixels * bands:
        given = f"{pixels * bands}: a patch of {pixels} pixels with {bands} bands" if pixels > 1 else f"{bands} bands"
        raise ModelError(
            f"The {type(estimator).__name__} was fitted on {fitted} features, but is given {given}. "
            "Choose the same ones with bands=, or check the input's axes=."
        )


def method_of(estimator: Any, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """From pixels x bands to a dense array, on the calling thread whatever the estimator's n_jobs."""
    method, columns = getattr(estimator, name), getattr(estimator, "feature_names_in_", None)
    pandas = None if columns is None else import_extra("pandas", "sklearn", "The estimator was fitted on a table.")
    columns = pandas and pandas.Index(columns)

    def call(pixels: np.ndarray) -> np.ndarray:
        table = pandas.DataFrame(pixels, columns=columns, copy=False) if pandas else pixels
        with parallel_config(backend="sequential"):
            result = method(table)
        return np.asarray(result.toarray() if hasattr(result, "toarray") else result)

    return call


def takes_nan(call: Callable[[np.ndarray], np.ndarray], bands: int) -> bool:
    """Tried, since a pipeline's tags do not tell."""
    try:
        with warnings.catch_warnings(action="ignore"):
            call(np.full((2, bands), np.nan))
    except ValueError:
        return False
    return True


def unusable(pixels: np.ndarray, allows_nan: bool) -> np.ndarray | None:
    """Which of the pixels x bands an estimator would refuse, or None if all are finite."""
    if pixels.dtype.kind != "f" or np.isfinite(pixels).all():
        return None
    return (np.isinf(pixels) if allows_nan else ~np.isfinite(pixels)).any(axis=1)
