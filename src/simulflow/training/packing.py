"""Concatenates a batch's sentences into one row, so that no computation is spent on padding and
the shapes of a step hardly depend on the sentences' lengths.

Shapes: B sentences, T target tokens, N positions of the flattened batch.
"""

from typing import Literal, NamedTuple

import numpy as np

from simulflow.base.cuda_graphs import round_up_size
from simulflow.base.ragged import Array, compute_offsets
from simulflow.models.settings import BOS, PAD
from simulflow.training.batches import TrainingBatch

BUCKET_BITS, MIN_BUCKET_STEP = 6, 64  # Rounding up adds at most 3% to a large batch.
# `packed` has no padding. `bucketed` pads the row's end to one of a few sizes, for CUDA graphs.
# `padded` gives each sentence a row of its own, for torch's attention operator.
BatchLayout = Literal["packed", "bucketed", "padded"]


class Packing:
    """Maps the first `lengths[b]` columns of each row b to positions in a `layout`."""

    def __init__(self, lengths: Array, layout: BatchLayout) -> None:
        self.lengths, self.starts = lengths, compute_offsets(lengths)
        self.rows = np.repeat(np.arange(len(lengths)), lengths)
        self.columns = np.arange(len(self.rows)) - self.starts[self.rows]
        self.shape = 1, get_bucket_size(len(self.rows), layout)
        if layout == "padded":
            self.shape = len(lengths), int(lengths.max())
            self.starts = np.arange(len(lengths) + 1) * self.shape[1]
        self.size = self.shape[0] * self.shape[1]
        self.positions = self.starts[self.rows] + self.columns

    def pack(self, values: Array, fill_value: int) -> Array:
        """Map [B, any width] to [N]. Missing columns and the padding hold `fill_value`."""
        is_present = self.columns < values.shape[1]
        packed = np.full(self.size, fill_value)
        packed[self.positions[is_present]] = values[self.rows[is_present], self.columns[is_present]]
        return packed

    def create_spans(self, keys: "Packing", key_counts: Array) -> Array:
        """Return the span table of a `PackedAttentionMask`, in which token n attends to the first
        `key_counts[n]` of its sentence's `keys`. Padding attends to none."""
        spans = np.full((self.size, 3), keys.starts[-1])
        spans[self.positions, 0] = keys.starts[self.rows]
        spans[self.positions, 1] = keys.starts[self.rows] + key_counts
        spans[:, 2] = np.arange(self.size)
        return spans

    def create_self_spans(self, is_causal: bool | Array) -> Array:
        """`is_causal` holds one value for all sentences, or one for each."""
        is_token_causal = np.broadcast_to(is_causal, self.lengths.shape)[self.rows]
        key_counts = np.where(is_token_causal, self.columns + 1, self.lengths[self.rows])
        return self.create_spans(self, key_counts)


class PackedPairs(NamedTuple):
    target: Packing
    arrays: dict[str, Array]  # The arguments of `PackedLosses.compute_states`.


def pack_pairs(
    batch: TrainingBatch,
    target: Array,
    layout: BatchLayout,
    is_encoder_causal: bool,
    is_decoder_causal: bool | Array = True,
    source_lengths: Array | None = None,
) -> PackedPairs:
    """Pack the source prefixes of `batch` and the decoder's input `target` [B, T].

    `source_lengths` [B, T] is the number of source tokens that each target position attends to.
    The default is the whole prefix.
    """
    source, image_slots = batch.source, int(batch.images is not None)
    if image_slots:
        source = np.pad(source, ((0, 0), (1, 0)), constant_values=BOS)
    sources = Packing(batch.prefix_lengths + image_slots, layout)
    targets = Packing((target != PAD).sum(1), layout)
    rows = targets.rows
    key_counts = (
        batch.prefix_lengths[rows]
        if source_lengths is None
        else source_lengths[rows, targets.columns]
    )
    arrays = {
        "source": sources.pack(source, PAD).reshape(sources.shape),
        "source_spans": sources.create_self_spans(is_encoder_causal),
        "target": targets.pack(target, PAD).reshape(targets.shape),
        "target_spans": targets.create_self_spans(is_decoder_causal),
        "cross_spans": targets.create_spans(sources, key_counts + image_slots),
    }
    if batch.images is not None:
        padding = get_bucket_size(len(source), layout) - len(source)
        arrays["images"] = np.pad(batch.images[:, -1], ((0, padding), (0, 0)))
        arrays["image_indices"] = sources.pack(np.indices(source.shape)[0], 0).reshape(
            sources.shape
        )
    return PackedPairs(targets, arrays)


def get_bucket_size(size: int, layout: BatchLayout) -> int:
    return round_up_size(size, BUCKET_BITS, MIN_BUCKET_STEP) if layout == "bucketed" else size
