"""Packed sentences against padded ones, and the GPU's attention against its definition."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from simulflow.base.cuda_graphs import round_up_size
from simulflow.base.ragged import pad_rows
from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.attention import PackedAttentionMask, attend
from simulflow.models.build import build_network
from simulflow.models.kinds import KINDS
from simulflow.models.settings import BOS, EOS, MAX_RELATIVE_DISTANCE, PAD, Architecture
from simulflow.training import losses
from simulflow.training.batches import TrainingBatch, iterate_batches
from simulflow.training.objectives import Objective
from simulflow.training.optimiser import Optimiser
from simulflow.training.packed_losses import PackedLosses
from simulflow.training.packing import Packing, pack_pairs
from tests.support.attention import attend_by_definition
from tests.support.training import load_training_data

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # A CPU interprets the Triton kernels.


def differentiate(function, inputs, mask):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs, mask)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(
        output, inputs[: 2 + mask.is_self_attention], weights.to(output)
    )
    return [tensor.float().cpu() for tensor in (output, *gradients)]


@pytest.mark.parametrize(
    "implementation", ["numba", pytest.param("triton", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("mask_type", "head_size", "layout"),
    [("causal", 16, "bucketed"), ("bidirectional", 48, "packed"), ("cross", 32, "bucketed")],
)
def test_packed_attention_matches_its_definition(implementation, mask_type, head_size, layout):
    torch.manual_seed(0)
    queries = keys = Packing(np.array([1, 70, 3, 1, 20, 40]), layout)
    if mask_type == "cross":
        keys = Packing(np.array([80, 2, 1, 33, 64, 5]), layout)
        key_counts = np.random.default_rng(0).integers(keys.lengths[queries.rows]) + 1
        spans = queries.create_spans(keys, key_counts)
    else:
        spans = queries.create_self_spans(mask_type == "causal")
    inputs = [
        torch.randn(1, queries.size, 2 * head_size),
        torch.randn(1, keys.size, 4 * head_size),
        torch.randn(2, 2 * MAX_RELATIVE_DISTANCE + 1) * (mask_type != "cross"),
    ]
    function, device = attend, "cpu"
    if implementation == "triton":
        module = pytest.importorskip("simulflow.models.attention_triton")
        function, device = module.PackedAttention.apply, DEVICE
    mask = PackedAttentionMask(torch.tensor(spans, device=device), mask_type != "cross")
    expected = differentiate(attend_by_definition, inputs, mask)
    actual = differentiate(function, [tensor.to(device) for tensor in inputs], mask)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "image"), [("levt", None), ("levt", "first"), ("waitk", None), ("parallel-levt", None)]
)
def test_packed_states_equal_padded_ones(kind, image):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = build_network(kind, Architecture(32, 2, 32, 2, 2, image=image), 30, 0, 8)
    source, source_lengths = pad_rows(
        [rng.integers(EOS + 1, 30, length) for length in (5, 1, 40, 9)]
    )
    target, _ = pad_rows([[BOS, *rng.integers(EOS + 1, 30, length)] for length in (7, 30, 0, 2)])
    images = rng.normal(size=(4, VECTORS_PER_IMAGE, 8)).astype(np.float32) if image else None
    batch, traits = (
        TrainingBatch(source, target, target, source_lengths, np.ones(30, bool), images),
        KINDS[kind],
    )
    packing, arrays = pack_pairs(
        batch, target, "bucketed", traits.has_causal_encoder, not traits.has_placeholders
    )
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    actual = PackedLosses(network, 0, "bucketed").compute_states(**tensors)

    token_ids, memory_lengths = (
        torch.tensor(target),
        torch.tensor(network.get_memory_length(source_lengths[:, None])),
    )
    memory = network.encode(torch.tensor(source), torch.tensor(images) if image else None)
    if traits.has_placeholders:
        expected = network.decode_draft(token_ids, memory, memory_lengths)
    else:
        expected = network.decode(token_ids, memory, memory_lengths)[0]
    if traits.has_edit_layer:
        probs = torch.rand(30, 2).sort().values
        mask = PackedAttentionMask(torch.tensor(packing.create_self_spans(False)), True)
        actual = network.run_edit_layer(tensors["target"], actual, probs[tensors["target"]], mask)
        expected = network.run_edit_layer(token_ids, expected, probs[token_ids])
    unpadded = actual[0, packing.positions]
    torch.testing.assert_close(unpadded, expected[token_ids != PAD], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["autoregressive", "waitk", "levt", "parallel-levt"])
def test_all_layouts_give_same_gradient(make_training_run, tmp_path, kind, monkeypatch):
    monkeypatch.setattr(losses, "_sample_tokens", lambda probs: probs.argmax(1))
    run = make_training_run(
        kind, tmp_path, prefix_share=0 if KINDS[kind].has_causal_encoder else 0.5
    )
    examples, starts_word = load_training_data(run)
    _, batch = next(
        iterate_batches(examples, starts_word, run.settings, bool, sort_by_length=False)
    )
    torch.manual_seed(0)
    network = build_network(kind, run.architecture, len(starts_word))
    optimiser = Optimiser(network, run.settings, torch.float32)
    results = []
    for layout in ("packed", "bucketed", "padded"):
        gradient, rng = optimiser.create_gradient(), np.random.default_rng(0)
        Objective(network, run.settings, rng, gradient, layout).add_gradient(batch)
        results.append((gradient.loss, gradient.values))
        torch.testing.assert_close(results[-1], results[0], atol=1e-3, rtol=1e-3)


def test_epoch_of_random_batches_has_each_pair_once(make_training_run, tmp_path):
    run = make_training_run("levt", tmp_path, prefix_share=0)
    examples, starts_word = load_training_data(run)
    settings = replace(run.settings, batch_pieces=len(examples.source.values) // 3)
    batches = iterate_batches(examples, starts_word, settings, lambda _: True, sort_by_length=False)
    rows = (tuple(row[row > EOS]) for _, batch in batches for row in batch.source)
    expected = [tuple(examples.source.get_row(index)) for index in range(examples.source.row_count)]
    assert sorted(islice(rows, len(expected))) == sorted(expected)


@given(
    st.lists(st.lists(st.integers(4, 7), max_size=9), min_size=1, max_size=4), st.integers(1, 11)
)
def test_source_token_counts_match_their_definition(sentences, word_count):
    source, lengths = pad_rows([[4, *token_ids, EOS] for token_ids in sentences])
    batch = TrainingBatch(source, source, source, lengths, np.arange(8) // 2 == 2)
    expected = ((batch.get_word_numbers(source) <= word_count) & (source != PAD)).sum(
        1, keepdims=True
    )
    assert (batch.count_source_tokens(np.full_like(expected, word_count)) == expected).all()


@given(st.integers(0, 10**6), st.integers(0, 6))
def test_bucket_rounding_is_bounded_and_idempotent(size, bit_count):
    bucket = round_up_size(size, bit_count, 16)
    assert size <= bucket <= max(size + 15, size * (1 + 2 / 2**bit_count))
    assert bucket % 16 == 0 and round_up_size(bucket, bit_count, 16) == bucket
