"""Trains an aligner by expectation maximisation (EM) on an evenly spaced sample of a corpus.

`hmm` starts with the diagonal model, continues with the HMM, and shares counts between the two
directions. `diagonal` is fast_align's model with the options -d -o -v: independent directions, a
learned tension and a sparse prior.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from simulflow.align import em
from simulflow.align.aligner import (
    Aligner,
    compute_alignable_mask,
    find_identical_words,
    stem_tokens,
)
from simulflow.align.bitext import TOKEN_COLUMNS, count_tokens, encode_tokens
from simulflow.align.cooccurrence import compute_cell_pair_ids, find_cooccurring_pairs
from simulflow.align.posteriors import MAX_JUMP, WORD_CLASS_COUNT
from simulflow.align.settings import Alignment
from simulflow.base.jit import float_kernel
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import track_progress
from simulflow.base.ragged import Array, Ragged
from simulflow.errors import require

# One entry per EM iteration: whether it uses the HMM, or else the diagonal model.
SCHEDULES = {"hmm": (False, False, True, True, True), "diagonal": (False,) * 5}
BLOCK_SIZE = 2000  # Sentence pairs per thread task.

# The engine `hmm`.
PROBABILITY_FLOOR = 1e-7
RARE_WORD_PRIOR = 0.1  # Added to a word's total count, so that rare words do not attract links.
# Without this cap, a word that always jumps far, such as a final verb, is aligned to null.
MAX_NULL_PROBABILITY = 0.02
JUMP_PRIOR = 100  # The pseudo-count of the pooled jump distribution in each word class.
JUMP_FLOOR = 0.003
INITIAL_JUMP_DECAY = 0.25  # The initial weight of a jump by d is exp(-decay * |d - 1|).
LONG_JUMP_DISTANCES = 8  # The assumed number of distances in each of the two outermost buckets.

# The engine `diagonal`.
DIRICHLET_PRIOR = 0.01
TENSION_LEARNING_RATE = 100
MIN_TENSION, MAX_TENSION = 0.1, 14


def train_aligner(
    groups: Iterable[pa.Table],
    settings: Alignment,
    threads: int = 1,
    schedule: tuple[bool, ...] = (),
) -> Aligner:
    """Train on tables with token columns. `schedule` overrides the default in `SCHEDULES`."""
    is_shared = settings.engine == "hmm"
    schedule = schedule or SCHEDULES["hmm" if is_shared else "diagonal"]
    sample = _sample_pairs(groups, settings)
    (source, source_vocabulary), (target, target_vocabulary) = map_in_order(
        partial(_build_vocabulary, settings=settings), sample.columns, threads
    )
    del sample
    vocabulary_sizes = len(source_vocabulary) + 1, len(target_vocabulary) + 1
    word_pairs = find_cooccurring_pairs(source, target, vocabulary_sizes, threads)
    cells = compute_cell_pair_ids(source, target, word_pairs, vocabulary_sizes[1], threads)
    identical_word_ids = find_identical_words(source_vocabulary, target_vocabulary)
    jumps = np.exp(-INITIAL_JUMP_DECAY * np.abs(np.arange(-MAX_JUMP, MAX_JUMP + 1) - 1))
    parameters = em.AlignmentParameters(
        lexicon=np.ones((len(word_pairs.values) + 1, 2), np.float32),
        target_null=np.ones(vocabulary_sizes[1], np.float32),
        source_null=np.ones(vocabulary_sizes[0], np.float32),
        jumps=np.tile(jumps.astype(np.float32), (2, WORD_CLASS_COUNT, 1)),
        tension=np.full(2, 2 if is_shared else 4, np.float32),
        null_prior=np.full(2, 0.06 if is_shared else 0.08, np.float32),
    )
    blocks = [
        (start, min(start + BLOCK_SIZE, source.row_count))
        for start in range(0, source.row_count, BLOCK_SIZE)
    ]
    for iteration, use_hmm in enumerate(
        track_progress(schedule, "training the aligner", len(schedule))
    ):
        counts = em.ExpectedCounts(
            np.zeros((len(parameters.lexicon), 1 if is_shared else 2), np.int64),
            np.zeros(vocabulary_sizes[1], np.int64),
            np.zeros(vocabulary_sizes[0], np.int64),
            np.zeros(parameters.jumps.shape, np.int64),
        )
        accumulate = partial(
            _accumulate_block, (source, target, cells), parameters, use_hmm, counts
        )
        for _ in map_in_order(accumulate, blocks, threads):
            pass
        # Most word pairs soon have a zero count. Pruning them lets the lexicon fit the CPU cache.
        if is_shared and iteration:
            word_pairs, counts = _prune_word_pairs(word_pairs, counts, cells.values, threads)
            parameters = parameters._replace(lexicon=np.empty((len(counts.pairs), 2), np.float32))
        if is_shared:
            _estimate_shared(counts, word_pairs, identical_word_ids, parameters, use_hmm)
        else:
            _estimate_independent(
                counts,
                word_pairs,
                parameters,
                iteration > 0,
                (len(target.values), len(source.values)),
            )
    counts.pairs[-1] = 0  # The last row holds the links of all pruned pairs.
    return Aligner(
        settings,
        (source_vocabulary, target_vocabulary),
        (
            np.bincount(source.values, None, vocabulary_sizes[0]),
            np.bincount(target.values, None, vocabulary_sizes[1]),
        ),
        word_pairs,
        (counts.pairs.mean(1) / em.FIXED_POINT_SCALE).astype(np.float32),
        parameters,
        schedule[-1],
    )


def _sample_pairs(groups: Iterable[pa.Table], settings: Alignment) -> pa.Table:
    """Take every 2^k-th alignable pair, with the smallest k that fits `settings.sample_cells`."""
    # Per chunk: its rows, their indices among alignable pairs, and their cell counts.
    chunks: list[tuple[pa.Table, Array, Array]] = []
    pair_count = cell_count = 0
    stride = 1
    for group in groups:
        source_lengths, target_lengths = count_tokens(group)
        alignable_rows = np.flatnonzero(
            compute_alignable_mask(source_lengths, target_lengths, settings)
        )
        indices = np.arange(pair_count, pair_count := pair_count + len(alignable_rows))
        sampled_rows = alignable_rows[indices % stride == 0]
        rows = group.select(TOKEN_COLUMNS)
        rows = rows if len(sampled_rows) == len(rows) else rows.take(sampled_rows)
        chunks.append(
            (rows, indices[indices % stride == 0], (source_lengths * target_lengths)[sampled_rows])
        )
        cell_count += chunks[-1][2].sum()
        while cell_count > settings.sample_cells:
            stride *= 2
            for chunk_index, (rows, indices, cell_counts) in enumerate(chunks):
                mask = indices % stride == 0
                chunks[chunk_index] = rows.filter(mask), indices[mask], cell_counts[mask]
            cell_count = sum(cell_counts.sum() for *_, cell_counts in chunks)
    require(cell_count, f"no pair has from 1 to {settings.max_tokens} tokens on both sides")
    return pa.concat_tables(rows for rows, *_ in chunks)


def _build_vocabulary(tokens: pa.ChunkedArray, settings: Alignment) -> tuple[Ragged, pa.Array]:
    """Return the word ids and the vocabulary of stems, which is sorted by descending frequency."""
    words, spellings = encode_tokens(tokens)
    stems = stem_tokens(spellings, settings).dictionary_encode()
    word_ids = stems.indices.to_numpy()[words.values]
    frequency_order = np.argsort(-np.bincount(word_ids), kind="stable")
    word_ids = np.argsort(frequency_order).astype(np.int32)[word_ids]
    return Ragged(word_ids, words.starts), stems.dictionary.take(frequency_order)


def _accumulate_block(
    encoded_pairs: tuple[Ragged, Ragged, Ragged],
    parameters: em.AlignmentParameters,
    use_hmm: bool,
    counts: em.ExpectedCounts,
    block: tuple[int, int],
) -> None:
    source, target, cells = (rows.slice_rows(*block) for rows in encoded_pairs)
    em.accumulate_counts(source, target, cells, parameters, use_hmm, counts)


def _prune_word_pairs(
    word_pairs: Ragged, counts: em.ExpectedCounts, cells: Array, threads: int
) -> tuple[Ragged, em.ExpectedCounts]:
    """Remove the word pairs with a zero count, and update the ids in `cells` in place."""
    is_used = counts.pairs[:, 0] > 0
    is_used[-1] = True
    kept_ids = np.flatnonzero(is_used)
    new_ids = np.full(len(is_used), len(kept_ids) - 1, np.int32)
    new_ids[kept_ids] = np.arange(len(kept_ids))
    list(
        map_in_order(
            lambda part: _remap_ids(part, new_ids), np.array_split(cells, threads), threads
        )
    )
    word_pairs = Ragged(
        word_pairs.values[kept_ids[:-1]], np.searchsorted(kept_ids, word_pairs.starts)
    )
    return word_pairs, counts._replace(pairs=counts.pairs[kept_ids])


@float_kernel
def _remap_ids(cells: Array, new_ids: Array) -> None:
    for index in range(len(cells)):
        cells[index] = new_ids[cells[index]]


def _estimate_shared(
    counts: em.ExpectedCounts,
    word_pairs: Ragged,
    identical_word_ids: Array,
    parameters: em.AlignmentParameters,
    use_hmm: bool,
) -> None:
    """Update `parameters` in place from shared counts: the M-step of the engine `hmm`."""
    _normalise_lexicon(
        counts.pairs[:, 0],
        word_pairs,
        identical_word_ids,
        len(parameters.target_null),
        parameters.lexicon,
    )
    for null_probs, expected_counts in (
        (parameters.target_null, counts.target_null),
        (parameters.source_null, counts.source_null),
    ):
        null_probs[:] = (
            np.minimum(expected_counts / max(1, expected_counts.sum()), MAX_NULL_PROBABILITY)
            + PROBABILITY_FLOOR
        )
    if use_hmm:
        expected_counts = counts.jumps / em.FIXED_POINT_SCALE
        pooled_counts = expected_counts.sum(1, keepdims=True) + 1
        jumps = expected_counts + JUMP_PRIOR * pooled_counts / pooled_counts.sum(2, keepdims=True)
        jumps[..., [0, -1]] /= LONG_JUMP_DISTANCES
        parameters.jumps[:] = jumps / jumps.sum(2, keepdims=True) + JUMP_FLOOR


@float_kernel
def _normalise_lexicon(
    counts: Array,
    word_pairs: Ragged,
    identical_word_ids: Array,
    target_vocabulary_size: int,
    lexicon: Array,
) -> None:
    """Set `lexicon` to relative frequencies in both directions.

    `identical_word_ids` maps a source word to the target word with the same spelling, or -1. Such a
    pair gets one extra link.
    """
    target_totals = np.full(target_vocabulary_size, RARE_WORD_PRIOR * em.FIXED_POINT_SCALE)
    for pair_id in range(len(word_pairs.values)):
        target_totals[word_pairs.values[pair_id]] += counts[pair_id]
    for source_word in range(len(identical_word_ids)):
        source_total = RARE_WORD_PRIOR * em.FIXED_POINT_SCALE
        for pair_id in range(word_pairs.starts[source_word], word_pairs.starts[source_word + 1]):
            source_total += counts[pair_id]
        for pair_id in range(word_pairs.starts[source_word], word_pairs.starts[source_word + 1]):
            target_word = word_pairs.values[pair_id]
            is_identical = target_word == identical_word_ids[source_word]
            link_count = counts[pair_id] + em.FIXED_POINT_SCALE * is_identical
            lexicon[pair_id, 0] = link_count / source_total + PROBABILITY_FLOOR
            lexicon[pair_id, 1] = link_count / target_totals[target_word] + PROBABILITY_FLOOR
    lexicon[-1, 0] = lexicon[-1, 1] = PROBABILITY_FLOOR


def _estimate_independent(
    counts: em.ExpectedCounts,
    word_pairs: Ragged,
    parameters: em.AlignmentParameters,
    update_tension: bool,
    token_counts: tuple[int, int],
) -> None:
    """Update `parameters` in place by variational Bayes: the M-step of the engine `diagonal`.

    A probability is exp(digamma(count) - digamma(total)), with `DIRICHLET_PRIOR` added to each
    count, as in fast_align.
    """
    given_words = np.repeat(np.arange(word_pairs.row_count), word_pairs.lengths), word_pairs.values
    nulls = (
        (parameters.target_null, counts.target_null),
        (parameters.source_null, counts.source_null),
    )
    for direction, (null_probs, null_counts) in enumerate(nulls):
        link_counts = counts.pairs[:-1, direction] / em.FIXED_POINT_SCALE + DIRICHLET_PRIOR
        totals = np.bincount(given_words[direction], link_counts).clip(DIRICHLET_PRIOR)
        log_probs = _compute_digamma(link_counts) - _compute_digamma(totals)[given_words[direction]]
        parameters.lexicon[:-1, direction] = np.exp(log_probs) + 1e-20
        smoothed_counts = null_counts / em.FIXED_POINT_SCALE + DIRICHLET_PRIOR
        log_probs = _compute_digamma(smoothed_counts) - _compute_digamma(smoothed_counts.sum())
        null_probs[:] = np.exp(log_probs) + 1e-20
        if update_tension:
            gradient = counts.jumps[direction, 0, 0]
            step = TENSION_LEARNING_RATE * gradient / em.FIXED_POINT_SCALE / token_counts[direction]
            tension = parameters.tension[direction] + step
            parameters.tension[direction] = np.clip(tension, MIN_TENSION, MAX_TENSION)
    parameters.lexicon[-1] = 1e-9


def _compute_digamma(x: Array) -> Array:
    """Approximate digamma by three steps of its recurrence and an asymptotic series."""
    shifted = x + 3
    series = np.log(shifted - 0.5) + 1 / (24 * (shifted - 0.5) ** 2)
    result: Array = series - 1 / x - 1 / (x + 1) - 1 / (x + 2)
    return result
