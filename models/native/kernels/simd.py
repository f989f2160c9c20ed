"""A float32 vector type for numba, and pointer arithmetic. A number stands for a vector of that number."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tiler.models.native.kernels.toolkit import LANES

EXPONENT_BIAS = 1.5 * 2**23 + 127  # adding it rounds to a whole number, and leaves a float's exponent in the low bits
I32 = ir.IntType(32)
FLOATS, DOUBLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.DoubleType(), LANES)
INTEGERS, FLAGS = ir.VectorType(I32, LANES), ir.VectorType(ir.IntType(1), LANES)


class VectorType(types.Type):
    def __init__(self, llvm_type: Any) -> None:
        self.llvm_type = llvm_type
        super().__init__(name=str(llvm_type))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


vector, wide_vector, mask = VectorType(FLOATS), VectorType(DOUBLES), VectorType(FLAGS)
_VECTOR_AT = {types.float32: vector, types.float64: wide_vector}


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, INTEGERS(None))


def emit_load(builder: Any, pointer: Any, llvm_type: Any = FLOATS) -> Any:
    return builder.load(builder.bitcast(pointer, llvm_type.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_math(builder: Any, name: str, *arguments: Any) -> Any:
    llvm_type = arguments[0].type
    return emit_call(builder, f"llvm.{name}.v{LANES}f{32 if llvm_type == FLOATS else 64}", llvm_type, *arguments)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """numba's form of `emit(builder, *vectors)`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, VectorType)
            else emit_splat(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return lower


def _define_operator(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b: next((result or kind for kind in (a, b) if isinstance(kind, VectorType)), None)

    for kinds in itertools.product([VectorType, types.Number], repeat=2):
        if VectorType in kinds:
            lower_builtin(function, *kinds)(_lanewise(emit))


def _define_comparison(function: Any, symbol: str) -> None:
    _define_operator(function, lambda builder, a, b: builder.fcmp_ordered(symbol, a, b), mask)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_comparison(operator.lt, "<")
_define_comparison(operator.le, "<=")
_define_comparison(operator.gt, ">")
_define_comparison(operator.eq, "==")


@type_callable(operator.add)
def _type_pointer_sum(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _lower_pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


def _unary(emit: Callable[..., Any], result: Any = vector) -> Any:
    return intrinsic(lambda _, a: (result(a), _lanewise(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: ((b if b == wide_vector else vector)(a, b), _lanewise(emit)))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: ((c if c == wide_vector else vector)(a, b, c), _lanewise(emit)))


def _math(name: str) -> Callable[..., Any]:
    return lambda builder, *arguments: emit_math(builder, name, *arguments)


def _across(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Combines all lanes, in an order that is the same for every pixel, into every lane."""

    def emit(builder: Any, value: Any) -> Any:
        for bit in range(LANES.bit_length() - 1):
            partners = INTEGERS([lane ^ (1 << bit) for lane in range(LANES)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return value

    return emit


def _emit_bound(symbol: str) -> Callable[..., Any]:
    return lambda builder, value, bound: builder.select(builder.fcmp_ordered(symbol, value, bound), bound, value)


emit_at_least, _emit_at_most = _emit_bound("<"), _emit_bound(">")


def _emit_power_of_biased(builder: Any, biased: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(biased, INTEGERS), INTEGERS([23] * LANES)), FLOATS)


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    return _emit_power_of_biased(builder, builder.fadd(exponent, FLOATS([EXPONENT_BIAS] * LANES)))


def _emit_exponent(builder: Any, value: Any) -> Any:
    biased = builder.lshr(builder.bitcast(value, INTEGERS), INTEGERS([23] * LANES))
    return builder.sitofp(builder.sub(biased, INTEGERS([127] * LANES)), FLOATS)


splat = _unary(lambda builder, value: value)
widen = _unary(lambda builder, value: builder.fpext(value, DOUBLES), wide_vector)
absolute, square_root = _unary(_math("fabs")), _unary(_math("sqrt"))
floor, ceil, truncate, round_even = (_unary(_math(name)) for name in ("floor", "ceil", "trunc", "rint"))
power_of_two = _unary(_emit_power_of_two)  # of a whole number from -127, which gives 0, to 128, which gives infinity
power_of_biased = _unary(_emit_power_of_biased)  # likewise, where EXPONENT_BIAS has been added
exponent_of = _unary(_emit_exponent)  # of a positive, normal number
lane_numbers = intrinsic(lambda _: (vector(), lambda *_: FLOATS([float(lane) for lane in range(LANES)])))
power, copy_sign = _binary(_math("pow")), _binary(_math("copysign"))
at_least, at_most = _binary(emit_at_least), _binary(_emit_at_most)  # both keep NaN in the first argument
fma, where = _ternary(_math("fmuladd")), _ternary(ir.IRBuilder.select)
next_lanes = _unary(lambda builder, value: builder.shuffle_vector(value, value, INTEGERS([*range(1, LANES), 0])))
sum_across, max_across = _unary(_across(ir.IRBuilder.fadd)), _unary(_across(emit_at_least))


@intrinsic
def load(_: Any, pointer: Any) -> Any:
    kind = _VECTOR_AT[pointer.dtype]
    return kind(pointer), lambda context, builder, signature, values: emit_load(builder, values[0], kind.llvm_type)


@intrinsic
def store(_: Any, pointer: Any, value: Any) -> Any:
    return types.void(pointer, value), lambda context, builder, signature, values: emit_store(builder, *values)


@intrinsic
def store_first(_: Any, pointer: Any, value: Any, count: Any) -> Any:
    """Stores the first `count` lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, value, count = values
        kept = builder.icmp_signed("<", INTEGERS(list(range(LANES))), emit_splat(builder, builder.trunc(count, I32)))
        emit_call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, I32(4), kept)

    return types.void(pointer, value, types.int64), lower


@intrinsic(prefer_literal=True)
def store_codes(_: Any, pointer: Any, value: Any, bits: Any) -> Any:
    """Stores whole numbers as unsigned ones of so many bits."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        codes = builder.trunc(builder.fptosi(values[1], INTEGERS), ir.VectorType(ir.IntType(bits.literal_value), LANES))
        builder.store(codes, builder.bitcast(values[0], codes.type.as_pointer()), align=1)

    return types.void(pointer, value, bits), lower


def _prefetcher(level: int) -> Any:
    """Asks for a cache line in the cache of that level. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), values[0], I32(0), I32(4 - level), I32(1))

    return intrinsic(lambda _, pointer: (types.void(pointer), lower))


prefetch_near, prefetch = _prefetcher(1), _prefetcher(2)


@intrinsic(prefer_literal=True)
def stack_vectors(_: Any, count: Any) -> Any:
    """A pointer to room for a constant number of vectors."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(ir.ArrayType(FLOATS, count.literal_value))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(count), lower
