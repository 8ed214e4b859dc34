"""Computes all scores of a set of sentences, with their confidence intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simulflow.errors import require
from simulflow.metrics.latency import DEGENERACY_THRESHOLD
from simulflow.metrics.meteor import ParaphraseSets
from simulflow.metrics.metric import MetricStatistics
from simulflow.metrics.scored_set import ScoredSet
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.settings import ScoringSettings
from simulflow.metrics.significance import Estimate, Metrics, estimate_scores

Scores = dict[str, Any]  # By column name of scores.tsv. An undefined score is None.


@dataclass(frozen=True)
class ScoreSummary:
    estimates: dict[str, Estimate]  # By metric name. Undefined scores are absent.
    sentence_count: int
    reference_count: int  # The number of sentences that have a reference.
    signatures: dict[str, str]

    @staticmethod
    def from_columns(scores: Scores) -> "ScoreSummary":
        estimates = {
            name: Estimate(value, scores[f"{name}_low"], scores[f"{name}_high"])
            for name, value in scores.items()
            if scores.get(f"{name}_low") is not None
        }
        signatures = {
            name.removesuffix("_signature"): text
            for name, text in scores.items()
            if name.endswith("_signature")
        }
        return ScoreSummary(estimates, scores["sentences"], scores["references"], signatures)

    def get_value(self, name: str) -> float | None:
        return self.estimates[name].value if name in self.estimates else None

    @property
    def is_degenerate(self) -> bool | None:
        degeneracy = self.get_value("degeneracy")
        return None if degeneracy is None else abs(degeneracy) > DEGENERACY_THRESHOLD

    @property
    def is_speech(self) -> bool:
        return "unit:ms" in self.signatures.get("latency", "")

    def to_columns(self, metrics: Metrics, include_sd: bool = False) -> Scores:
        """Flatten to columns. `include_sd` adds each score's standard deviation between seeds."""
        scores: Scores = {name: self.get_value(name) for name in metrics}
        if scores.get("empty_outputs") is not None and not include_sd:
            scores["empty_outputs"] = int(scores["empty_outputs"])
        scores |= {"degenerate": self.is_degenerate}
        scores |= {"sentences": self.sentence_count, "references": self.reference_count}
        for name in metrics:
            for part in ("low", "high", "sd") if include_sd else ("low", "high"):
                scores[f"{name}_{part}"] = getattr(self.estimates.get(name), part, None)
        return scores | {f"{name}_signature": text for name, text in self.signatures.items()}


def evaluate_sentences(
    sentences: Sequence[ScoredSentence],
    scoring: ScoringSettings,
    paraphrases: ParaphraseSets | None = None,
) -> tuple[ScoreSummary, MetricStatistics]:
    """Compute the metrics of `scoring` on `sentences`.

    Args:
        sentences: At least one sentence.
        scoring: The metrics and their settings.
        paraphrases: The paraphrases for `meteor_para`, which is undefined without them.

    Returns:
        The scores, and the per-sentence statistics that paired tests need.
    """
    require(sentences, "there are no sentences to score")
    metrics, tokeniser = scoring.metrics, scoring.effective_tokeniser
    scored = ScoredSet(sentences, scoring.language, tokeniser, scoring.speaking_rate, paraphrases)
    statistics = {
        name: np.ascontiguousarray(metric.statistics(scored), float)
        for name, metric in metrics.items()
    }
    signatures = dict(metric.signature for metric in metrics.values() if metric.signature)
    summary = ScoreSummary(
        estimate_scores([statistics], metrics),
        len(sentences),
        sum(map(bool, scored.references)),
        {name: describe(scored) for name, describe in signatures.items()},
    )
    return summary, statistics


def score_sentences(sentences: Iterable[ScoredSentence], scoring: ScoringSettings | str) -> Scores:
    """Return the scores as columns. `scoring` may be just the language code of the outputs."""
    scoring = ScoringSettings(scoring) if isinstance(scoring, str) else scoring
    return evaluate_sentences(list(sentences), scoring)[0].to_columns(scoring.metrics)
