"""One pass of Whisper's decoder over the token trees of many talks. `kv_pool` names the shapes."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simulflow.base.device import to_device
from simulflow.speech.recognisers.whisper.encoder import (
    add_feed_forward,
    add_self_attention,
    create_audio_bias,
)
from simulflow.speech.recognisers.whisper.kv_pool import (
    AttentionLayout,
    WhisperCachePool,
    expand_ranges,
    upload_indices,
)
from simulflow.speech.recognisers.whisper.requests import DecodeTree, TokenPrediction

if TYPE_CHECKING:
    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

SMOOTHING_FRAMES = 5  # The width of the moving average over the alignment weights.


def decode_batch(
    whisper: "WhisperRecogniser", pool: WhisperCachePool, requests: Sequence[DecodeTree]
) -> list[list[TokenPrediction]]:
    """Return each request's predictions, with one copy from the device to the host."""
    logits, frames = compute_logits(whisper, pool, requests)
    candidate_count = max(request.candidate_count for request in requests)
    log_probs, token_ids = logits.log_softmax(1).topk(candidate_count)
    # float32 represents token ids and frames exactly.
    table = torch.cat([log_probs, token_ids, frames[:, None]], 1).cpu().numpy()
    log_prob_table, id_table = np.hsplit(table, [candidate_count])
    records = zip(log_prob_table.tolist(), id_table.astype(int).tolist(), strict=True)
    return [
        [
            TokenPrediction(
                ids[: request.candidate_count], scores[: request.candidate_count], ids[-1]
            )
            for scores, ids in islice(records, len(request.constraints))
        ]
        for request in requests
    ]


def compute_logits(
    whisper: "WhisperRecogniser", pool: WhisperCachePool, requests: Sequence[DecodeTree]
) -> tuple[Tensor, Tensor]:
    """Return the float32 logits [S, vocabulary] and the aligned frames [S] of the S scored tokens,
    without synchronising."""
    rows, frame_counts, token_counts, slot_counts, scored_counts = np.array(
        [
            (r.cache.row, r.cache.frame_count, *r.attention_mask.shape, len(r.constraints))
            for r in requests
        ]
    ).T
    if moves := [(request.cache.row, *move) for request in requests for move in request.moves]:
        moved_rows, sources, targets = upload_indices(whisper.device, *zip(*moves, strict=True))
        pool.decoder[:, moved_rows, targets] = pool.decoder[:, moved_rows, sources]
    token_ids, positions, constraints, row_indices, slots, scored_indices = upload_indices(
        whisper.device,
        list(chain.from_iterable(request.token_ids for request in requests)),
        list(chain.from_iterable(request.positions for request in requests)),
        list(chain.from_iterable(request.constraints for request in requests)),
        np.repeat(rows, token_counts),
        expand_ranges(slot_counts - token_counts, token_counts),
        expand_ranges(token_counts.cumsum() - scored_counts, scored_counts),
    )
    layout = AttentionLayout(rows, token_counts, whisper.device)
    tree_bias = _create_tree_bias(whisper, layout, requests, layout.get_key_length(slot_counts))
    audio_bias, is_padding = create_audio_bias(whisper, layout, frame_counts)
    decoder, alignment_scores = whisper.decoder, []
    states = decoder.embed_tokens.weight[token_ids] + decoder.embed_positions.weight[positions]
    for layer, self_pool, cross_pool, heads in zip(
        decoder.layers, pool.decoder, pool.cross, whisper.alignment_heads, strict=True
    ):
        add_self_attention(layer, states, self_pool, (row_indices, slots), layout, tree_bias)
        alignment_scores += _add_cross_attention(
            layer, states, cross_pool, layout, audio_bias, heads
        )
        add_feed_forward(layer, states)
    # The alignment heads' scores [S, heads, T], over the audio without its padding.
    scores = torch.cat(alignment_scores, 1).masked_fill_(is_padding, -math.inf)
    scores = layout.pack_outputs(scores)[scored_indices].view(
        len(scored_indices), scores.shape[1], -1
    )
    weights = scores.softmax(-1, torch.float32).sum(1)
    frames = functional.avg_pool1d(weights, SMOOTHING_FRAMES, 1, SMOOTHING_FRAMES // 2).argmax(1)
    logits = whisper.penalties.index_select(0, constraints)
    logits += whisper.output_projection(decoder.layer_norm(states[scored_indices]))
    return logits, frames


def _create_tree_bias(
    whisper: "WhisperRecogniser",
    layout: AttentionLayout,
    requests: Sequence[DecodeTree],
    key_length: int,
) -> Tensor:
    mask = np.zeros((layout.entry_count, 1, layout.query_length, key_length), bool)
    mask[..., 0] = True  # A padded query that attended to nothing would give NaN.
    for entry, request in zip(layout.entries.tolist(), requests, strict=True):
        token_count, slot_count = request.attention_mask.shape
        mask[entry, 0, :token_count, :slot_count] = request.attention_mask
    return torch.where(to_device(mask, whisper.device), 0.0, -math.inf).to(whisper.dtype)


def _add_cross_attention(
    layer: Any,
    states: Tensor,
    layer_pool: Tensor,
    layout: AttentionLayout,
    bias: Tensor,
    heads: Tensor,
) -> list[Tensor]:
    """Update `states` in place, and return the scores [B, heads, Q, T] of the `heads`, if any."""
    attention = layer.encoder_attn
    queries = attention.q_proj(layer.encoder_attn_layer_norm(states))
    queries = layout.pad_queries(queries.view(-1, *layer_pool.shape[3:]))
    keys, values = layout.read_keys_values(layer_pool, bias.shape[-1])
    if layout.is_single:  # The scores of all heads are small then, and the keys are read once.
        scores = torch.baddbmm(bias[0], queries[0], keys[0].mT, alpha=attention.scaling)
        output = torch.bmm(scores.softmax(-1), values[0]).unsqueeze(0)
        selected = [scores.index_select(0, heads).unsqueeze(0)] if heads.numel() else []
    else:
        output = functional.scaled_dot_product_attention(queries, keys, values, bias)
        selected = []
        if heads.numel():
            selected.append(queries[:, heads] * attention.scaling @ keys[:, heads].mT)
    states += attention.out_proj(layout.pack_outputs(output))
    return selected
