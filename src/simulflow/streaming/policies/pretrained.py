"""`edit`: a pretrained model verifies the displayed tokens, and decodes from the first error on.

As in speculative decoding, each pass also verifies a draft of the next tokens: those that the last
update withheld, or those that followed an error. A draft saves passes and does not change the
result, so with `final_bias` 0 a complete sentence is decoded by greedy search.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from simulflow.runtimes.requests import Task
from simulflow.streaming.policy import Grid, policy
from simulflow.streaming.search import GreedySearch
from simulflow.streaming.stabilisers import Stabilisers
from simulflow.streaming.state import StreamState
from simulflow.streaming.waiting import Waiting
from simulflow.text.sentences import is_final_punctuation

# Tokens. With the last token they fill one tile of an int8 product, and more seldom save a pass.
DRAFT_LENGTH = 3
# Tokens. A longer erasure needs no higher odds, so that an early gross error can still be replaced.
MAX_ERASURE_LENGTH = 10
SWEEP: list[Grid] = [
    {"confidence": [0.15], "mask": [1]},
    {"confidence": [0.15], "bias": [0.25], "final_bias": [0.25], "mask": [0, 1, 2]},
    {"confidence": [0.15], "bias": [0.7], "final_bias": [0.7], "mask": [0, 1, 2]},
]


@dataclass(frozen=True)
class DraftVerificationSettings(Waiting):
    confidence: float = 0.15
    bias: float = 0.25
    final_bias: float = 0.0  # Replaces `bias` once the source sentence is complete.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fractions("bias", "final_bias")

    def get_replacement_odds(self, erased_count: int) -> float:
        """Return the probability ratio that a token needs to replace a displayed one, if that
        erases `erased_count` tokens. This is the project's erasure penalty, exp(bias * count)."""
        return math.exp(self.bias * min(erased_count, MAX_ERASURE_LENGTH))


# A model that was not trained on prefixes ends each with a guess, so the last word is masked.
@policy(DraftVerificationSettings, SWEEP, network="pretrained", stabilisers=Stabilisers(mask=1))
def edit(state: StreamState, settings: DraftVerificationSettings) -> Task[list[int]]:
    memory = yield state.encode()
    search = SpeculativeSearch(state, settings, memory, state.notes.get("hypothesis", []))
    token_ids = yield from search.verify_and_extend(search.draft)
    if (rejected_id := search.rejected_id) is None:
        return token_ids
    state.notes["hypothesis"] = token_ids if rejected_id == state.eos else [*token_ids, rejected_id]
    if state.complete:
        return token_ids
    return _strip_final_punctuation(state, token_ids, search.verified_count)


class SpeculativeSearch(GreedySearch[DraftVerificationSettings]):
    """Takes its drafts from `previous_hypothesis`, the last update's unmasked translation."""

    def __init__(
        self,
        state: StreamState,
        settings: DraftVerificationSettings,
        memory: Any,
        previous_hypothesis: list[int],
    ) -> None:
        # Without a bias this is plain greedy search. With one, a loop would stay displayed.
        self.blocks_repetition = settings.bias > 0
        if state.complete:
            settings = replace(settings, bias=settings.final_bias)
        super().__init__(state, settings, memory)
        self.previous_hypothesis = previous_hypothesis
        is_continuation = previous_hypothesis[: len(state.screen)] == state.screen
        self.draft = (previous_hypothesis if is_continuation else state.screen)[: state.limit - 1]

    def should_keep_token(self, position: int) -> bool:
        """A displayed token is replaced neither by an improbable token nor by a premature `eos`."""
        state, bias, displayed_id = self.state, self.settings.bias, self.state.screen[position]
        token_id, prob = state.choose(self.step, position, position, displayed_id)
        is_premature_end = bias > 0 and token_id == state.eos and not state.complete
        if token_id == displayed_id or prob < bias or is_premature_end:
            return True
        odds = self.settings.get_replacement_odds(len(state.screen) - position)
        return self.step.following[position] * odds >= prob

    def score_next_position(self) -> Task[bool]:
        state, token_ids = self.state, self.token_ids
        if token_ids[self.step_offset :] != self.draft[: len(token_ids) - self.step_offset]:
            if not state.can_extend(token_ids):
                return False
            draft = _find_draft_continuation(token_ids, self.previous_hypothesis)
            self.draft = draft[: state.limit - len(token_ids) - 1]
            yield from self.run_decoder(self.draft, state.candidates, [*self.draft, state.eos])
        return True

    def needs_new_word(self, token_id: int) -> bool:
        return token_id == self.state.eos and super().needs_new_word(token_id)

    def should_stop_before(self, token_id: int, prob: float) -> bool:
        state = self.state
        if super().should_stop_before(token_id, prob):
            return True
        # A model ends each prefix as if it were a sentence, but may copy a source's full stop.
        return (
            not state.complete
            and is_final_punctuation(_decode_text(state, [token_id]))
            and "." not in _decode_text(state, state.source)
        )


def _strip_final_punctuation(
    state: StreamState, token_ids: list[int], min_length: int
) -> list[int]:
    """Remove trailing sentence-final punctuation and space tokens, down to `min_length` tokens."""
    while len(token_ids) > min_length and (
        token_ids[-1] == state.backend.tokeniser.space_id
        or is_final_punctuation(_decode_text(state, token_ids[-1:]))
    ):
        token_ids = token_ids[:-1]
    return token_ids


def _decode_text(state: StreamState, token_ids: list[int]) -> str:
    return "".join(state.backend.tokeniser.decode(token_ids))


def _find_draft_continuation(token_ids: list[int], hypothesis: list[int]) -> list[int]:
    """Return the tokens of `hypothesis` after the nearest occurrence of the last of `token_ids`."""
    starts = [index for index, token_id in enumerate(hypothesis, 1) if token_id == token_ids[-1]]
    start = min(starts, key=lambda index: abs(index - len(token_ids)), default=len(token_ids))
    return hypothesis[start : start + DRAFT_LENGTH]
