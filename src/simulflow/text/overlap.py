"""BLEU (Papineni et al. 2002) and chrF (Popović 2015), as defined by sacreBLEU.

`statistics` has shape [..., 3 * max order]: the matching, hypothesis and reference n-gram counts,
each by order. A score is from 0 to 100, or NaN if the reference is empty.
"""

import numpy as np

from simulflow.base.ragged import Array

BLEU_MAX_ORDER, CHRF_MAX_ORDER = 4, 6


def compute_bleu(statistics: Array) -> Array:
    matches, hypothesis_counts, reference_counts = np.split(statistics, 3, -1)
    # sacreBLEU's "exp" smoothing: the k-th order without matches counts as 2^-k matches.
    smoothing_exponents = np.cumsum(matches == 0, -1)
    precisions = np.where(matches > 0, matches, 0.5**smoothing_exponents) / hypothesis_counts.clip(
        1
    )
    log_brevity_penalty = np.minimum(
        0, 1 - reference_counts[..., 0] / hypothesis_counts[..., 0].clip(1)
    )
    scores = 100 * np.exp(np.log(precisions).mean(-1) + log_brevity_penalty)
    return np.where(
        reference_counts[..., 0] > 0,
        scores * (matches[..., 0] * hypothesis_counts[..., -1] > 0),
        np.nan,
    )


def compute_chrf(statistics: Array) -> Array:
    matches, hypothesis_counts, reference_counts = np.split(statistics, 3, -1)
    effective_order = (hypothesis_counts * reference_counts > 0).sum(-1).clip(1)
    precision, recall = (
        (matches / counts.clip(1)).sum(-1) / effective_order
        for counts in (hypothesis_counts, reference_counts)
    )
    # The F-score with beta = 2, in percent: 100 * (1 + beta^2) * P * R / (beta^2 * P + R).
    scores = 500 * precision * recall / (4 * precision + recall).clip(1e-30)
    return np.where(reference_counts[..., 0] > 0, scores, np.nan)
