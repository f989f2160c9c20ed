"""How much each pixel of a window counts."""

from collections.abc import Callable

import numpy as np

from tiler.geometry import AXES, Size

# Both are MONAI's. Without the floor, a window's corners would count for 1e-7 of its centre.
_SIGMA = 1 / 8  # of the window
_GAUSSIAN_FLOOR = 1e-3

# Of the distance from the window's centre, in windows.
PROFILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda distance: np.exp(-((distance / _SIGMA) ** 2) / 2),
    "cosine": lambda distance: np.cos(np.pi * distance) ** 2,
    "mean": np.ones_like,
}


def window_weights(mode: str, window: Size, result: Size) -> np.ndarray:
    """For each output, the weight of the window's pixel under its centre. All are positive."""
    pixels = ((2 * np.arange(result[axis]) + 1) * window[axis] // (2 * result[axis]) for axis in AXES)
    down, across = (PROFILES[mode]((under + 0.5) / side - 0.5) for under, side in zip(pixels, window, strict=True))
    return np.outer(down, across).clip(min=_GAUSSIAN_FLOOR if mode == "gaussian" else 0)
