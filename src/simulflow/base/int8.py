"""Matrix products with int8 weights and inputs, for a few rows at a time.

Each weight row and each input row has its own scale and the sums are exact integers, so a row's
result depends neither on the rows beside it nor on the instructions that the CPU has.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types

from simulflow.base import simd
from simulflow.base.jit import boolean, float_kernel, inline_kernel, int64, leaf_kernel
from simulflow.base.ragged import Array
from simulflow.base.simd import INTEGERS, LANES, load, maximum, splat, store
from simulflow.base.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    ZERO_POINT,
    multiply_tile1,
    multiply_tile2,
    multiply_tile3,
    multiply_tile4,
)

WRITE_MODE, ADD_MODE, RELU_MODE = range(3)
ROW_BLOCK_SIZE = 64  # Input rows that fit in the CPU cache beside a tile of weights.


class PackedMatrices(NamedTuple):
    weights: Array  # int8, per matrix as [outputs / 64, inputs / 4, 64, 4]
    scales: Array  # float32, per output
    offsets: Array  # int32, per output: the contribution of the inputs' zero point to its sum
    starts: Array  # [matrix, 2]: the index of its first weight, and of its first output


def pack_matrices(matrices: Sequence[Array]) -> PackedMatrices:
    """Quantise float [outputs, inputs] matrices, symmetrically and with a scale per output."""
    # A few tiles at a time stay in the CPU's cache.
    step = 2 * TILE_COLUMNS
    parts = [matrix[row : row + step] for matrix in matrices for row in range(0, len(matrix), step)]
    weights, scales, offsets = zip(*map(_quantise_tiles, parts), strict=True)
    rows = [len(matrix) + -len(matrix) % TILE_COLUMNS for matrix in matrices]
    sizes = [(count * matrix.shape[1], count) for count, matrix in zip(rows, matrices, strict=True)]
    starts = np.cumsum([(0, 0), *sizes], 0)
    # A vector that straddles two cache lines costs two loads.
    buffer = np.empty(starts[-1, 0] + 64, np.int8)
    aligned = np.concatenate(weights, out=buffer[-buffer.ctypes.data % 64 :][: starts[-1, 0]])
    per_output = np.concatenate(scales, dtype=np.float32), np.concatenate(offsets)
    return PackedMatrices(aligned, *per_output, starts)


def _quantise_tiles(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the tiled int8 weights, and each output's scale and offset."""
    padded = np.pad(matrix, ((0, -len(matrix) % TILE_COLUMNS), (0, 0)))
    # AVX2 sums the products of two adjacent weights in 16 bits, so their sum must fit in int8 too.
    pairs = padded[:, ::2] + padded[:, 1::2]
    scale = np.maximum(np.abs(padded).max(1), np.abs(pairs).max(1))[:, None].clip(1e-12) / 127
    rounded = np.rint(padded / scale).astype(np.int8, order="C")
    tiles = rounded.view(np.int32).reshape(-1, TILE_COLUMNS, padded.shape[1] // 4)
    offsets = rounded.sum(1, np.int32) * ZERO_POINT
    return tiles.transpose(0, 2, 1).ravel().view(np.int8), scale.ravel(), offsets


@simd.define_intrinsic(types.void, types.Array, types.intp, simd.float_vector)
def _store_bytes(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    vector_type = ir.VectorType(ir.IntType(8), LANES)
    rounded = builder.trunc(builder.fptosi(vector, INTEGERS), vector_type)
    builder.store(rounded, simd.emit_address(builder, data, offset, vector_type), align=1)


@inline_kernel
def _compute_moments(rows: Array, offset: int, size: int) -> tuple[float, float]:
    """Return the mean and the reciprocal standard deviation, as in layer normalisation."""
    sums = squares = splat(0)
    for k in range(offset, offset + size, LANES):
        sums, squares = sums + load(rows, k), squares + load(rows, k) * load(rows, k)
    mean = simd.reduce_sum(sums) / size
    return mean, (max(0, simd.reduce_sum(squares) / size - mean * mean) + 1e-5) ** -0.5


@float_kernel
def quantise_rows(rows: Array, normalise: bool) -> tuple[Array, Array]:
    """Return uint8 values and a scale per row, after layer normalisation if `normalise`."""
    quantised = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    quantise_rows_into(rows, normalise, quantised)
    return quantised


@leaf_kernel
def quantise_rows_into(rows: Array, normalise: bool, quantised: tuple[Array, Array]) -> None:
    (out, scales), size = quantised, rows.shape[1]
    for row in range(len(rows)):
        offset = row * size
        mean, gain = _compute_moments(rows, offset, size) if normalise else (0.0, 1.0)
        centre, max_magnitude = splat(mean), splat(1e-12)
        for k in range(offset, offset + size, LANES):
            max_magnitude = maximum(
                max_magnitude, maximum(load(rows, k) - centre, centre - load(rows, k))
            )
        scale = simd.reduce_max(max_magnitude) / 127
        for k in range(offset, offset + size, LANES):
            _store_bytes(
                out, k, (load(rows, k) - centre) * splat(1 / scale) + splat(ZERO_POINT + 0.5)
            )
        scales[row] = scale * gain


@leaf_kernel
def multiply_quantised(
    quantised: tuple[Array, Array],
    matrices: PackedMatrices,
    matrix_index: int,
    out: Array,
    mode: int,
) -> None:
    """Multiply by the matrix `matrix_index`. By `mode`, write the product to `out` [rows, outputs],
    add it to `out`, or write its ReLU."""
    inputs, row_scales = quantised
    weights, scales, offsets, starts = matrices
    (rows, depth), outputs = inputs.shape, out.shape[1]
    sums = simd.allocate_stack_buffer()
    tile_count, block = (rows + TILE_ROWS - 1) // TILE_ROWS, TILE_COLUMNS * depth
    for column in range(0, outputs, TILE_COLUMNS):
        start, first_index = (
            starts[matrix_index, 0] + column * depth,
            starts[matrix_index, 1] + column,
        )
        for row in range(0, rows, TILE_ROWS):
            # Each tile prefetches its share of the next block of weights while it computes.
            prefetch_start, stride = (
                start + block + block // tile_count * (row // TILE_ROWS),
                64 // tile_count,
            )
            arguments = (
                inputs,
                row * depth,
                depth,
                weights,
                start,
                prefetch_start,
                stride,
                offsets,
                first_index,
                sums,
            )
            if rows - row == 1:
                multiply_tile1(*arguments)
            elif rows - row == 2:
                multiply_tile2(*arguments)
            elif rows - row == 3:
                multiply_tile3(*arguments)
            else:
                multiply_tile4(*arguments)
            for r in range(min(TILE_ROWS, rows - row)):
                for c in range(0, min(TILE_COLUMNS, outputs - column), LANES):
                    value = load(sums, r * TILE_COLUMNS + c) * load(scales, first_index + c)
                    value = value * splat(row_scales[row + r])
                    offset = (row + r) * outputs + column + c
                    if mode == ADD_MODE:
                        value = value + load(out, offset)
                    elif mode == RELU_MODE:
                        value = maximum(value, splat(0))
                    store(out, offset, value)


@float_kernel
def apply_linear(
    states: Array, bias: Array, weights: Array, scales: Array, offsets: Array, starts: Array
) -> Array:
    """Apply a linear layer. The last four arguments are the fields of its `PackedMatrices`."""
    rows = states.reshape(-1, states.shape[-1])
    out, size = np.empty((len(rows), len(bias)), np.float32), len(bias)
    matrices = PackedMatrices(weights, scales, offsets, starts)
    for first_index in range(0, len(rows), ROW_BLOCK_SIZE):
        block_rows = slice(first_index, first_index + ROW_BLOCK_SIZE)
        for offset in range(first_index * size, (first_index + len(out[block_rows])) * size, size):
            for k in range(0, size, LANES):
                store(out, offset + k, load(bias, k))
        multiply_quantised(
            quantise_rows(rows[block_rows], boolean(False)),
            matrices,
            int64(0),
            out[block_rows],
            int64(ADD_MODE),
        )
    return out.reshape((*states.shape[:-1], size))


class Int8Linear:
    """A linear layer from a float [outputs, inputs] matrix, with `inputs` a multiple of `LANES`."""

    def __init__(self, matrix: Array, bias: Array | None = None) -> None:
        self.output_count = len(matrix)
        padded = np.zeros(self.output_count + -self.output_count % LANES, np.float32)
        if bias is not None:
            padded[: self.output_count] = bias
        self.arrays = padded, *pack_matrices([matrix])

    def __call__(self, states: Array) -> Array:
        out = apply_linear(states, *self.arrays)
        return out[..., : self.output_count] if self.output_count % LANES else out
