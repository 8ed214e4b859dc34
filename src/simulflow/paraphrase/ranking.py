"""The linear model that scores a candidate paraphrase, as an estimate of its rating from 1 to 5."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simulflow.base.ragged import Array
from simulflow.corpus.formats.columns import Column
from simulflow.corpus.reader import read_rows
from simulflow.corpus.settings import Layout
from simulflow.errors import SimulflowError, require
from simulflow.paraphrase.features import FEATURE_NAMES

RankingWeights = dict[str, float]  # Keyed by FEATURE_NAMES and "constant". A missing weight is 0.
_LOG_FEATURE_COUNT = 9  # The model takes the logarithm of this many leading features.
# Added before the logarithm. Frequent phrases share pivots by chance and are penalised for it, but
# the offset of 50 removes the differences among rare phrases.
_LOG_OFFSETS = [
    50 if name.endswith("phrase_count") else 1e-30 for name in FEATURE_NAMES[:_LOG_FEATURE_COUNT]
]
_WEIGHT_NAMES = (*FEATURE_NAMES, "constant")
MIN_RATING_COUNT = 20
FOLD_COUNT = 10
RIDGE_PENALTY = 400.0

# Rounded from a fit to the ratings of Pavlick et al. (2015). Those contain few of the fragments
# that phrase extraction yields, so the penalties for added words were chosen, not fitted.
DEFAULT_WEIGHTS: RankingWeights = {
    "probability": 0.1,
    "reverse_probability": 0.01,
    "weighted": 0.02,
    "reverse_weighted": 0.02,
    "overlap": 0.05,
    "shared_count": 0.08,
    "pivots": 0.1,
    "phrase_count": -0.08,
    "paraphrase_count": -0.14,
    "length_difference": -0.1,
    "spelling": 0.15,
    "content_added": -0.4,
    "function_added": -0.1,
    "punctuation": -0.4,
    "padded": -0.5,
    "constant": 5.35,
}
# The log-linear model of Zhao et al. (2008), with each of its four weights set to 1.
LOG_LINEAR_WEIGHTS: RankingWeights = {"weighted": 1.0}


def transform_features(features: Array) -> Array:
    """Return the design matrix [candidate, weight], with a final column of ones."""
    logs = np.log(features[:, :_LOG_FEATURE_COUNT] + _LOG_OFFSETS)
    clipped = features[:, _LOG_FEATURE_COUNT:].clip(0, 3)
    return np.hstack([logs, clipped, np.ones((len(features), 1))])


def score_candidates(features: Array, phrase_ids: Array, weights: RankingWeights) -> Array:
    """Score candidates, which must be grouped by their `phrase_ids`.

    A candidate with the feature "padded" is capped below the three best others of its phrase.
    """
    scores: Array = np.einsum(
        "ij,j->i", transform_features(features), _build_weight_vector(weights)
    )
    is_padded = features[:, FEATURE_NAMES.index("padded")] > 0
    is_group_start = np.diff(phrase_ids, prepend=-1) != 0
    group_starts, group_ids = np.flatnonzero(is_group_start), is_group_start.cumsum() - 1
    remaining, caps = np.where(is_padded, -np.inf, scores), np.full(len(group_starts), np.inf)
    for _ in range(3):
        maxima = np.maximum.reduceat(remaining, group_starts)
        caps = np.where(np.isfinite(maxima), maxima, caps)
        remaining[remaining == maxima[group_ids]] = -np.inf
    return np.where(is_padded, np.minimum(scores, caps[group_ids] - 0.01), scores)


def read_ratings(path: Path, layout: Layout) -> dict[tuple[str, str], float]:
    """Return the mean rating of each (phrase, paraphrase) in a table."""
    ratings: dict[tuple[str, str], list[float]] = {}
    columns = [Column(name) for name in ("phrase", "paraphrase", "rating")]
    for line_number, (phrase, paraphrase, rating_text) in read_rows([path], columns, layout):
        try:
            rating = float(rating_text.replace(",", "."))
            require(np.isfinite(rating), "")
        except ValueError:
            raise SimulflowError(
                f"{path}, line {line_number}: the rating '{rating_text}' is not a number"
            ) from None
        pair = " ".join(phrase.split()), " ".join(paraphrase.split())
        ratings.setdefault(pair, []).append(rating)
    return {pair: float(np.mean(values)) for pair, values in ratings.items()}


def fit_weights(features: Array, ratings: Array, prior: RankingWeights) -> RankingWeights:
    """Fit a ridge regression that shrinks toward the best affine rescaling of `prior`, so that a
    small number of ratings only adjusts it."""
    inputs = transform_features(features)
    basis = np.stack([_build_weight_vector(prior), _build_weight_vector({"constant": 1})], 1)
    rescaled = basis @ np.linalg.lstsq(inputs @ basis, ratings, rcond=None)[0]
    penalty = np.diag([*np.full(len(FEATURE_NAMES), RIDGE_PENALTY), 0])
    update = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ (ratings - inputs @ rescaled))
    return dict(zip(_WEIGHT_NAMES, (rescaled + update).tolist(), strict=True))


def cross_validate(
    features: Array,
    phrase_ids: Array,
    phrases: Sequence[str],
    ratings: Array,
    prior: RankingWeights,
) -> float:
    """Return Spearman's correlation of held-out scores with `ratings`, which are NaN if unrated.

    All candidates of a phrase are in the same fold.
    """
    folds = np.array([zlib.crc32(phrase.encode()) % FOLD_COUNT for phrase in phrases])
    is_rated, scores = ~np.isnan(ratings), np.zeros(len(ratings))
    for fold in np.unique(folds):
        is_test, is_training = folds == fold, is_rated & (folds != fold)
        weights = prior
        if is_training.any():
            weights = fit_weights(features[is_training], ratings[is_training], prior)
        scores[is_test] = score_candidates(features[is_test], phrase_ids[is_test], weights)
    return compute_spearman(scores[is_rated], ratings[is_rated])


def compute_spearman(scores: Array, ratings: Array) -> float:
    """Return Spearman's rank correlation. Tied values get their mean rank."""
    ranks = [
        np.searchsorted(np.sort(values), values) + np.searchsorted(np.sort(values), values, "right")
        for values in (scores, ratings)
    ]
    return float(np.corrcoef(ranks)[0, 1])


def _build_weight_vector(weights: RankingWeights) -> Array:
    return np.array([weights.get(name, 0.0) for name in _WEIGHT_NAMES])
