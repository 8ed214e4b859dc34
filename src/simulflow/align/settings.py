"""Word alignment settings."""

from dataclasses import dataclass
from typing import Literal

from simulflow.base.settings import Settings

Engine = Literal["hmm", "diagonal", "fast_align"]
Heuristic = Literal[
    "posterior",
    "forward",
    "reverse",
    "intersection",
    "union",
    "grow-diag",
    "grow-diag-final",
    "grow-diag-final-and",
]


@dataclass(frozen=True)
class Alignment(Settings):
    # The model: the built-in `hmm` or `diagonal`, or the `fast_align` program on the PATH.
    engine: Engine = "hmm"
    # How to combine the two directions. By default `posterior` for `hmm`, and otherwise
    # `grow-diag-final-and`.
    symmetrise: Heuristic | None = None
    max_tokens: int = 200  # A pair with more tokens on either side gets no links.
    # The limit of the training sample, in source tokens times target tokens, summed over pairs.
    # Each takes 4 bytes of memory.
    sample_cells: int = 300_000_000

    def __post_init__(self) -> None:
        self.require_at_least(1, "max_tokens")
        self.require_at_least(self.max_tokens**2, "sample_cells")

    @property
    def heuristic(self) -> Heuristic:
        return self.symmetrise or ("posterior" if self.engine == "hmm" else "grow-diag-final-and")
