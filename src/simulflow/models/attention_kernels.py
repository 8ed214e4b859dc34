"""CPU kernels for attention over short sentences, used by training and by the fast runtime.

Queries are rows [N, W], and keys with their values are rows [M, 2W]. `spans[n]` holds the first
key that query n attends to, the key after its last, and the query's position among the keys.
Offsets index flattened arrays.
"""

from typing import Any

import numpy as np

from simulflow.base.jit import float_kernel, inline_kernel, leaf_kernel
from simulflow.base.ragged import Array
from simulflow.base.simd import (
    LANES,
    allocate_stack_buffer,
    exp,
    load,
    maximum,
    reduce_max,
    reduce_row_sums,
    reduce_sum,
    splat,
    store,
)
from simulflow.models.settings import MAX_RELATIVE_DISTANCE


@inline_kernel
def compute_dot_products(
    a: Array, a_offset: int, b: Array, b_offset: int, stride: int, count: int, size: int
) -> Any:
    """Lane n gets the dot product of the `size` values at `a_offset` with those at
    `b_offset + n * stride`. Lanes from `count` on repeat the last product."""
    products = allocate_stack_buffer()
    a_vector = load(a, a_offset)
    for n in range(LANES):
        store(products, n * LANES, a_vector * load(b, b_offset + min(n, count - 1) * stride))
    for k in range(LANES, size, LANES):
        a_vector = load(a, a_offset + k)
        for n in range(LANES):
            b_vector = load(b, b_offset + min(n, count - 1) * stride + k)
            store(products, n * LANES, load(products, n * LANES) + a_vector * b_vector)
    return reduce_row_sums(products)


@inline_kernel
def compute_weighted_sum(
    weights: Array, offset: int, rows: Array, start: int, stride: int, count: int
) -> Any:
    """Sum `weights[offset + s]` times the vector at `rows[start + s * stride]`, for s below
    `count`. Four independent accumulators hide the latency of the additions."""
    a = b = c = d = splat(0)
    for s in range(0, count - 3, 4):
        a = a + splat(weights.flat[offset + s]) * load(rows, start + s * stride)
        b = b + splat(weights.flat[offset + s + 1]) * load(rows, start + (s + 1) * stride)
        c = c + splat(weights.flat[offset + s + 2]) * load(rows, start + (s + 2) * stride)
        d = d + splat(weights.flat[offset + s + 3]) * load(rows, start + (s + 3) * stride)
    for s in range(count - count % 4, count):
        a = a + splat(weights.flat[offset + s]) * load(rows, start + s * stride)
    return (a + b) + (c + d)


@inline_kernel
def _get_bias_index(distance: int) -> int:
    return MAX_RELATIVE_DISTANCE + max(-MAX_RELATIVE_DISTANCE, min(MAX_RELATIVE_DISTANCE, distance))


@inline_kernel
def apply_softmax(scores: Array, offset: int, size: int) -> None:
    """In place, over `size` values rounded up to a multiple of LANES."""
    maxima = load(scores, offset)
    for k in range(offset + LANES, offset + size, LANES):
        maxima = maximum(maxima, load(scores, k))
    maxima, sums = splat(reduce_max(maxima)), splat(0)
    for k in range(offset, offset + size, LANES):
        weights = exp(load(scores, k) - maxima)
        store(scores, k, weights)
        sums = sums + weights
    scale = splat(1 / reduce_sum(sums))
    for k in range(offset, offset + size, LANES):
        store(scores, k, load(scores, k) * scale)


@inline_kernel
def copy_range(
    source: Array, source_offset: int, target: Array, target_offset: int, size: int
) -> None:
    for k in range(0, size, LANES):
        store(target, target_offset + k, load(source, source_offset + k))


@leaf_kernel
def convert_dtype(source: Array, target: Array) -> None:
    """Copy between float32 and bfloat16. To bfloat16, this is several times faster than torch."""
    copy_range(source, 0, target, 0, source.size)


@float_kernel
def apply_row_softmax(scores: Array) -> None:
    """In place. Each row is computed in a float32 buffer, so that bfloat16 is rounded only once."""
    size = scores.shape[1]
    row = np.empty(size, np.float32)
    for offset in range(0, scores.size, size):
        copy_range(scores, offset, row, 0, size)
        apply_softmax(row, 0, size)
        copy_range(row, 0, scores, offset, size)


@leaf_kernel
def attend(
    queries: Array, keys_values: Array, spans: Array, bias: Array, weights: Array, output: Array
) -> None:
    """Fill `output` [N, W] and the attention `weights` [N, H, a multiple of LANES].

    `bias` is [H, 2 MAX_RELATIVE_DISTANCE + 1].
    """
    width, head_count, capacity = queries.shape[1], weights.shape[1], weights.shape[2]
    head_size = width // head_count
    scale = splat(head_size**-0.5)
    # One unaligned load from each table gives LANES keys their bias, and masks keys past the span.
    bias_table, mask_table = allocate_stack_buffer(), allocate_stack_buffer()
    store(mask_table, 0, splat(0))
    store(mask_table, LANES, splat(-1e30))
    limit = MAX_RELATIVE_DISTANCE
    for h in range(head_count):
        store(bias_table, 0, splat(bias[h, 0]))
        for k in range(0, 2 * limit, LANES):
            store(bias_table, LANES + k, load(bias, h * bias.shape[1] + k))
        store(bias_table, LANES + 2 * limit, splat(bias[h, 2 * limit]))
        for n in range(len(queries)):
            first, key_count, position = spans[n, 0], spans[n, 1] - spans[n, 0], spans[n, 2]
            query_offset, weight_offset = n * width + h * head_size, (n * head_count + h) * capacity
            for s in range(0, key_count, LANES):
                key_offset = (first + s) * 2 * width + h * head_size
                products = compute_dot_products(
                    queries,
                    query_offset,
                    keys_values,
                    key_offset,
                    2 * width,
                    key_count - s,
                    head_size,
                )
                bias_offset = LANES + limit + max(-limit - LANES, min(limit, first + s - position))
                mask_offset = max(0, LANES - key_count + s)
                addend = load(bias_table, bias_offset) + load(mask_table, mask_offset)
                store(weights, weight_offset + s, products * scale + addend)
    for n in range(len(queries)):
        first, key_count = spans[n, 0], spans[n, 1] - spans[n, 0]
        for h in range(head_count if key_count > 0 else 0):
            apply_softmax(weights, (n * head_count + h) * capacity, key_count)
        for h in range(head_count):
            weight_offset = (n * head_count + h) * capacity
            for column in range(h * head_size, (h + 1) * head_size, LANES):
                value_offset = (2 * first + 1) * width + column
                context = compute_weighted_sum(
                    weights, weight_offset, keys_values, value_offset, 2 * width, key_count
                )
                store(output, n * width + column, context)


@float_kernel
def attend_backward(
    queries: Array,
    keys_values: Array,
    spans: Array,
    weights: Array,
    grad_output: Array,
    grad_queries: Array,
    grad_keys_values: Array,
    grad_bias: Array,
) -> None:
    """Fill `grad_queries`, and add to `grad_keys_values` and `grad_bias`, which are float32."""
    width, head_count = queries.shape[1], weights.shape[1]
    head_size = width // head_count
    scale = splat(head_size**-0.5)
    grad_scores = np.empty(weights.shape[2], np.float32)
    for n in range(len(queries)):
        first, key_count, position = spans[n, 0], spans[n, 1] - spans[n, 0], spans[n, 2]
        for h in range(head_count):
            for s in range(0, key_count, LANES):
                value_offset = ((first + s) * 2 + 1) * width + h * head_size
                offset = n * width + h * head_size
                products = compute_dot_products(
                    grad_output,
                    offset,
                    keys_values,
                    value_offset,
                    2 * width,
                    key_count - s,
                    head_size,
                )
                store(grad_scores, s, products)
            mean = np.float32(0)
            for s in range(key_count):
                mean += grad_scores[s] * weights[n, h, s]
            for s in range(key_count):
                grad_scores[s] = (grad_scores[s] - mean) * weights[n, h, s]
                grad_bias[h, _get_bias_index(first + s - position)] += grad_scores[s]
            for column in range(h * head_size, (h + 1) * head_size, LANES):
                query = load(queries, n * width + column) * scale
                grad_context, grad_query = load(grad_output, n * width + column), splat(0)
                for s in range(key_count):
                    key_offset = (first + s) * 2 * width + column
                    grad_score, weight = splat(grad_scores[s]), splat(weights[n, h, s])
                    grad_query = grad_query + grad_score * load(keys_values, key_offset)
                    grad_key = load(grad_keys_values, key_offset) + grad_score * query
                    store(grad_keys_values, key_offset, grad_key)
                    value_offset = key_offset + width
                    grad_value = load(grad_keys_values, value_offset) + weight * grad_context
                    store(grad_keys_values, value_offset, grad_value)
                store(grad_queries, n * width + column, grad_query * scale)
