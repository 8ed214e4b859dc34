"""Batched forward passes of a network from transformers, with pooled key-value caches.

A decoder-only model has no encoder, so its prompt is the beginning of the decoder's input.
Shapes: B sequences, H heads, T positions, S source tokens, V vocabulary size.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.cache_utils import DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from simulflow.base.device import to_device
from simulflow.base.ragged import Array, pad_rows
from simulflow.runtimes.pretrained_protocol import DecoderInput, DecoderOutput
from simulflow.runtimes.row_pool import NO_ROWS, RowAllocation
from simulflow.runtimes.transformers_cache import SequencePool, TransformersCachePool


@dataclass
class EncodedSource:
    states: RowAllocation
    cross_cache: RowAllocation | None = None  # Filled by the first decoder pass.


class TransformersDecoder:
    """A `BatchDecoder`. Its sources are `EncodedSource`s, and its caches `RowAllocation`s."""

    @torch.inference_mode()
    def __init__(self, network: Any, device: torch.device, example_tokens: list[int]) -> None:
        """Runs `network` once on `example_tokens`, to find the layout of its caches."""
        self.network, self.device = network, device
        self.has_encoder: bool = network.config.is_encoder_decoder
        self.parameters = set(inspect.signature(network.forward).parameters)
        self.cache_argument = "cache" if "cache" in self.parameters else "past_key_values"
        self.position_argument = "decoder_" * self.has_encoder + "position_ids"
        # Left padding needs explicit or relative positions. Other networks count them
        # from the cache's length.
        self.allows_unequal_caches = self.position_argument in self.parameters or hasattr(
            network.config, "relative_attention_num_buckets"
        )
        self.self_pool: TransformersCachePool | None = None
        tokens, cache = self._pad_tokens([example_tokens]), DynamicCache()
        if self.has_encoder:
            states = network.get_encoder()(input_ids=tokens).last_hidden_state
            cross_cache = DynamicCache()
            network(
                encoder_outputs=BaseModelOutput(states),
                decoder_input_ids=tokens,
                use_cache=True,
                **{self.cache_argument: EncoderDecoderCache(cache, cross_cache)},
            )
            self.state_pool = SequencePool(states, states.shape[-1])
            self.self_pool = TransformersCachePool(cache)
            self.cross_pool = TransformersCachePool(cross_cache)
        elif self.cache_argument in self.parameters and _has_croppable_cache(network):
            network(input_ids=tokens, use_cache=True, **{self.cache_argument: cache})
            self.self_pool = TransformersCachePool(cache)
        else:
            network(input_ids=tokens, use_cache=False)

    def encode_sources(self, prompts: Sequence[list[int]]) -> list[EncodedSource]:
        lengths = list(map(len, prompts))
        states = self.network.get_encoder()(
            input_ids=self._pad_tokens(prompts), attention_mask=self._build_source_mask(lengths)
        ).last_hidden_state
        stored = self.state_pool.store_rows(states, list(map(range, lengths)))
        return list(map(EncodedSource, stored))

    def get_source_key(self, source: EncodedSource | None) -> bool:
        return source is not None and source.cross_cache is not None

    def decode_batch(
        self, inputs: Sequence[DecoderInput], attention_layer: int | None
    ) -> DecoderOutput:
        """Cached positions are padded on the left, and new ones on the right."""
        new_tokens = [row.token_ids[row.cached_count :] for row in inputs]
        new_count, past_count = max(map(len, new_tokens)), max(r.cached_count for r in inputs)
        scored_spans = [
            range(len(tokens) - row.scored_count, len(tokens))
            for tokens, row in zip(new_tokens, inputs, strict=True)
        ]
        prefix = "decoder_" * self.has_encoder
        arguments: dict[str, Any] = {
            f"{prefix}input_ids": self._pad_tokens(new_tokens),
            "use_cache": self.self_pool is not None,
            "output_attentions": attention_layer is not None,
        }
        if "logits_to_keep" in self.parameters:
            arguments["logits_to_keep"] = new_count - min(span.start for span in scored_spans)
        paddings = np.array([past_count - row.cached_count for row in inputs])
        caches: Sequence[RowAllocation | None] = [None] * len(inputs)
        if self.self_pool is None:
            output = self.network(**arguments)
        else:
            output, caches = self._decode_with_caches(self.self_pool, inputs, paddings, arguments)
        logits = self._select_logits(output.logits, scored_spans, new_count)
        layers: Any = output.get("cross_attentions" if self.has_encoder else "attentions") or ()
        if attention_layer is None or not -len(layers) <= attention_layer < len(layers):
            return DecoderOutput(logits, caches)
        weights = layers[attention_layer].float().mean(1).cpu().numpy()  # [B, T, S or T]
        attention = [
            weights[index, span.start : span.stop, 0 if self.has_encoder else paddings[index] :]
            for index, span in enumerate(scored_spans)
        ]
        return DecoderOutput(logits, caches, attention)

    def _decode_with_caches(
        self,
        pool: TransformersCachePool,
        inputs: Sequence[DecoderInput],
        paddings: Array,
        arguments: dict[str, Any],
    ) -> tuple[Any, list[RowAllocation]]:
        """Return the network's output and the new caches. `paddings` [B] are on the left."""
        prefix = "decoder_" * self.has_encoder
        new_count = arguments[f"{prefix}input_ids"].shape[1]
        if paddings.any():
            length = paddings[0] + inputs[0].cached_count + new_count
            mask = np.arange(length) >= paddings[:, None]
            arguments[f"{prefix}attention_mask"] = to_device(mask.astype(np.int64), self.device)
        if self.position_argument in self.parameters:
            positions = [range(row.cached_count, len(row.token_ids)) for row in inputs]
            arguments[self.position_argument] = self._pad_tokens(positions)
        indices = [_get_indices(row.cache)[: row.cached_count] for row in inputs]
        cache, buffer = pool.gather_cache(indices, new_count, pad_left=True)
        if self.has_encoder:
            output = self._decode_with_sources([row.source for row in inputs], cache, arguments)
        else:
            output = self.network(**arguments, **{self.cache_argument: cache})
        spans, prefixes = [], []
        for row, padding in zip(inputs, paddings.tolist(), strict=True):
            shared_count = 0 if row.copies_cache else row.cached_count
            spans.append(range(padding + shared_count, padding + len(row.token_ids)))
            prefixes.append((row.cache, shared_count))
        return output, pool.store_rows(buffer, spans, prefixes)

    def _decode_with_sources(
        self, sources: Sequence[EncodedSource], cache: Any, arguments: dict[str, Any]
    ) -> Any:
        """Either all `sources` have a `cross_cache`, or none has."""
        lengths = [len(source.states.indices) for source in sources]
        is_first_pass = sources[0].cross_cache is None
        cross_cache, buffer = self.cross_pool.gather_cache(
            [_get_indices(source.cross_cache) for source in sources],
            max(lengths) if is_first_pass else 0,
            pad_left=False,
        )
        states: Any = self.state_pool.gather_rows([source.states.indices for source in sources])
        output = self.network(
            encoder_outputs=BaseModelOutput(states),
            attention_mask=self._build_source_mask(lengths),
            **arguments,
            **{self.cache_argument: EncoderDecoderCache(cache, cross_cache)},
        )
        if is_first_pass:
            stored = self.cross_pool.store_rows(buffer, list(map(range, lengths)))
            for source, rows in zip(sources, stored, strict=True):
                source.cross_cache = rows
        return output

    def _select_logits(self, logits: Tensor, spans: Sequence[range], new_count: int) -> Tensor:
        """`logits` [B, T, V] cover the last T of `new_count` positions."""
        length = logits.shape[1]
        if len(spans) == 1:
            return logits[0, length - len(spans[0]) :]
        offsets = range(length - new_count, len(spans) * length, length)
        indices = [offsets[row] + index for row, span in enumerate(spans) for index in span]
        return logits.flatten(0, 1).index_select(0, to_device(np.array(indices), self.device))

    def _pad_tokens(self, rows: Sequence[Sequence[int]]) -> Tensor:
        return to_device(np.array(rows) if len(rows) == 1 else pad_rows(rows)[0], self.device)

    def _build_source_mask(self, lengths: Sequence[int]) -> Tensor | None:
        if min(lengths) == max(lengths):
            return None
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        return to_device(mask.astype(np.int64), self.device)


def _get_indices(rows: RowAllocation | None) -> Array:
    return NO_ROWS if rows is None else rows.indices


def _has_croppable_cache(network: Any) -> bool:
    """A recurrent or convolutional layer keeps one state, and no entry per position."""
    if not network._supports_default_dynamic_cache():
        return False
    return all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
        or type(layer).__name__ == "DummyLayer"  # It reuses another layer's keys and values.
        for layer in DynamicCache(config=network.config).layers
    )
