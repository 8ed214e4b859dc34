"""The E-step of EM and link decoding, for a block of sentence pairs in both directions.

Source tokens are indexed by i and target tokens by j. A cell is one (i, j) of a sentence pair,
stored at i * target_length + j. Counts are fixed-point integers, so their sums do not depend on the
order of addition or on the number of threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from simulflow.align.posteriors import compute_diagonal_posteriors, compute_hmm_posteriors
from simulflow.align.symmetrise import FORWARD, POSTERIOR, REVERSE
from simulflow.base.jit import float_kernel, inline_kernel
from simulflow.base.ragged import Array, Ragged

FIXED_POINT_SCALE = 1 << 24
MIN_SHARED_COUNT = 1e-4
LINK_THRESHOLD, NEIGHBOUR_THRESHOLD = 0.49, 0.05


class AlignmentParameters(NamedTuple):
    """Direction 0 generates the target from the source, and direction 1 the reverse.

    The field names are tensor names in a saved aligner.
    """

    # Translation probabilities, [word pair, direction]. The last row is for unseen pairs.
    lexicon: Array
    target_null: Array  # P(target word | null)
    source_null: Array  # P(source word | null)
    jumps: Array  # HMM jump weights, [direction, word class, distance]
    tension: Array  # [direction]; the sharpness of the diagonal model's prior
    null_prior: Array  # [direction]


class ExpectedCounts(NamedTuple):
    """The E-step's totals, multiplied by `FIXED_POINT_SCALE`."""

    pairs: Array  # [word pair, 1] if the directions share counts, else [word pair, direction]
    target_null: Array
    source_null: Array
    # Shaped like the jump weights. For the diagonal model, [direction, 0, 0] is the gradient.
    jumps: Array


@intrinsic
def _add_atomically(_context: Any, array: Any, _index: Any, _amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "monotonic")

    return types.void(array, types.int64, types.int64), generate


add_atomically: Any = _add_atomically


@inline_kernel
def _add_count(counts: Array, flat_index: int, amount: float | np.floating[Any]) -> None:
    add_atomically(counts, flat_index, int(amount * FIXED_POINT_SCALE))


@float_kernel
def compute_posteriors(
    source: Array,
    target: Array,
    pair_ids: Array,
    parameters: AlignmentParameters,
    use_hmm: bool,
    jump_counts: Array,
) -> tuple[Array, Array]:
    """Return the link posteriors of each direction, with shapes [j, i] and [i, j]."""
    source_length, target_length = len(source), len(target)
    forward = np.empty((target_length, source_length), np.float32)
    backward = np.empty((source_length, target_length), np.float32)
    target_null = np.empty(target_length, np.float32)
    source_null = np.empty(source_length, np.float32)
    for i in range(source_length):
        source_null[i] = parameters.source_null[source[i]]
        for j in range(target_length):
            # An unsigned index avoids Numba's check for negative indices.
            pair_id = np.uint32(pair_ids[i * target_length + j])
            forward[j, i] = parameters.lexicon[pair_id, 0]
            backward[i, j] = parameters.lexicon[pair_id, 1]
    for j in range(target_length):
        target_null[j] = parameters.target_null[target[j]]
    for direction, (table, null_probs, given_words) in enumerate(
        ((forward, target_null, source), (backward, source_null, target))
    ):
        if use_hmm:
            compute_hmm_posteriors(
                table,
                null_probs,
                parameters.null_prior[direction],
                given_words,
                parameters.jumps[direction],
                jump_counts[direction],
            )
        else:
            jump_counts[direction, 0, 0] += compute_diagonal_posteriors(
                table, null_probs, parameters.null_prior[direction], parameters.tension[direction]
            )
    return forward, backward


@float_kernel
def accumulate_counts(
    sources: Ragged,
    targets: Ragged,
    cells: Ragged,
    parameters: AlignmentParameters,
    use_hmm: bool,
    counts: ExpectedCounts,
) -> None:
    """Add a block's expected counts to `counts`.

    A shared count is the product of the two directions' posteriors, as in alignment by agreement
    (Liang et al. 2006).
    """
    jump_counts, is_shared = np.zeros(counts.jumps.shape, np.float32), counts.pairs.shape[1] == 1
    for row in range(len(cells.starts) - 1):
        source, target, pair_ids = get_row(sources, row), get_row(targets, row), get_row(cells, row)
        source_length, target_length = len(source), len(target)
        if source_length * target_length == 0:
            continue
        forward, backward = compute_posteriors(
            source, target, pair_ids, parameters, use_hmm, jump_counts
        )
        for i in range(source_length):
            for j in range(target_length):
                pair_id, agreement = pair_ids[i * target_length + j], forward[j, i] * backward[i, j]
                if not is_shared:
                    _add_count(counts.pairs, 2 * pair_id, forward[j, i])
                    _add_count(counts.pairs, 2 * pair_id + 1, backward[i, j])
                elif agreement > MIN_SHARED_COUNT:
                    _add_count(counts.pairs, pair_id, agreement)
        for posteriors, words, null_counts in (
            (forward, target, counts.target_null),
            (backward, source, counts.source_null),
        ):
            for index in range(len(words)):
                _add_count(null_counts, words[index], max(0, 1 - _sum_row(posteriors, index)))
    for index in range(jump_counts.size):
        _add_count(counts.jumps, index, jump_counts.flat[index])


@float_kernel
def set_link_flags(
    sources: Ragged,
    targets: Ragged,
    cells: Ragged,
    parameters: AlignmentParameters,
    use_hmm: bool,
    flags: Array,
) -> None:
    """Set each cell's FORWARD, REVERSE and POSTERIOR flags, for `symmetrise_links`."""
    jump_counts = np.zeros(parameters.jumps.shape, np.float32)
    for row in range(len(cells.starts) - 1):
        source, target, first_cell = get_row(sources, row), get_row(targets, row), cells.starts[row]
        source_length, target_length = len(source), len(target)
        if source_length * target_length == 0:
            continue
        forward, backward = compute_posteriors(
            source, target, get_row(cells, row), parameters, use_hmm, jump_counts
        )
        mean_posteriors = np.empty((source_length, target_length), np.float32)
        for i in range(source_length):
            for j in range(target_length):
                mean_posteriors[i, j] = (forward[j, i] + backward[i, j]) / 2
        _mark_posterior_links(
            mean_posteriors, flags[first_cell : first_cell + source_length * target_length]
        )
        for posteriors, flag, generated_stride, given_stride in (
            (forward, FORWARD, 1, target_length),
            (backward, REVERSE, target_length, 1),
        ):
            for generated in range(len(posteriors)):
                best = 0
                for given in range(posteriors.shape[1]):
                    is_better = posteriors[generated, given] > posteriors[generated, best]
                    best = given if is_better else best
                null_posterior = 1 - _sum_row(posteriors, generated)
                if posteriors[generated, best] > null_posterior:
                    flags[first_cell + generated * generated_stride + best * given_stride] |= flag


@float_kernel
def _mark_posterior_links(posteriors: Array, flags: Array) -> None:
    """Set POSTERIOR where the mean posterior exceeds `LINK_THRESHOLD`.

    A word that is still unaligned needs only `NEIGHBOUR_THRESHOLD` to share an adjacent word's
    link. This aligns a compound to all words of its translation.
    """
    source_length, target_length = posteriors.shape
    source_unaligned = np.ones(source_length, np.bool_)
    target_unaligned = np.ones(target_length, np.bool_)
    for i in range(source_length):
        for j in range(target_length):
            flags[i * target_length + j] = POSTERIOR * (posteriors[i, j] > LINK_THRESHOLD)
            if posteriors[i, j] > LINK_THRESHOLD:
                source_unaligned[i] = target_unaligned[j] = False
    for i in range(source_length):
        for j in range(target_length):
            if posteriors[i, j] > NEIGHBOUR_THRESHOLD:
                last_i, last_j = source_length - 1, target_length - 1
                in_row = max(posteriors[i, max(j - 1, 0)], posteriors[i, min(j + 1, last_j)])
                in_column = max(posteriors[max(i - 1, 0), j], posteriors[min(i + 1, last_i), j])
                best_neighbour = max(in_row * target_unaligned[j], in_column * source_unaligned[i])
                flags[i * target_length + j] |= POSTERIOR * (best_neighbour > LINK_THRESHOLD)


@float_kernel
def get_row(rows: Ragged, row: int) -> Array:
    return rows.values[rows.starts[row] : rows.starts[row + 1]]


@float_kernel
def _sum_row(table: Array, row: int) -> float:
    total = np.float32(0)
    for column in range(table.shape[1]):
        total += table[row, column]
    return float(total)
