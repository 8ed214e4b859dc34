"""Assigns an id to each co-occurring (source word, target word) pair, so EM can index arrays.

The word pairs form a sparse matrix: a `Ragged` whose row for a source word lists its co-occurring
target words. A pair's id is its index in the flat values. Processing one source word at a time
needs only a temporary array over the target vocabulary, and no hash table.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from simulflow.base.jit import kernel
from simulflow.base.parallel import map_in_order
from simulflow.base.ragged import Array, Ragged, compute_offsets


def find_cooccurring_pairs(
    source: Ragged, target: Ragged, vocabulary_sizes: tuple[int, int], threads: int = 1
) -> Ragged:
    arguments = *build_inverted_index(source, vocabulary_sizes[0]), target, vocabulary_sizes[1]
    row_sizes = Ragged(np.empty(0, np.int32), np.zeros(vocabulary_sizes[0] + 1, np.int64))
    _run_in_threads(_list_cooccurring_words, threads, *arguments, row_sizes)
    word_pairs = Ragged(np.empty(row_sizes.starts.sum(), np.int32), row_sizes.starts.cumsum())
    _run_in_threads(_list_cooccurring_words, threads, *arguments, word_pairs)
    return word_pairs


def compute_cell_pair_ids(
    source: Ragged,
    target: Ragged,
    word_pairs: Ragged,
    target_vocabulary_size: int,
    threads: int = 1,
) -> Ragged:
    """Return, per sentence pair, the word pair id of each cell in source-major order.

    A pair that is not in `word_pairs` gets the id len(word_pairs.values).
    """
    starts = compute_offsets(source.lengths * target.lengths)
    cells = Ragged(np.empty(starts[-1], np.int32), starts)
    arguments = *build_inverted_index(source, word_pairs.row_count), source, target
    _run_in_threads(_fill_pair_ids, threads, *arguments, word_pairs, target_vocabulary_size, cells)
    return cells


def _run_in_threads(run_kernel: Callable[..., None], threads: int, *arguments: Any) -> None:
    """Run a kernel so that thread k processes the source words k, k + threads, and so on."""
    list(
        map_in_order(
            lambda first_word: run_kernel(*arguments, first_word, threads), range(threads), threads
        )
    )


def build_inverted_index(source: Ragged, vocabulary_size: int) -> tuple[Ragged, Array]:
    """Return each word's positions in `source.values`, and the sentence index of each position."""
    starts = compute_offsets(np.bincount(source.values, minlength=vocabulary_size))
    positions = Ragged(_group_positions(source.values, starts[:-1].copy()), starts)
    return positions, np.repeat(np.arange(source.row_count, dtype=np.int32), source.lengths)


@kernel
def _group_positions(words: Array, next_slots: Array) -> Array:
    positions = np.empty(len(words), np.int32)
    for position, word in enumerate(words):
        positions[next_slots[word]] = position
        next_slots[word] += 1
    return positions


@kernel
def _list_cooccurring_words(
    positions: Ragged,
    sentence_indices: Array,
    target: Ragged,
    target_vocabulary_size: int,
    output: Ragged,
    first_word: int,
    word_step: int,
) -> None:
    """Fill `output` with each source word's co-occurring target words.

    If `output.values` is empty, write their count to `output.starts[source_word + 1]` instead.
    """
    last_seen_with = np.zeros(target_vocabulary_size, np.int32)
    row = np.empty(target_vocabulary_size + 1, np.int32)
    for source_word in range(first_word, len(output.starts) - 1, word_step):
        word_count = 0
        for occurrence in range(positions.starts[source_word], positions.starts[source_word + 1]):
            sentence = sentence_indices[positions.values[occurrence]]
            for j in range(target.starts[sentence], target.starts[sentence + 1]):
                row[word_count] = target_word = target.values[j]
                # Branch-free, because this condition is hard to predict.
                word_count += last_seen_with[target_word] != source_word + 1
                last_seen_with[target_word] = source_word + 1
        if not len(output.values):
            output.starts[source_word + 1] = word_count
        for occurrence in range(word_count if len(output.values) else 0):
            output.values[output.starts[source_word] + occurrence] = row[occurrence]


@kernel
def _fill_pair_ids(
    positions: Ragged,
    sentence_indices: Array,
    source: Ragged,
    target: Ragged,
    word_pairs: Ragged,
    target_vocabulary_size: int,
    cells: Ragged,
    first_word: int,
    word_step: int,
) -> None:
    unseen_id = len(word_pairs.values)
    pair_id_of_word = np.full(target_vocabulary_size, unseen_id, np.int32)
    for source_word in range(first_word, len(positions.starts) - 1, word_step):
        if positions.starts[source_word] == positions.starts[source_word + 1]:
            continue
        for pair_id in range(word_pairs.starts[source_word], word_pairs.starts[source_word + 1]):
            pair_id_of_word[word_pairs.values[pair_id]] = pair_id
        for occurrence in range(positions.starts[source_word], positions.starts[source_word + 1]):
            position = positions.values[occurrence]
            sentence = sentence_indices[position]
            target_start = target.starts[sentence]
            target_length = target.starts[sentence + 1] - target_start
            row_start = (
                cells.starts[sentence] + (position - source.starts[sentence]) * target_length
            )
            for j in range(target_length):
                cells.values[row_start + j] = pair_id_of_word[target.values[target_start + j]]
        for pair_id in range(word_pairs.starts[source_word], word_pairs.starts[source_word + 1]):
            pair_id_of_word[word_pairs.values[pair_id]] = unseen_id
