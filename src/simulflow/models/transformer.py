"""The encoder-decoder Transformer behind the built-in network kinds.

The decoder is causal, and the token head at position i predicts token i + 1.

- `autoregressive` adds nothing to that.
- `waitk` has a causal encoder.
- `gsimt` has a causal encoder, and a gate that chooses between WRITE and READ. The lower decoder
  layers attend only to the source prefix that every read/write path has read at that position, so
  only the top layer's state depends on the path.
- `levt`, the Levenshtein Transformer, adds a bidirectional edit layer that feeds the deletion and
  placeholder heads. Each token's surprisal under the token head is an input of that layer. The gap
  after the last token has a separate head on the decoder, so appending needs no edit-layer pass.

With `image`, the projected features of the whole image are one more position before the source.
The names of parameters and submodules are the keys of stored weights, and cannot change.

Shapes: B sentences, T target tokens, S source tokens, W width.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from simulflow.models.attention import AnyAttentionMask, AttentionMask
from simulflow.models.base import PastCache, TiedEmbeddingNetwork
from simulflow.models.blocks import (
    ImageProjection,
    PooledDropout,
    ResidualStream,
    TransformerLayer,
)
from simulflow.models.kinds import KINDS, NetworkKind
from simulflow.models.settings import (
    BOS,
    GAP_CLASS_COUNT,
    PAD,
    SURPRISAL_FEATURE_COUNT,
    Architecture,
)


class TransformerNetwork(TiedEmbeddingNetwork):
    def __init__(
        self,
        kind: NetworkKind,
        architecture: Architecture,
        vocabulary_size: int,
        dropout: float = 0,
        image_size: int = 0,
    ) -> None:
        super().__init__(kind, architecture, vocabulary_size)
        width = architecture.width
        self.dropout = PooledDropout(dropout)
        self.encoder = nn.ModuleList(
            TransformerLayer(architecture, self.dropout, has_cross_attention=False)
            for _ in range(architecture.encoder_layers)
        )
        self.decoder = nn.ModuleList(
            TransformerLayer(architecture, self.dropout, has_cross_attention=True)
            for _ in range(architecture.decoder_layers)
        )
        if KINDS[kind].has_edit_layer:
            # The projection of the surprisal features.
            self.doubt_embedding = nn.Parameter(torch.randn(SURPRISAL_FEATURE_COUNT, width))
            self.editor = TransformerLayer(
                architecture, PooledDropout(0), has_cross_attention=False
            )
            self.edit_heads = nn.Linear(width, 1 + 2 * GAP_CLASS_COUNT)
        if KINDS[kind].has_end_head:
            self.end_head = nn.Linear(width, GAP_CLASS_COUNT)
        if architecture.image:
            self.seeing = ImageProjection(image_size, width)

    def get_memory_length(self, source_length: int) -> int:
        return source_length + bool(self.architecture.image)

    def encode(self, source: Tensor, images: Tensor | None = None) -> list[Tensor]:
        states = self._embed_with_dropout(source)
        if images is not None:
            states = torch.cat([self.dropout(self.seeing(images[:, -1:])), states], 1)
            source = nn.functional.pad(source, (1, 0), value=BOS)
        mask = create_self_attention_mask(source, KINDS[self.kind].has_causal_encoder)
        return self._run_encoder(states, mask)

    def encode_packed(
        self, source: Tensor, mask: AnyAttentionMask, images: tuple[Tensor, Tensor] | None
    ) -> list[Tensor]:
        """Encode tokens [B, S], whose sentences `mask` separates, to each decoder layer's memory.

        `images` holds the features of whole images [count, size], and each token's index into them
        [B, S]. In that case each sentence begins with BOS, which its image replaces.
        """
        states = self.embed_tokens(source)
        if images is not None:
            projected = nn.functional.embedding(images[1], self.seeing(images[0]))
            states = torch.where((source == BOS)[..., None], projected, states)
        return self._run_encoder(self.dropout(states), mask)

    def decode_without_cache(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        self_mask: AnyAttentionMask,
        cross_mask: AnyAttentionMask,
    ) -> Tensor:
        """Return the decoder's states [B, T, W] for the whole `target` [B, T]."""
        hidden = ResidualStream.from_states(self._embed_target(target))
        for layer, layer_memory in zip(self.decoder, memory, strict=True):
            hidden = layer(hidden, self_mask, (layer_memory, cross_mask))
        return hidden.normed

    def decode(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        lower_memory_lengths: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        lower_lengths = memory_lengths if lower_memory_lengths is None else lower_memory_lengths
        hidden, cache = self.decode_lower_layers(target, memory, lower_lengths, past, attention)
        states = self.decode_top_layer(hidden, memory, memory_lengths * (target != PAD), attention)
        if attention and self.architecture.image:
            attention[:] = [weights[..., 1:] for weights in attention]
        return states, cache

    def decode_lower_layers(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[ResidualStream, list[Tensor]]:
        """Run `decode` up to and including the top layer's self-attention."""
        past_length, past_starts = (past[0][0].shape[1], past[1]) if past else (0, None)
        self_mask = create_self_attention_mask(target, True, past_length, past_starts)
        cross_mask = AttentionMask(memory_lengths * (target != PAD), memory[0].shape[1])
        hidden, cache = ResidualStream.from_states(self._embed_with_dropout(target)), []
        for index, layer in enumerate(cast(Sequence[TransformerLayer], self.decoder)):
            hidden, keys_values = layer.apply_self_attention(
                hidden, self_mask, past[0][index] if past else None
            )
            cache.append(keys_values)
            if index < len(self.decoder) - 1:
                source = memory[index], cross_mask
                hidden = layer.apply_pointwise_blocks(hidden, source, attention)
        return hidden, cache

    def decode_top_layer(
        self,
        hidden: ResidualStream,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Run the rest of `decode` on the result of `decode_lower_layers`. Returns [B, T, W]."""
        source = memory[-1], AttentionMask(memory_lengths, memory[0].shape[1])
        layer = cast(TransformerLayer, self.decoder[-1])
        return layer.apply_pointwise_blocks(hidden, source, attention).normed

    def run_edit_layer(
        self, target: Tensor, states: Tensor, probs: Tensor, mask: AnyAttentionMask | None = None
    ) -> Tensor:
        """Predict the edits of a draft.

        Args:
            target: BOS and the draft's token ids, [B, T].
            states: The decoder's states for `target`, [B, T, W].
            probs: [B, T, 2], the token head's probabilities of the draft's next token and of the
                most probable next token.
            mask: Separates packed sentences. By default each row is one sentence.

        Returns:
            [B, T, 1 + 2 GAP_CLASS_COUNT]: each position's deletion logit, its term of the
            placeholder logits of the gap on its right, and its term for the gap on its left.
        """
        log_probs = probs[:, :-1].float().clamp_min(1e-6).log()
        # Two features per token, compressed by log1p: its surprisal, and its margin to the argmax.
        features = torch.stack([-log_probs[..., 0], log_probs[..., 1] - log_probs[..., 0]], -1)
        next_ids = target[:, 1:, None]
        features = features.log1p() * ((next_ids != PAD) & (next_ids != BOS))
        # Each position gets the features of its own token and of the next one.
        pad = nn.functional.pad
        features = torch.cat([pad(features, (0, 0, 1, 0)), pad(features, (0, 0, 0, 1))], -1)
        states = states + features.to(states.dtype) @ self.doubt_embedding
        mask = mask or create_self_attention_mask(target, is_causal=False)
        hidden = self.editor(ResidualStream.from_states(states), mask)
        logits: Tensor = self.edit_heads(hidden.normed)
        return logits

    def _run_encoder(self, states: Tensor, mask: AnyAttentionMask) -> list[Tensor]:
        hidden = ResidualStream.from_states(states)
        for layer in self.encoder:
            hidden = layer(hidden, mask)
        return [
            cast(TransformerLayer, layer).source_key_value(hidden.normed) for layer in self.decoder
        ]

    def _embed_target(self, target: Tensor) -> Tensor:
        return self._embed_with_dropout(target)

    def _embed_with_dropout(self, token_ids: Tensor) -> Tensor:
        return self.dropout.forward(self.embed_tokens(token_ids))


def create_self_attention_mask(
    token_ids: Tensor, is_causal: bool, past_length: int = 0, past_starts: Tensor | None = None
) -> AttentionMask:
    """Mask right-padded `token_ids` [B, T] that follow `past_length` cached positions, of which
    those before `past_starts` [B] are padding."""
    is_token = token_ids != PAD
    key_counts = is_token.cumsum(1) if is_causal else is_token.sum(1, keepdim=True)
    stop = (past_length + key_counts) * is_token
    return AttentionMask(stop, past_length + token_ids.shape[1], past_starts)
