"""`waitk`: reads k words, then writes one word for each word read (Ma et al. 2019)."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.runtimes.requests import Decode, Task, submit_request
from simulflow.streaming.policy import policy
from simulflow.streaming.state import CANDIDATE_COUNT, StreamState


@dataclass(frozen=True)
class WaitKSettings(Settings):
    k: int = 3

    def __post_init__(self) -> None:
        self.require_at_least(1, "k")


@policy(WaitKSettings, {"k": [1, 2, 3, 4, 5, 7, 9]}, network="waitk", appends=True)
def waitk(state: StreamState, settings: WaitKSettings) -> Task[list[int]]:
    """The cache of earlier positions is not recomputed when the source grows."""
    token_ids = list(state.screen)
    lag = len(state.word_starts(state.source)) - len(state.word_starts(token_ids))
    due_word_count = lag - settings.k + 1
    if due_word_count <= 0 and not state.complete:
        return token_ids
    memory = yield state.encode()
    while state.can_extend(token_ids):
        inputs, cache = token_ids[-1:] or [state.bos], state.notes.get("cache")
        step = yield from submit_request(
            Decode(memory, inputs, cache, len(token_ids), CANDIDATE_COUNT)
        )
        token_id, _ = state.choose(step, 0, len(token_ids))
        due_word_count -= state.starts_word[token_id]
        if token_id == state.eos or (due_word_count < 0 and not state.complete):
            break
        token_ids.append(token_id)
        state.notes["cache"] = step.cache
    return token_ids
