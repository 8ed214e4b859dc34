"""A custom policy, which delays a word while it attends to the newest source words. In a config:

systems:
  reta:
  focused:
    policy: examples/my_policy.py:focused
    network: reta
    sweep: {recent: [1, 2], share: [0.2, 0.4]}
"""

from dataclasses import dataclass

from simulflow.runtimes.requests import Decode, Task
from simulflow.streaming.policy import policy
from simulflow.streaming.state import StreamState


@dataclass(frozen=True)
class FocusSettings:
    recent: int = 1  # The number of last source words that count as recent.
    share: float = 0.3  # A word waits while its attention on them exceeds this fraction.


@policy(FocusSettings, sweep={"share": [0.1, 0.3, 0.5]}, appends=True)
def focused(state: StreamState, settings: FocusSettings) -> Task[list[int]]:
    memory = yield state.encode()
    token_ids = state.screen
    recent_start = state.word_starts(state.source)[-settings.recent :][0]
    while len(token_ids) < state.limit:
        step = yield Decode(
            memory, [state.bos, *token_ids], candidates=state.candidates, attention=-1
        )
        token_id, _ = state.choose(step, -1, len(token_ids))
        attends_to_recent = step.attention[-1, recent_start:].sum() > settings.share
        if token_id == state.eos or (
            attends_to_recent and state.starts_word[token_id] and not state.complete
        ):
            break
        token_ids.append(token_id)
    return token_ids
