"""GSiMT's forward algorithm and the band of its lattice."""

import math
from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from simulflow.models.settings import EOS, PAD
from simulflow.training import lattice
from simulflow.training.band import LatticeBand
from simulflow.training.batches import TrainingBatch


def compute_alpha(write_probs, emit_probs):
    write_probs, emit_probs = torch.as_tensor(write_probs), torch.as_tensor(emit_probs)
    log_read = (1 - write_probs).log().clamp_min(lattice.LOG_ZERO)
    return lattice.compute_forward_scores(write_probs.log(), log_read, emit_probs.log()).exp()


def test_forward_scores_match_worked_example():
    alpha = compute_alpha([[0.6, 1], [0.3, 1]], [[0.5, 0.8], [0.2, 0.9]])
    assert alpha[-1].tolist() == pytest.approx([0.018, 0.477])


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 99))
def test_forward_scores_match_enumeration_of_paths(token_count, word_count, seed):
    write, emit = np.random.default_rng(seed).uniform(0.05, 0.95, (2, token_count, word_count))
    write[:, -1] = 1
    expected = sum(
        math.prod(
            np.prod(1 - write[j, previous:i]) * write[j, i] * emit[j, i]
            for j, (previous, i) in enumerate(pairwise((0, *path)))
        )
        for path in combinations_with_replacement(range(word_count), token_count)
    )
    assert compute_alpha(write, emit)[-1].sum() == pytest.approx(expected)
    assert compute_alpha(write, np.ones_like(emit))[-1].sum() == pytest.approx(1)


@given(
    st.lists(st.lists(st.sampled_from([4, 5]), max_size=7), min_size=4, max_size=4),
    st.integers(0, 3),
)
def test_band_holds_all_probability_mass_and_covers_each_token(rows, lag_cap):
    torch.manual_seed(0)
    token_ids = np.array([[4, *row, EOS, *[PAD] * (7 - len(row))] for row in rows])
    source, target, starts_word = token_ids[:2], token_ids[2:], np.arange(6) == 4
    batch = TrainingBatch(source, target, target, (source != PAD).sum(1), starts_word)
    band = LatticeBand.from_batch(batch, lag_cap)
    gate_logits, log_emit = torch.randn(len(band.labels)), torch.zeros(len(band.labels))
    one_hot, expected_counts = band.compute_lag_statistics(lattice.compute_lag_prior(2, lag_cap))
    tensors = map(torch.from_numpy, (band.lattice_indices, band.moves, one_hot, expected_counts))
    loss, token_weights = lattice.compute_path_loss(gate_logits, log_emit, *tensors, 0)
    assert loss.item() == pytest.approx(0, abs=1e-3)
    token_indices = band.slot_indices // (lag_cap + 2)
    weight_sums = np.bincount(token_indices, token_weights, target.size)
    assert (weight_sums > (target != PAD).ravel() - 1e-3).all()
    gated_token_count = len(set(token_indices[one_hot.any(1)]))
    assert expected_counts.sum() == pytest.approx(gated_token_count, abs=1e-3)
    first_slot_lengths = band.memory_lengths.reshape(*target.shape, -1)[..., 0]
    assert (band.lower_memory_lengths <= first_slot_lengths)[target != PAD].all()
