"""The training objective of each network kind.

Inputs and labels are built on the host. The only values that the host reads back from a GPU are a
Levenshtein Transformer's sampled tokens, from which it builds the drafts.

Shapes: B pairs, T target tokens.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simulflow.base.device import to_device
from simulflow.base.ragged import Array
from simulflow.models.base import BaseNetwork, TiedEmbeddingNetwork
from simulflow.models.blocks import ResidualStream
from simulflow.models.kinds import KINDS
from simulflow.models.settings import BOS, EOS, PAD, compute_gate_logit
from simulflow.models.transformer import TransformerNetwork
from simulflow.training import lattice, rollin
from simulflow.training.backward import BatchGradient
from simulflow.training.band import LatticeBand
from simulflow.training.batches import TrainingBatch, take_prefixes
from simulflow.training.losses import compute_cross_entropy, compute_token_probs
from simulflow.training.packed_losses import PackedLosses
from simulflow.training.packing import BatchLayout, PackedPairs, get_bucket_size, pack_pairs
from simulflow.training.rollin import IGNORE_INDEX
from simulflow.training.settings import TrainingSettings

ANTICIPATED_TOKEN_COUNT = 2  # A LevT also learns to predict so many tokens past the aligned prefix.
# The share of a parallel LevT's rows with a causal mask, which train appending at every position.
CAUSAL_SHARE = 0.3


def uses_packing(network: BaseNetwork) -> bool:
    """Whether `network` can train on concatenated sentences. The others need padded rows."""
    return isinstance(network, TransformerNetwork) and network.kind != "gsimt"


@dataclass(frozen=True)
class Objective:
    network: Any  # Its class depends on its kind. The LevTs and GSiMT are `TransformerNetwork`s.
    settings: TrainingSettings
    rng: np.random.Generator
    gradient: BatchGradient
    layout: BatchLayout  # Only for a network that `uses_packing`.

    def add_gradient(self, batch: TrainingBatch) -> None:
        """Add the gradient of the losses on `batch` to `self.gradient`."""
        methods = {
            "autoregressive": self._add_autoregressive,
            "waitk": self._add_waitk,
            "levt": self._add_levt,
            "parallel-levt": self._add_parallel_levt,
            "gsimt": self._add_gsimt,
            "pretrained": self._add_pretrained,
        }
        methods[self.network.kind](batch)

    def _add_autoregressive(self, batch: TrainingBatch) -> None:
        """Prefix-to-prefix training: predict the aligned target prefix, and then EOS."""
        network, aligned_lengths = self.network, batch.get_aligned_lengths()
        labels = take_prefixes(batch.target, aligned_lengths + 1, IGNORE_INDEX)
        labels[np.arange(len(labels)), aligned_lengths] = EOS
        inputs = _prepend_bos(take_prefixes(batch.target, aligned_lengths, PAD))
        if uses_packing(network):
            self._add_token_loss(self._pack_batch(batch, inputs), labels)
            return
        memory_lengths = self._to_device(network.get_memory_length(batch.prefix_lengths[:, None]))
        states = network.decode(self._to_device(inputs), self._encode_batch(batch), memory_lengths)[
            0
        ]
        positions = np.flatnonzero(labels != IGNORE_INDEX)
        states = states.flatten(0, 1).index_select(0, self._to_device(positions))
        label_ids = self._to_device(labels.ravel()[positions])
        if isinstance(network, TiedEmbeddingNetwork):
            smoothing = self.settings.label_smoothing
            loss, _ = compute_cross_entropy(states, network.embedding, label_ids, smoothing)
            self.gradient.add_loss(loss)
        else:
            self._add_cross_entropy(network.project_to_vocabulary(states), label_ids)

    def _add_pretrained(self, batch: TrainingBatch) -> None:
        """Prefix-to-prefix training, with the token ids and the prompt of a pretrained model."""
        sources, targets = (
            [row[:length].tolist() for row, length in zip(token_ids, lengths, strict=True)]
            for token_ids, lengths in (
                (batch.source, batch.prefix_lengths),
                (batch.target, batch.get_aligned_lengths()),
            )
        )
        self._add_cross_entropy(*self.network.compute_logits(sources, targets))

    def _add_waitk(self, batch: TrainingBatch) -> None:
        """Multi-path wait-k (Elbayad et al. 2020): target word j attends to k + j - 1 source
        words, with k sampled per pair."""
        # Most pairs get the small k that is used in practice, and some read the full source.
        k = self.rng.geometric(0.2, (len(batch.source), 1))
        # Decoding predicts a word's first token before the next READ, to see that the previous
        # word has ended. So some first tokens are trained with one source word fewer.
        is_early = batch.starts_word[batch.target] & (self.rng.random(batch.target.shape) < 0.3)
        word_counts = (batch.get_word_numbers(batch.target) + k - 1 - is_early).clip(1)
        source_lengths = batch.count_source_tokens(word_counts)
        pairs = self._pack_batch(batch, _shift_right(batch.target), source_lengths=source_lengths)
        self._add_token_loss(pairs, np.where(batch.target == PAD, IGNORE_INDEX, batch.target))

    def _add_gsimt(self, batch: TrainingBatch) -> None:
        """Target word j may be written after j to j + `lag_cap` source words. The top decoder
        layer runs once for each of those prefixes, and the lattice sums over the paths."""
        network, settings = self.network, self.settings
        band, memory = LatticeBand.from_batch(batch, settings.lag_cap), self._encode_batch(batch)
        inputs = self._to_device(_shift_right(batch.target))
        lower_lengths = self._to_device(band.lower_memory_lengths)
        hidden, _ = network.decode_lower_layers(inputs, memory, lower_lengths)
        slot_count = band.lags.shape[2]
        hidden = ResidualStream(*(tensor.repeat_interleave(slot_count, 1) for tensor in hidden))
        states = network.decode_top_layer(hidden, memory, self._to_device(band.memory_lengths))
        states = states.flatten(0, 1).index_select(0, self._to_device(band.slot_indices))
        labels = self._to_device(band.labels)
        with torch.no_grad():
            probs = compute_token_probs(states, network.embedding, labels)
            log_emit, best_log_probs = probs.float().clamp_min(1e-20).log().T
        gate_logits = compute_gate_logit(network.end_head(states).float().T, best_log_probs)
        prior = lattice.compute_lag_prior(settings.lag_rate, settings.lag_cap)
        arrays = band.lattice_indices, band.moves, *band.compute_lag_statistics(prior)
        indices, moves, lag_one_hot, expected_counts = map(self._to_device, arrays)
        path_loss, token_weights = lattice.compute_path_loss(
            gate_logits, log_emit, indices, moves, lag_one_hot, expected_counts, settings.lag_weight
        )
        token_loss, _ = compute_cross_entropy(
            states, network.embedding, labels, settings.label_smoothing, weights=token_weights
        )
        self.gradient.add_loss(path_loss + token_loss)

    def _add_levt(self, batch: TrainingBatch) -> None:
        """One causal pass trains appending to every target prefix, and samples tokens for a draft.
        A second pass, on a longer source prefix, trains the edit layer to correct that draft."""
        aligned_lengths, full_lengths = batch.get_aligned_lengths(), (batch.target > EOS).sum(1)
        label_lengths = np.minimum(aligned_lengths + ANTICIPATED_TOKEN_COUNT, full_lengths + 1)
        labels = take_prefixes(batch.target, label_lengths, IGNORE_INDEX)
        inputs = _prepend_bos(take_prefixes(batch.target, label_lengths - 1, PAD))
        pairs = self._pack_batch(batch, inputs)
        end_gaps = (aligned_lengths[:, None] - np.arange(labels.shape[1])).clip(0)
        pairs.arrays["end_gaps"] = pairs.target.pack(end_gaps, IGNORE_INDEX)
        sampled_ids = self._add_token_loss(pairs, labels, self.settings.edit_share)
        if not (row_count := len(sampled_ids)):
            return

        full_lengths = full_lengths[:row_count]
        length_errors = self.rng.integers(-1, 3, row_count)
        lengths = np.minimum(aligned_lengths[:row_count] + length_errors, full_lengths)
        draft = rollin.sample_drafts(batch.target[:row_count], sampled_ids, lengths, self.rng)
        extended = batch.extend_prefixes(self.rng.geometric(0.5, row_count))
        deletions, gaps = _label_edits(draft, lengths, extended)
        packing, arrays = self._pack_batch(extended, _prepend_bos(draft))
        self.gradient.add_loss_function(
            self._losses.compute_edit_loss,
            deletions=packing.pack(deletions, IGNORE_INDEX),
            gaps=packing.pack(np.where(draft == PAD, IGNORE_INDEX, gaps[:, :-1]), IGNORE_INDEX),
            edit_spans=packing.create_self_spans(is_causal=False),
            **arrays,
        )

    def _add_parallel_levt(self, batch: TrainingBatch) -> None:
        """One pass trains filling placeholders, and samples tokens for a draft. A second pass, on a
        source prefix that may be longer, trains deletion and insertion on that draft.

        The number of final placeholders is often wrong, as it is in decoding, so that the predicted
        tokens do not depend on it. A placeholder past the end of the sentence is labelled EOS.
        """
        aligned_lengths, full_lengths = batch.get_aligned_lengths(), (batch.target > EOS).sum(1)
        length_errors = self.rng.integers(-1, ANTICIPATED_TOKEN_COUNT + 2, len(aligned_lengths))
        lengths = (aligned_lengths + length_errors).clip(1)
        target = np.pad(batch.target, ((0, 0), (0, ANTICIPATED_TOKEN_COUNT + 1))).clip(EOS)
        is_causal = self.rng.random((len(lengths), 1)) < CAUSAL_SHARE
        prefixes = take_prefixes(target, lengths, PAD)
        is_sampled = rollin.sample_placeholder_mask(lengths, self.rng)
        is_placeholder = (is_sampled & ~is_causal) | (prefixes == EOS)
        labels = np.where((is_placeholder | is_causal) & (prefixes != PAD), prefixes, IGNORE_INDEX)
        inputs = rollin.insert_placeholders(prefixes, is_placeholder, len(self.network.embedding))
        inputs = rollin.add_bos_and_eos(inputs)
        pairs = self._pack_batch(batch, inputs, is_decoder_causal=is_causal[:, 0])
        sampled_ids = self._add_token_loss(pairs, labels, self.settings.edit_share)
        if not (row_count := len(sampled_ids)):
            return

        lengths = np.minimum(lengths - self.rng.integers(0, 2, len(lengths)), full_lengths)
        lengths, full_lengths = lengths[:row_count], full_lengths[:row_count]
        draft = rollin.sample_drafts(target[:row_count], sampled_ids, lengths, self.rng)
        draft = rollin.drop_draft_tokens(draft, self.rng)
        extended = batch.extend_prefixes(self.rng.geometric(0.45, row_count) - 1)
        deletions, gaps = _label_edits(draft, lengths, extended)
        gaps = rollin.count_gaps_before_deletion(deletions, gaps)
        # An anticipated token is not deleted until the source that it translates has been read.
        aligned_lengths = extended.get_aligned_lengths()
        is_anticipated = np.arange(deletions.shape[1]) > aligned_lengths[:, None]
        is_anticipated &= (aligned_lengths < full_lengths)[:, None]
        deletions[is_anticipated & (deletions == 1)] = 0
        inputs = rollin.add_bos_and_eos(draft)
        packing, arrays = self._pack_batch(extended, inputs, is_decoder_causal=False)
        self.gradient.add_loss_function(
            self._losses.compute_parallel_edit_loss,
            deletions=packing.pack(deletions, IGNORE_INDEX),
            gaps=packing.pack(gaps, IGNORE_INDEX),
            **arrays,
        )

    def _add_token_loss(self, pairs: PackedPairs, labels: Array, sample_share: float = 0) -> Array:
        """Add the token head's loss. Return sampled token ids in the layout of `labels` [B, T], for
        as many leading rows as hold at most `sample_share` of the labels."""
        arrays, is_labelled = pairs.arrays, labels != IGNORE_INDEX
        packed_labels = pairs.target.pack(labels, IGNORE_INDEX)
        if KINDS[self.network.kind].has_placeholders or self.layout == "padded":
            positions = np.flatnonzero(packed_labels != IGNORE_INDEX)
            padding = 0, get_bucket_size(len(positions), self.layout) - len(positions)
            arrays["labelled_positions"] = np.pad(positions, padding)
            packed_labels = np.pad(packed_labels[positions], padding, constant_values=IGNORE_INDEX)
        packed_samples = self.gradient.add_loss_function(
            self._losses.compute_token_loss,
            math.ceil(sample_share * len(packed_labels)),
            labels=packed_labels,
            **arrays,
        )
        label_counts = is_labelled.sum(1).cumsum()
        row_count = np.searchsorted(label_counts, sample_share * label_counts[-1], "right")
        is_sampled = is_labelled[: row_count if sample_share else 0]
        sampled_ids = np.full(is_sampled.shape, PAD)
        sampled_ids[is_sampled] = packed_samples[: is_sampled.sum()]
        return sampled_ids

    def _add_cross_entropy(self, logits: Tensor, labels: Tensor) -> None:
        smoothing = self.settings.label_smoothing
        self.gradient.add_loss(
            functional.cross_entropy(
                logits.float(), labels, reduction="sum", label_smoothing=smoothing
            )
        )

    @cached_property
    def _losses(self) -> PackedLosses:
        return PackedLosses(self.network, self.settings.label_smoothing, self.layout)

    def _pack_batch(self, batch: TrainingBatch, inputs: Array, **options: Any) -> PackedPairs:
        is_encoder_causal = KINDS[self.network.kind].has_causal_encoder
        return pack_pairs(batch, inputs, self.layout, is_encoder_causal, **options)

    def _encode_batch(self, batch: TrainingBatch) -> list[Tensor]:
        images = None if batch.images is None else self._to_device(batch.images).float()
        source = self._to_device(batch.get_source_prefixes())
        memory: list[Tensor] = self.network.encode(source, images)
        return memory

    def _to_device(self, array: Array) -> Tensor:
        return to_device(array, self.gradient.values.device)


def _label_edits(draft: Array, prefix_lengths: Array, batch: TrainingBatch) -> Array:
    """Return the oracle's deletions and gaps for drafts of `prefix_lengths` target tokens. A draft
    may keep correct tokens beyond the aligned prefix, up to one past its own prefix."""
    aligned_lengths, full_lengths = batch.get_aligned_lengths(), (batch.target > EOS).sum(1)
    reference_lengths = np.maximum(aligned_lengths, np.minimum(prefix_lengths + 1, full_lengths))
    return rollin.compute_oracle_edits(draft, batch.target, reference_lengths, aligned_lengths)


def _prepend_bos(token_ids: Array) -> Array:
    return np.concatenate([np.full((len(token_ids), 1), BOS), token_ids], 1)


def _shift_right(target: Array) -> Array:
    """Return the decoder's inputs [B, T] for `target` [B, T]: BOS, and the tokens before EOS."""
    return _prepend_bos(np.where(target > EOS, target, PAD)[:, :-1])
