"""The T5 kernels against transformers' T5 with the same quantisation."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from simulflow.models.model import Model
from simulflow.models.pretrained.loading import load_pretrained_network, load_state_dict
from simulflow.models.pretrained.network import PretrainedNetwork
from simulflow.runtimes.pretrained_protocol import DecoderInput
from simulflow.runtimes.quantisation import quantise_network
from simulflow.runtimes.t5_decoder import T5Decoder
from simulflow.runtimes.transformers_decoder import TransformersDecoder
from tests.support.tiny_pretrained import save_tiny_model

pytestmark = pytest.mark.slow
# The longest sequences go past `relative_attention_max_distance`.
SOURCE_LENGTHS, TARGET_LENGTHS = (150, 3, 17), (9, 140, 4)


def perturb_weights(vocabulary, lora):
    stored = PretrainedNetwork(vocabulary, {}, lora, 0.0).get_stored_tensors()
    return {name: (w + 0.05 * torch.randn_like(w)).detach().numpy() for name, w in stored.items()}


@torch.inference_mode()
def decode_in_two_passes(decoder, sources, targets):
    """Return the second pass's logits and attention. It keeps two cached positions."""
    pairs = list(zip(targets, decoder.encode_sources(sources), strict=True))
    first = decoder.decode_batch([DecoderInput(ids[:3], 1, source) for ids, source in pairs], None)
    inputs = [
        DecoderInput(ids, len(ids) - 3, source, cache, 2)
        for (ids, source), cache in zip(pairs, first.caches, strict=True)
    ]
    output = decoder.decode_batch(inputs, -1)
    return output.logits.numpy(), np.concatenate([rows.ravel() for rows in output.attention])


@pytest.mark.parametrize(
    ("feed_forward", "is_tied", "lora"),
    [("relu", True, None), ("gated-gelu", False, None), ("relu", True, 0), ("relu", False, 2)],
)
def test_t5_decoder_equals_quantised_transformers(tmp_path, feed_forward, is_tied, lora):
    directory = save_tiny_model("T5", tmp_path, feed_forward_proj=feed_forward)
    tensors = load_file(tmp_path / "model.safetensors")
    embedding = tensors["shared.weight"]
    tensors["lm_head.weight"] = embedding.clone() if is_tied else torch.randn_like(embedding)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "model.safetensors")
    vocabulary = Model.from_name(directory, ("de", "en")).vocabulary
    vocabulary.config.scale_decoder_outputs = is_tied
    weights = {} if lora is None else perturb_weights(vocabulary, lora)
    network = load_pretrained_network(vocabulary, weights)
    network.config.scale_decoder_outputs = is_tied
    quantise_network(network)
    reference = TransformersDecoder(network, torch.device("cpu"), [1, 1])
    decoder = T5Decoder(vocabulary.config, load_state_dict(vocabulary.reference, weights))
    rng = np.random.default_rng(0)
    sources, targets = (
        [rng.integers(3, 50, length).tolist() for length in lengths]
        for lengths in (SOURCE_LENGTHS, TARGET_LENGTHS)
    )
    expected_parts = [
        decode_in_two_passes(reference, [source], [target])
        for source, target in zip(sources, targets, strict=True)
    ]
    actual_arrays = decode_in_two_passes(decoder, sources, targets)
    for actual, parts in zip(actual_arrays, zip(*expected_parts, strict=True), strict=True):
        np.testing.assert_allclose(actual, np.concatenate(parts), atol=1e-5)
