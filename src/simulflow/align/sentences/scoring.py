"""Scores each group of sentences by the log-likelihood ratio of a translation to unrelated text."""

import math
from collections.abc import Sequence

import numpy as np

from simulflow.align.sentences.documents import Sentences
from simulflow.align.sentences.lattice import LOG_ZERO, MAX_GROUP_SIZE, Band, find_cell
from simulflow.align.sentences.lexicon import TranslationTable
from simulflow.base.jit import float_kernel, kernel
from simulflow.base.ragged import Array

MAX_GROUP_SENTENCES = 7  # On both sides together.
# Negative log-priors: of an omitted sentence, and of each sentence boundary inside a group.
OMISSION_COST, MERGE_COST = 5.0, 3.0
CONTINUED_MERGE_COST = 1.5  # Replaces `MERGE_COST` after a sentence with `is_continued`.
EQUAL_MARK_BONUS = 1.0  # For a group whose sides end in the same class of punctuation.
LEXICAL_WEIGHT = 0.5  # Of each direction.
# The log-ratio of the two lengths has Student's t-distribution. Its variance has a constant term,
# and a term that is divided by the length in characters (Gale and Church 1993).
BASE_VARIANCE, LENGTH_VARIANCE, DEGREES_OF_FREEDOM = 0.01, 1.5, 5
GAMMA_SHAPE = 2.5  # Of the distribution of unrelated sentences' lengths.
COSINE_WEIGHT, NEUTRAL_COSINE = 10.0, 0.75
MIN_PLAUSIBLE_SCORE = -30.0  # No cosine is computed for a group with a lower score.


def score_groups(
    band: Band,
    source: Sentences,
    target: Sentences,
    tables: Sequence[TranslationTable],
    length_ratio: float,
) -> Array:
    """Return the edge scores [cell, m, n]. `length_ratio` is target over source characters."""
    shape = band.row_offsets[-1], MAX_GROUP_SIZE + 1, MAX_GROUP_SIZE + 1
    scores = np.full(shape, LOG_ZERO, np.float32)
    scores[:, 0, 1] = scores[:, 1, 0] = -OMISSION_COST
    merge_costs = [
        np.append(0, np.where(side.is_continued, CONTINUED_MERGE_COST, MERGE_COST).cumsum())
        for side in (source, target)
    ]
    _score_shapes(band, source, target, merge_costs[0], merge_costs[1], length_ratio, scores)
    columns = np.arange(len(target.document_ids) + 1)
    transposed = Band.from_columns(
        np.searchsorted(band.stop_columns, columns, "right"),
        np.searchsorted(band.first_columns, columns, "right"),
    )
    for is_reverse, (rows, side, other) in enumerate(
        [(band, source, target), (transposed, target, source)]
    ):
        table, stem_count = tables[is_reverse], len(tables[not is_reverse].masses)
        _score_words(band, rows, side, other, table, stem_count, is_reverse, scores)
    return scores


@kernel
def _score_shapes(
    band: Band,
    source: Sentences,
    target: Sentences,
    source_costs: Array,
    target_costs: Array,
    length_ratio: float,
    scores: Array,
) -> None:
    """Set the scores of the groups within one document, by size, lengths and punctuation."""
    source_offsets, target_offsets = source.character_offsets, target.character_offsets
    for i in range(1, len(band.first_columns)):
        for j in range(max(1, band.first_columns[i]), band.stop_columns[i]):
            document_id, cell = source.document_ids[i - 1], find_cell(band, i, j)
            bonus = EQUAL_MARK_BONUS * (source.mark_classes[i - 1] == target.mark_classes[j - 1])
            for m in range(1, min(i, MAX_GROUP_SIZE) + 1):
                for n in range(1, min(j, MAX_GROUP_SIZE, MAX_GROUP_SENTENCES - m) + 1):
                    if not (
                        source.document_ids[i - m] == target.document_ids[j - n] == document_id
                        and target.document_ids[j - 1] == document_id
                    ):
                        break
                    source_length = source_offsets[i] - source_offsets[i - m]
                    target_length = target_offsets[j] - target_offsets[j - n]
                    log_ratio = math.log(target_length / source_length / length_ratio)
                    mean_length = (source_length + target_length / length_ratio) / 2
                    variance = BASE_VARIANCE + LENGTH_VARIANCE / mean_length
                    score = bonus + _compute_student_log_density(log_ratio, variance)
                    score -= _compute_null_log_density(source_length, m, source_offsets) / 2
                    score -= _compute_null_log_density(target_length, n, target_offsets) / 2
                    score -= source_costs[i - 1] - source_costs[i - m]
                    scores[cell, m, n] = score - (target_costs[j - 1] - target_costs[j - n])


@kernel
def _compute_student_log_density(value: float, variance: float) -> float:
    tail = (DEGREES_OF_FREEDOM + 1) / 2 * math.log1p(value**2 / variance / DEGREES_OF_FREEDOM)
    return -tail - math.log(2 * math.pi * variance) / 2


@kernel
def _compute_null_log_density(length: int, sentence_count: int, offsets: Array) -> float:
    """The log-density of log(`length`), if that sums `sentence_count` gamma-distributed lengths."""
    shape = GAMMA_SHAPE * sentence_count
    scaled = length * GAMMA_SHAPE * (len(offsets) - 1) / offsets[-1]
    return float(shape * math.log(scaled) - scaled - math.lgamma(shape))


@kernel
def _score_words(
    band: Band,
    rows: Band,
    side: Sentences,
    other: Sentences,
    table: TranslationTable,
    stem_count: int,
    is_reverse: int,
    scores: Array,
) -> None:
    """Add the log-ratio of IBM Model 1 to a unigram model (Moore 2002), for the words of `other`
    given those of `side`. `rows` is `band`, or its transpose if `is_reverse`."""
    ratio_sums, translations = np.zeros(stem_count), table.translation_ids
    cumulative = np.zeros(len(other.document_ids) + 1)
    for i in range(1, len(rows.first_columns)):
        first, stop = rows.first_columns[i], rows.stop_columns[i]
        document_id, word_count, mass, m = side.document_ids[i - 1], 0, 0.0, 0
        while m < min(i, MAX_GROUP_SIZE) and side.document_ids[i - m - 1] == document_id:
            m += 1
            for stem in _get_stems(side, i - m, i - m + 1):
                word_count, mass = word_count + 1, mass + table.masses[stem]
                for entry in range(translations.starts[stem], translations.starts[stem + 1]):
                    ratio_sums[translations.values[entry]] += table.ratios[entry]
            for j in range(max(0, first - MAX_GROUP_SIZE), stop - 1):
                log_ratio = 0.0
                if other.document_ids[j] == document_id:
                    for stem in _get_stems(other, j, j + 1):
                        log_ratio += math.log(1 + (ratio_sums[stem] - mass) / max(word_count, 1))
                cumulative[j + 1] = cumulative[j] + LEXICAL_WEIGHT * log_ratio
            for j in range(first, stop):
                for n in range(1, min(j, MAX_GROUP_SIZE) + 1):
                    if is_reverse:
                        scores[find_cell(band, j, i), n, m] += cumulative[j] - cumulative[j - n]
                    else:
                        scores[find_cell(band, i, j), m, n] += cumulative[j] - cumulative[j - n]
        for stem in _get_stems(side, i - m, i):
            for entry in range(translations.starts[stem], translations.starts[stem + 1]):
                ratio_sums[translations.values[entry]] = 0


@kernel
def _get_stems(sentences: Sentences, start: int, stop: int) -> Array:
    stem_ids = sentences.stem_ids
    return stem_ids.values[stem_ids.starts[start] : stem_ids.starts[stop]]


def add_embedding_scores(
    band: Band, sides: Sequence[Sentences], embeddings: Sequence[Array], scores: Array
) -> None:
    """Add to `scores` a linear function of the cosine between the two sides of each group.

    A side's embedding is the sum of its sentences' unit vectors, weighted by the square root of
    their lengths.
    """
    prefix_sums = []
    for side, vectors in zip(sides, embeddings, strict=True):
        weights = np.sqrt(np.diff(side.character_offsets)) / np.linalg.norm(vectors, axis=1)
        prefix_sums.append(np.pad((vectors * weights[:, None]).cumsum(0), ((1, 0), (0, 0))))
    _score_cosines(band, prefix_sums[0], prefix_sums[1], scores)


@float_kernel
def _score_cosines(band: Band, source_sums: Array, target_sums: Array, scores: Array) -> None:
    for i in range(len(band.first_columns)):
        for j in range(band.first_columns[i], band.stop_columns[i]):
            cell = find_cell(band, i, j)
            for m, n in np.ndindex(scores.shape[1:]):
                if m and n and scores[cell, m, n] > MIN_PLAUSIBLE_SCORE:
                    product = source_square = target_square = 0.0
                    for k in range(source_sums.shape[1]):
                        source = source_sums[i, k] - source_sums[i - m, k]
                        target = target_sums[j, k] - target_sums[j - n, k]
                        product += source * target
                        source_square += source * source
                        target_square += target * target
                    cosine = product / math.sqrt(source_square * target_square)
                    scores[cell, m, n] += COSINE_WEIGHT * (cosine - NEUTRAL_COSINE)
