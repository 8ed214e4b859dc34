"""Kernels that take arrays in the layouts of the transformers library.

Shapes: B batch size, H heads, T queries, S keys, D a head's width.
"""

from typing import Any

import numpy as np
from numba import types

from simulflow.base.jit import float_kernel, inline_kernel
from simulflow.base.ragged import Array
from simulflow.base.simd import LANES, load, reduce_sum, splat, store
from simulflow.models.attention_kernels import (
    apply_softmax,
    compute_dot_products,
    compute_weighted_sum,
)

# An empty mask or bias. Unlike None, it needs no second signature of the kernel.
NO_BIAS = np.zeros((0, 0, 0, 0), np.float32)


@float_kernel
def apply_rms_norm(states: Array, gains: Array, epsilon: float) -> Array:
    output, width = np.empty_like(states), len(gains)
    for offset in range(0, states.size, width):
        squares = splat(0)
        for index in range(offset, offset + width, LANES):
            squares = squares + load(states, index) * load(states, index)
        scale = splat((reduce_sum(squares) / width + epsilon) ** -0.5)
        for index in range(0, width, LANES):
            store(output, offset + index, load(states, offset + index) * scale * load(gains, index))
    return output


@float_kernel
def compute_attention(
    queries: Array, keys: Array, values: Array, mask: Array, bias: Array, scale: float
) -> tuple[Array, Array]:
    """Return the output [B, T, H, D] and the weights [B, H, T, S] of scaled dot-product attention.

    `queries` is [B, H, T, D]; `keys` and `values` are [B, H or fewer, S, D]. `mask` and `bias` are
    added to the scores unless they are `NO_BIAS`.
    """
    batch_size, head_count, query_count, head_width = queries.shape
    key_count, group_size = keys.shape[2], head_count // keys.shape[1]
    key_stride, value_stride = keys.strides[2] // 4, values.strides[2] // 4
    output = np.empty((batch_size, query_count, head_count, head_width), np.float32)
    weights = np.empty(
        (batch_size, head_count, query_count, key_count + -key_count % LANES), np.float32
    )
    for b, h, t in np.ndindex(batch_size, head_count, query_count):
        query_offset, scores = (
            _get_head_offset(queries, b, h) + t * queries.strides[2] // 4,
            weights[b, h, t],
        )
        for s in range(0, key_count, LANES):
            key_offset = _get_head_offset(keys, b, h // group_size) + s * key_stride
            products = compute_dot_products(
                queries, query_offset, keys, key_offset, key_stride, key_count - s, head_width
            )
            store(scores, s, products * splat(scale))
        for s in range(key_count if bias.size else 0):
            scores[s] += bias[b % bias.shape[0], h, t, s]
        for s in range(key_count if mask.size else 0):
            scores[s] += max(mask[b % mask.shape[0], 0, t % mask.shape[2], s], -1e30)
        scores[key_count:] = -1e30
        apply_softmax(scores, 0, len(scores))
        for column in range(0, head_width, LANES):
            weighted_sum = compute_weighted_sum(
                scores,
                0,
                values,
                _get_head_offset(values, b, h // group_size) + column,
                value_stride,
                key_count,
            )
            store(
                output, ((b * query_count + t) * head_count + h) * head_width + column, weighted_sum
            )
    return output, weights[..., :key_count]


@inline_kernel
def _get_head_offset(array: Array, batch_index: int, head: int) -> int:
    return (batch_index * array.strides[0] + head * array.strides[1]) // 4


# Compile one signature for arbitrary strides, since torch's views have many layouts.
_dispatcher: Any = compute_attention
_dispatcher.compile((*[types.Array(types.float32, 4, "A")] * 5, types.float64))
_dispatcher.disable_compile()
