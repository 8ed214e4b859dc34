"""A vector of 16 floats for Numba kernels. LLVM maps it onto whatever registers the CPU has.

Arrays are addressed by flat offset and must be contiguous. A uint16 array holds bfloat16.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
# Numba aligns its arrays for AVX2, so every other 64-byte vector would straddle two cache lines.
cpu_target.target_context.get_preferred_array_alignment = lambda _: 64


class VectorType(types.Type):
    def __init__(self, name: str, layout: ir.VectorType) -> None:
        super().__init__(name)
        self.layout = layout


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: VectorType) -> None:
        super().__init__(manager, value_type, value_type.layout)


float_vector = VectorType("floats", FLOATS)


def define_intrinsic(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    A parameter given as `types.Array` takes any contiguous array, and arrives as its data pointer.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def infer_types(_context: Any, *argument_types: Any) -> Any:
            signature_types = [
                actual if declared is types.Array else declared
                for actual, declared in zip(argument_types, parameters, strict=True)
            ]

            def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                return emit(
                    builder,
                    *(
                        context.make_array(value_type)(context, builder, value).data
                        if isinstance(value_type, types.Array)
                        else value
                        for value_type, value in zip(signature_types, values, strict=True)
                    ),
                )

            return result(*signature_types), generate_code

        # Numba reads the number of arguments from the typing function's signature.
        emit_parameters = list(inspect.signature(emit).parameters.values())[: 1 + len(parameters)]
        infer_types.__signature__ = inspect.Signature(emit_parameters)  # type: ignore[attr-defined]
        return intrinsic(infer_types)

    return decorate


def emit_call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, name), values, **options
    )


def emit_address(builder: Any, data: Any, offset: Any, value_type: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), value_type.as_pointer())


def emit_splat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    zeros = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(zeros, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, zeros, ir.VectorType(ir.IntType(32), lanes)(None))


def _splat_integer(value: int) -> Any:
    return INTEGERS([value] * LANES)


def _splat_float(value: float) -> Any:
    return FLOATS([value] * LANES)


@define_intrinsic(float_vector, types.Array, types.intp)
def load(builder: Any, data: Any, offset: Any) -> Any:
    if data.type.pointee == ir.FloatType():
        return builder.load(emit_address(builder, data, offset, FLOATS), align=4)
    halves = builder.load(emit_address(builder, data, offset, _HALVES), align=2)
    return builder.bitcast(builder.shl(builder.zext(halves, INTEGERS), _splat_integer(16)), FLOATS)


@define_intrinsic(types.void, types.Array, types.intp, float_vector)
def store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    if data.type.pointee == ir.FloatType():
        builder.store(vector, emit_address(builder, data, offset, FLOATS), align=4)
    else:
        rounded = builder.add(builder.bitcast(vector, INTEGERS), _splat_integer(0x8000))
        halves = builder.trunc(builder.lshr(rounded, _splat_integer(16)), _HALVES)
        builder.store(halves, emit_address(builder, data, offset, _HALVES), align=2)


@define_intrinsic(float_vector, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return emit_splat(builder, value)


@define_intrinsic(types.float32, float_vector)
def reduce_sum(builder: Any, vector: Any) -> Any:
    name, zero = "llvm.vector.reduce.fadd.v16f32", ir.FloatType()(-0.0)
    return emit_call(builder, name, ir.FloatType(), zero, vector, fastmath=("reassoc",))


@define_intrinsic(float_vector, types.Array)
def reduce_row_sums(builder: Any, data: Any) -> Any:
    """Lane n gets the sum of row n of [16, 16] floats, at less cost than 16 `reduce_sum`s."""
    rows = [
        builder.load(emit_address(builder, data, ir.IntType(64)(n * LANES), FLOATS), align=4)
        for n in range(LANES)
    ]
    even, odd = (INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    while len(rows) > 1:
        rows = [
            builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
            for a, b in zip(rows[::2], rows[1::2], strict=True)
        ]
    return rows[0]


@define_intrinsic(types.CPointer(types.float32))
def allocate_stack_buffer(builder: Any) -> Any:
    """Allocate 16 vectors on the stack, for `load` and `store` until the kernel returns."""
    buffer = cgutils.alloca_once(builder, FLOATS, LANES)
    return builder.bitcast(buffer, ir.FloatType().as_pointer())


@define_intrinsic(types.float32, float_vector)
def reduce_max(builder: Any, vector: Any) -> Any:
    return emit_call(
        builder, "llvm.vector.reduce.fmax.v16f32", ir.FloatType(), vector, fastmath=("nnan",)
    )


@define_intrinsic(float_vector, float_vector, float_vector)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@define_intrinsic(float_vector, float_vector)
def exp(builder: Any, x: Any) -> Any:
    """e**x for x <= 0, with a relative error of about 1e-5.

    With x log2(e) = n + f for an integer n, this is 2**n times the Taylor polynomial of 2**f.
    """
    exponent_base2 = builder.fmul(x, _splat_float(1.4426950408889634))
    exponent_base2 = builder.select(
        builder.fcmp_ordered(">", exponent_base2, _splat_float(-60)),
        exponent_base2,
        _splat_float(-60),
    )
    integer_part = emit_call(builder, "llvm.rint.v16f32", FLOATS, exponent_base2)
    fraction, value = builder.fsub(exponent_base2, integer_part), _splat_float(0.0013333558)
    for coefficient in (0.0096181291, 0.0555041087, 0.2402265070, 0.6931471806, 1.0):
        value = emit_call(
            builder, "llvm.fmuladd.v16f32", FLOATS, value, fraction, _splat_float(coefficient)
        )
    exponent = builder.shl(builder.fptosi(integer_part, INTEGERS), _splat_integer(23))
    return builder.bitcast(builder.add(builder.bitcast(value, INTEGERS), exponent), FLOATS)


def _define_operator(symbol: Any, name: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: float_vector if a == b == float_vector else None)
    lower_builtin(symbol, float_vector, float_vector)(
        lambda _context, builder, _signature, values: getattr(builder, name)(
            *values, flags=("contract",)
        )
    )


for _symbol, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define_operator(_symbol, _name)
