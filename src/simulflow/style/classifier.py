"""Sparse logistic regression, and a classifier of interpreted against translated text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simulflow.base.ragged import Array

FOLD_COUNT = 5
PRIOR_VARIANCE = 10  # The variance of the Gaussian prior on each weight (L2 regularisation).
STEP_COUNT, MOMENTUM = 150, 0.9
TokenisedLines = Sequence[list[str]]


class SparseFeatures(NamedTuple):
    """A feature matrix in coordinate format. Rows have unit L2 norm, so length is no feature."""

    row_indices: Array
    feature_ids: Array
    values: Array
    row_count: int

    def compute_logits(self, weights: Array) -> Array:
        terms = weights[self.feature_ids] * self.values
        return np.bincount(self.row_indices, terms, self.row_count)


def predict_interpreted_probs(
    written: TokenisedLines, spoken: TokenisedLines, texts: Sequence[TokenisedLines]
) -> Array:
    """Return the cross-validated probability [text, line] that a line of `texts` is interpreted.

    The classifier is trained on the unigrams and bigrams of `written` and `spoken`, which are
    line-parallel with every text. Folds are contiguous, so few speeches span two folds.
    """
    vocabulary: dict[str, int] = {}
    training_features = _extract_features([*written, *spoken], vocabulary)
    features_by_text = [_extract_features(lines, vocabulary) for lines in texts]
    folds = np.arange(len(written)) * FOLD_COUNT // len(written)
    labels = np.repeat([0, 1], len(written))
    probs = np.empty((len(texts), len(written)))
    for fold in range(FOLD_COUNT):
        row_mask = np.tile(folds != fold, 2)
        weights = fit_logistic_regression(training_features, labels, row_mask, len(vocabulary))
        for text_probs, features in zip(probs, features_by_text, strict=True):
            text_probs[folds == fold] = sigmoid(features.compute_logits(weights))[folds == fold]
    return probs


def _extract_features(lines: TokenisedLines, vocabulary: dict[str, int]) -> SparseFeatures:
    """Build binary unigram and bigram features, adding new n-grams to `vocabulary`."""
    rows = [dict.fromkeys([*words, *map(" ".join, pairwise(["", *words]))]) for words in lines]
    feature_ids = [vocabulary.setdefault(ngram, len(vocabulary)) for row in rows for ngram in row]
    lengths = np.array([len(row) for row in rows])
    row_indices = np.repeat(np.arange(len(rows)), lengths)
    values = lengths[row_indices] ** -0.5
    return SparseFeatures(row_indices, np.array(feature_ids, int), values, len(rows))


def fit_logistic_regression(
    features: SparseFeatures, labels: Array, row_mask: Array, feature_count: int
) -> Array:
    """Fit weights to the rows in `row_mask` by gradient descent with momentum.

    The step of each weight is divided by an upper bound on its diagonal entry of the Hessian.
    """
    row_indices, feature_ids, values, _ = features
    occurrence_counts = np.bincount(feature_ids, row_mask[row_indices], feature_count)
    curvature = occurrence_counts / 4 + 1 / PRIOR_VARIANCE
    weights, velocity = np.zeros(feature_count), np.zeros(feature_count)
    for _ in range(STEP_COUNT):
        errors = (sigmoid(features.compute_logits(weights)) - labels) * row_mask
        gradient = np.bincount(feature_ids, errors[row_indices] * values, feature_count)
        velocity = MOMENTUM * velocity - (gradient + weights / PRIOR_VARIANCE) / curvature
        weights += velocity
    return weights


def sigmoid(logits: Array) -> Array:
    probs: Array = (1 + np.tanh(logits / 2)) / 2
    return probs
