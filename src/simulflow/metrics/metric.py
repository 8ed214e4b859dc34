"""`Metric`, from which tables, plots, intervals, paired tests and budgets all derive.

A score is a function of per-sentence statistics summed over the corpus, so that bootstrap
resampling is a matrix product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.metrics.scored_set import ScoredSet
from simulflow.metrics.sentences import ScoredSentence

MetricStatistics = dict[str, Array]  # From a metric's name to [sentence, statistic].


def compute_ratio(numerator: Array, denominator: Array) -> Array:
    is_defined = denominator != 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), np.nan)


def build_mean_statistics(values: Array | Sequence[float | None]) -> Array:
    """Return rows (value, 1), or (0, 0) for None and NaN. The ratio of their sums is the mean."""
    values = np.array(values, float)
    return np.stack([np.where(np.isnan(values), 0, values), ~np.isnan(values)], 1)


class Signature(NamedTuple):
    """The settings behind a score, for the column `<name>_signature`. Metrics may share one."""

    name: str
    describe: Callable[[ScoredSet], str]


@dataclass(frozen=True)
class Metric:
    """A corpus-level score, and how to present it.

    Attributes:
        statistics: Takes the sentences, and returns a row of numbers for each.
        formula: Takes the sum of each column of those rows, and returns the score, or NaN if it is
            undefined. By default it divides the first sum by the second.
        title: The heading in tables.
        better: The direction in which the score improves.
        digits: The number of decimal places in tables.
        is_headline: Whether the report's first table includes the score.
        axis: An axis label. If it is set, the report plots BLEU against the score.
        is_timed: Whether the score depends on the machine's speed.
        signature: Describes the settings on which the score depends.
    """

    statistics: Callable[[ScoredSet], ArrayLike]
    formula: Callable[..., Any] = compute_ratio
    title: str = ""
    better: Literal["lower", "higher", "nearer zero"] = "lower"
    digits: int = 2
    is_headline: bool = True
    axis: str = ""
    is_timed: bool = False
    signature: Signature | None = None

    def __post_init__(self) -> None:
        require(
            self.better in ("lower", "higher", "nearer zero"),
            "better must be 'lower', 'higher' or 'nearer zero'",
        )

    @staticmethod
    def mean(function: Callable[[ScoredSentence], float | None], **fields: Any) -> "Metric":
        """Build the metric that averages a sentence-level score.

        Args:
            function: Returns the score of one sentence, or None to exclude the sentence.
            fields: Other attributes of the metric, such as `better` or `title`.

        Returns:
            The metric.
        """
        return Metric(lambda scored: build_mean_statistics(list(map(function, scored))), **fields)

    def compute_cost(self, value: float) -> float:
        """Map the score `value` to a cost, for which lower is always better."""
        if self.better == "nearer zero":
            return abs(value)
        return -value if self.better == "higher" else value

    def format_value(self, value: float | None, sign: str = "") -> str:
        return "–" if value is None else f"{value:{sign}.{self.digits}f}"
