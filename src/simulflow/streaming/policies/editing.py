"""The LevT's policies: `fretna` edits the displayed tokens, and `levt` starts from an empty draft.

A round is one decoder pass over the draft. From the first position where the edit heads predict an
error and the token head prefers another token, tokens are deleted and the preferred one is
inserted. Once a round changes nothing, the draft is extended on the cache of that same pass.
"""

from dataclasses import dataclass

from simulflow.runtimes.requests import Decode, Edit, EditProbs, Task, submit_request
from simulflow.streaming.policy import Grid, policy
from simulflow.streaming.search import GreedySearch
from simulflow.streaming.state import StreamState
from simulflow.streaming.waiting import Waiting

MAX_ROUNDS = 8
# Replaces `revise_above` after the first revision, since the text after it is already erased.
LATER_REVISION_THRESHOLD = 0.2
# Dynamic masking is omitted, because it would double the time per word.
FRETNA_SWEEP: list[Grid] = [
    {"confidence": [0.45, 0.55, 0.6, 0.65, 0.75], "revise_above": [0.45, 0.55, 0.65]},
    {"confidence": [0.2, 0.85, 0.95], "revise_above": [0.5]},
    {"confidence": [0.6], "revise_above": [0.4], "placeholder_bias": [2], "deletion_bias": [2]},
    {"confidence": [0.3], "mask": [2]},
    {"confidence": [0.6], "agreement": [1, 2]},
]
LEVT_SWEEP: list[Grid] = [
    {"confidence": [0.3, 0.5, 0.6, 0.7, 0.85], "bias": [0, 0.3, 0.45]},
    {"confidence": [0.3], "mask": [2]},
    {"confidence": [0.3], "agreement": [2]},
]


@dataclass(frozen=True)
class EditSettings(Waiting):
    revise_above: float = 0.55
    placeholder_bias: float = 0.0
    deletion_bias: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fractions("revise_above")
        self.require_at_least(0, "placeholder_bias", "deletion_bias")


@dataclass(frozen=True)
class BiasedSearchSettings(Waiting):
    bias: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fractions("bias")


@policy(EditSettings, FRETNA_SWEEP, network="levt")
def fretna(state: StreamState, settings: EditSettings) -> Task[list[int]]:
    memory = yield state.encode()
    return (yield from EditSearch(state, settings, memory).verify_and_extend(state.screen))


@policy(BiasedSearchSettings, LEVT_SWEEP, network="levt")
def levt(state: StreamState, settings: BiasedSearchSettings) -> Task[list[int]]:
    memory = yield state.encode()
    edit_settings = EditSettings(settings.confidence, settings.patience)
    search = EditSearch(state, edit_settings, memory, settings.bias)
    return (yield from search.verify_and_extend(state.screen[: state.locked]))


def compute_word_confidence(missing_prob: float, token_prob: float) -> float:
    """Return this project's confidence score m^3 * sqrt(p).

    m is the end head's probability that the source prefix accounts for a further token, and p is
    the token's probability. Whether a word is due thus counts more than which word it is.
    """
    return float(missing_prob**3 * token_prob**0.5)


class EditSearch(GreedySearch[EditSettings]):
    """Verifies a draft with the edit heads, and extends it while the end head predicts a token."""

    def verify_draft(self, draft: list[int]) -> Task[list[int]]:
        state, settings = self.state, self.settings
        start, threshold = state.locked, settings.revise_above
        for remaining_rounds in reversed(range(MAX_ROUNDS)):
            following = [*draft, self.get_preferred_id(draft) or state.eos]
            decode = Decode(self.memory, [state.bos, *draft], None, 0, state.candidates, following)
            self.step, edit_probs = yield from submit_request(
                Edit(decode, settings.deletion_bias, settings.placeholder_bias)
            )
            position, revised = self._revise_draft(draft, edit_probs, start, threshold)
            if position == len(draft) or not remaining_rounds:
                break
            draft, start, threshold = revised, position, LATER_REVISION_THRESHOLD
        return draft[:position]

    def get_preferred_id(self, prefix: list[int]) -> int | None:
        displayed = self.state.screen
        if self.bias and len(prefix) < len(displayed) and prefix == displayed[: len(prefix)]:
            return displayed[len(prefix)]
        return None

    def is_stalling(self, token_id: int) -> bool:
        return token_id == self.state.eos or not self.state.starts_word[token_id]

    def should_stop_before(self, token_id: int, prob: float) -> bool:
        state, position = self.state, len(self.token_ids)
        missing_prob = self.step.missing_probs[position - self.step_offset]
        if not state.starts_word[token_id]:
            # The end head also stops a word's continuation, which is most often a full stop.
            return missing_prob < 0.5 and not state.complete
        if [*self.token_ids, token_id] == state.screen[: position + 1]:
            return False
        is_first_word = position <= max(self.verified_count, len(state.screen))
        confidence = compute_word_confidence(missing_prob, prob)
        return self.settings.should_wait(state, token_id, confidence, is_first_word)

    def _revise_draft(
        self, draft: list[int], edit_probs: EditProbs, start: int, threshold: float
    ) -> tuple[int, list[int]]:
        """Return the position of the first error from `start` on, and the edited draft."""
        state, step = self.state, self.step
        for position in range(start, len(draft)):
            is_allowed = state.is_allowed(position, draft[position])
            if step.best[position][0] == draft[position] and is_allowed:
                continue
            token_id, prob = state.choose(step, position, position)
            # The mean of the edit heads' probability and the best token's margin over the draft's.
            error_score = (max(edit_probs[position]) + prob - step.following[position]) / 2
            if token_id != draft[position] and (
                not is_allowed
                or (error_score > threshold and not state.is_repetition(draft[:position], token_id))
            ):
                break
        else:
            return len(draft), draft
        if token_id == state.eos:
            return position, draft[:position]
        suffix = [
            draft[index] for index in range(position, len(draft)) if edit_probs[index][0] < 0.5
        ]
        inserted = [] if suffix[:1] == [token_id] else [token_id]
        return position, (draft[:position] + inserted + suffix)[: state.limit]
