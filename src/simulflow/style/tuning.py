"""Tuning the feature weights on held-out pairs, by coordinate ascent with significance tests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simulflow.base.ragged import Array
from simulflow.style.rules import FEATURE_NAMES, RuleMatch, select_matches
from simulflow.text.overlap import BLEU_MAX_ORDER, compute_bleu, compute_chrf

CHRF_WEIGHT = 0.5  # BLEU alone would reward deleting any word that is hard to predict.
MIN_STEP_Z_SCORE = 2.0  # Higher than MIN_TOTAL_Z_SCORE, since many steps are tested.
MIN_TOTAL_Z_SCORE = 1.645  # A one-sided test at the 5% level, against no rewriting.
STEP_SIZES = 0.01 * 2.0 ** np.arange(8)  # Changes in score per standard deviation of a feature.
# These weights give every match a negative score, so no rule applies.
NO_REWRITE_WEIGHTS = np.array([-1 if name == "constant" else 0 for name in FEATURE_NAMES], float)


def compute_bleu_and_chrf(statistics: Array) -> Array:
    """Return scores [..., 2] from sums [..., statistic] of `StylePair.compute_statistics()`."""
    bleu_statistics, chrf_statistics = np.split(statistics, [3 * BLEU_MAX_ORDER], -1)
    return np.stack([compute_bleu(bleu_statistics), compute_chrf(chrf_statistics)], -1)


def compute_objective(statistics: Array) -> Array:
    objective: Array = compute_bleu_and_chrf(statistics) @ (1, CHRF_WEIGHT)
    return objective


def compute_z_score(totals: Array, speech_deltas: Array) -> float:
    """Return the gain in objective from adding `speech_deltas` [speech, statistic] to `totals`,
    divided by its standard error. That is estimated by the jackknife over speeches."""
    new_totals = totals + speech_deltas.sum(0)
    scores = compute_objective(np.vstack([totals, new_totals, new_totals - speech_deltas]))
    before, after, leave_one_out = scores[0], scores[1], scores[2:]
    return float((after - before) / (np.linalg.norm(after - leave_one_out) + 1e-12))


@dataclass(frozen=True)
class HeldOutMatches:
    """The rule matches in pairs from which the rules' features were not estimated."""

    matches: Sequence[RuleMatch]
    pair_indices: Array  # [match]
    features: Array  # [match, feature]
    deltas: Array  # [match, statistic]
    statistics: Array  # [pair, statistic]
    speech_ids: Array  # [pair]

    def _sum_speech_deltas(self, weights: Array) -> Array:
        """Return the deltas of the matches that `weights` select, summed to [speech, statistic]."""
        selected = select_matches(self.features @ weights, self.pair_indices, self.matches)
        speech_ids = self.speech_ids[self.pair_indices[selected]]
        speech_count = self.speech_ids.max() + 1
        sums = [np.bincount(speech_ids, column, speech_count) for column in self.deltas[selected].T]
        return np.stack(sums, 1)

    def sum_statistics(self, weights: Array) -> tuple[Array, Array]:
        """Return the corpus statistics before and after rewriting with `weights`."""
        totals = self.statistics.sum(0)
        return totals, totals + self._sum_speech_deltas(weights).sum(0)

    def tune_weights(self, weights: Array) -> Array:
        """Improve `weights` one coordinate at a time, while a step gains significantly.

        Each iteration takes the step with the largest gain minus its standard error. The result is
        NO_REWRITE_WEIGHTS unless the total gain is significant too.
        """
        totals, speech_deltas = self.statistics.sum(0), self._sum_speech_deltas(weights)
        deviations = self.features.std(0) if len(self.matches) else np.zeros(len(FEATURE_NAMES))
        axes = np.diag(1 / np.where(deviations > 1e-9, deviations, 1))
        steps = [sign * size * axis for axis in axes for size in STEP_SIZES for sign in (1, -1)]
        for _ in range(2 * len(FEATURE_NAMES)):
            current = totals + speech_deltas.sum(0)
            candidates = []
            for step in steps:
                change = self._sum_speech_deltas(weights + step) - speech_deltas
                if (
                    change.any()
                    and (z_score := compute_z_score(current, change)) >= MIN_STEP_Z_SCORE
                ):
                    gain = compute_objective(current + change.sum(0)) - compute_objective(current)
                    candidates.append((gain * (1 - 1 / z_score), weights + step))
            if not candidates:
                break
            weights = max(candidates, key=lambda candidate: candidate[0])[1]
            speech_deltas = self._sum_speech_deltas(weights)
        is_significant = compute_z_score(totals, speech_deltas) >= MIN_TOTAL_Z_SCORE
        return weights if is_significant else NO_REWRITE_WEIGHTS
