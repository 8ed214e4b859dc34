"""The roll-in policy and the oracle of the Levenshtein Transformers' imitation learning.

Roll-in builds the drafts that the edit heads train on, and the oracle labels their edits (Gu et
al. 2019). Token arrays are [B, T], padded on the right.
"""

import numpy as np

from simulflow.base.jit import kernel
from simulflow.base.ragged import Array
from simulflow.models.settings import BOS, EOS, MAX_PLACEHOLDERS, PAD

IGNORE_INDEX = -100  # The label of a position with no loss.
SAMPLED_SUFFIX_LENGTH = 3  # So many final tokens of a draft always come from the model.


def sample_drafts(
    target: Array, sampled_ids: Array, lengths: Array, rng: np.random.Generator
) -> Array:
    """Simulate the displayed output after `lengths` [B] target tokens.

    A draft mixes `target` with the model's `sampled_ids`, which come from a shorter source prefix.
    Occasionally it omits a span or repeats a token.
    """
    row_count, width = sampled_ids.shape
    columns = np.arange(width)
    uses_sample = rng.random((row_count, width)) < rng.random((row_count, 1)) ** 2
    uses_sample |= columns >= lengths[:, None] - SAMPLED_SUFFIX_LENGTH
    draft = np.where(uses_sample & (sampled_ids > EOS), sampled_ids, target[:, :width])
    repeats = ((columns < lengths[:, None]) & (draft > EOS)).astype(np.int64)
    # The omitted span is near the end, where a late source word usually has to be inserted.
    span_last = lengths[:, None] - 1 - rng.geometric(0.3, (row_count, 1))
    span_length = rng.geometric(0.55, (row_count, 1))
    is_in_span = (columns <= span_last) & (columns > span_last - span_length)
    repeats *= ~(is_in_span & (rng.random((row_count, 1)) < 0.25))
    repeats *= 1 + (rng.random((row_count, width)) < 0.005)
    return _repeat_tokens(draft, repeats)


def drop_draft_tokens(draft: Array, rng: np.random.Generator) -> Array:
    """Simulate the intermediate rounds of decoding from an empty draft. 20% of the rows lose random
    tokens, possibly all. 20% lose a suffix, and half of those are among the former."""
    mode, drop_rate = rng.random((2, len(draft), 1))
    is_token = draft != PAD
    is_dropped = (mode < 0.2) & (rng.random(draft.shape) < 1.2 * drop_rate)
    is_in_suffix = is_token.cumsum(1) > rng.random(mode.shape) * is_token.sum(1)[:, None]
    is_dropped |= (mode > 0.1) & (mode < 0.3) & is_in_suffix
    return _repeat_tokens(draft, (is_token & ~is_dropped).astype(np.int64))


def sample_placeholder_mask(lengths: Array, rng: np.random.Generator) -> Array:
    """Return [B, T], true for the tokens to replace with placeholders.

    Each row masks a suffix, which is usually as short as what a stream appends. Half of the rows
    also mask random tokens.
    """
    lengths, columns = lengths[:, None], np.arange(lengths.max())
    suffix_mode, scatter_mode, mask_rate = rng.random((3, *lengths.shape))
    suffix_lengths = np.where(
        suffix_mode < 0.3, rng.integers(lengths + 1), rng.geometric(0.3, lengths.shape)
    )
    is_random = (scatter_mode < 0.5) & (rng.random((len(lengths), len(columns))) < 0.7 * mask_rate)
    mask: Array = (is_random | (columns >= lengths - suffix_lengths)) & (columns < lengths)
    return mask


def insert_placeholders(token_ids: Array, mask: Array, vocabulary_size: int) -> Array:
    """Replace each token in `mask` by `vocabulary_size` plus its index within its gap."""
    columns = np.arange(token_ids.shape[1])
    last_unmasked = np.maximum.accumulate(np.where(mask, -1, columns), 1)
    gap_indices = np.minimum(columns - last_unmasked, MAX_PLACEHOLDERS) - 1
    return np.where(mask, vocabulary_size + gap_indices, token_ids)


def add_bos_and_eos(draft: Array) -> Array:
    rows = np.pad(draft, ((0, 0), (1, 1)), constant_values=PAD)
    rows[:, 0] = BOS
    rows[np.arange(len(rows)), (rows != PAD).sum(1)] = EOS
    return rows


def _repeat_tokens(draft: Array, repeats: Array) -> Array:
    """Apply `np.repeat` to each row, and pad the results. A count of 0 removes a token."""
    lengths = repeats.sum(1)
    rows = np.full((len(draft), lengths.max()), PAD)
    rows[np.arange(lengths.max()) < lengths[:, None]] = np.repeat(draft.ravel(), repeats.ravel())
    return rows


@kernel
def compute_oracle_edits(
    draft: Array, target: Array, reference_lengths: Array, aligned_lengths: Array
) -> Array:
    """Return labels [2, B, T + 1] for BOS and each draft token: whether to delete it, and how many
    tokens to insert after it.

    Each draft is aligned to the first `reference_lengths` [B] target tokens by their leftmost
    longest common subsequence. A missing token is inserted after the preceding kept token, but
    only if it is among the first `aligned_lengths` [B].
    """
    row_count, width = draft.shape
    labels = np.full((2, row_count, width + 1), IGNORE_INDEX)
    lcs = np.zeros((width + 1, target.shape[1] + 1), np.int32)  # Of draft[i:] and target[j:].
    for row in range(row_count):
        draft_length, target_length = 0, reference_lengths[row]
        while draft_length < width and draft[row, draft_length] != PAD:
            draft_length += 1
        for i in range(draft_length, -1, -1):
            for j in range(target_length, -1, -1):
                if i == draft_length or j == target_length:
                    lcs[i, j] = 0
                elif draft[row, i] == target[row, j]:
                    lcs[i, j] = lcs[i + 1, j + 1] + 1
                else:
                    lcs[i, j] = max(lcs[i + 1, j], lcs[i, j + 1])
        i = j = last_kept = 0
        labels[1, row, 0] = 0
        while i < draft_length or j < target_length:
            if i < draft_length and j < target_length and draft[row, i] == target[row, j]:
                last_kept = i = i + 1
                j += 1
                labels[0, row, i] = labels[1, row, i] = 0
            elif i < draft_length and (j == target_length or lcs[i + 1, j] >= lcs[i, j + 1]):
                i += 1
                labels[0, row, i] = 1
            else:
                labels[1, row, last_kept] += j < aligned_lengths[row]
                j += 1
    return labels


@kernel
def count_gaps_before_deletion(deletions: Array, gaps: Array) -> Array:
    """Convert the oracle's insertion counts to a draft that still has its deleted tokens. Each of
    those occupies the position of one missing token."""
    counts = gaps.copy()
    for row in range(len(gaps)):
        for index in range(1, gaps.shape[1]):
            if deletions[row, index] == 1:
                counts[row, index] = max(0, counts[row, index - 1] - 1)
                counts[row, index - 1] = 0
    return counts
