"""The Transformer's forward pass for one sentence, compiled, with int8 matrix products.

It mirrors `simulflow.models.transformer`, and a test compares the two.
Shapes: S source tokens, T target tokens, W the model's width, H heads.
"""

from typing import NamedTuple

import numpy as np

from simulflow.base import int8
from simulflow.base.int8 import (
    ADD_MODE,
    RELU_MODE,
    WRITE_MODE,
    PackedMatrices,
    multiply_quantised,
    quantise_rows,
    quantise_rows_into,
)
from simulflow.base.jit import boolean, float_kernel, inline_kernel, int64, kernel, leaf_kernel
from simulflow.base.ragged import Array
from simulflow.base.simd import LANES, exp, load, maximum, reduce_max, reduce_sum, splat
from simulflow.base.tiles import ZERO_POINT
from simulflow.models.attention_kernels import attend, copy_range
from simulflow.models.model import Model
from simulflow.runtimes.heads import DELETION_OFFSET, END_OFFSET

# A layer's matrices, in the order in which they are packed. The heads come after the layers.
MATRIX_NAMES = (
    "query",
    "key_value",
    "self_out",
    "expand",
    "contract",
    "source_query",
    "source_key_value",
    "source_out",
)
QUERY, KEY_VALUE, SELF_OUT, EXPAND, CONTRACT, SOURCE_QUERY, SOURCE_KEY_VALUE, SOURCE_OUT = range(8)
MATRICES_PER_LAYER = len(MATRIX_NAMES)
HEAD_OUTPUT_COUNT = 2 * LANES


class QuantisedNetwork(NamedTuple):
    matrices: PackedMatrices
    embedding: Array  # [token, W], scaled by sqrt(W).
    surprisal_embedding: Array
    distance_bias: Array  # [layer, H, distance]: encoder, decoder, editor, zeros for the memory
    token_bias: Array  # Masks forbidden tokens and the vocabulary's padding.
    edit_bias: Array
    encoder_layers: int
    feed_forward: int


def quantise_model(model: Model) -> QuantisedNetwork:
    """Pack the weights of `model` for the kernels. A matrix that it lacks gets zero rows."""
    weights, architecture = model.weights, model.architecture
    layers = [f"encoder.{index}" for index in range(architecture.encoder_layers)]
    layers += [f"decoder.{index}" for index in range(architecture.decoder_layers)] + ["editor"]
    empty, embedding = np.zeros((0, architecture.width), np.float32), weights["embedding"]
    matrices = [
        weights.get(f"{layer}.{name}.weight", empty) for layer in layers for name in MATRIX_NAMES
    ]
    heads = np.zeros((2, HEAD_OUTPUT_COUNT, architecture.width))
    edit_bias = np.zeros(HEAD_OUTPUT_COUNT, np.float32)
    for head, name, offset in zip(
        heads, ("end_head", "edit_heads"), (END_OFFSET, DELETION_OFFSET), strict=True
    ):
        if f"{name}.bias" in weights:
            outputs = slice(offset, offset + len(weights[f"{name}.bias"]))
            head[outputs], edit_bias[outputs] = weights[f"{name}.weight"], weights[f"{name}.bias"]
    no_bias = np.zeros_like(weights["encoder.0.distance_bias"])
    biases = [weights.get(f"{layer}.distance_bias", no_bias) for layer in layers]
    token_bias = np.zeros(len(embedding) + -len(embedding) % (2 * LANES), np.float32)
    token_bias[model.vocabulary.forbidden_ids] = token_bias[len(embedding) :] = -1e4
    return QuantisedNetwork(
        int8.pack_matrices([*matrices, embedding, *heads]),
        embedding * np.float32(architecture.width**0.5),
        weights.get("doubt_embedding", empty),
        np.stack([*biases, no_bias]),
        token_bias,
        edit_bias,
        architecture.encoder_layers,
        architecture.feed_forward,
    )


@float_kernel
def encode_source(
    network: QuantisedNetwork, source: Array, prefix_states: Array, is_causal: bool
) -> Array:
    """Return the memory's keys and values [decoder layer, S, 2W]. `prefix_states`, such as an
    image's, precede the source."""
    states = embed_tokens(network, source, prefix_states)
    length, width = states.shape
    no_memory = np.empty((0, 2 * width), np.float32)
    keys_values = np.empty((length, 2 * width), np.float32)
    for layer in range(network.encoder_layers):
        run_layer(network, layer, states, keys_values, no_memory, is_causal)
    memory = np.empty(
        (len(network.distance_bias) - 2 - network.encoder_layers, length, 2 * width), np.float32
    )
    normalised = quantise_rows(states, boolean(True))
    for index in range(len(memory)):
        matrix_index = (network.encoder_layers + index) * MATRICES_PER_LAYER + SOURCE_KEY_VALUE
        multiply_quantised(
            normalised, network.matrices, matrix_index, memory[index], int64(WRITE_MODE)
        )
    return memory


@float_kernel
def decode_tokens(
    network: QuantisedNetwork,
    memory: Array,
    token_ids: Array,
    past: Array,
    past_length: int,
    candidate_count: int,
    following: Array,
    lower_source_length: int,
    attention_layer: int,
) -> tuple[Array, Array, tuple[Array, Array, Array, Array, Array]]:
    """Decode `token_ids` after the first `past_length` positions of the cache `past`.

    Returns the new cache [decoder layer, position, 2W], the cross-attention [T, H, S], and five
    arrays with T rows: the states, the best token ids, their probabilities, the probabilities of
    `following`, and the logits of the end head.
    """
    states = embed_tokens(network, token_ids, network.embedding[:0])
    (length, width), layer_count = states.shape, len(memory)
    cache = np.empty((layer_count, past_length + length, 2 * width), np.float32)
    for layer in range(layer_count):
        cache_offset = layer * cache.shape[1] * 2 * width
        past_offset = layer * past.shape[1] * 2 * width
        copy_range(past, past_offset, cache, cache_offset, past_length * 2 * width)
        is_limited = lower_source_length > 0 and layer < layer_count - 1
        visible_memory = memory[layer][: lower_source_length if is_limited else memory.shape[1]]
        attention_weights = run_layer(
            network,
            network.encoder_layers + layer,
            states,
            cache[layer],
            visible_memory,
            boolean(True),
        )
        if layer == attention_layer or layer == 0:
            attention = attention_weights

    normalised = quantise_rows(states, boolean(True))
    token_head_index = (network.encoder_layers + layer_count + 1) * MATRICES_PER_LAYER
    logits = np.empty((length, len(network.token_bias)), np.float32)
    head_logits = repeat_row(length, network.edit_bias)
    multiply_quantised(normalised, network.matrices, token_head_index, logits, int64(WRITE_MODE))
    multiply_quantised(
        normalised, network.matrices, token_head_index + 1, head_logits, int64(ADD_MODE)
    )
    best_ids = np.empty((length, candidate_count), np.int64)
    probs = np.empty((length, candidate_count), np.float32)
    following_probs = np.empty(length, np.float32)
    rank_tokens(logits, network.token_bias, following, best_ids, probs, following_probs)
    return cache, attention, (states, best_ids, probs, following_probs, head_logits)


@leaf_kernel
def rank_tokens(
    logits: Array,
    bias: Array,
    following: Array,
    best_ids: Array,
    probs: Array,
    following_probs: Array,
) -> None:
    """Fill `best_ids`, `probs` and `following_probs` from `logits` + `bias`, without storing the
    whole softmax. It overwrites some of `logits`."""
    for row in range(len(logits)):
        offset = row * len(bias)
        token_id, max_logit = _find_argmax(logits, offset, bias)
        exp_sums = splat(0)
        for column in range(0, len(bias), LANES):
            exp_sums = exp_sums + exp(
                load(logits, offset + column) + load(bias, column) - splat(max_logit)
            )
        log_normaliser = max_logit + np.log(reduce_sum(exp_sums))
        following_probs[row] = np.exp(
            logits[row, following[row]] + bias[following[row]] - log_normaliser
        )
        for rank in range(best_ids.shape[1]):
            if rank:
                logits[row, token_id] = -1e9
                token_id, max_logit = _find_argmax(logits, offset, bias)
            best_ids[row, rank], probs[row, rank] = token_id, np.exp(max_logit - log_normaliser)


@inline_kernel
def _find_argmax(logits: Array, offset: int, bias: Array) -> tuple[int, float]:
    """Return the best token and its biased logit in the row at the flat index `offset`."""
    even = odd = load(logits, offset) + load(bias, 0)
    for column in range(0, len(bias), 2 * LANES):  # Two accumulators halve the dependency chain.
        even = maximum(even, load(logits, offset + column) + load(bias, column))
        odd = maximum(odd, load(logits, offset + column + LANES) + load(bias, column + LANES))
    max_logit, token_id, last_offset = reduce_max(maximum(even, odd)), 0, len(bias) - LANES
    while (
        token_id < last_offset
        and reduce_max(load(logits, offset + token_id) + load(bias, token_id)) < max_logit
    ):
        token_id += LANES
    while (
        token_id < last_offset + LANES - 1
        and logits.flat[offset + token_id] + bias[token_id] < max_logit
    ):
        token_id += 1
    return token_id, max_logit


@float_kernel
def run_edit_layer(
    network: QuantisedNetwork,
    decoder_states: Array,
    probs: Array,
    following_probs: Array,
    head_logits: Array,
) -> Array:
    """Return `head_logits` plus the edit layer's logits, given `decode_tokens` of a whole draft."""
    layer, true = len(network.distance_bias) - 2, boolean(True)
    states = _add_surprisal_features(
        network, quantise_rows(decoder_states, true), following_probs, probs
    )
    keys_values = np.empty((len(states), 2 * states.shape[1]), np.float32)
    run_layer(network, layer, states, keys_values, keys_values[:0], boolean(False))
    head_logits = head_logits.copy()
    normalised, matrix_index = quantise_rows(states, true), (layer + 1) * MATRICES_PER_LAYER + 2
    multiply_quantised(normalised, network.matrices, matrix_index, head_logits, int64(ADD_MODE))
    return head_logits


@float_kernel
def _add_surprisal_features(
    network: QuantisedNetwork, normalised: tuple[Array, Array], following_probs: Array, probs: Array
) -> Array:
    """Dequantise the states, and add embeddings of each draft token's surprisal and of its margin
    to the best token, both at its own position and at the preceding one."""
    length, width = normalised[0].shape
    states = np.empty((length, width), np.float32)
    for row in range(length):
        for column in range(width):
            states[row, column] = (
                np.float32(normalised[0][row, column]) - ZERO_POINT
            ) * normalised[1][row]
    for row in range(length - 1):
        surprisal = -np.log(max(following_probs[row], 1e-6))
        margin = max(0, surprisal + np.log(max(probs[row, 0], 1e-6)))
        for feature, value in enumerate(
            (np.float32(np.log1p(surprisal)), np.float32(np.log1p(margin)))
        ):
            for column in range(width):
                states[row + 1, column] += value * network.surprisal_embedding[feature, column]
                states[row, column] += value * network.surprisal_embedding[2 + feature, column]
    return states


@float_kernel
def run_layer(
    network: QuantisedNetwork,
    layer: int,
    states: Array,
    keys_values: Array,
    memory: Array,
    is_causal: bool,
) -> Array:
    """Update `states` in place, and fill the last rows of `keys_values`. Return the weights of the
    cross-attention, or of the self-attention if `memory` is empty."""
    length, first_matrix, matrices = len(states), layer * MATRICES_PER_LAYER, network.matrices
    past_length = len(keys_values) - length
    true, false = boolean(True), boolean(False)
    write, add, relu = int64(WRITE_MODE), int64(ADD_MODE), int64(RELU_MODE)
    queries, context = np.empty(states.shape, np.float32), np.empty(states.shape, np.float32)
    padded_length = _round_up_to_lanes(max(len(keys_values), len(memory)))
    attention_weights = np.empty(
        (length, network.distance_bias.shape[1], padded_length), np.float32
    )
    spans = np.zeros((length, 3), np.int64)
    for row in range(length):
        spans[row, 1], spans[row, 2] = (
            past_length + (row + 1 if is_causal else length),
            past_length + row,
        )

    quantised = quantise_rows(states, true)
    multiply_quantised(quantised, matrices, first_matrix + QUERY, queries, write)
    multiply_quantised(
        quantised, matrices, first_matrix + KEY_VALUE, keys_values[past_length:], write
    )
    attend(queries, keys_values, spans, network.distance_bias[layer], attention_weights, context)
    quantise_rows_into(context, false, quantised)
    multiply_quantised(quantised, matrices, first_matrix + SELF_OUT, states, add)
    if len(memory):
        for row in range(length):
            spans[row, 1] = len(memory)
        quantise_rows_into(states, true, quantised)
        multiply_quantised(quantised, matrices, first_matrix + SOURCE_QUERY, queries, write)
        attend(queries, memory, spans, network.distance_bias[-1], attention_weights, context)
        quantise_rows_into(context, false, quantised)
        multiply_quantised(quantised, matrices, first_matrix + SOURCE_OUT, states, add)
    hidden = np.empty((length, network.feed_forward), np.float32)
    quantise_rows_into(states, true, quantised)
    multiply_quantised(quantised, matrices, first_matrix + EXPAND, hidden, relu)
    multiply_quantised(quantise_rows(hidden, false), matrices, first_matrix + CONTRACT, states, add)
    return attention_weights


@kernel
def embed_tokens(network: QuantisedNetwork, token_ids: Array, prefix_states: Array) -> Array:
    width = network.embedding.shape[1]
    states = np.empty((len(prefix_states) + len(token_ids), width), np.float32)
    copy_range(prefix_states, 0, states, 0, prefix_states.size)
    for row in range(len(token_ids)):
        copy_range(
            network.embedding,
            token_ids[row] * width,
            states,
            prefix_states.size + row * width,
            width,
        )
    return states


@kernel
def repeat_row(count: int, row: Array) -> Array:
    matrix = np.empty((count, len(row)), np.float32)
    for index in range(count):
        copy_range(row, 0, matrix, index * len(row), len(row))
    return matrix


@kernel
def _round_up_to_lanes(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES
