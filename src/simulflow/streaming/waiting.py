"""A confidence threshold for starting a word, which decays until a timeout."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.streaming.state import StreamState


@dataclass(frozen=True)
class Waiting(Settings):
    """Base class of the settings of policies that wait until they are confident of a word.

    Some words stay improbable however much source arrives. The threshold therefore decays
    quadratically while the output is unchanged: confidence * (1 - (waited / patience) ** 2).

    Attributes:
        confidence: The initial threshold.
        patience: The timeout in source words, at which the threshold is zero.
    """

    confidence: float = 0.6
    patience: int = 4

    def __post_init__(self) -> None:
        self.require_fractions("confidence")
        self.require_at_least(1, "patience")

    def get_threshold(self, state: StreamState, is_first_word: bool = True) -> float:
        """Return the current threshold. It decays only for the first new word of an update."""
        if state.complete:
            return 0.0
        if not is_first_word:
            return self.confidence
        return self.confidence * max(0.0, 1 - (state.waited / self.patience) ** 2)

    def should_wait(
        self, state: StreamState, token_id: int, prob: float, is_first_word: bool = True
    ) -> bool:
        """Return whether `token_id` starts a word, and its `prob` is below the threshold."""
        return state.starts_word[token_id] and prob < self.get_threshold(state, is_first_word)

    def has_timed_out(self, state: StreamState, token_ids: list[int]) -> bool:
        """Return whether `token_ids` would leave the output unchanged beyond `patience`."""
        return state.waited >= self.patience and not state.complete and token_ids == state.screen
