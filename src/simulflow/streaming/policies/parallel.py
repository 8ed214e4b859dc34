"""`fretna-parallel`: a non-autoregressive Levenshtein Transformer edits the displayed tokens.

A round deletes tokens, inserts placeholders into every gap, and fills them all at once. That takes
at most three decoder passes for any number of tokens. Rounds repeat until one changes nothing.
"""

from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
from rapidfuzz.distance import Prefix

from simulflow.base.ragged import Array
from simulflow.runtimes.parallel_requests import FillPlaceholders, PlanEdits
from simulflow.runtimes.requests import Task, submit_request
from simulflow.streaming.policies.editing import EditSettings
from simulflow.streaming.policy import Grid, policy
from simulflow.streaming.state import StreamState

Predictions = list[tuple[int, float]]  # A token id and its probability for each placeholder.
SWEEP: list[Grid] = [
    {"confidence": [0.4, 0.55, 0.65], "revise_above": [0.5, 0.8], "eos_penalty": [0.5, 1.5]},
    {"confidence": [0.55, 0.65], "placeholder_bias": [3], "deletion_bias": [3]},
    {"confidence": [0.2, 0.8]},
    {"confidence": [0.6], "agreement": [1]},
]


@dataclass(frozen=True)
class ParallelEditSettings(EditSettings):
    keep_above: float = 0.8
    eos_penalty: float = 1.5
    rounds: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fractions("keep_above")
        self.require_at_least(0, "eos_penalty")
        self.require_at_least(1, "rounds")


@policy(ParallelEditSettings, SWEEP, network="parallel-levt")
def fretna_parallel(state: StreamState, settings: ParallelEditSettings) -> Task[list[int]]:
    memory = yield state.encode()
    draft, seen_drafts, locked = state.screen, [state.screen], state.locked
    for remaining_rounds in reversed(range(settings.rounds)):
        plan = yield from submit_request(PlanEdits(memory, draft))
        thresholds = _compute_logit_thresholds(state, settings, draft, settings.deletion_bias)
        keep_mask = plan.deletion_logits <= thresholds[1:]
        keep_mask[:locked] = True
        if not keep_mask.all():
            draft = list(compress(draft, keep_mask))
            plan = yield from submit_request(PlanEdits(memory, draft))
        counts, missing_probs = _count_placeholders(state, settings, draft, plan.placeholder_logits)
        filled_length, has_converged = len(draft) + sum(counts), False
        if any(counts):
            predictions = yield from submit_request(FillPlaceholders(memory, draft, counts))
            is_final_round = state.complete and not remaining_rounds
            min_prob = 0 if is_final_round else settings.keep_above
            draft = _insert_predictions(
                state, settings, draft, counts, predictions, missing_probs, min_prob
            )
            # Only the extra placeholder was rejected, and it starts a word that has to wait.
            has_converged = (
                not state.complete
                and counts[-1] > 0
                and state.starts_word[predictions[-1][0]]
                and len(draft) == filled_length - 1
            )
        if len(draft) > locked and not state.is_allowed(locked, draft[locked]):
            draft = [*draft[:locked], state.backend.tokeniser.space_id, *draft[locked:]]
        if has_converged or draft in seen_drafts:
            break
        seen_drafts.append(draft)
    return draft


def _compute_logit_thresholds(
    state: StreamState, settings: ParallelEditSettings, draft: list[int], bias: float
) -> Array:
    """Return the logit that an edit must exceed, for the positions 0 to len(draft).

    In the prefix that is displayed, it is the logit of `revise_above` plus the positional bias,
    which is bias * (L - i) / L at position i of L displayed tokens. After that prefix it is 0.
    """
    thresholds, displayed_count = np.zeros(len(draft) + 1), Prefix.similarity(draft, state.screen)
    prob = np.clip(settings.revise_above, 1e-9, 1 - 1e-9)
    weights = 1 - np.arange(displayed_count + 1) / max(1, len(state.screen))
    thresholds[: displayed_count + 1] = np.log(prob / (1 - prob)) + bias * weights
    return thresholds


def _count_placeholders(
    state: StreamState, settings: ParallelEditSettings, draft: list[int], logits: Array
) -> tuple[list[int], Array]:
    """From `logits` [gap, count], return the number of placeholders for each gap, and the
    probabilities that the last gap lacks at least 1, 2, ... tokens."""
    probs = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    tail_probs = probs[:, :0:-1].cumsum(1)[:, ::-1]
    thresholds = _compute_logit_thresholds(state, settings, draft, settings.placeholder_bias)
    # Insertions after the first edited index add no erasure.
    thresholds[Prefix.similarity(draft, state.screen) :] = 0
    if state.complete:
        thresholds -= settings.eos_penalty
    insertion_mask = tail_probs[:, 0] > probs[:, 0] * np.exp(thresholds.clip(max=100))
    counts = np.where(insertion_mask, 1 + probs[:, 1:].argmax(1), 0)
    counts[: state.locked] = 0
    missing_probs = tail_probs[-1] / probs[-1].sum()
    if not state.complete:
        counts[-1] = 0
        if missing_probs[0] >= settings.get_threshold(state, len(draft) <= len(state.screen)):
            likely_count = max(1, (missing_probs >= settings.confidence).sum())
            # One extra placeholder shows whether the last word has a further token.
            counts[-1] = min(likely_count + 1, len(missing_probs))
    capacity = max(0, state.limit - len(draft))
    return np.diff(counts.cumsum().clip(max=capacity), prepend=0).tolist(), missing_probs


def _insert_predictions(
    state: StreamState,
    settings: ParallelEditSettings,
    draft: list[int],
    counts: list[int],
    predictions: Predictions,
    missing_probs: Array,
    min_prob: float,
) -> list[int]:
    token_ids, remaining = [], iter(predictions)
    for index, count in enumerate(counts):
        gap = _truncate_improbable(list(islice(remaining, count)), min_prob, state.eos)
        if index == len(draft) and not state.complete:
            gap = _truncate_final_gap(state, settings, draft, gap, missing_probs)
        token_ids += [token_id for token_id, _ in gap] + draft[index : index + 1]
    return token_ids


def _truncate_improbable(gap: Predictions, min_prob: float, eos: int) -> Predictions:
    """Cut `gap` at `eos`, or at a token after the first that is below `min_prob`.

    Parallel predictions are conditionally independent, so the next round fills the rest.
    """
    for index, (token_id, prob) in enumerate(gap):
        if token_id == eos or (index and prob < min_prob):
            return gap[:index]
    return gap


def _truncate_final_gap(
    state: StreamState,
    settings: ParallelEditSettings,
    draft: list[int],
    gap: Predictions,
    missing_probs: Array,
) -> Predictions:
    """While the source is incomplete, cut the last `gap` at the first word that must wait."""
    for index, (token_id, prob) in enumerate(gap):
        is_first_word = len(draft) + index <= len(state.screen)
        if settings.should_wait(state, token_id, missing_probs[index] * prob, is_first_word):
            return gap[:index]
        # A word that the source does not account for is completed, but gets no punctuation.
        is_guessed_suffix = missing_probs[index] < 0.5 and not state.starts_word[token_id]
        if is_guessed_suffix and not "".join(state.backend.tokeniser.decode([token_id])).isalnum():
            return gap[:index]
    return gap
