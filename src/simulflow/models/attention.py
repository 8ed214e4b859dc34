"""Multi-head attention with a relative position bias.

A GPU runs torch's fused operator. A CPU runs `attention_kernels`, because torch's operator is
several times slower there for short sentences. Every mask is one range of keys per query.

Shapes: B sentences, T queries, S keys, W width, H heads, R = 2 MAX_RELATIVE_DISTANCE + 1.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simulflow.base.ragged import Array
from simulflow.base.simd import LANES
from simulflow.models import attention_kernels as kernels
from simulflow.models.settings import MAX_RELATIVE_DISTANCE


class AttentionMask:
    """The mask of a padded batch: query t of sentence b attends to keys `first[b]:stop[b, t]`.

    For relative distances, the queries have the positions of the last T keys.
    """

    def __init__(self, stop: Tensor, key_count: int, first: Tensor | None = None) -> None:
        self.stop, self.key_count = stop, key_count
        self.first = torch.zeros_like(stop[:, :1]) if first is None else first[:, None]
        self.query_positions = torch.arange(
            key_count - stop.shape[1], key_count, device=stop.device
        )
        self._bias_tables: tuple[Tensor, Tensor] | None = None  # Computed once for all layers.

    @cached_property
    def spans(self) -> Array:
        """[B * T, 3], as `attention_kernels` defines them."""
        stop = self.stop.maximum(self.first)  # A padding query has stop 0, which may precede first.
        spans = torch.stack(torch.broadcast_tensors(self.first, stop, self.query_positions), -1)
        spans += torch.arange(len(spans))[:, None, None] * self.key_count
        return spans.flatten(0, 1).numpy()

    @cached_property
    def is_masked(self) -> Tensor:
        """[B, 1, T, S], true where a query may not attend to a key."""
        positions = torch.arange(self.key_count, device=self.stop.device)
        return ((positions < self.first[..., None]) | (positions >= self.stop[..., None]))[:, None]

    def compute_additive_mask(self, bias: Tensor) -> Tensor:
        """Return [B, H, T, S]: `bias` [H, R] by relative distance, plus -1e4 at masked keys.

        A product with one-hot vectors selects the bias, because the gradient of indexing sorts.
        """
        if self._bias_tables is None:
            # The fused operator would copy a mask whose rows are not a multiple of 16 bytes.
            positions = torch.arange(self.key_count + -self.key_count % 8, device=bias.device)
            is_masked = functional.pad(self.is_masked, (0, len(positions) - self.key_count))
            limit = MAX_RELATIVE_DISTANCE
            distances = (positions - self.query_positions[:, None]).clamp(-limit, limit).flatten()
            one_hot = distances == torch.arange(-limit, limit + 1, device=bias.device)[:, None]
            self._bias_tables = one_hot.to(bias.dtype), is_masked.to(bias.dtype) * -1e4
        one_hot, mask = self._bias_tables
        return (mask + (bias @ one_hot).view(-1, *mask.shape[2:]))[..., : self.key_count]


class PackedAttentionMask:
    """The mask of sentences that are concatenated into one row, with no padding between them.

    Row n of `span_table` [N, 3] holds query n's first key, the key after its last, and n. The
    queries of a sentence share their first key, and the sentences' keys are in the same order.
    """

    def __init__(self, span_table: Tensor, is_self_attention: bool) -> None:
        self.span_table, self.is_self_attention = span_table, is_self_attention
        self._query_ranges: Tensor | None = None  # Computed once for all layers.

    @cached_property
    def spans(self) -> Array:
        return self.span_table.numpy()

    @cached_property
    def key_count(self) -> int:
        """The largest number of keys that one query attends to."""
        return int((self.spans[:, 1] - self.spans[:, 0]).max())

    def find_query_ranges(self, key_count: int, block_size: int) -> Tensor:
        """For each block of `block_size` keys, the first query of the sentences that overlap it,
        and the query after their last: [blocks, 2]."""
        if self._query_ranges is None:
            first_keys = self.span_table[:, 0].contiguous()
            starts = torch.arange(0, key_count, block_size, device=first_keys.device)
            sentence_starts = first_keys[torch.searchsorted(first_keys, starts, right=True) - 1]
            bounds = torch.stack([sentence_starts, starts + block_size], 1)
            self._query_ranges = torch.searchsorted(first_keys, bounds)
        return self._query_ranges


AnyAttentionMask = AttentionMask | PackedAttentionMask


def attend(queries: Tensor, keys_values: Tensor, bias: Tensor, mask: AnyAttentionMask) -> Tensor:
    """Scaled dot-product attention of `queries` [B, T, W] over `keys_values` [B, S, 2W].

    `bias` [H, R] is added to the logits by clipped relative distance. Returns [B, T, W].
    """
    output: Tensor
    if queries.is_cpu and queries.dtype == torch.float16:  # The CPU kernels have no float16.
        output = _KernelAttention.apply(queries.float(), keys_values.float(), bias, mask).half()
    elif queries.is_cpu:
        output = _KernelAttention.apply(queries, keys_values, bias, mask)
    elif isinstance(mask, PackedAttentionMask):
        from simulflow.models.attention_triton import PackedAttention

        output = PackedAttention.apply(queries, keys_values, bias, mask)
    else:
        output = attend_fused(queries, keys_values, bias, mask)
    return output


def attend_fused(queries: Tensor, keys_values: Tensor, bias: Tensor, mask: AttentionMask) -> Tensor:
    """`attend` with torch's fused operator, on any device."""
    head_count = len(bias)
    keys, values = (
        part.transpose(1, 2) for part in keys_values.unflatten(-1, (2, head_count, -1)).unbind(2)
    )
    queries = queries.unflatten(-1, (head_count, -1)).transpose(1, 2)
    output = functional.scaled_dot_product_attention(
        queries, keys, values, mask.compute_additive_mask(bias)
    )
    return output.transpose(1, 2).flatten(2)


class _KernelAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys_values: Tensor, bias: Tensor, mask: AnyAttentionMask
    ) -> Tensor:
        output = queries.new_empty(queries.shape)
        padded_key_count = -(-mask.key_count // LANES) * LANES
        weights = torch.empty(len(mask.spans), len(bias), padded_key_count).numpy()
        inputs = as_rows(queries), as_rows(keys_values), mask.spans
        kernels.attend(*inputs, as_rows(bias.float()), weights, as_rows(output))
        context.inputs, context.shapes = (*inputs, weights), (keys_values.shape, bias.shape)
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        grad_queries = grad_output.new_empty(grad_output.shape)
        grad_keys_values, grad_bias = map(torch.zeros, context.shapes)
        gradients = map(as_rows, (grad_output, grad_queries, grad_keys_values, grad_bias))
        kernels.attend_backward(*context.inputs, *gradients)
        converted = grad_output.new_empty(grad_keys_values.shape)
        kernels.convert_dtype(as_rows(grad_keys_values), as_rows(converted))
        return grad_queries, converted, grad_bias, None


def as_rows(tensor: Tensor) -> Array:
    """Return a 2-D array for the kernels, with bfloat16 as uint16. It shares the memory of a
    contiguous tensor."""
    rows = tensor.detach().contiguous().flatten(0, -2)
    return (rows.view(torch.uint16) if rows.dtype == torch.bfloat16 else rows).numpy()
