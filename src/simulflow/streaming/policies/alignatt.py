"""`alignatt`: appends words until attention reaches the newest source words (Papi et al. 2023)."""

from dataclasses import dataclass

import numpy as np

from simulflow.base.settings import Settings
from simulflow.runtimes.requests import Decode, Task, submit_request
from simulflow.streaming.policy import policy
from simulflow.streaming.state import StreamState


@dataclass(frozen=True)
class AlignAttSettings(Settings):
    frames: int = 2  # A word waits if it attends most to one of this many last source words.
    layer: int = -1

    def __post_init__(self) -> None:
        self.require_at_least(0, "frames")


@policy(AlignAttSettings, {"frames": [0, 1, 2, 3, 4], "layer": [-1, -2]}, appends=True)
def alignatt(state: StreamState, settings: AlignAttSettings) -> Task[list[int]]:
    token_ids, source_starts = list(state.screen), state.word_starts(state.source) or [0]
    memory = yield state.encode()
    request = Decode(
        memory, [state.bos, *token_ids], candidates=state.candidates, attention=settings.layer
    )
    while state.can_extend(token_ids):
        step = yield from submit_request(request)
        token_id, _ = state.choose(step, -1, len(token_ids))
        if state.is_repetition(token_ids, token_id):
            token_id, _ = yield from state.choose_without_repetition(memory, token_ids, step)
        if token_id == state.eos:
            break
        if state.starts_word[token_id] and not state.complete:
            assert step.attention is not None
            aligned_word_index = np.add.reduceat(step.attention[-1], source_starts).argmax()
            if aligned_word_index >= len(source_starts) - settings.frames:
                break
        token_ids.append(token_id)
        request = request._replace(pieces=[token_id], cache=step.cache, kept=len(token_ids))
    return token_ids
