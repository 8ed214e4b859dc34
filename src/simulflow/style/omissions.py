"""A model of which words an interpreter omits.

Two logistic regressions share one table of weights for hashed features. The span model gives the
log-odds that a span is omitted, given that the interpreter says the words on both sides of it. The
word model gives the probability that a word occurs anywhere in the interpretation.

Stored models depend on the values, order and hashing of the features.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from simulflow.base.ragged import Array
from simulflow.style.classifier import SparseFeatures, fit_logistic_regression, sigmoid
from simulflow.style.pairs import StylePair
from simulflow.text.ngrams import SENTENCE_BOUNDARY, TrigramModel, extend_hashes, hash_words
from simulflow.text.words import mark_dictionary_word_starts

MAX_SPAN_WORDS = 4
FEATURE_HASH_BITS = 16
# A word's content weight rises linearly from 0 to 1 between these log relative frequencies.
FUNCTION_LOG_FREQUENCY, CONTENT_LOG_FREQUENCY = -6.0, -8.0
_WORD_FEATURE_SALT, _SPAN_FEATURE_SALT = 0, 8


class DeletionSpans(NamedTuple):
    """All spans of up to MAX_SPAN_WORDS words in some sentences. Each field has shape [span]."""

    sentence_indices: Array
    starts: Array  # Token indices in the sentence.
    stops: Array
    word_counts: Array
    has_left_boundary: Array  # Whether punctuation or the start of the sentence precedes the span.
    has_right_boundary: Array  # Whether punctuation or the end of the sentence follows the span.
    omission_logits: Array  # -inf for a span that contains punctuation.
    retention_probs: Array  # The mean probability that the interpreter says a word of the span.
    content_word_counts: Array  # The sum of the words' content weights.

    @property
    def is_parenthetical(self) -> Array:
        mask: Array = self.has_left_boundary & self.has_right_boundary
        return mask


class _FeatureExtractor:
    """Computes features for the words of some sentences, and for their spans.

    The words are concatenated without punctuation, with SENTENCE_BOUNDARY before and after each
    sentence. `starts` and `stops` are the spans, as indices into that sequence.
    """

    def __init__(self, sentences: Sequence[Sequence[str]], models: Sequence[TrigramModel]) -> None:
        index_rows = [
            [-1, *(index for index, token in enumerate(tokens) if token[0].isalnum()), len(tokens)]
            for tokens in sentences
        ]
        self.words = [
            tokens[index] if 0 <= index < len(tokens) else SENTENCE_BOUNDARY
            for tokens, indices in zip(sentences, index_rows, strict=True)
            for index in indices
        ]
        self.token_indices, self.models = np.fromiter(chain(*index_rows), np.int64), models
        self.sentence_indices = np.repeat(np.arange(len(index_rows)), list(map(len, index_rows)))
        self.hashes = hash_words(self.words)
        self.suffix_hashes = [
            hash_words([word[-length:] for word in self.words]) for length in (2, 3)
        ]
        self.corpus_size = sum(model.token_count for model in models)
        self.counts = self._get_counts(self.hashes)
        self.is_boundary = self.hashes == hash_words([SENTENCE_BOUNDARY])[0]
        starts, extra_lengths = np.divmod(
            np.arange(len(self.words) * MAX_SPAN_WORDS), MAX_SPAN_WORDS
        )
        boundary_counts, stops = np.append(0, self.is_boundary.cumsum()), starts + extra_lengths + 1
        is_in_sentence = boundary_counts[starts] == boundary_counts[stops.clip(max=len(self.words))]
        starts, stops = starts[is_in_sentence], stops[is_in_sentence]
        # In a script without spaces, a span must not split a dictionary word.
        flag_rows = ([*mark_dictionary_word_starts(tokens), True] for tokens in sentences)
        is_word_start = np.array(
            [
                flags[index]
                for flags, indices in zip(flag_rows, index_rows, strict=True)
                for index in indices
            ]
        )
        is_aligned = is_word_start[starts] & is_word_start[stops]
        self.starts, self.stops = starts[is_aligned], stops[is_aligned]

    def find_punctuation(self) -> tuple[Array, Array, Array]:
        """Return whether each span has punctuation before it, after it and inside it.

        A sentence boundary counts as punctuation.
        """
        starts, stops, token_indices = self.starts, self.stops, self.token_indices
        before = (token_indices[starts] - token_indices[starts - 1] > 1) | self.is_boundary[
            starts - 1
        ]
        after = (token_indices[stops] - token_indices[stops - 1] > 1) | self.is_boundary[stops]
        return before, after, token_indices[stops - 1] - token_indices[starts] >= stops - starts

    def compute_word_features(self) -> Array:
        columns = [self.hashes, *self.suffix_hashes, _bucket_log(self.counts.clip(3))]
        return _hash_features(columns, _WORD_FEATURE_SALT)

    def compute_span_features(self, leave_one_out_counts: Array | int = 0) -> Array:
        """Return the weight indices [span, feature].

        One feature is the corpus count of the bigram that deleting the span would create. In
        training, `leave_one_out_counts` removes the contribution of the span's own pair from it.
        """
        hashes, starts, stops = self.hashes, self.starts, self.stops
        short_suffixes, long_suffixes = self.suffix_hashes
        lasts, lefts, lengths = stops - 1, starts - 1, stops - starts
        bigram_hashes = extend_hashes(hashes[lefts], hashes[stops])
        bigram_counts = (self._get_counts(bigram_hashes) - leave_one_out_counts).clip(0)
        expected_counts = self.counts[lefts] * self.counts[stops] / self.corpus_size
        phrase_hashes, min_counts = hashes[starts], self.counts[starts]
        for offset in range(1, MAX_SPAN_WORDS):
            indices = np.minimum(starts + offset, lasts)
            phrase_hashes = extend_hashes(phrase_hashes, hashes[indices])
            min_counts = np.minimum(min_counts, self.counts[indices])
        # These features have separate weights for one-word and multi-word spans.
        length_specific = [
            *(
                column[indices]
                for column in (hashes, short_suffixes)
                for indices in (starts, lasts)
            ),
            long_suffixes[lasts],
            hashes[lefts],
            hashes[stops],
            np.stack(self.find_punctuation(), 1) @ (1, 2, 4),
            _bucket_log(min_counts.clip(3)),
        ]
        shared = [
            lengths,
            phrase_hashes,
            bigram_counts.clip(max=3),
            _bucket_log((bigram_counts + 0.3) / (expected_counts + 0.3)),
            extend_hashes(short_suffixes[lefts], short_suffixes[lasts]),
            (hashes[lefts] == hashes[lasts]) + 2 * (hashes[starts] == hashes[stops]),
        ]
        is_multi_word = (lengths > 1).astype(np.uint64)
        crossed = (
            extend_hashes(is_multi_word, column.astype(np.uint64)) for column in length_specific
        )
        return _hash_features([*crossed, *shared], _SPAN_FEATURE_SALT)

    def _get_counts(self, ngram_hashes: Array) -> Array:
        counts: Array = np.sum([model.get_counts(ngram_hashes) for model in self.models], 0)
        return counts


@dataclass(frozen=True)
class OmissionModel:
    weights: Array  # [2 ** FEATURE_HASH_BITS]

    @staticmethod
    def from_pairs(pairs: Sequence[StylePair], models: Sequence[TrigramModel]) -> "OmissionModel":
        """Train both regressions. `models` must have been trained on the two sides of `pairs`."""
        extractor = _FeatureExtractor([pair.tokens[0][1:-1] for pair in pairs], models)
        starts, stops, is_word = extractor.starts, extractor.stops, ~extractor.is_boundary
        spoken_positions = [_index_words(pair.tokens[1]) for pair in pairs]
        is_spoken = np.array(
            [
                word in spoken_positions[index]
                for word, index in zip(extractor.words, extractor.sentence_indices, strict=True)
            ]
        )
        gaps = np.fromiter(_measure_gaps(extractor, spoken_positions), np.int64)
        spoken_counts = is_spoken.cumsum()
        # A span whose words all occur elsewhere in the interpretation was moved, not omitted.
        is_moved = spoken_counts[stops - 1] - spoken_counts[starts - 1] == stops - starts
        has_label, is_omitted = gaps >= 0, (gaps == 0) & ~is_moved
        span_features = extractor.compute_span_features(gaps == 0)
        span_weights = _fit_weights(span_features[has_label], is_omitted[has_label])
        word_weights = _fit_weights(extractor.compute_word_features()[is_word], is_spoken[is_word])
        return OmissionModel((span_weights + word_weights).astype(np.float16))

    def score_spans(
        self, sentences: Sequence[Sequence[str]], models: Sequence[TrigramModel]
    ) -> DeletionSpans:
        """Score all spans of the tokenised `sentences`, with the `models` used in training."""
        extractor = _FeatureExtractor(sentences, models)
        starts, stops = extractor.starts, extractor.stops
        has_left_boundary, has_right_boundary, has_punctuation = extractor.find_punctuation()
        retention_sums = sigmoid(self._compute_logits(extractor.compute_word_features())).cumsum()
        log_frequencies = np.log((extractor.counts + 0.5) / extractor.corpus_size)
        content_sums = np.interp(
            log_frequencies, (CONTENT_LOG_FREQUENCY, FUNCTION_LOG_FREQUENCY), (1, 0)
        ).cumsum()
        logits = self._compute_logits(extractor.compute_span_features())
        return DeletionSpans(
            extractor.sentence_indices[starts],
            extractor.token_indices[starts],
            extractor.token_indices[stops - 1] + 1,
            stops - starts,
            has_left_boundary,
            has_right_boundary,
            np.where(has_punctuation, -np.inf, logits),
            (retention_sums[stops - 1] - retention_sums[starts - 1]) / (stops - starts),
            content_sums[stops - 1] - content_sums[starts - 1],
        )

    def _compute_logits(self, features: Array) -> Array:
        logits: Array = self.weights[features].sum(1, np.float64) * features.shape[1] ** -0.5
        return logits


def _index_words(tokens: Sequence[str]) -> dict[str, list[int]]:
    """Map each word to its positions, not counting punctuation."""
    positions = defaultdict(list)
    words = (token for token in tokens if token == SENTENCE_BOUNDARY or token[0].isalnum())
    for position, word in enumerate(words):
        positions[word].append(position)
    return dict(positions)


def _measure_gaps(
    extractor: _FeatureExtractor, spoken_positions: Sequence[dict[str, list[int]]]
) -> Iterator[int]:
    """Yield, per span, the minimum number of spoken words between its two neighbours.

    The result is -1 if the neighbours are not found near each other. One further context word must
    match too, since words such as "the" and "of" co-occur by chance.
    """
    words, starts, stops = [*extractor.words, SENTENCE_BOUNDARY], extractor.starts, extractor.stops
    spans = extractor.sentence_indices[starts].tolist(), starts.tolist(), stops.tolist()
    for sentence_index, start, stop in zip(*spans, strict=True):
        positions, gaps = spoken_positions[sentence_index], []
        for left in positions.get(words[start - 1], ()):
            for right in positions.get(words[stop], ()):
                if 0 < right - left <= stop - start + 2 and (
                    left - 1 in positions.get(words[start - 2], ())
                    or right + 1 in positions.get(words[stop + 1], ())
                ):
                    gaps.append(right - left - 1)
        yield min(gaps) if gaps else -1


def _bucket_log(values: Array) -> Array:
    buckets: Array = np.log(values).round().clip(-4, 8) + 4
    return buckets


def _hash_features(columns: Sequence[Array], first_salt: int) -> Array:
    """Return weight indices [row, feature].

    Word features index the first quarter of the weights, and span features the remainder.
    """
    salts = hash_words([str(first_salt + index) for index in range(len(columns))])
    salted = extend_hashes(np.stack([column.astype(np.uint64) for column in columns], 1), salts)
    hashes = (extend_hashes(salted, salts) >> np.uint64(32)).astype(np.int64)
    quarter = 1 << FEATURE_HASH_BITS - 2
    return (
        hashes % quarter if first_salt == _WORD_FEATURE_SALT else quarter + hashes % (3 * quarter)
    )


def _fit_weights(features: Array, labels: Array) -> Array:
    row_count, column_count = features.shape
    row_indices = np.repeat(np.arange(row_count), column_count)
    values = np.full(features.size, column_count**-0.5)
    matrix = SparseFeatures(row_indices, features.ravel(), values, row_count)
    return fit_logistic_regression(matrix, labels, np.ones(row_count), 1 << FEATURE_HASH_BITS)
