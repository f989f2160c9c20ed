"""Transcendental functions of vectors, to about the precision of float32. All keep NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.polynomial import Polynomial

from tiler.models.native.kernels.simd import (
    EXPONENT_BIAS,
    FLOATS,
    absolute,
    at_least,
    at_most,
    copy_sign,
    emit_math,
    exponent_of,
    fma,
    power_of_biased,
    power_of_two,
    round_even,
    splat,
    vector,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, Vector, inline

LN2 = math.log(2)
LN2_HEAD = 355 / 512  # so few bits that whole multiples of it are exact
_NORMAL_TAIL_END = 5.7  # past it, less than 1e-8 is left


def _normal_tail(x: float) -> float:
    return math.erfc(x * math.sqrt(0.5)) / 2


def _fitted(function: Callable[[float], float], start: float, stop: float, degree: int, weight: Any = None) -> Any:
    """A least-squares polynomial for the function, as an intrinsic."""
    points = (start + stop) / 2 + (stop - start) / 2 * np.cos(np.linspace(0.001, np.pi - 0.001, 1000))
    weights = weight and [weight(point) for point in points]
    coefficients = Polynomial.fit(points, [function(point) for point in points], degree, w=weights).convert().coef

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """By Estrin's scheme, whose chains of dependent steps are short."""
        terms, power = [FLOATS([float(np.float32(coefficient))] * LANES) for coefficient in coefficients], values[0]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [emit_math(builder, "fmuladd", high, power, low) for low, high in pairs]
            terms, power = joined + terms[2 * len(joined) :], builder.fmul(power, power)
        return terms[0]

    return intrinsic(lambda _, x: (vector(vector), lower))


_expm1_over_x = _fitted(lambda x: math.expm1(x) / x, -LN2 / 2, LN2 / 2, 5)
_atanh_over_x = _fitted(lambda square: math.atanh(square**0.5) / square**0.5, 0, 0.12, 4)
_erf_over_x = _fitted(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 6)
_log_erfc_over_x = _fitted(lambda x: math.log(math.erfc(x)) / x, 0, 4, 7, lambda x: x * math.erfc(x) + 1e-6)
_exp2_small = _fitted(lambda x: 2**x, -0.5, 0.5, 5, lambda x: 2**-x)
_exp_of_negative = _fitted(lambda x: math.exp(-x), -LN2 / 2, LN2 / 2, 5, math.exp)
_log2_normal_tail = _fitted(
    lambda x: math.log2(_normal_tail(x)), 0, _NORMAL_TAIL_END, 7, lambda x: _normal_tail(x) * (1 + x) + 1e-6
)


@inline
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`exp(x) = scale * (1 + excess)`. From 88.4 up it is infinite, a little before float32 overflows."""
    x = at_most(at_least(x, -88.0), 88.7)
    doublings = round_even(x * (1 / LN2))
    rest = fma(doublings, LN2_HEAD - LN2, fma(doublings, -LN2_HEAD, x))
    return power_of_two(doublings), rest * _expm1_over_x(rest)


@inline
def exp(x: Vector) -> Vector:
    scale, excess = _exp_parts(x)
    return scale * (excess + 1.0)


@inline
def expm1(x: Vector) -> Vector:
    scale, excess = _exp_parts(at_most(x, 88.0))
    return fma(scale, excess, scale - 1.0)


@inline
def log1p_small(x: Vector) -> Vector:
    """For x from -1/2 to 1."""
    ratio = x / (x + 2.0)
    return 2.0 * ratio * _atanh_over_x(ratio * ratio)


@inline
def log(x: Vector) -> Vector:
    lift = where(x < 2.0**-100, 64.0, where(x > 2.0**100, -64.0, 0.0))  # away from both ends of float32
    normal = x * power_of_two(lift)
    doublings = exponent_of(normal * 1.25)
    mantissa = normal * power_of_two(0.0 - doublings)
    result = fma(doublings - lift, LN2, log1p_small(mantissa - 1.0))
    return where(x == 0.0, -math.inf, where(x < 0.0, math.nan, where(x == math.inf, x, result)))


@inline
def over_one_plus_exp(numerator: Vector, x: Vector) -> Vector:
    """`numerator / (1 + exp(-x))`."""
    x = at_most(at_least(x, -88.8), 88.0)
    biased = fma(x, -1 / LN2, EXPONENT_BIAS)
    halvings = EXPONENT_BIAS - biased
    rest = fma(halvings, LN2_HEAD - LN2, fma(halvings, -LN2_HEAD, x))
    return numerator / fma(_exp_of_negative(rest), power_of_biased(biased), 1.0)


@inline
def sigmoid(x: Vector) -> Vector:
    return over_one_plus_exp(splat(1.0), x)


@inline
def tanh(x: Vector) -> Vector:
    shortfall = expm1(-2.0 * absolute(x))
    return copy_sign(shortfall / (shortfall + 2.0), x)


@inline
def _erfc(x: Vector) -> Vector:
    """For x from 0 up, to an absolute error of 1e-7."""
    return where(x > 4.0, 0.0, exp(x * _log_erfc_over_x(x)))


@inline
def erf(x: Vector) -> Vector:
    return where(absolute(x) < 1.0, x * _erf_over_x(x * x), copy_sign(1.0 - _erfc(absolute(x)), x))


@inline
def gelu(x: Vector) -> Vector:
    size = at_most(absolute(x), _NORMAL_TAIL_END)
    doublings = _log2_normal_tail(size)
    biased = doublings + EXPONENT_BIAS
    scale = where(size < _NORMAL_TAIL_END, 0.0 - size, 0.0) * power_of_biased(biased)
    return fma(scale, _exp2_small(doublings - (biased - EXPONENT_BIAS)), fma(x, 0.5, 0.5 * absolute(x)))


@inline
def softplus(x: Vector) -> Vector:
    return at_least(x, 0.0) + log1p_small(exp(0.0 - absolute(x)))


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    return where(b == b, at_least(a, b), b)


@inline
def minimum(a: Vector, b: Vector) -> Vector:
    return where(b == b, at_most(a, b), b)
