"""The multimodal attentional LSTM of Huang et al. (2016).

Projected image features are extra encoder inputs. `Architecture.image` selects their positions:

- `first` and `last` put the whole image before or after the sentence.
- `regions` puts four regions and then the whole image before the sentence.
- `threads` encodes the sentence five times with shared weights, once after each of those five
  vectors. The decoder attends to all five encodings.

The names of submodules are the keys of stored weights, and cannot change.

Shapes: B sentences, T target tokens, S source tokens, W width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.attention import AttentionMask, attend
from simulflow.models.base import PastCache, TiedEmbeddingNetwork
from simulflow.models.blocks import (
    ImageProjection,
    PooledDropout,
    compute_attention_weights,
    create_linear,
    normalise_states,
)
from simulflow.models.kinds import NetworkKind
from simulflow.models.settings import MAX_RELATIVE_DISTANCE, PAD, Architecture


class LstmNetwork(TiedEmbeddingNetwork):
    """Memory position 0 holds the decoder's initial state, and is excluded from attention.
    A cache holds the hidden and cell states [B, T, 2W]."""

    def __init__(
        self,
        kind: NetworkKind,
        architecture: Architecture,
        vocabulary_size: int,
        dropout: float,
        image_size: int,
    ) -> None:
        super().__init__(kind, architecture, vocabulary_size)
        width = architecture.width
        self.dropout = PooledDropout(dropout)
        self.encoder = nn.LSTM(width, width, architecture.encoder_layers, batch_first=True)
        self.decoder = nn.ModuleList(
            nn.LSTM(width, width, batch_first=True) for _ in range(architecture.decoder_layers)
        )
        self.bridge, self.key = create_linear(width, 2 * width), create_linear(width, width)
        self.combine = create_linear(2 * width, width)
        if architecture.image:
            self.seeing = ImageProjection(image_size, width)

    def get_memory_length(self, source_length: int) -> int:
        image_mode = self.architecture.image
        if image_mode == "threads":
            return 1 + VECTORS_PER_IMAGE * source_length
        return 1 + source_length + {None: 0, "regions": VECTORS_PER_IMAGE}.get(image_mode, 1)

    def encode(self, source: Tensor, images: Tensor | None = None) -> list[Tensor]:
        image_mode, lengths = self.architecture.image, (source != PAD).sum(1)
        inputs = self.dropout(self.embed_tokens(source))
        if image_mode:
            assert images is not None
            features = images[:, -1:] if image_mode in ("first", "last") else images
            image_inputs = self.dropout(self.seeing(features))
            if image_mode == "threads":
                inputs = inputs.repeat_interleave(VECTORS_PER_IMAGE, 0)
                lengths = lengths.repeat_interleave(VECTORS_PER_IMAGE, 0)
                image_inputs = image_inputs.flatten(0, 1)[:, None]
            if image_mode == "last":
                is_end = torch.arange(source.shape[1] + 1, device=source.device) == lengths[:, None]
                inputs = nn.functional.pad(inputs, (0, 0, 0, 1))
                inputs = torch.where(is_end[..., None], image_inputs, inputs)
            else:
                inputs = torch.cat([image_inputs, inputs], 1)
            lengths = lengths + image_inputs.shape[1]
        outputs = self.encoder(inputs)[0]
        final_states = outputs[torch.arange(len(outputs), device=outputs.device), lengths - 1]
        states = normalise_states(normalise_states(outputs) + inputs)
        if image_mode == "threads":
            final_states = final_states.unflatten(0, (-1, VECTORS_PER_IMAGE)).mean(1)
            # Interleave the threads, so that each source token has consecutive memory positions.
            states = states[:, 1:].unflatten(0, (-1, VECTORS_PER_IMAGE))
            states = states.transpose(1, 2).flatten(1, 2)
        initial_state = self.bridge(final_states).tanh()[:, None]
        keys_values = torch.cat([self.key(states), states], -1)
        return [torch.cat([initial_state, keys_values], 1)] * len(self.decoder)

    def decode(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        lower_memory_lengths: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Only the last position of `past` is read. Without `past`, the returned cache is empty."""
        inputs = states = self.dropout(self.embed_tokens(target))
        initial_state, caches = memory[0][:, 0], []
        for index, layer in enumerate(self.decoder):
            if not past:
                states = layer(states, _split_state(initial_state))[0]
                continue
            cache, cache_starts = past[0][index], past[1]
            history = torch.cat([initial_state[:, None], cache], 1)
            has_past = cache_starts < cache.shape[1]
            steps = [torch.where(has_past[:, None], history[:, -1], initial_state)]
            for step_input in states.unbind(1):
                hidden_and_cell = layer(step_input[:, None], _split_state(steps[-1]))[1]
                steps.append(torch.cat(hidden_and_cell, -1)[0])
            caches.append(torch.cat([cache, torch.stack(steps[1:], 1)], 1))
            states = caches[-1][:, cache.shape[1] :, : self.architecture.width]
        states = normalise_states(normalise_states(states) + inputs)
        first_keys = torch.ones_like(memory_lengths[:, 0])
        mask = AttentionMask(memory_lengths * (target != PAD), memory[0].shape[1], first_keys)
        if attention is not None:
            weights = compute_attention_weights(states, memory[0], 1, mask)
            attention += [self._select_source_weights(weights)] * len(self.decoder)
        zero_bias = states.new_zeros(1, 2 * MAX_RELATIVE_DISTANCE + 1)
        context = attend(states, memory[0], zero_bias, mask)
        outputs = self.combine(self.dropout(torch.cat([states, context], -1))).tanh()
        return self.dropout(normalise_states(outputs)), caches

    def _select_source_weights(self, weights: Tensor) -> Tensor:
        """Map attention weights over memory positions to weights over source tokens."""
        if self.architecture.image == "threads":
            return torch.unflatten(weights[..., 1:], -1, (-1, VECTORS_PER_IMAGE)).sum(-1)
        return weights[..., 1 if self.architecture.image == "last" else self.get_memory_length(0) :]


def _split_state(state: Tensor) -> tuple[Tensor, ...]:
    """Split [B, 2W] into the hidden and cell states [1, B, W] that `nn.LSTM` takes."""
    return tuple(part[None].contiguous() for part in state.chunk(2, -1))
