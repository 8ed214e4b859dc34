"""Link probabilities for one sentence pair in one direction.

Each function takes `table[j, i]`, the probability of generated word j given word i of the other
side, and `null[j]`, its probability given no word. It overwrites `table` with the posterior of
the link j-i.
"""

import numpy as np

from simulflow.base.jit import float_kernel, inline_kernel
from simulflow.base.ragged import Array
from simulflow.base.simd import LANES, load, reduce_sum, splat, store

WORD_CLASS_COUNT = 512
MAX_JUMP = 12  # Longer jumps share the weight of this one.


@float_kernel
def compute_diagonal_posteriors(
    table: Array, null: Array, null_prior: float, tension: float
) -> float:
    """IBM model 2 with a prior that decays with the distance from the diagonal (Dyer 2013).

    Returns the gradient of the log-likelihood by the tension.
    """
    generated, given = table.shape
    rising, place = np.empty(given, np.float32), np.empty(given, np.float32)
    gradient = 0.0
    for i in range(given):
        place[i] = (i + 1) / given
        rising[i] = np.exp(tension * place[i])
    for j in range(generated):
        own_place = np.float32((j + 1) / generated)
        here = np.float32(np.exp(tension * own_place))
        prior_sum = weighted = expected = observed = np.float32(0)
        for i in range(given):
            prior = min(rising[i] / here, here / rising[i])
            prior_sum += prior
            table[j, i] *= prior
            weighted += table[j, i]
            expected += prior * abs(place[i] - own_place)
            observed += table[j, i] * abs(place[i] - own_place)
        scale = np.float32(1 / (weighted + null[j] * prior_sum * null_prior / (1 - null_prior)))
        for i in range(given):
            table[j, i] *= scale
        gradient += float(scale * (expected * weighted / prior_sum - observed))
    return gradient


@float_kernel
def compute_hmm_posteriors(
    table: Array, null: Array, null_prior: float, words: Array, jumps: Array, seen: Array
) -> None:
    """Forward-backward in the HMM of Vogel et al. (1996); an unlinked word keeps the position.

    `jumps[c, MAX_JUMP + d]` weighs a move by d places from a word of class c (He 2007). Each
    of the most frequent `words` is its own class. Expected moves are added to `seen`.
    Position 0 stands before the sentence, and the path ends with a move past its last word.
    """
    generated, given = table.shape
    size = (given + LANES) // LANES * LANES  # Whole vectors, with room for position 0.
    space = np.zeros((2 * (given + generated) + 5, size), np.float32)
    move, used = space[: given + 1], space[given + 1 : 2 * given + 2]
    ahead, emit = space[2 * given + 2 : -generated - 2], space[-generated - 2 : -2]
    behind, arriving, stay = space[-2], space[-1], np.empty(generated, np.float32)
    for start in range(given + 1):
        _moves_from(start, given, jumps, _class(words, start), 1 - null_prior, move, behind)

    ahead[0, 0] = 1
    for j in range(generated):
        for i in range(given):
            emit[j, i + 1] = table[j, i]
        mass = splat(0)
        for k in range(0, size, LANES):
            arrived = splat(0)
            for start in range(given + 1):
                arrived = arrived + splat(ahead[j, start]) * load(move, start * size + k)
            store(arriving, k, arrived * load(emit, j * size + k))
            mass = mass + load(arriving, k)
        scale = np.float32(1 / (reduce_sum(mass) + null_prior * null[j]))
        stay[j] = null_prior * null[j] * scale
        for k in range(j * size, (j + 1) * size, LANES):
            store(emit, k, load(emit, k) * splat(scale))
            linked = load(arriving, k - j * size) * splat(scale)
            store(ahead, k + size, linked + splat(stay[j]) * load(ahead, k))
        for i in range(given):
            table[j, i] = arriving[i + 1] * scale

    mass = splat(0)
    for k in range(0, size, LANES):
        mass = mass + load(ahead, generated * size + k) * load(behind, k)
    for k in range(0, size, LANES):
        store(behind, k, load(behind, k) * splat(1 / reduce_sum(mass)))
    for j in range(generated - 1, -1, -1):
        for i in range(given):
            table[j, i] *= behind[i + 1]
        for k in range(0, size, LANES):
            store(arriving, k, load(emit, j * size + k) * load(behind, k))
        for start in range(given + 1):
            mass, weight = splat(0), splat(ahead[j, start])
            for k in range(0, size, LANES):
                at = start * size + k
                mass = mass + load(move, at) * load(arriving, k)
                store(used, at, load(used, at) + weight * load(arriving, k))
            behind[start] = reduce_sum(mass) + stay[j] * behind[start]
    for start in range(given + 1):
        kind, back, on = _class(words, start), np.float32(0), np.float32(0)
        near, far = max(1, start - MAX_JUMP + 1), min(given + 1, start + MAX_JUMP)
        for end in range(1, near):
            back += used[start, end] * move[start, end]
        for end in range(near, far):
            seen[kind, MAX_JUMP + end - start] += used[start, end] * move[start, end]
        for end in range(far, given + 1):
            on += used[start, end] * move[start, end]
        seen[kind, 0] += back
        seen[kind, -1] += on


@inline_kernel
def _moves_from(
    start: int, given: int, jumps: Array, kind: int, linking: float, move: Array, leave: Array
) -> None:
    """Fill a row of `move`, and the probability of leaving the sentence from there."""
    size, mass = move.shape[1], splat(0)
    for end in range(1, given + 1):
        move[start, end] = jumps[kind, _bucket(end - start)]
    for k in range(start * size, (start + 1) * size, LANES):
        mass = mass + load(move, k)
    out = jumps[kind, _bucket(given + 1 - start)]
    scale = 1 / (reduce_sum(mass) + out)
    for k in range(start * size, (start + 1) * size, LANES):
        store(move, k, load(move, k) * splat(linking * scale))
    leave[start] = out * scale


@inline_kernel
def _class(words: Array, position: int) -> int:
    return 1 + min(words[position - 1], WORD_CLASS_COUNT - 2) if position else 0


@inline_kernel
def _bucket(distance: int) -> int:
    return MAX_JUMP + max(-MAX_JUMP, min(MAX_JUMP, distance))
