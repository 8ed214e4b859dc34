"""Batches of full sentence pairs and prefix pairs.

Batch n depends only on the seed and n, so a checkpoint's step determines the position in the data.

Shapes: B pairs, S source tokens, T target tokens, V vocabulary size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from simulflow.base.ragged import Array, Ragged
from simulflow.models.settings import EOS, PAD
from simulflow.training.examples import Examples
from simulflow.training.settings import TrainingSettings


@dataclass(frozen=True)
class TrainingBatch:
    """Full sentence pairs, ending in EOS and padded, with the length of each source prefix."""

    source: Array  # [B, S]
    target: Array  # [B, T]
    required_source_lengths: Array  # [B, T], as in `Examples`.
    prefix_lengths: Array  # [B], in source tokens. It includes EOS if the source is complete.
    starts_word: Array  # [V]
    images: Array | None = None  # [B, VECTORS_PER_IMAGE, feature size]

    def get_source_prefixes(self) -> Array:
        return take_prefixes(self.source, self.prefix_lengths, PAD)

    def get_aligned_lengths(self) -> Array:
        """Return [B], the length of the target prefix that is aligned to each source prefix."""
        is_aligned = self.required_source_lengths <= self.prefix_lengths[:, None]
        lengths: Array = (is_aligned & (self.target > EOS)).sum(1)
        return lengths

    def get_word_numbers(self, token_ids: Array) -> Array:
        """Return the 1-based number of each token's word. EOS belongs to the last word."""
        return self.starts_word[token_ids].cumsum(1)

    def count_source_tokens(self, word_counts: Array) -> Array:
        """Return the number of tokens in the first `word_counts` [B, T] words of each source."""
        numbers, slot_count = self.get_word_numbers(self.source), self.source.shape[1] + 1
        slots = (np.arange(len(numbers))[:, None] * slot_count + numbers)[self.source != PAD]
        word_sizes = np.bincount(slots, minlength=len(numbers) * slot_count).reshape(-1, slot_count)
        return np.take_along_axis(word_sizes.cumsum(1), word_counts.clip(max=slot_count - 1), 1)

    def extend_prefixes(self, word_counts: Array) -> "TrainingBatch":
        """Return the first `len(word_counts)` pairs, with so many more words in each prefix."""
        row_count = len(word_counts)
        source = self.source[:row_count]
        numbers = self.get_word_numbers(source)
        last_words = (
            numbers[np.arange(row_count), self.prefix_lengths[:row_count] - 1] + word_counts
        )
        return TrainingBatch(
            source,
            self.target[:row_count],
            self.required_source_lengths[:row_count],
            ((numbers <= last_words[:, None]) & (source != PAD)).sum(1),
            self.starts_word,
            None if self.images is None else self.images[:row_count],
        )


def iterate_batches(
    examples: Examples,
    starts_word: Array,
    settings: TrainingSettings,
    is_selected: Callable[[int], bool],
    features: Array | None = None,
    sort_by_length: bool = True,
) -> Iterator[tuple[int, TrainingBatch]]:
    """Yield (index, batch) over endless epochs, for the indices that `is_selected` accepts.

    `features` are the image features that `examples.images` indexes. With `sort_by_length`, a
    batch's pairs have similar lengths and need little padding. Otherwise they are a random sample.
    """
    batch_indices = count()
    for epoch in count():
        rng = np.random.default_rng([settings.seed, epoch])
        lengths = sample_prefix_lengths(examples.source, starts_word, settings.prefix_share, rng)
        for rows in _split_epoch(examples, lengths, settings.batch_pieces, sort_by_length, rng):
            batch_index = next(batch_indices)
            if is_selected(batch_index):
                batch = TrainingBatch(
                    _pad_with_eos(examples.source, rows),
                    _pad_with_eos(examples.target, rows),
                    _pad_with_eos(examples.required_source_lengths, rows),
                    lengths[rows],
                    starts_word,
                    None if features is None else features[examples.images.values[rows]],
                )
                yield batch_index, batch


def sample_prefix_lengths(
    source: Ragged, starts_word: Array, prefix_share: float, rng: np.random.Generator
) -> Array:
    """Return a length in tokens for each source. With probability `prefix_share` it ends at a
    uniformly sampled word. Otherwise it covers the full sentence and EOS."""
    word_starts = np.append(np.flatnonzero(starts_word[source.values]), len(source.values))
    first_words = np.searchsorted(word_starts, source.starts)
    ends = word_starts[rng.integers(first_words[:-1], first_words[1:]) + 1]
    is_prefix = rng.random(source.row_count) < prefix_share
    return np.where(is_prefix, ends - source.starts[:-1], source.lengths + 1)


def take_prefixes(token_ids: Array, lengths: Array, fill_value: int) -> Array:
    """Truncate each row to its length, and pad the rows with `fill_value`."""
    width = lengths.max()
    return np.where(np.arange(width) < lengths[:, None], token_ids[:, :width], fill_value)


def _split_epoch(
    examples: Examples,
    prefix_lengths: Array,
    batch_tokens: int,
    sort_by_length: bool,
    rng: np.random.Generator,
) -> list[Array]:
    """Return the example indices of each batch of about `batch_tokens` tokens, in random order."""
    required = examples.required_source_lengths
    is_aligned = required.values <= np.repeat(prefix_lengths, required.lengths)
    target_lengths = np.add.reduceat(is_aligned, required.starts[:-1], dtype=np.int64) + 1
    costs = np.maximum(prefix_lengths, target_lengths)
    if sort_by_length:  # The noise breaks ties differently in each epoch.
        order = np.argsort(costs + rng.random(len(costs)))
    else:
        order = rng.permutation(len(costs))
    cumulative_costs = costs[order].cumsum()
    total_cost = cumulative_costs[-1]
    batch_count = max(1, round(total_cost / batch_tokens))
    bounds = np.searchsorted(cumulative_costs, np.arange(1, batch_count) * total_cost / batch_count)
    batches = [rows for rows in np.split(order, bounds) if len(rows)]
    return [rng.permutation(batches[index]) for index in rng.permutation(len(batches))]


def _pad_with_eos(sequences: Ragged, rows: Array) -> Array:
    """Return the selected `rows` as a matrix, each followed by EOS and padding."""
    starts = sequences.starts[rows, None]
    lengths = sequences.starts[rows + 1, None] - starts
    columns = np.arange(lengths.max() + 1)
    values = sequences.values.take(starts + columns, mode="clip").astype(np.int64)
    return np.where(columns < lengths, values, np.where(columns == lengths, EOS, PAD))
