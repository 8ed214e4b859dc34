"""`gsimt`: a learned gate chooses between writing a word and reading one (Miao et al. 2021)."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.runtimes.requests import Decode, Gate, Task, submit_request
from simulflow.streaming.policy import Grid, policy
from simulflow.streaming.state import CANDIDATE_COUNT, StreamState

SWEEP: Grid = {"cap": [1, 2, 4], "write_above": [0.2, 0.4, 0.5, 0.6, 0.7, 0.8]}


@dataclass(frozen=True)
class GateSettings(Settings):
    cap: int = 4
    write_above: float = 0.5

    def __post_init__(self) -> None:
        self.require_at_least(0, "cap")
        self.require_fractions("write_above")


@policy(GateSettings, SWEEP, network="gsimt", appends=True)
def gsimt(state: StreamState, settings: GateSettings) -> Task[list[int]]:
    """Follows one path of the lattice. Word j is written after j to j + `cap` source words."""
    token_ids, word_count = list(state.screen), len(state.word_starts(state.screen))
    source_ends = [*filter(None, state.word_starts(state.source)), len(state.source)]
    memory = yield state.encode()
    while len(token_ids) < state.limit:
        lower_length = source_ends[min(max(word_count, 1), len(source_ends)) - 1]
        if lower_length == len(state.source) and state.complete and word_count <= len(source_ends):
            lower_length -= 1  # Excludes `eos`.
        inputs, cache = token_ids[-1:] or [state.bos], state.notes.get("cache")
        decode = Decode(memory, inputs, cache, len(token_ids), CANDIDATE_COUNT)
        step, write_prob = yield from submit_request(Gate(decode, lower_length))
        token_id, _ = state.choose(step, 0, len(token_ids))
        lag = len(source_ends) - word_count - 1
        should_wait = lag < 0 or (lag < settings.cap and write_prob < settings.write_above)
        if token_id == state.eos or (
            should_wait and state.starts_word[token_id] and not state.complete
        ):
            break
        token_ids.append(token_id)
        word_count += state.starts_word[token_id]
        state.notes["cache"] = step.cache
    return token_ids
