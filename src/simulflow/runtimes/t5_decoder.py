"""T5 (Raffel et al. 2020) on the int8 kernels, without the modules of transformers.

It computes what `quantise_network` makes of transformers' T5. Those modules take seconds to import,
and with a few tokens per pass their Python code takes about as long as the matrix products.

The sequences of a batch are concatenated. Shapes: N tokens in all, W model width, L layers,
H heads, D head size, T positions of one sequence.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from simulflow.base.int8 import Int8Linear
from simulflow.base.ragged import Array
from simulflow.base.simd import LANES
from simulflow.runtimes.pretrained_protocol import DecoderInput, DecoderOutput
from simulflow.runtimes.torch_kernels import NO_BIAS, apply_rms_norm, compute_attention

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "gelu_new": partial(torch.nn.functional.gelu, approximate="tanh"),
}
_MASKED_SCORE = -1e30


class _Sublayer(NamedTuple):
    norm_gains: Array
    input_projections: list[Int8Linear]
    output_projection: Int8Linear


def is_supported_t5(config: Any) -> bool:
    """Whether `T5Decoder` can run the architecture of the transformers `config`."""
    return (
        config.model_type == "t5"
        and config.dense_act_fn in _ACTIVATIONS
        and not any(size % LANES for size in (config.d_model, config.d_kv, config.d_ff))
    )


class T5Decoder:
    """A `BatchDecoder`. Its encoded sources and caches are keys and values [L, 2, 1, H, T, D]."""

    has_encoder = allows_unequal_caches = True

    def __init__(self, config: Any, weights: Mapping[str, Tensor]) -> None:
        """`weights` is a state dictionary, in which a tied copy of the embedding may be absent."""

        def get_array(name: str) -> Array:
            return weights[f"{name}.weight"].float().numpy()

        def get_embedding(name: str) -> Array:
            return get_array(name if f"{name}.weight" in weights else "shared")

        def fuse_linears(*names: str) -> Int8Linear:
            return Int8Linear(np.concatenate(list(map(get_array, names))))

        def load_sublayer(name: str, module: str, inputs: list[list[str]], out: str) -> _Sublayer:
            return _Sublayer(
                get_array(f"{name}.layer_norm").copy(),
                [fuse_linears(*(f"{name}.{module}.{part}" for part in group)) for group in inputs],
                fuse_linears(f"{name}.{module}.{out}"),
            )

        self_attention = "SelfAttention", [["q", "k", "v"]], "o"
        cross_attention = "EncDecAttention", [["q"]], "o"
        feed_forward_inputs = [["wi_0"], ["wi_1"]] if config.is_gated_act else [["wi"]]
        feed_forward = "DenseReluDense", feed_forward_inputs, "wo"
        stacks = {
            "encoder": (config.num_layers, [self_attention, feed_forward]),
            "decoder": (config.num_decoder_layers, [self_attention, cross_attention, feed_forward]),
        }
        self.layers = {
            stack: [
                [
                    load_sublayer(f"{stack}.block.{layer_index}.layer.{index}", *layout)
                    for index, layout in enumerate(layouts)
                ]
                for layer_index in range(layer_count)
            ]
            for stack, (layer_count, layouts) in stacks.items()
        }
        self.cross_projections = [
            fuse_linears(*(f"decoder.block.{index}.layer.1.EncDecAttention.{p}" for p in "kv"))
            for index in range(config.num_decoder_layers)
        ]
        self.embeddings = {stack: get_embedding(f"{stack}.embed_tokens") for stack in stacks}
        self.final_gains = {stack: get_array(f"{stack}.final_layer_norm") for stack in stacks}
        self.position_biases = {
            stack: _tabulate_position_bias(
                get_array(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"),
                config.relative_attention_max_distance,
                is_causal=stack == "decoder",
            )
            for stack in stacks
        }
        self.vocabulary_projection = Int8Linear(get_embedding("lm_head"))
        self.output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
        self.head_shape = config.num_heads, config.d_kv
        self.epsilon = float(config.layer_norm_epsilon)
        self.activate = _ACTIVATIONS[config.dense_act_fn]

    def encode_sources(self, prompts: Sequence[list[int]]) -> list[Array]:
        inputs = [DecoderInput(prompt, len(prompt)) for prompt in prompts]
        states, spans = self._run_stack("encoder", inputs, None)[0], _get_spans(prompts)
        sources = [self._allocate_cache("decoder", len(prompt)) for prompt in prompts]
        for index, projection in enumerate(self.cross_projections):
            keys_and_values = self._split_heads(projection(states))
            for source, span in zip(sources, spans, strict=True):
                source[index] = keys_and_values[..., span, :]
        return sources

    def get_source_key(self, source: Any) -> None:
        return None

    def decode_batch(
        self, inputs: Sequence[DecoderInput], attention_layer: int | None
    ) -> DecoderOutput:
        states, caches, attention = self._run_stack("decoder", inputs, attention_layer)
        logits = self.vocabulary_projection(states * self.output_scale)
        return DecoderOutput(torch.from_numpy(logits), caches, attention)

    def _run_stack(
        self, stack: str, inputs: Sequence[DecoderInput], attention_layer: int | None
    ) -> tuple[Array, list[Array], list[Array]]:
        """Return the final states of the scored tokens, the new caches, and the attention."""
        new_ids = [row.token_ids[row.cached_count :] for row in inputs]
        states, spans = self.embeddings[stack][np.concatenate(new_ids)], _get_spans(new_ids)
        biases = [self._get_position_bias(stack, row) for row in inputs]
        caches = [self._allocate_cache(stack, len(row.token_ids)) for row in inputs]
        for row, cache in zip(inputs, caches, strict=True):
            if row.cached_count:
                cache[..., : row.cached_count, :] = row.cache[..., : row.cached_count, :]
        layers, attention = self.layers[stack], []
        for index, (self_attention, *cross_attentions, feed_forward) in enumerate(layers):
            projected = self._split_heads(*self._project_inputs(self_attention, states))
            for row, cache, span in zip(inputs, caches, spans, strict=True):
                cache[index, ..., row.cached_count :, :] = projected[1:, ..., span, :]
            memories = [cache[index] for cache in caches]
            _add_attention(states, self_attention, projected[0], spans, memories, biases)
            for sublayer in cross_attentions:
                (queries,) = self._split_heads(*self._project_inputs(sublayer, states))
                memories, no_biases = [row.source[index] for row in inputs], [NO_BIAS] * len(inputs)
                weights = _add_attention(states, sublayer, queries, spans, memories, no_biases)
                if attention_layer in (index, index - len(layers)):
                    attention = [
                        heads[0, :, -row.scored_count :].mean(0)
                        for row, heads in zip(inputs, weights, strict=True)
                    ]
            hidden, *gates = self._project_inputs(feed_forward, states)
            hidden = self.activate(torch.from_numpy(hidden)).numpy()
            states += feed_forward.output_projection(hidden * gates[0] if gates else hidden)
        scored = [
            states[span][-row.scored_count :] for row, span in zip(inputs, spans, strict=True)
        ]
        final_states = apply_rms_norm(np.concatenate(scored), self.final_gains[stack], self.epsilon)
        return final_states, caches, attention

    def _project_inputs(self, sublayer: _Sublayer, states: Array) -> list[Array]:
        normalised = apply_rms_norm(states, sublayer.norm_gains, self.epsilon)
        return [projection(normalised) for projection in sublayer.input_projections]

    def _split_heads(self, projected: Array) -> Array:
        """View [N, parts * H * D] as [parts, 1, H, N, D]."""
        return projected.reshape(len(projected), -1, 1, *self.head_shape).transpose(1, 2, 3, 0, 4)

    def _allocate_cache(self, stack: str, length: int) -> Array:
        head_count, head_size = self.head_shape
        return np.empty((len(self.layers[stack]), 2, 1, head_count, length, head_size), np.float32)

    def _get_position_bias(self, stack: str, row: DecoderInput) -> Array:
        """Return [1, H, new positions, T]."""
        table, positions = self.position_biases[stack], np.arange(len(row.token_ids))
        distances = positions - positions[row.cached_count :, None]
        bias: Array = table.take(distances + table.shape[-1] // 2, axis=-1, mode="clip")
        return bias


def _get_spans(sequences: Sequence[list[int]]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(accumulate(map(len, sequences), initial=0))]


def _add_attention(
    states: Array,
    sublayer: _Sublayer,
    queries: Array,
    spans: Sequence[slice],
    memories: Sequence[Array],
    biases: Sequence[Array],
) -> Sequence[Array]:
    """Add the attention output to `states` [N, W], and return each sequence's attention weights.

    `queries` is [1, H, N, D]. Each sequence has a span of them, its keys and values, and a bias.
    """
    results = [
        compute_attention(queries[..., span, :], memory[0], memory[1], NO_BIAS, bias, 1.0)
        for span, memory, bias in zip(spans, memories, biases, strict=True)
    ]
    contexts, weights = zip(*results, strict=True)
    states += sublayer.output_projection(np.concatenate(contexts, 1).reshape(len(states), -1))
    return weights


def _tabulate_position_bias(bucket_biases: Array, max_distance: int, is_causal: bool) -> Array:
    """Return T5's relative position bias [1, H, 2 * max_distance + 1] by the key's position minus
    the query's, starting at `-max_distance`. `bucket_biases` is [buckets, H].

    Half of a direction's buckets hold one distance each. The others grow logarithmically.
    """
    offsets = torch.arange(-max_distance, max_distance + 1)
    bucket_count = len(bucket_biases) if is_causal else len(bucket_biases) // 2
    distances, exact_count = offsets.abs(), bucket_count // 2
    fractions = (distances.clamp(min=1) / exact_count).log() / math.log(max_distance / exact_count)
    log_buckets = exact_count + (fractions * (bucket_count - exact_count)).long()
    buckets = distances.where(distances < exact_count, log_buckets.clamp(max=bucket_count - 1))
    is_later = (offsets > 0).numpy()
    table: Array = bucket_biases[buckets.numpy() + (0 if is_causal else bucket_count * is_later)]
    if is_causal:
        table[is_later] = _MASKED_SCORE
    return np.ascontiguousarray(table.T[None])
