"""Attention, the fused loss, int8 products, the vocabulary, and untrained networks."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

from simulflow import SimulflowError
from simulflow.base import int8
from simulflow.images.settings import VECTORS_PER_IMAGE
from simulflow.models.attention import AttentionMask, attend, attend_fused
from simulflow.models.blocks import compute_attention_weights
from simulflow.models.build import build_network
from simulflow.models.kinds import FAMILIES
from simulflow.models.settings import BOS, EOS, MAX_RELATIVE_DISTANCE, PAD, Architecture
from simulflow.models.vocabulary import Vocabulary
from simulflow.training.losses import compute_cross_entropy

CORPUS = ["a small corpus", "of two sentences"]
BIAS_SIZE = 2 * MAX_RELATIVE_DISTANCE + 1


def differentiate(function, *inputs):
    """Return the output, and the inputs' gradients of a randomly weighted sum of it."""
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad((output * weights).sum(), inputs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_attention_kernels_match_fused_operator(dtype, tolerance):
    torch.manual_seed(0)
    inputs = torch.randn(3, 7, 64), torch.randn(3, 40, 128), torch.randn(2, BIAS_SIZE)
    mask = AttentionMask(torch.randint(6, 41, (3, 7)), 40, torch.tensor([0, 5, 2]))
    actual = differentiate(lambda *x: attend(*x, mask), *(tensor.to(dtype) for tensor in inputs))
    expected = differentiate(lambda *x: attend_fused(*x, mask), *inputs)
    torch.testing.assert_close(
        [tensor.float() for tensor in actual], expected, atol=tolerance, rtol=tolerance
    )


def test_fully_masked_query_outputs_zeros():
    torch.manual_seed(0)
    mask = AttentionMask(torch.tensor([[9, 0], [0, 0]]), 9, torch.tensor([1, 3]))
    inputs = torch.randn(2, 2, 16), torch.randn(2, 9, 32), torch.randn(1, BIAS_SIZE)
    output, *gradients = differentiate(lambda *x: attend(*x, mask), *inputs)
    assert output.any(-1).tolist() == [[True, False], [False, False]]
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_attention_weights_match_torch():
    torch.manual_seed(0)
    queries, keys_values = torch.randn(2, 3, 32), torch.randn(2, 5, 64)
    module = torch.nn.MultiheadAttention(32, 2, bias=False, batch_first=True)
    module.in_proj_weight.data = torch.eye(32).repeat(3, 1)
    lengths = torch.tensor([[5], [2]])
    expected = module(queries, *keys_values.chunk(2, -1), torch.arange(5) >= lengths)[1]
    mask = AttentionMask(lengths.expand(2, 3), 5)
    torch.testing.assert_close(compute_attention_weights(queries, keys_values, 2, mask), expected)


def test_fused_loss_has_gradient_of_smoothed_cross_entropy():
    torch.manual_seed(0)
    inputs = states, embedding = torch.randn(700, 16), torch.randn(9000, 16) / 4
    labels = torch.randint(9000, (700,))

    def compute_reference(states, embedding, smoothing=0.1):
        logits = states @ embedding.T
        return cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)

    actual = differentiate(lambda *x: compute_cross_entropy(*x, labels, 0.1, 300)[0], *inputs)
    expected = differentiate(compute_reference, *inputs)
    torch.testing.assert_close(actual[0], compute_reference(*inputs, smoothing=0))
    torch.testing.assert_close(actual[1:], expected[1:], atol=1e-4, rtol=1e-3)
    assert compute_cross_entropy(states[:0], embedding, labels[:0], 0.1)[0] == 0


def test_position_weights_scale_gradient_of_fused_loss():
    torch.manual_seed(0)
    inputs = states, embedding = [torch.randn(size, 16, requires_grad=True) for size in (40, 30)]
    labels, weights = torch.randint(30, (40,)), torch.rand(40)
    losses = cross_entropy(states @ embedding.T, labels, reduction="none", label_smoothing=0.1)
    loss, _ = compute_cross_entropy(states, embedding, labels, 0.1, weights=weights)
    expected = torch.autograd.grad(losses @ weights, inputs)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected, atol=1e-4, rtol=1e-3)


@given(st.integers(1, 9), st.sampled_from([16, 48, 512]), st.sampled_from([16, 80, 128]))
def test_int8_product_is_accurate_and_independent_of_other_rows(row_count, input_size, output_size):
    rng = np.random.default_rng(row_count)
    inputs = rng.normal(size=(row_count, input_size)).astype(np.float32)
    matrix = rng.normal(size=(output_size, input_size))
    matrices = int8.pack_matrices([matrix[:5], matrix])

    def multiply_rows(rows):
        output = np.empty((len(rows), output_size), np.float32)
        quantised = int8.quantise_rows(rows, False)
        int8.multiply_quantised(quantised, matrices, 1, output, int8.WRITE_MODE)
        return output

    tolerance = 0.075 * input_size**0.5
    np.testing.assert_allclose(multiply_rows(inputs), inputs @ matrix.T, rtol=0, atol=tolerance)
    assert (multiply_rows(inputs[-1:]) == multiply_rows(inputs)[-1:]).all()


def test_vocabulary_size_is_upper_bound_and_unseen_text_round_trips():
    vocabulary = Vocabulary.train(CORPUS, 8000)
    words = ["5", "m²", "…", "Ø", "好", "，", "😀"]
    assert vocabulary.size < 8000 and vocabulary.decode(vocabulary.encode(words)) == words
    assert vocabulary.processor.piece_to_id("<0x0A>") in vocabulary.forbidden_ids
    with pytest.raises(SimulflowError, match=r"vocabulary.size is 8.* at least 2\d\d"):
        Vocabulary.train(CORPUS, 8)


@pytest.mark.parametrize(
    ("family", "image_mode"),
    [("transformer", None), ("transformer", "first")]
    + [("lstm", mode) for mode in (None, *FAMILIES["lstm"].image_modes)],
)
def test_cross_attention_has_one_column_per_source_token(family, image_mode):
    torch.manual_seed(0)
    architecture = Architecture(32, 2, 32, 1, 2, family, image_mode)
    network = build_network("autoregressive", architecture, 20, 0, 8)
    source = torch.tensor([[5, 6, 7, 8], [9, 10, PAD, PAD]])
    target = torch.tensor([[BOS, 4, 5]] * 2)
    memory = network.encode(source, torch.randn(2, VECTORS_PER_IMAGE, 8) if image_mode else None)
    # With keys of zero, the attention is uniform over the unmasked positions.
    memory = [torch.cat([0 * layer[..., :32], layer[..., 32:]], -1) for layer in memory]
    memory_lengths, attention = network.get_memory_length(torch.tensor([[4], [2]])), []
    states, _ = network.decode(target, memory, memory_lengths, attention=attention)
    assert torch.equal(states, network.decode(target, memory, memory_lengths)[0])
    assert len(attention) == 2 and network.get_source_length(memory[0].shape[1]) == 4
    image_positions = {"first": 1, "last": 1, "regions": VECTORS_PER_IMAGE}.get(image_mode, 0)
    for row, length in enumerate((4, 2)):
        weights = attention[-1][row].detach().numpy()
        assert weights[:, :length] == pytest.approx(1 / (length + image_positions))
        assert not weights[:, length + (image_mode == "last") :].any()


def test_parallel_levt_decoder_is_bidirectional():
    torch.manual_seed(0)
    network = build_network("parallel-levt", Architecture(32, 2, 32, 1, 1), 20)
    memory = network.encode(torch.tensor([[5, EOS]] * 2))
    drafts = torch.tensor([[BOS, 6, 7, EOS], [BOS, 6, 8, EOS]])
    states = network.decode_draft(drafts, memory, torch.tensor([[2], [2]]))
    assert not torch.allclose(states[0, 1], states[1, 1], atol=1e-4)
