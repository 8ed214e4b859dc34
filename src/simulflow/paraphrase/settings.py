"""The settings of phrase extraction and pivoting."""

from dataclasses import dataclass

from simulflow.base.settings import Settings
from simulflow.errors import require

SLOT = "[X]"  # The variable part of a pattern.
MAX_PHRASE_LENGTH = 20
LM_WEIGHT = 0.15  # Points of score per unit of log-probability, when ranking in a sentence.


@dataclass(frozen=True)
class PhraseSettings(Settings):
    max_length: int = 5  # The maximum tokens on each side of a phrase pair. A slot counts as one.

    def __post_init__(self) -> None:
        require(
            1 <= self.max_length <= MAX_PHRASE_LENGTH,
            f"max_length must be from 1 to {MAX_PHRASE_LENGTH}, not {self.max_length}",
        )


@dataclass(frozen=True)
class PivotSettings(Settings):
    """Limits on which candidates are kept. A kept candidate's probability sums over all pivots."""

    max_per_pivot: int = 100  # How many of each pivot's most probable phrases become candidates.
    max_paraphrases: int = 100  # The maximum paraphrases per phrase, selected by probability.
    max_short: int = 600  # The maximum extra paraphrases of 1-2 tokens for a phrase of 1-2 tokens.
    max_edges: int = 10_000_000  # Above this many phrase-pivot pairs, rare phrases are dropped.

    def __post_init__(self) -> None:
        self.require_at_least(1, "max_per_pivot", "max_paraphrases", "max_edges")
        self.require_at_least(0, "max_short")
