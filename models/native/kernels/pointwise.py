"""Functions of up to three tensors, lane by lane. Truth values are 0 and 1."""

import inspect
import math
from collections.abc import Callable

from tiler.models.native.abi import Elementwise, Operand
from tiler.models.native.kernels.finishing import lanewise_kernel, pixel
from tiler.models.native.kernels.maths import erf, exp, expm1, log, maximum, minimum, sigmoid, softplus, tanh
from tiler.models.native.kernels.simd import (
    absolute,
    ceil,
    floor,
    load,
    power,
    round_even,
    splat,
    square_root,
    store,
    truncate,
    where,
)
from tiler.models.native.kernels.toolkit import LANES, Kernel, Pointer, Vector, inline

PIXELS = 16
GELU_SLOPE = math.sqrt(8 / math.pi)

FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "identity": lambda a: a,
    "abs": lambda a: absolute(a),
    "ceil": lambda a: ceil(a),
    "erf": lambda a: erf(a),
    "exp": lambda a: exp(where(a > 88.0, a - 1.0, a)) * where(a > 88.0, math.e, 1.0),  # up to float32's largest
    "floor": lambda a: floor(a),
    "gelu_tanh": lambda a: a * sigmoid(GELU_SLOPE * (a + 0.044715 * a * a * a)),
    "log": lambda a: log(a),
    "mish": lambda a: a * tanh(softplus(a)),
    "nonzero": lambda a: where(a == 0.0, 0.0, 1.0),
    "reciprocal": lambda a: 1.0 / a,
    "round": lambda a: round_even(a),
    "sign": lambda a: where(a > 0.0, 1.0, where(a < 0.0, -1.0, a)),
    "softplus": lambda a: softplus(a),
    "softsign": lambda a: a / (1.0 + absolute(a)),
    "sqrt": lambda a: square_root(a),
    "tanh": lambda a: tanh(a),
    "truncate": lambda a: truncate(a),
    "add": lambda a, b: a + b,
    "divide": lambda a, b: a / b,
    "elu": lambda a, alpha: where(a < 0.0, alpha * expm1(a), a),
    "equal": lambda a, b: where(a == b, 1.0, 0.0),
    "less": lambda a, b: where(a < b, 1.0, 0.0),
    "less_or_equal": lambda a, b: where(a <= b, 1.0, 0.0),
    "max": lambda a, b: maximum(a, b),
    "min": lambda a, b: minimum(a, b),
    "multiply": lambda a, b: a * b,
    "power": lambda a, b: power(a, b),
    "subtract": lambda a, b: a - b,
    "threshold": lambda a, limit: where(a > limit, a, 0.0),
    "standardise": lambda a, mean, inverse_deviation: (a - mean) * inverse_deviation,
    "where": lambda condition, a, b: where(condition == 0.0, b, a),
}


@inline
def _operand(operand: Operand, start: Pointer, index: int, channel: int) -> Vector:
    at = start + index * operand.pixels.step
    return splat(at[0]) if operand.has_one_channel else load(at + channel)


def build(name: str) -> Kernel:
    function = inline(FUNCTIONS[name])
    arity = len(inspect.signature(FUNCTIONS[name]).parameters)
    of_three = inline([lambda a, b, c: function(a), lambda a, b, c: function(a, b), FUNCTIONS[name]][arity - 1])

    @inline
    def compute(job: Elementwise, y: int, x: int, count: int, channel: int, results: Pointer) -> None:
        a, b, c = pixel(job.a.pixels, y, x), pixel(job.b.pixels, y, x), pixel(job.c.pixels, y, x)
        for i in range(count):
            value = of_three(
                _operand(job.a, a, i, channel), _operand(job.b, b, i, channel), _operand(job.c, c, i, channel)
            )
            store(results + i * LANES, value)

    return lanewise_kernel(Elementwise, compute, PIXELS)
