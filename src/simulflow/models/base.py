"""The interface that the training loop and the torch runtime require of a network.

The memory is the encoder's output, in the form in which the decoder attends to it.

Shapes: B sentences, T target tokens, S source tokens, M memory positions, P cached positions,
W width, V vocabulary size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from simulflow.models.kinds import NetworkKind
from simulflow.models.settings import Architecture

# Each layer's cache [B, P, ...], padded on the left, and each row's first real position [B].
PastCache = tuple[Sequence[Tensor], Tensor]


class BaseNetwork(nn.Module):
    """An encoder-decoder with incremental decoding."""

    supports_half_weights = True  # If false, the parameters stay in float32.
    uses_muon = True  # If false, AdamW trains every parameter, at the unscaled learning rate.
    uses_global_rng = False  # If true, it samples from torch's default generator, not `BATCH_RNG`.

    def __init__(self, kind: NetworkKind, architecture: Architecture) -> None:
        super().__init__()
        self.kind, self.architecture = kind, architecture

    def cast(self, dtype: torch.dtype) -> None:
        """Convert the parameters to `dtype` in place."""
        self.to(dtype)

    def get_memory_length(self, source_length: int) -> int:
        """Return the number of memory positions for `source_length` tokens, elementwise for an
        array. Image features and special tokens add positions."""
        return source_length

    def get_source_length(self, memory_length: int) -> int:
        """Invert `get_memory_length`, which is affine."""
        intercept = self.get_memory_length(0)
        return (memory_length - intercept) // (self.get_memory_length(1) - intercept)

    def encode(self, source: Tensor, images: Tensor | None = None) -> list[Tensor]:
        """Run the encoder.

        Args:
            source: Token ids [B, S], padded on the right.
            images: Image features [B, VECTORS_PER_IMAGE, feature size], for a multimodal network.

        Returns:
            For each decoder layer, the keys and values [B, M, 2W] of its cross-attention.
        """
        raise NotImplementedError

    def decode(
        self,
        target: Tensor,
        memory: Sequence[Tensor],
        memory_lengths: Tensor,
        past: PastCache | None = None,
        lower_memory_lengths: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Run the autoregressive decoder.

        Args:
            target: Token ids [B, T] that follow `past`, padded on the right.
            memory: The result of `encode`.
            memory_lengths: [B, T or 1], how many memory positions each token may attend to.
            past: The cache of the earlier target positions.
            lower_memory_lengths: Replaces `memory_lengths` below the top layer, for GSiMT.
            attention: If given, each layer appends its cross-attention weights [B, T, S or more],
                averaged over heads. Column n belongs to source token n.

        Returns:
            The states [B, T, W], and each layer's cache [B, P + T, ...].
        """
        raise NotImplementedError

    def project_to_vocabulary(self, states: Tensor) -> Tensor:
        """Map decoder states [..., W] to logits [..., V]."""
        raise NotImplementedError

    def create_empty_cache(self, memory: Tensor) -> Tensor:
        """Return a cache [0, layers, ...] for the stream with this `memory` [M, layers, ...]."""
        return memory[:0]

    def get_stored_tensors(self) -> dict[str, Tensor]:
        """Return the parameters and persistent buffers by name, each tied tensor only once."""
        persistent = self.state_dict()
        named_tensors = (*self.named_parameters(), *self.named_buffers())
        return {name: tensor for name, tensor in named_tensors if name in persistent}


class TiedEmbeddingNetwork(BaseNetwork):
    """One matrix is the source embedding, the target embedding and the output projection."""

    def __init__(self, kind: NetworkKind, architecture: Architecture, vocabulary_size: int) -> None:
        super().__init__(kind, architecture)
        width = architecture.width
        self.embedding = nn.Parameter(torch.randn(vocabulary_size, width) * width**-0.5)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        scale: float = self.architecture.width**0.5
        return nn.functional.embedding(token_ids, self.embedding) * scale

    def project_to_vocabulary(self, states: Tensor) -> Tensor:
        return states @ self.embedding.T
