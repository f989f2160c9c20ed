"""The per-channel arithmetic that any layer can apply to its result before storing it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

PerChannel = float | np.ndarray
ACTIVATIONS = ("none", "clamp", "leaky", "hardswish", "sigmoid", "silu", "gelu")
_LARGEST_FOLDED_TERM = 64  # its rounding is then 4e-6 at most


@dataclass(frozen=True, eq=False)
class Epilogue:
    """`activation(x * gain + bias + residual) * scale + shift`."""

    gain: PerChannel = 1.0
    bias: PerChannel = 0.0
    residual: str | None = None
    activation: str = "none"
    low: PerChannel = 0.0  # the lower bound of "clamp", the slope of "leaky"
    high: PerChannel = np.inf
    scale: PerChannel = 1.0
    shift: PerChannel = 0.0

    @property
    def constants(self) -> tuple[PerChannel, ...]:
        return self.gain, self.bias, self.low, self.high, self.scale, self.shift

    @property
    def is_affine(self) -> bool:
        return self.activation == "none" and self.residual is None

    @property
    def is_identity(self) -> bool:
        return self.is_affine and _is_identity(*self._as_affine())

    def then(self, later: Epilogue) -> Epilogue | None:
        """One epilogue that does both, if there is one."""
        if self.is_affine and not _cancels(self.bias, self.scale * later.gain) and not _cancels(self.shift, later.gain):
            gain, bias = self._as_affine()
            return replace(later, gain=gain * later.gain, bias=bias * later.gain + later.bias)
        if later.is_affine and not _cancels(later.bias, later.scale):
            gain, bias = later._as_affine()
            both = replace(self, scale=self.scale * gain, shift=self.shift * gain + bias)
            return None if _cancels(self.shift, gain) else both
        nothing_between = _is_identity(self.scale, self.shift) and _is_identity(later.gain, later.bias)
        if self.activation == "none" and later.residual is None and nothing_between:
            return replace(later, gain=self.gain, bias=self.bias, residual=self.residual)
        return None

    def select(self, channels: np.ndarray) -> Epilogue:
        """The epilogue of those channels."""
        per_channel = {name: value[channels] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **per_channel)

    def _as_affine(self) -> tuple[PerChannel, PerChannel]:
        return self.gain * self.scale, self.bias * self.scale + self.shift


def _cancels(term: PerChannel, factor: PerChannel) -> bool:
    """Whether `x * factor + term * factor` would lose digits that `(x + term) * factor` keeps, as with a large mean."""
    return bool(np.any((np.abs(term * factor) > _LARGEST_FOLDED_TERM) & (factor != 1)))


def _is_identity(factor: PerChannel, term: PerChannel) -> bool:
    return bool(np.all(factor == 1) and np.all(term == 0))
