"""Attention over packed sentences on a GPU, with the online softmax of FlashAttention (Dao et al.
2022). It computes the same function as `attention_kernels`, whose docstring defines the spans.

FlashAttention's own kernels take no relative position bias. FlexAttention works on tiles of 128
keys, which is several times the length of a sentence.

Shapes: N queries, M keys, W width, H heads.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from simulflow.models.settings import MAX_RELATIVE_DISTANCE

LOG2_E = tl.constexpr(math.log2(math.e))
MAX_DISTANCE = tl.constexpr(MAX_RELATIVE_DISTANCE)
BIAS_SIZE = tl.constexpr(2 * MAX_RELATIVE_DISTANCE + 1)
FORWARD_TILE = {"QUERY_BLOCK": 64, "KEY_BLOCK": 32, "num_warps": 4, "num_stages": 2}
QUERY_GRADIENT_TILE = {"QUERY_BLOCK": 64, "KEY_BLOCK": 32, "num_warps": 4, "num_stages": 2}
KEY_GRADIENT_TILE = {"QUERY_BLOCK": 32, "KEY_BLOCK": 64, "num_warps": 4, "num_stages": 2}


class PackedAttention(torch.autograd.Function):
    """Queries [1, N, W] attend to keys and values [1, M, 2W] within their spans [N, 3]. `bias`
    [H, BIAS_SIZE] gives the number of heads, and is added only in self-attention."""

    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys_values: Tensor, bias: Tensor, mask: Any
    ) -> Tensor:
        queries, keys_values = queries.contiguous(), keys_values.contiguous()
        head_count, query_count = len(bias), queries.shape[1]
        head_size = queries.shape[2] // head_count
        output = torch.empty_like(queries)
        log_sums = queries.new_empty(head_count, query_count, dtype=torch.float32)
        inputs = queries, keys_values, bias, mask.span_table, log_sums
        context.mask = mask
        context.constants = {
            "HEAD_COUNT": head_count,
            "HEAD_SIZE": head_size,
            "HEAD_BLOCK": triton.next_power_of_2(head_size),
            "USES_BIAS": mask.is_self_attention,
        }
        grid = head_count, triton.cdiv(query_count, FORWARD_TILE["QUERY_BLOCK"])
        _attend[grid](*inputs, output, query_count, **context.constants, **FORWARD_TILE)
        context.save_for_backward(*inputs, output)
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, output = context.saved_tensors
        queries, keys_values, bias, _, log_sums = inputs
        head_count, query_count, key_count = len(bias), queries.shape[1], keys_values.shape[1]
        grad_queries, grad_keys_values = torch.empty_like(queries), torch.empty_like(keys_values)
        inputs += [grad_output.contiguous(), torch.empty_like(log_sums)]

        block_count = triton.cdiv(query_count, QUERY_GRADIENT_TILE["QUERY_BLOCK"])
        grad_bias = log_sums.new_empty(*bias.shape, block_count)
        _differentiate_queries[head_count, block_count](
            *inputs,
            output,
            grad_queries,
            grad_bias,
            query_count,
            **context.constants,
            **QUERY_GRADIENT_TILE,
        )
        query_ranges = context.mask.find_query_ranges(key_count, KEY_GRADIENT_TILE["KEY_BLOCK"])
        _differentiate_keys[head_count, len(query_ranges)](
            *inputs,
            query_ranges,
            grad_keys_values,
            query_count,
            key_count,
            **context.constants,
            **KEY_GRADIENT_TILE,
        )
        summed_bias = grad_bias.sum(2).to(bias.dtype) if context.mask.is_self_attention else None
        return grad_queries, grad_keys_values, summed_bias, None


@triton.jit
def _locate_head(
    rows: tl.tensor,
    row_limit: tl.tensor,
    ROW_WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets [rows, HEAD_BLOCK] of this program's head, and which of them exist."""
    columns = tl.arange(0, HEAD_BLOCK)[None, :]
    mask = rows[:, None] < row_limit
    if HEAD_BLOCK != HEAD_SIZE:
        mask &= columns < HEAD_SIZE
    return rows[:, None] * ROW_WIDTH + tl.program_id(0) * HEAD_SIZE + columns, mask


@triton.jit
def _load_keys(
    keys_values: tl.tensor,
    keys: tl.tensor,
    key_limit: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """This head's keys and values, with zeros from `key_limit` on."""
    offsets, mask = _locate_head(keys, key_limit, 2 * WIDTH, HEAD_SIZE, HEAD_BLOCK)
    key = tl.load(keys_values + offsets, mask, 0.0)
    return key, tl.load(keys_values + WIDTH + offsets, mask, 0.0)


@triton.jit
def _load_spans(
    spans: tl.tensor, rows: tl.tensor, row_limit: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Rows from `row_limit` on get an empty span after all keys."""
    first = tl.load(spans + 3 * rows, rows < row_limit, 1 << 30).to(tl.int32)
    return first, tl.load(spans + 3 * rows + 1, rows < row_limit, 0).to(tl.int32)


@triton.jit
def _compute_scores(
    products: tl.tensor,
    rows: tl.tensor,
    keys: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    bias: tl.tensor,
    HEAD_SIZE: tl.constexpr,
    USES_BIAS: tl.constexpr,
) -> tl.tensor:
    """Attention logits to base 2. `rows`, `keys`, `first` and `stop` broadcast to `products`."""
    scores = products * (LOG2_E * HEAD_SIZE**-0.5)
    if USES_BIAS:
        distances = tl.minimum(tl.maximum(keys - rows, -MAX_DISTANCE), MAX_DISTANCE)
        head_bias = bias + tl.program_id(0) * BIAS_SIZE + MAX_DISTANCE
        scores += tl.load(head_bias + distances).to(tl.float32) * LOG2_E
    return tl.where((keys >= first) & (keys < stop), scores, float("-inf"))


@triton.jit(do_not_specialize=["query_count"])
def _attend(
    queries: tl.tensor,
    keys_values: tl.tensor,
    bias: tl.tensor,
    spans: tl.tensor,
    log_sums: tl.tensor,
    output: tl.tensor,
    query_count: tl.tensor,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    USES_BIAS: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
) -> None:
    """Fill `output`, and `log_sums` [H, N] with the logarithms of the softmax denominators."""
    WIDTH: tl.constexpr = HEAD_COUNT * HEAD_SIZE
    rows = tl.program_id(1) * QUERY_BLOCK + tl.arange(0, QUERY_BLOCK)
    offsets, mask = _locate_head(rows, query_count, WIDTH, HEAD_SIZE, HEAD_BLOCK)
    query = tl.load(queries + offsets, mask, 0.0)
    first, stop = _load_spans(spans, rows, query_count)
    key_limit = tl.max(stop)
    maxima = tl.full([QUERY_BLOCK], -1e30, tl.float32)
    sums = tl.zeros([QUERY_BLOCK], tl.float32)
    context_sums = tl.zeros([QUERY_BLOCK, HEAD_BLOCK], tl.float32)
    for start in range(tl.min(first), key_limit, KEY_BLOCK):
        keys = start + tl.arange(0, KEY_BLOCK)
        key, value = _load_keys(keys_values, keys, key_limit, WIDTH, HEAD_SIZE, HEAD_BLOCK)
        products = tl.dot(query, tl.trans(key), input_precision="ieee")
        scores = _compute_scores(
            products,
            rows[:, None],
            keys[None, :],
            first[:, None],
            stop[:, None],
            bias,
            HEAD_SIZE,
            USES_BIAS,
        )
        new_maxima = tl.maximum(maxima, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_maxima[:, None]), tl.exp2(maxima - new_maxima)
        maxima, sums = new_maxima, sums * decay + tl.sum(weights, 1)
        context_sums = tl.dot(
            weights.to(value.dtype), value, context_sums * decay[:, None], input_precision="ieee"
        )
    sums = tl.where(sums > 0, sums, 1.0)  # A query with an empty span outputs zeros.
    tl.store(output + offsets, context_sums / sums[:, None], mask)
    log_sums += tl.program_id(0) * query_count
    tl.store(log_sums + rows, maxima + tl.log2(sums), rows < query_count)


@triton.jit(do_not_specialize=["query_count"])
def _differentiate_queries(
    queries: tl.tensor,
    keys_values: tl.tensor,
    bias: tl.tensor,
    spans: tl.tensor,
    log_sums: tl.tensor,
    grad_output: tl.tensor,
    mean_grads: tl.tensor,
    output: tl.tensor,
    grad_queries: tl.tensor,
    grad_bias: tl.tensor,
    query_count: tl.tensor,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    USES_BIAS: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
) -> None:
    """Fill `grad_queries`, this block's column of `grad_bias` [H, BIAS_SIZE, blocks], and
    `mean_grads` [H, N] with the weighted means of the attention weights' gradients."""
    WIDTH: tl.constexpr = HEAD_COUNT * HEAD_SIZE
    rows = tl.program_id(1) * QUERY_BLOCK + tl.arange(0, QUERY_BLOCK)
    offsets, mask = _locate_head(rows, query_count, WIDTH, HEAD_SIZE, HEAD_BLOCK)
    query, grad_context = (
        tl.load(queries + offsets, mask, 0.0),
        tl.load(grad_output + offsets, mask, 0.0),
    )
    mean_grad = tl.sum(grad_context.to(tl.float32) * tl.load(output + offsets, mask, 0.0), 1)
    head_rows = tl.program_id(0) * query_count + rows
    tl.store(mean_grads + head_rows, mean_grad, rows < query_count)
    log_sum = tl.load(log_sums + head_rows, rows < query_count, 0.0)
    first, stop = _load_spans(spans, rows, query_count)
    key_limit = tl.max(stop)
    grad_query = tl.zeros([QUERY_BLOCK, HEAD_BLOCK], tl.float32)
    bins = tl.arange(0, 2 * MAX_DISTANCE)
    diagonals = tl.zeros([QUERY_BLOCK, 2 * MAX_DISTANCE], tl.float32)
    far_left = tl.zeros([QUERY_BLOCK], tl.float32)
    for start in range(tl.min(first), key_limit, KEY_BLOCK):
        keys = start + tl.arange(0, KEY_BLOCK)
        key, value = _load_keys(keys_values, keys, key_limit, WIDTH, HEAD_SIZE, HEAD_BLOCK)
        products = tl.dot(query, tl.trans(key), input_precision="ieee")
        scores = _compute_scores(
            products,
            rows[:, None],
            keys[None, :],
            first[:, None],
            stop[:, None],
            bias,
            HEAD_SIZE,
            USES_BIAS,
        )
        grad_weights = tl.dot(grad_context, tl.trans(value), input_precision="ieee")
        grad_scores = tl.exp2(scores - log_sum[:, None]) * (grad_weights - mean_grad[:, None])
        grad_query = tl.dot(grad_scores.to(key.dtype), key, grad_query, input_precision="ieee")
        if USES_BIAS:
            columns = rows[:, None] + bins[None, :] - MAX_DISTANCE - start
            is_in_tile = (columns >= 0) & (columns < KEY_BLOCK)
            gathered = tl.gather(grad_scores, tl.where(is_in_tile, columns, 0), 1)
            diagonals += tl.where(is_in_tile, gathered, 0.0)
            is_far_left = keys[None, :] < rows[:, None] - MAX_DISTANCE
            far_left += tl.sum(tl.where(is_far_left, grad_scores, 0.0), 1)
    tl.store(grad_queries + offsets, grad_query * HEAD_SIZE**-0.5, mask)
    if USES_BIAS:
        totals = tl.sum(diagonals, 0) + tl.where(bins == 0, tl.sum(far_left), 0.0)
        grad_bias += tl.program_id(0) * BIAS_SIZE * tl.num_programs(1) + tl.program_id(1)
        tl.store(grad_bias + bins * tl.num_programs(1), totals)
        # The gradients of a softmax's inputs sum to zero, which gives the last bin.
        tl.store(grad_bias + 2 * MAX_DISTANCE * tl.num_programs(1), -tl.sum(totals))


@triton.jit(do_not_specialize=["query_count", "key_count"])
def _differentiate_keys(
    queries: tl.tensor,
    keys_values: tl.tensor,
    bias: tl.tensor,
    spans: tl.tensor,
    log_sums: tl.tensor,
    grad_output: tl.tensor,
    mean_grads: tl.tensor,
    query_ranges: tl.tensor,
    grad_keys_values: tl.tensor,
    query_count: tl.tensor,
    key_count: tl.tensor,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr,
    USES_BIAS: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
    KEY_BLOCK: tl.constexpr,
) -> None:
    """Fill `grad_keys_values`. Tiles are [keys, queries] here."""
    WIDTH: tl.constexpr = HEAD_COUNT * HEAD_SIZE
    keys = tl.program_id(1) * KEY_BLOCK + tl.arange(0, KEY_BLOCK)
    key, value = _load_keys(keys_values, keys, key_count, WIDTH, HEAD_SIZE, HEAD_BLOCK)
    grad_key = tl.zeros([KEY_BLOCK, HEAD_BLOCK], tl.float32)
    grad_value = tl.zeros([KEY_BLOCK, HEAD_BLOCK], tl.float32)
    first_row = tl.load(query_ranges + 2 * tl.program_id(1)).to(tl.int32)
    row_limit = tl.load(query_ranges + 2 * tl.program_id(1) + 1).to(tl.int32)
    for start in range(first_row, row_limit, QUERY_BLOCK):
        rows = start + tl.arange(0, QUERY_BLOCK)
        offsets, mask = _locate_head(rows, row_limit, WIDTH, HEAD_SIZE, HEAD_BLOCK)
        query, grad_context = (
            tl.load(queries + offsets, mask, 0.0),
            tl.load(grad_output + offsets, mask, 0.0),
        )
        head_rows = tl.program_id(0) * query_count + rows
        log_sum = tl.load(log_sums + head_rows, rows < row_limit, 0.0)
        mean_grad = tl.load(mean_grads + head_rows, rows < row_limit, 0.0)
        first, stop = _load_spans(spans, rows, row_limit)
        products = tl.dot(key, tl.trans(query), input_precision="ieee")
        scores = _compute_scores(
            products,
            rows[None, :],
            keys[:, None],
            first[None, :],
            stop[None, :],
            bias,
            HEAD_SIZE,
            USES_BIAS,
        )
        weights = tl.exp2(scores - log_sum[None, :])
        grad_value = tl.dot(
            weights.to(query.dtype), grad_context, grad_value, input_precision="ieee"
        )
        grad_weights = tl.dot(value, tl.trans(grad_context), input_precision="ieee")
        grad_scores = weights * (grad_weights - mean_grad[None, :])
        grad_key = tl.dot(grad_scores.to(query.dtype), query, grad_key, input_precision="ieee")
    key_offsets, key_mask = _locate_head(keys, key_count, 2 * WIDTH, HEAD_SIZE, HEAD_BLOCK)
    tl.store(grad_keys_values + key_offsets, grad_key * HEAD_SIZE**-0.5, key_mask)
    tl.store(grad_keys_values + WIDTH + key_offsets, grad_value, key_mask)
