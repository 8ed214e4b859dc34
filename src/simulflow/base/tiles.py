"""The innermost loop of an int8 product: up to 4 input rows times 64 weight rows, in registers.

It emits the best dot-product instruction that the CPU has. All of them give identical sums.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from simulflow.base import simd

TILE_ROWS, TILE_COLUMNS = 4, 64
ZERO_POINT = 128  # Inputs are stored as uint8, with this value for zero.
_BYTE, _SHORT, _INT = map(ir.IntType, (8, 16, 32))


class DotProductInstruction(NamedTuple):
    """Per 32-bit lane, adds the four products of its input bytes and its signed weight bytes."""

    emit: Callable[[Any, Any, Any, Any], Any]  # Takes a builder, sums, inputs and weights.
    lanes: int
    accumulator_count: int  # The number of vector registers that can hold sums.
    has_signed_inputs: bool = False  # If true, it takes int8 inputs, with ZERO_POINT subtracted.


def _emit_intrinsic(name: str, builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    return simd.emit_call(builder, name, sums.type, sums, inputs, weights)


def _emit_avx2(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    """vpmaddubsw saturates at 16 bits, but `int8.pack_matrices` keeps its sums below that."""
    shorts = ir.VectorType(_SHORT, 16)
    pairs = simd.emit_call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, inputs, weights)
    quads = simd.emit_call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16))
    return builder.add(sums, quads)


def _emit_portable(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    def emit_shift(vector: Any, bits: int, shift: Any) -> Any:
        return shift(vector, vector.type([bits] * vector.type.count))

    shorts = ir.VectorType(_SHORT, 2 * sums.type.count)
    inputs, weights = builder.bitcast(inputs, shorts), builder.bitcast(weights, shorts)
    pairs = shorts(None)
    for bits in (0, 8):
        unsigned = emit_shift(emit_shift(inputs, bits, builder.shl), 8, builder.lshr)
        signed = emit_shift(emit_shift(weights, bits, builder.shl), 8, builder.ashr)
        pairs = builder.add(pairs, builder.mul(unsigned, signed))
    pairs = builder.bitcast(pairs, sums.type)
    for bits in (0, 16):
        sums = builder.add(sums, emit_shift(emit_shift(pairs, bits, builder.shl), 16, builder.ashr))
    return sums


# By the CPU feature that each requires, fastest first.
DOT_PRODUCTS = {
    "+avx512vnni": DotProductInstruction(
        partial(_emit_intrinsic, "llvm.x86.avx512.vpdpbusd.512"), 16, 16
    ),
    "+avxvnni": DotProductInstruction(
        partial(_emit_intrinsic, "llvm.x86.avx512.vpdpbusd.256"), 8, 8
    ),
    "+dotprod": DotProductInstruction(
        partial(_emit_intrinsic, "llvm.aarch64.neon.sdot.v4i32.v16i8"), 4, 16, True
    ),
    "+avx2": DotProductInstruction(_emit_avx2, 8, 8),
    "": DotProductInstruction(_emit_portable, 4, 16),
}


def emit_tile(
    rows: int,
    builder: Any,
    inputs: Any,
    input_offset: Any,
    depth: Any,
    weights: Any,
    weight_offset: Any,
    prefetch_offset: Any,
    prefetch_stride: Any,
    zero_point_sums: Any,
    first_column: Any,
    output: Any,
    *,
    target: tuple[str, str, str] | None = None,
) -> None:
    """Emit the product of `rows` input rows of `depth` bytes with 64 packed weight rows.

    `output` gets [rows, 64] floats. `zero_point_sums[first_column:]` is what the zero point of the
    inputs adds to each column. Prefetching starts at `prefetch_offset`, and advances by
    `prefetch_stride` for each 64 bytes of weights. `target` defaults to this CPU.
    """
    target = target or cpu_target.target_context.codegen().magic_tuple()
    instruction, index_type = select_dot_product(*target), depth.type
    integers, byte_vector = (
        ir.VectorType(_INT, instruction.lanes),
        ir.VectorType(_BYTE, 4 * instruction.lanes),
    )
    width = min(
        TILE_COLUMNS, instruction.lanes * (instruction.accumulator_count >> (rows - 1).bit_length())
    )

    def emit_load(array: Any, position: Any, displacement: int, value_type: Any) -> Any:
        pointer = simd.emit_address(
            builder, array, builder.add(position, index_type(displacement)), value_type
        )
        return builder.load(pointer, align=4)

    prefetch_cursor = cgutils.alloca_once_value(builder, prefetch_offset)
    for block_start in range(0, TILE_COLUMNS, width):
        columns = range(block_start, block_start + width, instruction.lanes)
        sums: dict[tuple[int, int], Any] = {}
        for column in columns:
            offset = emit_load(zero_point_sums, first_column, column, integers)
            zero = integers(None) if instruction.has_signed_inputs else builder.neg(offset)
            sums |= {(row, column): cgutils.alloca_once_value(builder, zero) for row in range(rows)}
        with cgutils.for_range_slice(builder, index_type(0), depth, index_type(4)) as (k, _):
            if rows == TILE_ROWS:  # Fewer rows compute too little to hide a prefetch.
                cursor, step = (
                    builder.load(prefetch_cursor),
                    builder.mul(prefetch_stride, index_type(width // 16)),
                )
                _emit_prefetch(builder, builder.gep(weights, [cursor]))
                builder.store(builder.add(cursor, step), prefetch_cursor)
            group_offset = builder.add(weight_offset, builder.mul(k, index_type(TILE_COLUMNS)))
            weight_vectors = {
                column: emit_load(weights, group_offset, 4 * column, byte_vector)
                for column in columns
            }
            for row in range(rows):
                position = builder.add(
                    builder.add(input_offset, k), builder.mul(depth, index_type(row))
                )
                input_bytes = simd.emit_splat(
                    builder, emit_load(inputs, position, 0, _INT), instruction.lanes
                )
                input_bytes = builder.bitcast(input_bytes, byte_vector)
                if instruction.has_signed_inputs:
                    input_bytes = builder.xor(
                        input_bytes, byte_vector([-ZERO_POINT] * byte_vector.count)
                    )
                for column in columns:
                    accumulator = sums[row, column]
                    builder.store(
                        instruction.emit(
                            builder, builder.load(accumulator), input_bytes, weight_vectors[column]
                        ),
                        accumulator,
                    )
        floats = ir.VectorType(ir.FloatType(), instruction.lanes)
        for (row, column), accumulator in sums.items():
            pointer = simd.emit_address(
                builder, output, index_type(row * TILE_COLUMNS + column), floats
            )
            builder.store(builder.sitofp(builder.load(accumulator), floats), pointer, align=4)


def _emit_prefetch(builder: Any, pointer: Any) -> None:
    to_read, second_level, is_data = _INT(0), _INT(2), _INT(1)
    simd.emit_call(
        builder, "llvm.prefetch.p0", ir.VoidType(), pointer, to_read, second_level, is_data
    )


@cache
def select_dot_product(triple: str, cpu: str, features: str) -> DotProductInstruction:
    """Return the fastest instruction for an LLVM target."""
    feature_set = {"", *features.split(",")}
    # A CPU name can imply AVX2 without listing it, so this checks the code that LLVM generates.
    probe = "define <8 x i32> @f(<8 x i32> %a) { %b = add <8 x i32> %a, %a ret <8 x i32> %b }"
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    if re.search(r"vpaddd\s+%ymm", machine.emit_assembly(binding.parse_assembly(probe))):
        feature_set.add("+avx2")
    if cpu.startswith("apple-m"):  # LLVM lists no features on macOS.
        feature_set.add("+dotprod")
    return next(
        instruction for feature, instruction in DOT_PRODUCTS.items() if feature in feature_set
    )


def _define_tile(rows: int) -> Any:
    array, index_type = types.Array, types.intp
    parameters = (
        array,
        index_type,
        index_type,
        array,
        index_type,
        index_type,
        index_type,
        array,
        index_type,
        array,
    )
    return simd.define_intrinsic(types.void, *parameters)(partial(emit_tile, rows))


multiply_tile1, multiply_tile2, multiply_tile3, multiply_tile4 = map(
    _define_tile, range(1, TILE_ROWS + 1)
)
