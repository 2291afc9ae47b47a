"""A numba type of sixteen float32 lanes, which stays in vector registers.

numba does not vectorize loops as short as those over a splat's pixels. LLVM lowers this type to
the processor's instruction set: AVX-512, AVX2, SSE or NEON. The operators +, - and * take two
`Float32x16` values, or one and a scalar.

The functions marked `@intrinsic` receive numba types, and return a signature and a code generator.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16
_INT32 = ir.IntType(32)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT_VECTOR = ir.VectorType(_INT32, LANE_COUNT)
_ALLOW_FMA = ("contract",)

type _Definition = tuple[Signature, Callable[..., ir.Value | None]]


class Float32x16(types.Type):
    def __init__(self) -> None:
        super().__init__("Float32x16")


@register_model(Float32x16)
class _Float32x16Model(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: Float32x16) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


_FLOAT32X16 = Float32x16()


def _broadcast_scalar(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, numba_type: types.Type
) -> ir.Value:
    if numba_type == _FLOAT32X16:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    vector = builder.insert_element(_FLOAT_VECTOR(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INT_VECTOR(None))


def _define_lanewise(
    return_type: types.Type, emit_code: Callable[..., ir.Value], *operand_types: types.Type
) -> _Definition:
    """Define an intrinsic whose scalar operands are broadcast before `emit_code` gets them."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence
    ) -> ir.Value:
        vectors = [
            _broadcast_scalar(context, builder, value, numba_type)
            for value, numba_type in zip(values, signature.args, strict=True)
        ]
        return emit_code(builder, *vectors)

    return return_type(*operand_types), generate_code


def _compute_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence
) -> ir.Value:
    """Return the address of an element, for the arguments (array, flat offset, ...)."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])


@intrinsic
def load(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Load a vector from a flat `offset` of a contiguous float32 `array`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence
    ) -> ir.Value:
        address = _compute_address(context, builder, signature, values)
        pointer = builder.bitcast(address, _FLOAT_VECTOR.as_pointer())
        return builder.load(pointer, align=4, typ=_FLOAT_VECTOR)

    return _FLOAT32X16(array, offset), generate_code


@intrinsic
def store(_: Context, array: types.Array, offset: types.Integer, vector: Float32x16) -> _Definition:
    """Store `vector` at a flat `offset` of a contiguous float32 `array`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence
    ) -> None:
        address = _compute_address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, _FLOAT_VECTOR.as_pointer()), align=4)

    return types.void(array, offset, vector), generate_code


@intrinsic
def prefetch(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Prefetch the cache line at a flat `offset` of a contiguous `array`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence
    ) -> None:
        address = _compute_address(context, builder, signature, values)
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # For reading, with the highest temporal locality, into the data cache.
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, offset), generate_code


@intrinsic
def select_less(
    _: Context, left: types.Type, right: types.Type, if_less: types.Type, otherwise: types.Type
) -> _Definition:
    """Return `if_less if left < right else otherwise` in each lane."""

    def emit_code(
        builder: ir.IRBuilder,
        left: ir.Value,
        right: ir.Value,
        if_less: ir.Value,
        otherwise: ir.Value,
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", left, right), if_less, otherwise)

    return _define_lanewise(_FLOAT32X16, emit_code, left, right, if_less, otherwise)


@intrinsic
def is_all_less(_: Context, left: types.Type, right: types.Type) -> _Definition:
    def emit_code(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANE_COUNT))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return _define_lanewise(types.boolean, emit_code, left, right)


@intrinsic
def sum_lanes(_: Context, vector: Float32x16) -> _Definition:
    def emit_code(builder: ir.IRBuilder, total: ir.Value) -> ir.Value:
        for stride in (8, 4, 2, 1):
            permutation = _INT_VECTOR([lane ^ stride for lane in range(LANE_COUNT)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, permutation))
        return builder.extract_element(total, _INT32(0))

    return _define_lanewise(types.float32, emit_code, vector)


@intrinsic
def exp2(_: Context, exponent: Float32x16) -> _Definition:
    """Return 2 ** `exponent` within a relative 1e-5, for exponents from -126 to 127."""

    def emit_code(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        # Adding this constant leaves round(x) in the lowest bits of the mantissa.
        rounding_bias = _FLOAT_VECTOR([1.5 * 2**23] * LANE_COUNT)
        biased = builder.fadd(x, rounding_bias)
        fraction = builder.fsub(x, builder.fsub(biased, rounding_bias))
        polynomial = _FLOAT_VECTOR([0.009666368] * LANE_COUNT)
        for coefficient in (0.05592198, 0.24022349, 0.69312103, 1.0):
            product = builder.fmul(polynomial, fraction, flags=_ALLOW_FMA)
            term = _FLOAT_VECTOR([coefficient] * LANE_COUNT)
            polynomial = builder.fadd(product, term, flags=_ALLOW_FMA)
        mantissa_width = _INT_VECTOR([23] * LANE_COUNT)
        exponent_bits = builder.shl(builder.bitcast(biased, _INT_VECTOR), mantissa_width)
        result_bits = builder.add(builder.bitcast(polynomial, _INT_VECTOR), exponent_bits)
        return builder.bitcast(result_bits, _FLOAT_VECTOR)

    return _define_lanewise(_FLOAT32X16, emit_code, exponent)


def _overload_operator(python_operator: Callable, instruction: str) -> None:
    def emit_code(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        return getattr(builder, instruction)(left, right, flags=_ALLOW_FMA)

    @intrinsic
    def apply_operator(_: Context, left: types.Type, right: types.Type) -> _Definition:
        return _define_lanewise(_FLOAT32X16, emit_code, left, right)

    # With `strict`, numba would require the lambda to repeat these annotations.
    @overload(python_operator, strict=False)
    def get_implementation(left: types.Type, right: types.Type) -> Callable | None:
        if _FLOAT32X16 not in (left, right):
            return None
        return lambda left, right: apply_operator(left, right)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
