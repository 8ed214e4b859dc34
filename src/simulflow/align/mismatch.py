"""Detects sentence pairs whose sides are not translations of each other.

A pair's score is a per-word log-likelihood ratio of a translation model to a unigram model. It uses
leave-one-out link counts, because EM fits the words of a mismatched pair to each other. The
threshold is estimated per corpus from negative examples: sources paired with other pairs' targets.

The filter trains its own small aligner, so the `alignment` settings do not affect which pairs are
kept.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.aligner import Aligner, find_identical_words
from simulflow.align.bitext import TOKEN_COLUMNS, add_token_columns
from simulflow.align.em import get_row
from simulflow.align.settings import Alignment
from simulflow.align.training import train_aligner
from simulflow.base.jit import float_kernel
from simulflow.base.parallel import map_in_order
from simulflow.base.ragged import Array, Ragged
from simulflow.base.tables import open_table, read_row_groups
from simulflow.corpus.scoring import SIDES

MIN_PAIRS = 1000  # A smaller corpus gives unreliable word pair counts.
MIN_MISMATCHES = 15  # Fewer mismatches cannot be distinguished from loose translations.
MISS_COST = 8  # The cost of keeping a mismatch, relative to that of rejecting a true pair.
MAX_FALSE_POSITIVE_RATE = 0.007  # The fraction of true pairs that may be rejected.
# The filter abstains if the fraction of true pairs in the negatives' score range exceeds both this
# and the noise rate.
MAX_SCORE_OVERLAP = 0.025
MAX_THRESHOLD = 0.2  # A pair with a higher score is always kept.

TRANSLATION_WEIGHT = 0.3  # The mixture weight of the translation model, for a frequent word.
MIN_TRANSLATION_WEIGHT = 0.1  # The least weight of a translation that is found for a rare word.
MIN_LINK_COUNT = 0.05  # Smaller leave-one-out counts are ignored.
MAX_DIAGONAL_DISTANCE = 0.6  # The position prior is constant beyond this relative distance.
LENGTH_PENALTY = 0.2  # Per word and squared log length ratio.
SHRINKAGE_WORDS = 10  # Added to the word count, which shrinks the scores of short pairs towards 0.


def find_mismatches(table_paths: Sequence[Path], threads: int) -> Array:
    """Return the ids of the pairs to reject."""
    pair_count = sum(open_table(path).metadata.num_rows for path in table_paths)
    if pair_count < MIN_PAIRS:
        return np.zeros(0, np.int64)
    # A sample of 15,000 to 150,000 pairs is enough. A smaller corpus needs more EM iterations.
    stride = max(1, min(pair_count // 15_000, 6), pair_count // 150_000)
    schedule = (False, False, True, True) if pair_count >= 15_000 else (False,) * 4 + (True,) * 4
    sample = (group[::stride] for group in read_row_groups(table_paths, SIDES))
    tokenised = map_in_order(add_token_columns, sample, threads)
    aligner = train_aligner(tokenised, Alignment(sample_cells=80_000_000), threads, schedule)
    score_group = partial(_score_with_negatives, aligner, min(pair_count // 5000 + 1, 16))
    group_scores = map_in_order(
        score_group, read_row_groups(table_paths, SIDES, label="scoring mismatches"), threads
    )
    scores, negative_scores = map(np.concatenate, zip(*group_scores, strict=True))
    ids = np.concatenate([group["id"].to_numpy() for group in read_row_groups(table_paths, ["id"])])
    mismatched_ids: Array = ids[scores < estimate_threshold(scores, negative_scores)]
    return mismatched_ids


def estimate_threshold(scores: Array, negative_scores: Array) -> float:
    """Return the score below which to reject pairs, or -inf to reject none.

    `scores` is modelled as a mixture of true pairs and of mismatches distributed like
    `negative_scores`. The threshold minimises the expected cost of both kinds of error.
    """
    scores, negative_scores = (
        np.sort(values[~np.isnan(values)]) for values in (scores, negative_scores)
    )
    if len(scores) < MIN_PAIRS or not len(negative_scores):
        return -np.inf
    # The candidates are percentiles of the negatives. The top 5% resemble loose translations.
    recall = np.arange(1, 96) / 100
    candidates = np.quantile(negative_scores, recall)
    rejection_rates = np.searchsorted(scores, candidates) / len(scores)
    # Few true pairs score as low as typical negatives, so the rejection rate there, divided by the
    # recall, estimates the fraction of mismatches.
    noise_rate = min(1.0, (rejection_rates / recall)[19:70].min())
    if noise_rate > 0.8:
        return min(MAX_THRESHOLD, float(candidates[-1]))
    false_positive_rates = (rejection_rates - noise_rate * recall) / (1 - noise_rate)
    scores_overlap = false_positive_rates[-1] > max(noise_rate, MAX_SCORE_OVERLAP)
    if noise_rate * len(scores) < MIN_MISMATCHES or scores_overlap:
        return -np.inf  # The apparent noise may be only the lowest-scoring true pairs.
    # The fall in cost: MISS_COST per rejected mismatch, less 1 per rejected true pair.
    gains = np.where(
        false_positive_rates <= MAX_FALSE_POSITIVE_RATE,
        (1 + MISS_COST) * noise_rate * recall - rejection_rates,
        0,
    )
    return min(MAX_THRESHOLD, float(candidates[gains.argmax()])) if gains.max() > 0 else -np.inf


def _score_with_negatives(
    aligner: Aligner, negative_stride: int, pairs: pa.Table
) -> tuple[Array, Array]:
    """Return the scores of `pairs`, and of negatives made from every `negative_stride`-th pair."""
    pairs = add_token_columns(pairs)
    source, target = (pairs[name][::negative_stride] for name in TOKEN_COLUMNS)
    # Use targets of similar length, since those are the mismatches that the ratio filter misses.
    length_order = np.argsort(pc.list_value_length(target).to_numpy(), kind="stable")
    shifted_order = np.roll(length_order, len(length_order) // 16 + 1)
    negatives = pa.table([source.take(length_order), target.take(shifted_order)], TOKEN_COLUMNS)
    return _score_pairs(aligner, pairs), _score_pairs(aligner, negatives)


def _score_pairs(aligner: Aligner, pairs: pa.Table) -> Array:
    """Return a score per pair, or NaN for a pair that is too long to align."""
    scores = np.full(len(pairs), np.nan, np.float32)
    identical_word_ids = find_identical_words(*aligner.vocabularies)
    source, target = (word_counts.astype(np.float32) for word_counts in aligner.frequencies)
    _compute_scores(
        *aligner.encode_pairs(pairs),
        aligner.link_counts,
        (source, target),
        identical_word_ids,
        scores,
    )
    return scores


@float_kernel
def _compute_scores(
    sources: Ragged,
    targets: Ragged,
    cells: Ragged,
    link_counts: Array,
    frequencies: tuple[Array, Array],
    identical_word_ids: Array,
    scores: Array,
) -> None:
    """Set `scores` to each pair's length-penalised mean of log(1 - weight + weight * ratio).

    A word's ratio is P(word | other side) / P(word), under IBM Model 1 with a position prior.
    """
    source_total, target_total = frequencies[0].sum(), frequencies[1].sum()
    for row in range(len(scores)):
        source, target, pair_ids = get_row(sources, row), get_row(targets, row), get_row(cells, row)
        source_length, target_length = len(source), len(target)
        if source_length * target_length == 0:
            continue
        source_ratios = np.zeros(source_length, np.float32)
        target_ratios = np.zeros(target_length, np.float32)
        for i in range(source_length):
            for j in range(target_length):
                # Leave-one-out count, with one link added for identically spelled words.
                is_identical = identical_word_ids[source[i]] == target[j]
                link_count = link_counts[pair_ids[i * target_length + j]] - 1 + is_identical
                if link_count > MIN_LINK_COUNT:
                    source_count = frequencies[0][source[i]] + 0.5
                    target_count = frequencies[1][target[j]] + 0.5
                    offset = (i + 0.5) / source_length - (j + 0.5) / target_length
                    distance = min(MAX_DIAGONAL_DISTANCE, abs(offset))
                    # Linear in the distance, and about 1 at the mean distance of 1/3.
                    position_prior = 5 / 3 - 2 * distance
                    ratio = link_count / (source_count * target_count) * position_prior
                    source_ratios[i] += ratio * source_total / target_length
                    target_ratios[j] += ratio * target_total / source_length
        log_length_ratio = np.log(source_length * target_total / (target_length * source_total))
        score = -LENGTH_PENALTY * log_length_ratio**2 * (source_length + target_length)
        for words, ratios, word_counts in (
            (source, source_ratios, frequencies[0]),
            (target, target_ratios, frequencies[1]),
        ):
            for index in range(len(words)):
                # A rare word's translation may be missing from the counts, so it has less weight.
                word_count = word_counts[words[index]]
                weight = TRANSLATION_WEIGHT * max(0, word_count - 1) / (word_count + 2)
                score += np.log(1 - weight + max(weight, MIN_TRANSLATION_WEIGHT) * ratios[index])
        scores[row] = score / (source_length + target_length + SHRINKAGE_WORDS)
