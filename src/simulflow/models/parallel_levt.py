"""The non-autoregressive Levenshtein Transformer (Gu et al. 2019), as Han et al. (2020) stream it.

A bidirectional decoder reads BOS, a draft and EOS, and feeds the deletion, placeholder and token
heads. The token head fills a placeholder from the state on its left, as an autoregressive decoder
predicts the next token, so training can start from an autoregressive teacher's weights.

Shapes: B sentences, T target tokens, W width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simulflow.models.attention import AttentionMask
from simulflow.models.kinds import NetworkKind
from simulflow.models.settings import MAX_PLACEHOLDERS, PAD, Architecture
from simulflow.models.transformer import TransformerNetwork, create_self_attention_mask


class ParallelLevtNetwork(TransformerNetwork):
    """The token id `vocabulary_size + n` is the placeholder with index n within its gap."""

    def __init__(
        self,
        kind: NetworkKind,
        architecture: Architecture,
        vocabulary_size: int,
        dropout: float,
        image_size: int,
    ) -> None:
        super().__init__(kind, architecture, vocabulary_size, dropout, image_size)
        width = architecture.width
        self.placeholder_embedding = nn.Parameter(
            torch.randn(MAX_PLACEHOLDERS, width) * width**-0.5
        )
        self.deletion_head = nn.Linear(width, 1)
        self.placeholder_head = nn.Linear(2 * width, MAX_PLACEHOLDERS + 1)

    def decode_draft(
        self, draft: Tensor, memory: Sequence[Tensor], memory_lengths: Tensor
    ) -> Tensor:
        """Run one bidirectional decoder pass, from token ids [B, T] to states [B, T, W]."""
        cross_mask = AttentionMask(memory_lengths * (draft != PAD), memory[0].shape[1])
        self_mask = create_self_attention_mask(draft, is_causal=False)
        return self.decode_without_cache(draft, memory, self_mask, cross_mask)

    def compute_edit_logits(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return each position's deletion logit [B, T], and the logits of the number of
        placeholders in the gap on its right [B, T - 1, MAX_PLACEHOLDERS + 1]."""
        gap_states = torch.cat([states[:, :-1], states[:, 1:]], -1)
        return self.deletion_head(states)[..., 0], self.placeholder_head(gap_states)

    def _embed_target(self, target: Tensor) -> Tensor:
        embedding = torch.cat([self.embedding, self.placeholder_embedding])
        states = nn.functional.embedding(target, embedding) * self.architecture.width**0.5
        return self.dropout.forward(states)
