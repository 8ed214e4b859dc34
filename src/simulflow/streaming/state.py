"""The state that a policy receives, with the decoding constraints that all policies share."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from simulflow.base.progress import log
from simulflow.base.ragged import Array
from simulflow.runtimes.backend import Backend
from simulflow.runtimes.requests import Decode, Encode, RuntimeState, Step, Task, submit_request

MIN_REPEAT_LENGTH = 5  # Tokens. A shorter phrase may occur any number of times.
MIN_LOOP_COPIES = 3  # Consecutive copies of a phrase that count as a loop in a pretrained model.
CANDIDATE_COUNT = 8  # The number of top tokens in which to look for one that meets a constraint.


@dataclass
class StreamState:
    """A source prefix and its displayed translation, from which a policy makes a new translation.

    Attributes:
        backend: The model.
        image: The features of the sentence's image, if any.
        source: The source token ids. They end in `eos` once the sentence is complete.
        screen: The displayed token ids.
        locked: The number of displayed tokens that are committed. They must stay whole words.
        waited: The number of consecutive updates that have left `screen` unchanged.
        notes: The policy's own data, which lasts until the end of the sentence.
        runtime_state: The runtime's own data, which lasts equally long.
    """

    backend: Backend
    image: Array | None = None
    source: list[int] = field(default_factory=list)
    screen: list[int] = field(default_factory=list)
    locked: int = 0
    waited: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    runtime_state: RuntimeState = field(default_factory=RuntimeState)

    def __post_init__(self) -> None:
        self.bos, self.eos = self.backend.bos, self.backend.eos
        self.starts_word = self.backend.tokeniser.starts_word

    def encode(self) -> Encode:
        """Return the request that encodes `source`."""
        return Encode(self.source, self.image, self.runtime_state)

    @property
    def complete(self) -> bool:
        """Whether the source sentence has ended."""
        return self.source[-1] == self.eos

    @property
    def limit(self) -> int:
        """The maximum number of tokens in the translation."""
        if self.backend.plain_search_limit and self.complete:
            return self.backend.plain_search_limit
        if self.backend.length_model:
            return self.backend.length_model.get_max_output_length(len(self.source))
        return self._typical_limit

    @property
    def _typical_limit(self) -> int:
        """The limit for a vocabulary that was trained on both languages."""
        return 2 * len(self.source) + 10

    @property
    def candidates(self) -> int:
        """The value of `Decode.candidates` that `choose` needs."""
        return CANDIDATE_COUNT if self.locked else 1

    def can_extend(self, token_ids: list[int]) -> bool:
        """Return whether `token_ids` are below `limit`, and are not a long output that ends in a
        loop. Logs a warning if that truncates a pretrained model's complete sentence."""
        if not self.backend.length_model:
            return len(token_ids) < self.limit
        if len(token_ids) < self.limit and (
            len(token_ids) < self._typical_limit or not self._ends_in_loop(token_ids)
        ):
            return True
        if self.complete:
            log.warning(
                f"a translation was truncated at {len(token_ids)} tokens, with no end token"
            )
        return False

    def word_starts(self, pieces: list[int]) -> list[int]:
        """Return the indices of the token ids in `pieces` that start a word."""
        return [index for index, token_id in enumerate(pieces) if self.starts_word[token_id]]

    def is_allowed(self, position: int, token_id: int) -> bool:
        """Return False if `token_id` at `position` would lengthen the last committed word."""
        return (
            position != self.locked
            or not position
            or token_id == self.eos
            or self.starts_word[token_id]
        )

    def choose(
        self, step: Step, row: int, at: int, preferred_id: int | None = None, bias: float = 0.0
    ) -> tuple[int, float]:
        """Choose the best allowed token.

        Args:
            step: The decoder's response.
            row: The index of the row of `step` that predicts the token.
            at: The token's position in the translation.
            preferred_id: The displayed token at that position, which `Decode.following` named.
            bias: The weight of biased search (Arivazhagan et al. 2020), which scores a token as
                (1 - bias) * p(token) + bias * [token is `preferred_id`].

        Returns:
            The token id and its probability.
        """
        token_id, prob = self.backend.tokeniser.space_id, 0.0
        for candidate in zip(step.best[row], step.probs[row], strict=True):
            if self.is_allowed(at, candidate[0]):
                token_id, prob = candidate
                break
        if preferred_id is None:
            return token_id, prob
        if at < self.locked:
            return preferred_id, 1.0
        biased_prob = (1 - bias) * step.following[row] + bias
        return (preferred_id, biased_prob) if biased_prob >= (1 - bias) * prob else (token_id, prob)

    def is_repetition(self, prefix: list[int], token_id: int) -> bool:
        """Return whether `token_id` after `prefix` would repeat a phrase more often than the
        source repeats any trigram, which indicates that greedy search is in a loop."""
        if (
            token_id not in prefix
            or len(prefix) < MIN_REPEAT_LENGTH
            or self.backend.plain_search_limit
        ):
            return False
        if self.backend.length_model:
            # In a longer output `can_extend` ends the loop, where another token might restart it.
            return len(prefix) < self._typical_limit and self._ends_in_loop([*prefix, token_id])
        phrase = [*prefix[1 - MIN_REPEAT_LENGTH :], token_id]
        count = sum(
            prefix[start : start + MIN_REPEAT_LENGTH] == phrase
            for start, last_id in enumerate(prefix[MIN_REPEAT_LENGTH - 1 :])
            if last_id == token_id
        )
        return count > 0 and count >= self._count_source_repeats()

    def choose_without_repetition(
        self, memory: Any, prefix: list[int], step: Step, must_start_word: bool = False
    ) -> Task[tuple[int, float]]:
        """Return the best token after `prefix` that is no repetition, and its probability.

        `step.cache` must cover `prefix`. The token is `eos` if no candidate qualifies.
        """
        request = Decode(memory, prefix[-1:] or [self.bos], step.cache, len(prefix))
        step = yield from submit_request(request._replace(candidates=CANDIDATE_COUNT))
        for token_id, prob in zip(step.best[0], step.probs[0], strict=True):
            if (
                self.is_allowed(len(prefix), token_id)
                and not self.is_repetition(prefix, token_id)
                and (self.starts_word[token_id] or not must_start_word)
            ):
                return token_id, prob
        return self.eos, 1.0

    def _ends_in_loop(self, token_ids: list[int]) -> bool:
        """Only consecutive copies count: under a byte-level tokeniser, `MIN_REPEAT_LENGTH` tokens
        may be two letters, which any sentence repeats."""

        def has_copies(period: int, count: int) -> bool:
            return token_ids[-count * period :] == token_ids[-period:] * count

        return any(
            token_ids[-1 - period] == token_ids[-1]
            and has_copies(period, MIN_LOOP_COPIES)
            and has_copies(period, self._count_source_repeats() + 1)
            for period in range(MIN_REPEAT_LENGTH, len(token_ids) // MIN_LOOP_COPIES + 1)
        )

    def _count_source_repeats(self) -> int:
        """Return the count of the source's most frequent trigram."""
        trigrams = Counter(zip(self.source, self.source[1:], self.source[2:], strict=False))
        return max(trigrams.values(), default=1)
