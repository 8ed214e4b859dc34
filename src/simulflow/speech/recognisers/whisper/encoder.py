"""Whisper's encoder, run on only the newest audio of each talk in a batch.

Whisper was trained on 30 seconds, padded with silence. The new frames attend to the stored keys and
values of the earlier audio, and to those of the padding, which are computed once. Adjacent padding
frames are similar, so only every eighth is kept, with eight times the weight.
`kv_pool` names the shapes.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simulflow.base.cuda_graphs import round_up_size
from simulflow.base.device import to_device
from simulflow.base.ragged import Array, compute_offsets
from simulflow.speech.recognisers.whisper.kv_pool import (
    AttentionLayout,
    WhisperCachePool,
    expand_ranges,
    upload_indices,
)
from simulflow.speech.recognisers.whisper.requests import EncodeAudio
from simulflow.speech.settings import FRAME_SAMPLES

if TYPE_CHECKING:
    from simulflow.speech.recognisers.whisper.model import WhisperRecogniser

PADDING_STRIDE = 8
TAIL_FRAMES = 20  # The frames of silence after the audio that are encoded with it.
SILENCE_FEATURE = -0.6  # The features' value for silence beside speech of usual loudness.
FFT_SAMPLES = 400
MAX_QUERY_FRAMES = 192  # Per batch entry, so that one long request does not pad all the others.


def encode_batch(
    whisper: "WhisperRecogniser", pool: WhisperCachePool, requests: Sequence[EncodeAudio]
) -> None:
    """Store the keys and values of the requests' new frames in `pool`, without synchronising."""
    for cache, audio, _ in requests:
        cache.frame_count = min(whisper.max_frames, len(audio) // FRAME_SAMPLES + TAIL_FRAMES)
    rows, starts, stops = np.array(
        [(cache.row, cached, cache.frame_count) for cache, _, cached in requests]
    ).T
    _write_padding(whisper, pool, rows, stops)
    states = _embed_audio(whisper, [request.audio for request in requests], starts, stops)
    _run_layers(whisper, pool, states, rows, starts, stops)


def encode_silence(whisper: "WhisperRecogniser") -> WhisperCachePool:
    """Return a pool whose only row holds the keys and values of 30 seconds of silence."""
    pool, zero = whisper.create_pool(1), np.zeros(1, np.int64)
    shape = len(whisper.mel_filters), 2 * whisper.max_frames
    features = torch.full(shape, SILENCE_FEATURE, device=whisper.device, dtype=whisper.dtype)
    states = functional.gelu(whisper.encoder.conv1(features))
    states = functional.gelu(whisper.encoder.conv2(states)).T
    _run_layers(whisper, pool, states, zero, zero, zero + whisper.max_frames)
    return pool


def create_audio_bias(
    whisper: "WhisperRecogniser", layout: AttentionLayout, frame_counts: Array
) -> tuple[Tensor, Tensor]:
    """Return attention's bias [B, 1, 1, T] over the audio and its padding, and a mask of the same
    shape that is true after the audio."""
    lengths = frame_counts + _count_padding_frames(whisper, frame_counts)
    audio_stops, stops = upload_indices(
        whisper.device, *map(layout.scatter_to_entries, (frame_counts, lengths))
    )
    positions = torch.arange(layout.get_key_length(lengths), device=whisper.device)
    is_padding = positions >= audio_stops.view(-1, 1, 1, 1)
    bias = is_padding.to(whisper.dtype) * math.log(PADDING_STRIDE)
    return bias.masked_fill_(positions >= stops.view(-1, 1, 1, 1), -math.inf), is_padding


def _count_padding_frames(whisper: "WhisperRecogniser", frame_counts: Array) -> Array:
    counts: Array = (whisper.max_frames - frame_counts + PADDING_STRIDE // 2 - 1) // PADDING_STRIDE
    return counts


def _write_padding(
    whisper: "WhisperRecogniser", pool: WhisperCachePool, rows: Array, stops: Array
) -> None:
    counts = _count_padding_frames(whisper, stops)
    if len(rows) == 1:  # Slices are copied several times faster than indices on a CPU.
        target = slice(stops[0], stops[0] + counts[0])
        source = slice(stops[0] + PADDING_STRIDE // 2, whisper.max_frames, PADDING_STRIDE)
        pool.encoder[:, rows[0], target] = whisper.silence_pool.encoder[:, 0, source]
        pool.cross[:, rows[0], target] = whisper.silence_pool.cross[:, 0, source]
        return
    row_indices, targets, sources = upload_indices(
        whisper.device,
        np.repeat(rows, counts),
        expand_ranges(stops, counts),
        expand_ranges(stops + PADDING_STRIDE // 2, counts, PADDING_STRIDE),
    )
    pool.encoder[:, row_indices, targets] = whisper.silence_pool.encoder[:, 0, sources]
    pool.cross[:, row_indices, targets] = whisper.silence_pool.cross[:, 0, sources]


def _embed_audio(
    whisper: "WhisperRecogniser", audios: list[Array], starts: Array, stops: Array
) -> Tensor:
    """Return the convolutions' output [N, W] for the frames from `starts` to `stops`.

    The windows are concatenated in time. A frame has two columns of features, and one more frame
    after each window separates it from the next, as the convolutions' zero padding would."""
    first_columns = 2 * compute_offsets(stops + 1)[:-1]
    log_mels = _compute_log_mels(whisper, audios, stops)
    margins = np.minimum(starts, 1)  # The convolutions see one earlier frame.
    widths = stops - starts + margins + 1
    bounds = compute_offsets(widths)
    size = _round_up_size(2 * int(bounds[-1]), whisper.device)
    columns, window_ids, is_audio = np.zeros((3, size), np.int64)
    columns[: 2 * bounds[-1]] = expand_ranges(first_columns + 2 * (starts - margins), 2 * widths)
    window_ids[: 2 * bounds[-1]] = np.repeat(np.arange(len(audios)), 2 * widths)
    is_audio[expand_ranges(2 * bounds[:-1], 2 * widths - 2)] = 1
    new_frames = expand_ranges(bounds[:-1] + margins, stops - starts)
    last_columns = first_columns + 2 * stops - 1
    column_indices, window_indices, mask, frame_indices, firsts, lasts = upload_indices(
        whisper.device, columns, window_ids, is_audio, new_frames, first_columns, last_columns
    )
    # Whisper's features have a floor of 8 below the maximum of the whole window.
    window_columns = firsts[:, None] + torch.arange(2 * int(stops.max()), device=whisper.device)
    peaks = log_mels.amax(0)[window_columns.minimum(lasts[:, None])].amax(1)
    features = (log_mels[:, column_indices].maximum(peaks[window_indices] - 8) + 4) / 4
    mask = mask.to(whisper.dtype)
    states = functional.gelu(whisper.encoder.conv1(features.to(whisper.dtype) * mask)) * mask
    return functional.gelu(whisper.encoder.conv2(states)).T[frame_indices]


def _compute_log_mels(
    whisper: "WhisperRecogniser", audios: list[Array], frame_counts: Array
) -> Tensor:
    """Return the log-mel spectrogram [mels, columns] of the concatenated windows, in float32."""
    bounds, padding = (FRAME_SAMPLES * compute_offsets(frame_counts + 1)).tolist(), FFT_SAMPLES // 2
    size = (
        _round_up_size(bounds[-1] // FRAME_SAMPLES, whisper.device) * FRAME_SAMPLES
        + FFT_SAMPLES
        - FRAME_SAMPLES // 2
    )
    samples = np.zeros(size, np.float32)
    for audio, start, stop in zip(audios, bounds, bounds[1:], strict=False):
        segment = samples[start:stop]
        segment[padding : padding + len(audio)] = audio
        # Whisper's spectrogram is centred, with reflected samples at both ends.
        segment[:padding] = segment[2 * padding : padding : -1]
        end = len(segment) - FRAME_SAMPLES + padding
        segment[end:] = segment[end - 2 :: -1][: FRAME_SAMPLES - padding]
    spectrum = torch.stft(
        to_device(samples, whisper.device),
        FFT_SAMPLES,
        FRAME_SAMPLES // 2,
        window=torch.hann_window(FFT_SAMPLES, device=whisper.device),
        center=False,
        return_complex=True,
    )
    power = spectrum.real.square() + spectrum.imag.square()
    return (whisper.mel_filters @ power).clamp_min(1e-10).log10()


def _round_up_size(size: int, device: torch.device) -> int:
    """cuFFT and cuDNN plan each new shape for milliseconds, so a GPU gets powers of two."""
    return size if device.type == "cpu" else round_up_size(size, 0, 1)


def _run_layers(
    whisper: "WhisperRecogniser",
    pool: WhisperCachePool,
    states: Tensor,
    rows: Array,
    starts: Array,
    stops: Array,
) -> None:
    counts = stops - starts
    row_indices, positions = upload_indices(
        whisper.device, np.repeat(rows, counts), expand_ranges(starts, counts)
    )
    entry_length = MAX_QUERY_FRAMES if len(rows) > 1 else int(counts[0])
    entry_counts = -(-counts // entry_length)
    remaining = expand_ranges(counts, entry_counts, -entry_length)
    layout = AttentionLayout(
        np.repeat(rows, entry_counts), remaining.clip(0, entry_length), whisper.device
    )
    bias, _ = create_audio_bias(whisper, layout, np.repeat(stops, entry_counts))
    states = whisper.encoder.embed_positions.weight[positions] + states
    for layer, layer_pool in zip(whisper.encoder.layers, pool.encoder, strict=True):
        add_self_attention(layer, states, layer_pool, (row_indices, positions), layout, bias)
        add_feed_forward(layer, states)
    states = whisper.encoder.layer_norm(states)
    for layer, layer_pool in zip(whisper.decoder.layers, pool.cross, strict=True):
        keys_values = layer.encoder_attn.kv_proj(states)
        layer_pool[row_indices, positions] = keys_values.view(-1, *layer_pool.shape[2:])


def add_self_attention(
    layer: Any,
    states: Tensor,
    layer_pool: Tensor,
    slots: tuple[Tensor, Tensor],
    layout: AttentionLayout,
    bias: Tensor,
) -> None:
    """Update `states` [N, W] in place. The keys and values go to `slots`: (rows, positions)."""
    projected = layer.self_attn.qkv_proj(layer.self_attn_layer_norm(states))
    projected = projected.view(-1, 3, *layer_pool.shape[3:])
    layer_pool.index_put_(slots, projected.narrow(1, 1, 2))
    states += layer.self_attn.out_proj(
        layout.compute_attention(projected.select(1, 0), layer_pool, bias)
    )


def add_feed_forward(layer: Any, states: Tensor) -> None:
    """Update `states` [N, W] in place."""
    states += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
