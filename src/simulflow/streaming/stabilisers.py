"""Stabilisers choose how much of a revising policy's translation to display."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rapidfuzz.distance import Prefix

from simulflow.base.settings import Settings
from simulflow.runtimes.requests import Task
from simulflow.streaming.state import StreamState


@dataclass(frozen=True)
class Stabilisers(Settings):
    """The settings of the stabilisers. Zero disables each of the first four.

    Attributes:
        mask: The number of final words to withhold until the source is complete.
        dynamic_mask: The number of guessed next source words that a displayed word must survive.
        agreement: The number of consecutive translations that must share a word to commit it.
        whole: If 1, nothing is displayed until the source is complete.
        trust: The fraction of a recogniser's tentative words that is translated.
    """

    mask: int = 0
    dynamic_mask: int = 0
    agreement: int = 0
    whole: int = 0
    trust: float = 1.0

    def __post_init__(self) -> None:
        self.require_at_least(0, "mask", "dynamic_mask", "agreement")
        self.require_fractions("whole", "trust")


class OutputStabiliser:
    """Stabilises one sentence. After `patience` unchanged updates, the mask releases one word."""

    def __init__(self, settings: Stabilisers, patience: int | None) -> None:
        self.settings, self.patience = settings, patience
        self.history: list[list[int]] = []  # The last `agreement` translations.

    def stabilise_translation(
        self, translate: Callable[[StreamState], Task[list[int]]], state: StreamState
    ) -> Task[list[int]]:
        """Run `translate` on `state`, and return the prefix of its token ids to display."""
        settings = self.settings
        if settings.whole and not state.complete:
            return []
        token_ids = yield from translate(state)
        if state.complete or not (settings.mask or settings.dynamic_mask or settings.agreement):
            return token_ids

        alternatives = []
        # Dynamic masking (Yao and Haddow 2020): translate the source with a guessed next word.
        for word_id in state.backend.common_word_ids[: settings.dynamic_mask]:
            extended_state = replace(state, source=[*state.source, word_id])
            alternatives.append((yield from translate(extended_state)))
        # Local agreement (Liu et al. 2020): compare with the most recent translations.
        if settings.agreement:
            self.history = [*self.history, token_ids][-settings.agreement :]
            is_full = len(self.history) == settings.agreement
            alternatives += self.history if is_full else [state.screen]
        displayed_count, *agreed_counts = (
            count_common_word_tokens(token_ids, other, state.starts_word)
            for other in (state.screen, *alternatives)
        )
        stable_count = min([self._apply_mask(token_ids, displayed_count, state), *agreed_counts])
        # Withholding displayed words that are unchanged would only add erasure.
        return token_ids[: max(stable_count, displayed_count)]

    def _apply_mask(self, token_ids: list[int], displayed_count: int, state: StreamState) -> int:
        """Return the number of tokens that mask-k (Arivazhagan et al. 2020) leaves."""
        if not (mask := self.settings.mask):
            return len(token_ids)
        starts = state.word_starts(token_ids)
        count = starts[-mask] if len(starts) >= mask else 0
        if self.patience and state.waited >= max(self.patience, mask):
            later_starts = (start for start in starts if start > displayed_count)
            return max(count, next(later_starts, len(token_ids)))
        return count


def count_common_word_tokens(
    first: list[int], second: list[int], starts_word: Sequence[bool]
) -> int:
    """Return the length in tokens of the longest common prefix that consists of whole words."""
    count = Prefix.similarity(first, second)
    while count and any(
        count < len(token_ids) and not starts_word[token_ids[count]]
        for token_ids in (first, second)
    ):
        count -= 1
    return count
