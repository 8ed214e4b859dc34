"""Policies for systems that return a whole translation: fairseq's LevT, and functions."""

from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from simulflow.base.settings import Settings
from simulflow.runtimes.requests import Refine, Task, Translate, submit_request
from simulflow.streaming.policy import Grid, NoSettings, policy
from simulflow.streaming.state import StreamState

MAX_ROUNDS = 11  # fairseq's default.
SWEEP: list[Grid] = [{"eos_penalty": [0, 1, 2], "mask": [0, 3]}, {"agreement": [2]}]


@dataclass(frozen=True)
class RefinementSettings(Settings):
    eos_penalty: float = 0.0

    def __post_init__(self) -> None:
        self.require_at_least(0, "eos_penalty")


@policy(RefinementSettings, SWEEP, network="fairseq-levt")
def fairseq_levt(state: StreamState, settings: RefinementSettings) -> Task[list[int]]:
    return (yield from _refine_draft(state, settings, []))


@policy(RefinementSettings, SWEEP, network="fairseq-levt")
def fairseq_fretna(state: StreamState, settings: RefinementSettings) -> Task[list[int]]:
    """Starts from the displayed tokens, which fairseq's own generator cannot."""
    return (yield from _refine_draft(state, settings, state.screen))


@policy(sweep=[{"mask": [0, 2, 4]}, {"agreement": [2]}], network="function")
def outside(state: StreamState, _: NoSettings) -> Task[list[int]]:
    token_ids = yield from submit_request(Translate(state.source, state.screen[: state.locked]))
    return _restore_committed_prefix(state, token_ids)


def _refine_draft(
    state: StreamState, settings: RefinementSettings, draft: list[int]
) -> Task[list[int]]:
    memory = yield state.encode()
    for _ in range(MAX_ROUNDS):
        refined = yield from submit_request(Refine(memory, draft, settings.eos_penalty))
        if refined == draft:
            break
        draft = refined
    return _restore_committed_prefix(state, draft)


def _restore_committed_prefix(state: StreamState, token_ids: list[int]) -> list[int]:
    """Substitute the committed tokens for the prefix of `token_ids` that is nearest to them in edit
    distance, since these systems do not support forced decoding."""
    if not (committed := state.screen[: state.locked]):
        return token_ids
    prefix_length = min(
        [*state.word_starts(token_ids), len(token_ids)],
        key=lambda length: (
            Levenshtein.distance(committed, token_ids[:length]),
            abs(length - len(committed)),
        ),
    )
    return committed + token_ids[prefix_length:]
