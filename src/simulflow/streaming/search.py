"""The verify-and-extend search that `reta`, `levt`, `fretna` and `edit` share."""

from collections.abc import Sequence
from typing import Any

from simulflow.runtimes.requests import Decode, Step, Task, submit_request
from simulflow.streaming.state import StreamState
from simulflow.streaming.waiting import Waiting


class GreedySearch[S: Waiting]:
    """One update: verifies the displayed tokens in one decoder pass, then extends the accepted
    prefix greedily. Subclasses replace single steps of `verify_and_extend`.

    Attributes:
        token_ids: The translation so far.
        verified_count: The number of its tokens that verification accepted.
        step: The latest decoder pass.
        step_offset: The position in the translation that row 0 of `step` predicts.
        rejected_id: The token before which the search stopped, or None if it was truncated.
    """

    step: Step
    blocks_repetition = True

    def __init__(self, state: StreamState, settings: S, memory: Any, bias: float = 0.0) -> None:
        self.state, self.settings, self.memory, self.bias = state, settings, memory, bias
        self.token_ids: list[int] = []
        self.verified_count = self.step_offset = 0
        self.rejected_id: int | None = None

    def verify_and_extend(self, draft: list[int]) -> Task[list[int]]:
        """Return the new translation, given a `draft` of it."""
        state = self.state
        token_ids = self.token_ids = yield from self.verify_draft(draft)
        self.verified_count = len(token_ids)
        while (yield from self.score_next_position()):
            position, preferred_id = len(token_ids), self.get_preferred_id(token_ids)
            row = position - self.step_offset
            token_id, prob = state.choose(self.step, row, position, preferred_id, self.bias)
            needs_new_word = self.needs_new_word(token_id)
            if (needs_new_word and self.is_stalling(token_id)) or (
                self.blocks_repetition and state.is_repetition(token_ids, token_id)
            ):
                token_id, prob = yield from state.choose_without_repetition(
                    self.memory, token_ids, self.step, needs_new_word
                )
            if token_id == state.eos or self.should_stop_before(token_id, prob):
                self.rejected_id = token_id
                break
            token_ids.append(token_id)
        return token_ids

    def verify_draft(self, draft: list[int]) -> Task[list[int]]:
        """Decode `draft` into `step`, and return the displayed tokens before the first rejected
        one. One of `draft` and the displayed tokens must be a prefix of the other."""
        state, displayed = self.state, self.state.screen
        following = [*displayed, *draft[len(displayed) :], state.eos][: len(draft) + 1]
        yield from self.run_decoder(draft, state.candidates, following)
        count, max_count = 0, min(len(displayed), len(following))
        while count < max_count and self.should_keep_token(count):
            count += 1
        return displayed[:count]

    def should_keep_token(self, position: int) -> bool:
        """Return whether verification accepts the displayed token at `position`."""
        token_id = self.state.screen[position]
        return self.state.choose(self.step, position, position, token_id, self.bias)[0] == token_id

    def score_next_position(self) -> Task[bool]:
        """Make `step` predict the token after `token_ids`. Return False if none may follow."""
        if len(self.token_ids) > self.verified_count:
            preferred_id = self.get_preferred_id(self.token_ids)
            yield from self.run_decoder([], 1, [preferred_id] if preferred_id else None)
        return self.state.can_extend(self.token_ids)

    def run_decoder(
        self, draft: list[int], candidate_count: int, following: Sequence[int] | None
    ) -> Task[None]:
        """Set `step` to the predictions after `token_ids`, and after each token of `draft`."""
        token_ids = self.token_ids
        last_id, cache = (token_ids[-1], self.step.cache) if token_ids else (self.state.bos, None)
        self.step_offset = len(token_ids)
        self.step = yield from submit_request(
            Decode(
                self.memory, [last_id, *draft], cache, len(token_ids), candidate_count, following
            )
        )

    def get_preferred_id(self, prefix: list[int]) -> int | None:
        """Return the token after `prefix` that `bias` favours during extension, if any."""
        return None

    def needs_new_word(self, token_id: int) -> bool:
        """Return whether waiting has timed out, given that `token_id` is the best next token."""
        return self.settings.has_timed_out(self.state, self.token_ids)

    def is_stalling(self, token_id: int) -> bool:
        """Return whether `token_id` must be replaced once waiting has timed out."""
        return token_id == self.state.eos

    def should_stop_before(self, token_id: int, prob: float) -> bool:
        """Return whether to end this update without `token_id`, which is not `eos`."""
        is_first_word = len(self.token_ids) == self.verified_count
        return self.settings.should_wait(self.state, token_id, prob, is_first_word)
