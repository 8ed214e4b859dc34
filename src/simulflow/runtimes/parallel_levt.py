"""The fast runtime's request handlers for the parallel Levenshtein Transformer.

They mirror `simulflow.models.parallel_levt`, and a test compares the two.
"""

from typing import Any

import numpy as np

from simulflow.base import int8
from simulflow.base.int8 import (
    ADD_MODE,
    WRITE_MODE,
    PackedMatrices,
    multiply_quantised,
    quantise_rows,
)
from simulflow.base.jit import boolean, float_kernel, int64
from simulflow.base.ragged import Array
from simulflow.base.simd import LANES
from simulflow.models.attention_kernels import apply_softmax
from simulflow.models.model import Model
from simulflow.models.settings import MAX_PLACEHOLDERS
from simulflow.runtimes import forward
from simulflow.runtimes.parallel_requests import EditPlan, FillPlaceholders, PlanEdits

COUNT_CLASSES = MAX_PLACEHOLDERS + 1


class FastParallelLevt:
    def __init__(self, model: Model, network: forward.QuantisedNetwork) -> None:
        weights, width = model.weights, model.architecture.width
        placeholders = weights["placeholder_embedding"] * np.float32(width**0.5)
        self.network = network._replace(embedding=np.vstack([network.embedding, placeholders]))
        self.vocabulary_size = model.vocabulary.size
        # A position's terms for the gaps on its right and on its left, then its deletion logit.
        heads = *np.hsplit(weights["placeholder_head.weight"], 2), weights["deletion_head.weight"]
        self.heads = int8.pack_matrices([np.vstack(heads)])
        self.biases = weights["deletion_head.bias"], weights["placeholder_head.bias"]
        self.handlers: dict[type, Any] = {
            PlanEdits: self.plan_edits,
            FillPlaceholders: self.fill_placeholders,
        }

    def plan_edits(self, request: PlanEdits) -> EditPlan:
        token_ids = np.array(request.get_tokens())
        logits = _compute_edit_logits(
            self.network, self.heads, request.memory.keys_values, token_ids
        )
        gap_logits = logits[:-1, :COUNT_CLASSES] + logits[1:, COUNT_CLASSES : 2 * COUNT_CLASSES]
        return EditPlan(
            logits[1:-1, 2 * COUNT_CLASSES] + self.biases[0], gap_logits + self.biases[1]
        )

    def fill_placeholders(self, request: FillPlaceholders) -> list[tuple[int, float]]:
        token_ids = np.array(request.get_tokens(self.vocabulary_size))
        # The state on the left of a placeholder predicts its token.
        positions = np.flatnonzero(token_ids[1:] >= self.vocabulary_size)
        probs = _compute_token_probs(self.network, request.memory.keys_values, token_ids, positions)
        return [
            (int(token_id), float(row[token_id]))
            for row, token_id in zip(probs, probs.argmax(1), strict=True)
        ]


@float_kernel
def _decode_draft(network: forward.QuantisedNetwork, memory: Array, token_ids: Array) -> Array:
    states = forward.embed_tokens(network, token_ids, network.embedding[:0])
    keys_values = np.empty((len(states), 2 * states.shape[1]), np.float32)
    for layer in range(len(memory)):
        forward.run_layer(
            network,
            network.encoder_layers + layer,
            states,
            keys_values,
            memory[layer],
            boolean(False),
        )
    return states


@float_kernel
def _compute_edit_logits(
    network: forward.QuantisedNetwork, heads: PackedMatrices, memory: Array, token_ids: Array
) -> Array:
    normalised = quantise_rows(_decode_draft(network, memory, token_ids), boolean(True))
    logits = np.empty((len(token_ids), 2 * COUNT_CLASSES + LANES), np.float32)
    multiply_quantised(normalised, heads, int64(0), logits, int64(WRITE_MODE))
    return logits


@float_kernel
def _compute_token_probs(
    network: forward.QuantisedNetwork, memory: Array, token_ids: Array, positions: Array
) -> Array:
    normalised = quantise_rows(_decode_draft(network, memory, token_ids)[positions], boolean(True))
    logits = forward.repeat_row(len(positions), network.token_bias)
    token_head_index = (network.encoder_layers + len(memory) + 1) * forward.MATRICES_PER_LAYER
    multiply_quantised(normalised, network.matrices, token_head_index, logits, int64(ADD_MODE))
    for row in range(len(positions)):
        apply_softmax(logits, row * logits.shape[1], logits.shape[1])
    return logits
