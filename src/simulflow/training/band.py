"""The band of GSiMT's read/write lattice that paths may visit, computed on the host.

Cell (j, i) of the lattice is target token j after i + 1 source words. A token's lag is the number
of source words read beyond the index of its target word. Each token has K = lag_cap + 2 slots, and
each slot in use is one cell of the band.

Shapes: B pairs, T target tokens, M source words, K slots per token, C slots in use.
"""

from dataclasses import dataclass

import numpy as np

from simulflow.base.ragged import Array
from simulflow.models.settings import EOS, PAD
from simulflow.training.batches import TrainingBatch

READ, CHOOSE, WRITE = range(3)  # In a cell, a path must read, follows the gate, or must write.


@dataclass(frozen=True)
class LatticeBand:
    lower_memory_lengths: Array  # [B, T], the source tokens that every path has read at a token.
    memory_lengths: Array  # [B, T * K], the source tokens read in a slot, or 0 if it is unused.
    lags: Array  # [B, T, K], a slot's lag, or -1 if the token cannot be written there.
    moves: Array  # [B, T, M], READ, CHOOSE or WRITE.
    slot_indices: Array  # [C], into the flattened [B, T, K].
    lattice_indices: Array  # [C], into the flattened [B, T, M].
    labels: Array  # [C], the target token ids.

    @staticmethod
    def from_batch(batch: TrainingBatch, lag_cap: int) -> "LatticeBand":
        """No path reads inside a target word, or writes EOS before the end of the source.

        A token's slots begin at the first cell in which the previous token can be written, because
        decoding evaluates the token there first.
        """
        source_words, target = batch.get_word_numbers(batch.source), batch.target
        word_counts, columns = source_words[:, -1:], np.arange(source_words.max())
        # [B, M], the number of tokens in the first 1, 2, ... words. EOS belongs to the last word.
        is_in_prefix = source_words[:, None] <= columns[:, None] + 1
        prefix_lengths = (is_in_prefix & (batch.source != PAD)[:, None]).sum(2)
        target_words = batch.get_word_numbers(target)
        previous_words = (target_words - batch.starts_word[target]).clip(1)
        min_words = np.where(target > EOS, np.minimum(target_words, word_counts), word_counts)
        min_columns = (min_words - 1)[..., None]
        max_columns = np.minimum(min_columns + lag_cap, word_counts[..., None] - 1)
        first_columns = np.minimum(previous_words, word_counts) - 1
        slot_columns = np.minimum(first_columns[..., None] + np.arange(lag_cap + 2), max_columns)
        slot_columns[..., -1:] = max_columns
        is_used = (np.diff(slot_columns, axis=2, prepend=-1) > 0) & (target != PAD)[..., None]
        lengths = np.take_along_axis(prefix_lengths, slot_columns.reshape(len(target), -1), 1)
        first_lengths = np.take_along_axis(prefix_lengths, first_columns, 1)

        continues_word = (target > EOS) & ~batch.starts_word[target]
        moves = np.where(columns < min_columns, READ, CHOOSE)
        moves[(columns >= max_columns) | (continues_word | (target == PAD))[..., None]] = WRITE
        slot_indices = np.flatnonzero(is_used)
        token_indices = slot_indices // (lag_cap + 2)
        return LatticeBand(
            lower_memory_lengths=first_lengths - (previous_words == word_counts),
            memory_lengths=lengths * is_used.reshape(lengths.shape),
            lags=(slot_columns - min_columns).clip(-1),
            moves=moves,
            slot_indices=slot_indices,
            lattice_indices=token_indices * len(columns) + slot_columns.ravel()[slot_indices],
            labels=target.ravel()[token_indices],
        )

    def compute_lag_statistics(self, prior: list[float]) -> tuple[Array, Array]:
        """Return the inputs of the KL term for `prior`, the probabilities of the L lags.

        Returns:
            [C, L], each cell's lag as a one-hot vector, or zeros if its token never uses the gate.
            [L], the expected number of such tokens at each lag. Near the end of the source, a
            token's largest feasible lag takes the probability of the larger ones.
        """
        lags, has_choice = np.arange(len(prior)), (self.moves == CHOOSE).any(2, keepdims=True)
        one_hot = np.where(has_choice, self.lags, -1).ravel()[self.slot_indices, None] == lags
        clipped_lags = np.minimum(lags, self.lags[..., -1:][has_choice][:, None])
        expected = np.bincount(clipped_lags.ravel(), np.tile(prior, len(clipped_lags)), len(lags))
        return one_hot.astype(np.float32), expected.astype(np.float32)
