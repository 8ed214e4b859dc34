"""The interface between the pretrained runtime and the code that runs a network's layers.

All token ids here are native: they index the pretrained model's vocabulary.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from simulflow.base.ragged import Array


class DecoderInput(NamedTuple):
    """One sequence of a decoder pass. A decoder-only model's `token_ids` begin with its prompt."""

    token_ids: list[int]
    scored_count: int  # Logits are returned for this many last tokens.
    source: Any = None  # A result of `BatchDecoder.encode_sources`.
    cache: Any = None  # The keys and values of at least the first `cached_count` tokens.
    cached_count: int = 0
    # Whether the new cache copies those positions. Sharing them keeps all of `cache` allocated.
    copies_cache: bool = False


class DecoderOutput(NamedTuple):
    logits: Tensor  # [sum of `scored_count`, vocabulary size]
    caches: Sequence[Any]  # Per sequence. None if the network's cache cannot be cropped.
    attention: Sequence[Array] = ()  # Per sequence [scored_count, prompt length], if requested.


class BatchDecoder(Protocol):
    """Runs batched encoder and decoder passes of a pretrained network."""

    @property
    def has_encoder(self) -> bool:
        """Whether the prompt goes to `encode_sources`, and not to the decoder."""

    @property
    def allows_unequal_caches(self) -> bool:
        """Whether the sequences of one batch may differ in `DecoderInput.cached_count`."""

    def encode_sources(self, prompts: Sequence[list[int]]) -> Sequence[Any]:
        """Run the encoder.

        Args:
            prompts: The token ids of each source, inside its prompt.

        Returns:
            A value for `DecoderInput.source` per prompt.
        """

    def get_source_key(self, source: Any) -> Hashable:
        """Return a key that must be equal for all sequences of one `decode_batch` call.

        Args:
            source: A sequence's `DecoderInput.source`.
        """

    def decode_batch(
        self, inputs: Sequence[DecoderInput], attention_layer: int | None
    ) -> DecoderOutput:
        """Run the decoder on the uncached tokens of each sequence.

        Args:
            inputs: The sequences.
            attention_layer: The index of the layer whose attention to the prompt is returned,
                averaged over the heads, or None.

        Returns:
            The logits, a new cache per sequence, and the attention if that layer exists.
        """
