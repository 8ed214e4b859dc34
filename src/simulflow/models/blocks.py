"""Pre-norm Transformer layers with a learned relative position bias.

The names of parameters and submodules are the keys of stored weights, and cannot change.

Shapes: B sentences, T queries, S keys, W width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from simulflow.base.fusion import fusible
from simulflow.models.attention import AnyAttentionMask, AttentionMask, attend
from simulflow.models.rng import BATCH_RNG
from simulflow.models.settings import MAX_RELATIVE_DISTANCE, Architecture

MASK_OFFSET_COUNT = 1 << 20  # A dropout mask starts at one of the first so many values of the pool.


def normalise_states(states: Tensor) -> Tensor:
    """Layer normalisation with no gain or bias."""
    return functional.layer_norm(states, states.shape[-1:])


def create_linear(input_size: int, output_size: int, gain: float = 1.0) -> nn.Linear:
    """Return a layer with no bias, initialised with standard deviation gain / sqrt(input_size)."""
    layer = nn.Linear(input_size, output_size, bias=False)
    nn.init.normal_(layer.weight, std=gain * input_size**-0.5)
    return layer


class ResidualStream(NamedTuple):
    """The hidden states [B, T, W], and their layer norm, which is the next sublayer's input."""

    states: Tensor
    normed: Tensor

    @staticmethod
    def from_states(states: Tensor) -> "ResidualStream":
        return ResidualStream(states, normalise_states(states))


@fusible(dynamic_axis=1)
def _add_and_normalise(states: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
    states = states + update
    return states, normalise_states(states)


@fusible(dynamic_axis=1)
def _drop_add_and_normalise(states: Tensor, update: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    states = states + functional.dropout(update, rate)
    return states, normalise_states(states)


class PooledDropout(nn.Module):
    """Dropout whose masks on a CPU are random slices of one precomputed pool. Sampling a new mask
    would cost more than the matrix product before it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.pool = torch.empty(0)

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return states
        if states.is_cpu:
            return states * self._sample_mask(states)
        return functional.dropout(states, self.rate)

    def add_residual(self, hidden: ResidualStream, update: Tensor) -> ResidualStream:
        """Apply dropout to a sublayer's output `update`, and add it to the residual stream."""
        if not (self.training and self.rate):
            return ResidualStream(*_add_and_normalise(hidden.states, update))
        if update.is_cpu:
            states = hidden.states.addcmul(update, self._sample_mask(update))
            return ResidualStream.from_states(states)
        return ResidualStream(*_drop_add_and_normalise(hidden.states, update, self.rate))

    def _sample_mask(self, states: Tensor) -> Tensor:
        pool = self.pool  # Read once, since another thread may replace the attribute.
        if len(pool) < MASK_OFFSET_COUNT + states.numel():
            samples = torch.rand(
                MASK_OFFSET_COUNT + 2 * states.numel(), generator=torch.Generator().manual_seed(0)
            )
            pool = self.pool = ((samples >= self.rate) / (1 - self.rate)).to(states)
        # A multiple of 8 keeps vector loads aligned.
        start = 8 * int(torch.randint(MASK_OFFSET_COUNT // 8, (), generator=BATCH_RNG.get()))
        return pool[start : start + states.numel()].view_as(states)


class ImageProjection(nn.Module):
    """Projects image features into the embedding space. A missing image has all-zero features."""

    def __init__(self, feature_size: int, width: int) -> None:
        super().__init__()
        self.matrix = create_linear(feature_size, width)

    def forward(self, features: Tensor) -> Tensor:
        states: Tensor = self.matrix(normalise_states(features).to(self.matrix.weight.dtype))
        return states


def compute_attention_weights(
    queries: Tensor, keys_values: Tensor, head_count: int, mask: AttentionMask
) -> Tensor:
    """Return the weights [B, T, S], averaged over heads, which `attend` does not expose."""
    keys = keys_values[..., : queries.shape[-1]].unflatten(-1, (head_count, -1))
    scores = torch.einsum("bthw,bshw->bhts", queries.unflatten(-1, (head_count, -1)), keys).float()
    scores *= keys.shape[-1] ** -0.5
    return scores.masked_fill(mask.is_masked, -1e4).softmax(-1).mean(1)


class TransformerLayer(nn.Module):
    """Self-attention, optional cross-attention, and a feed-forward block."""

    zero_bias: Tensor  # Cross-attention has no position bias.

    def __init__(
        self, architecture: Architecture, dropout: PooledDropout, has_cross_attention: bool
    ) -> None:
        super().__init__()
        width, head_count = architecture.width, architecture.heads
        self.dropout = dropout
        # The bias starts as a penalty that is linear in the distance, with one slope per head.
        slopes = 2.0 ** -torch.arange(head_count).mul(4 / head_count)
        distances = torch.arange(-MAX_RELATIVE_DISTANCE, MAX_RELATIVE_DISTANCE + 1)
        self.distance_bias = nn.Parameter(-slopes[:, None] * distances.abs())
        self.query = create_linear(width, width)
        self.key_value = create_linear(width, 2 * width)
        self.self_out = create_linear(width, width, 0.2)
        if has_cross_attention:
            zero_bias = torch.zeros_like(self.distance_bias)
            self.register_buffer("zero_bias", zero_bias, persistent=False)
            self.source_query = create_linear(width, width)
            self.source_key_value = create_linear(width, 2 * width)
            self.source_out = create_linear(width, width, 0.2)
        self.expand = create_linear(width, architecture.feed_forward)
        self.contract = create_linear(architecture.feed_forward, width, 0.2)

    def forward(
        self,
        hidden: ResidualStream,
        mask: AnyAttentionMask,
        source: tuple[Tensor, AnyAttentionMask] | None = None,
    ) -> ResidualStream:
        """`source` holds the memory [B, S, 2W] and the mask for cross-attention."""
        return self.apply_pointwise_blocks(self.apply_self_attention(hidden, mask, None)[0], source)

    def apply_self_attention(
        self, hidden: ResidualStream, mask: AnyAttentionMask, past: Tensor | None
    ) -> tuple[ResidualStream, Tensor]:
        """Return the new states, and the keys and values [B, S, 2W] of past and new positions."""
        keys_values = self.key_value(hidden.normed)
        if past is not None:
            keys_values = torch.cat([past, keys_values], 1)
        context = attend(self.query(hidden.normed), keys_values, self.distance_bias, mask)
        return self.dropout.add_residual(hidden, self.self_out(context)), keys_values

    def apply_pointwise_blocks(
        self,
        hidden: ResidualStream,
        source: tuple[Tensor, AnyAttentionMask] | None,
        attention: list[Tensor] | None = None,
    ) -> ResidualStream:
        """Apply cross-attention and the feed-forward block, which treat each position separately.
        If `attention` is given, append the cross-attention weights to it."""
        if source is not None:
            queries, (memory, mask) = self.source_query(hidden.normed), source
            if attention is not None and isinstance(mask, AttentionMask):
                head_count = len(self.zero_bias)
                attention.append(compute_attention_weights(queries, memory, head_count, mask))
            context = attend(queries, memory, self.zero_bias.to(queries.dtype), mask)
            hidden = self.dropout.add_residual(hidden, self.source_out(context))
        return self.dropout.add_residual(hidden, self.contract(self.expand(hidden.normed).relu_()))
