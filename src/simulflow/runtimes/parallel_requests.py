"""The requests of the parallel Levenshtein Transformer. Each is one decoder pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from simulflow.base.ragged import Array
from simulflow.models.settings import BOS, EOS


class PlanEdits(NamedTuple):
    """Run the deletion and placeholder heads on `draft`. The response is an `EditPlan`."""

    memory: Any
    draft: Sequence[int]

    def get_tokens(self) -> list[int]:
        """Return the decoder's input."""
        return [BOS, *self.draft, EOS]


class EditPlan(NamedTuple):
    deletion_logits: Array  # [token]
    placeholder_logits: Array  # [gap, count]. Gap n precedes token n.


class FillPlaceholders(NamedTuple):
    """Run the token head. The response is the best token id and its probability for each
    placeholder, from left to right."""

    memory: Any
    draft: Sequence[int]
    counts: Sequence[int]  # The number of placeholders in each gap.

    def get_tokens(self, vocabulary_size: int) -> list[int]:
        """Return the decoder's input."""
        token_ids = []
        for token_id, count in zip([BOS, *self.draft], self.counts, strict=True):
            token_ids += [token_id, *range(vocabulary_size, vocabulary_size + count)]
        return [*token_ids, EOS]
