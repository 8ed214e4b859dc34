"""The keys and values of many talks, as rows of three tensors that are allocated once.

Shapes: L layers, R rows, T positions, H heads, D a head's width, W the model's width, N the tokens
or frames of all requests of a pass, and B and Q the size and length of their padded batch.
"""

import heapq
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simulflow.base.device import to_device
from simulflow.base.ragged import Array, compute_offsets
from simulflow.errors import SimulflowError, require

SLOTS_PER_POSITION = 3  # The decoder's cache also holds the tokens of pruned hypotheses.
KEY_ALIGNMENT = 16  # On a GPU, attention copies a mask whose length is not a multiple of this.


class WhisperCachePool:
    """Each tensor is [L, R, T, 2, H, D], and a talk has the same row in all three."""

    def __init__(
        self, config: Any, row_count: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        def allocate_tensor(layer_count: int, length: int, head_count: int) -> Tensor:
            shape = layer_count, row_count, length, 2, head_count, config.d_model // head_count
            # A CPU reads one head's keys faster if they are adjacent; a GPU copies whole rows.
            order = (0, 1, 3, 4, 2, 5) if device.type == "cpu" else range(6)
            return torch.empty_permuted(shape, tuple(order), device=device, dtype=dtype)

        try:
            self.encoder, self.cross, self.decoder = (
                allocate_tensor(*shape) for shape in _list_shapes(config)
            )
        except torch.OutOfMemoryError:
            gigabytes = row_count * count_row_elements(config) * dtype.itemsize / 1e9
            raise SimulflowError(
                f"{row_count} talks need {gigabytes:.1f} GB of caches, which {device} does not "
                "have free. Use fewer talks or a smaller recogniser"
            ) from None
        self.row_count, self.free_rows = row_count, list(range(row_count))

    def allocate_row(self) -> int:
        """Return the lowest free row, so that the rows in use stay adjacent."""
        require(self.free_rows, f"the limit of {self.row_count} talks is reached")
        row = heapq.heappop(self.free_rows)
        if self.row_count > 1:  # A batch reads past a row's length, and a mask does not hide NaN.
            for tensor in (self.encoder, self.cross, self.decoder):
                tensor[:, row].zero_()
        return row

    def free_row(self, row: int) -> None:
        heapq.heappush(self.free_rows, row)


def count_row_elements(config: Any) -> int:
    """Return the number of values that one talk takes in a pool for the model `config`."""
    return int(2 * config.d_model * sum(n * length for n, length, _ in _list_shapes(config)))


def _list_shapes(config: Any) -> list[tuple[int, int, int]]:
    """Return (L, T, H) for the encoder's, the cross-attention's and the decoder's cache."""
    frame_count = _align_length(config.max_source_positions)
    slot_count = _align_length(SLOTS_PER_POSITION * config.max_target_positions)
    return [
        (config.encoder_layers, frame_count, config.encoder_attention_heads),
        (config.decoder_layers, frame_count, config.decoder_attention_heads),
        (config.decoder_layers, slot_count, config.decoder_attention_heads),
    ]


def _align_length(length: int) -> int:
    return length + -length % KEY_ALIGNMENT


class AttentionLayout:
    """Maps the packed queries of a pass to a padded batch whose entries are rows of the pool.

    Only attention is padded. If the requests fill half of the range of rows that they span, it
    reads that whole range in place. Otherwise it copies their rows, up to the length in use.
    """

    def __init__(self, rows: Array, query_counts: Array, device: torch.device) -> None:
        """A row occurs more than once in `rows` if its queries are split into several entries."""
        first, stop = int(rows.min()), int(rows.max()) + 1
        self.is_single, self.query_length = len(rows) == 1, int(query_counts.max())
        is_dense = len(set(rows.tolist())) == len(rows) >= (stop - first) / 2
        self.entries = rows - first if is_dense else np.arange(len(rows))
        self.entry_count = stop - first if is_dense else len(rows)
        self.rows: slice | Tensor = slice(first, stop)
        if not self.is_single:
            padded_indices = expand_ranges(self.entries * self.query_length, query_counts)
            packed_indices = np.zeros(self.entry_count * self.query_length, np.int64)
            packed_indices[padded_indices] = np.arange(len(padded_indices))
            self.padded_indices, self.packed_indices, row_indices = upload_indices(
                device, padded_indices, packed_indices, rows
            )
            self.rows = self.rows if is_dense else row_indices

    def get_key_length(self, lengths: Array) -> int:
        return int(lengths[0]) if self.is_single else _align_length(int(lengths.max()))

    def scatter_to_entries(self, values: Array) -> Array:
        """Return `values` by batch entry [B]. Entries without a request get 1."""
        spread_values = np.ones(self.entry_count, np.int64)
        spread_values[self.entries] = values
        return spread_values

    def pad_queries(self, queries: Tensor) -> Tensor:
        """Convert [N, H, D] to [B, H, Q, D]."""
        if self.is_single:
            return queries.transpose(0, 1).unsqueeze(0)
        return (
            queries[self.packed_indices]
            .view(self.entry_count, -1, *queries.shape[1:])
            .transpose(1, 2)
        )

    def pack_outputs(self, padded: Tensor) -> Tensor:
        """Convert [B, H, Q, D] to [N, H * D]."""
        flat = padded.transpose(1, 2).reshape(self.entry_count * self.query_length, -1)
        return flat if self.is_single else flat[self.padded_indices]

    def read_keys_values(self, layer_pool: Tensor, key_length: int) -> tuple[Tensor, ...]:
        """Return the keys and the values [B, H, key_length, D] in a layer's [R, T, 2, H, D]."""
        return layer_pool[self.rows, :key_length].permute(2, 0, 3, 1, 4).unbind()

    def compute_attention(self, queries: Tensor, layer_pool: Tensor, bias: Tensor) -> Tensor:
        """Return attention's output [N, W] for `queries` [N, H, D] and `bias` [B, 1, Q or 1, T]."""
        keys, values = self.read_keys_values(layer_pool, bias.shape[-1])
        output = functional.scaled_dot_product_attention(
            self.pad_queries(queries), keys, values, bias
        )
        return self.pack_outputs(output)


def expand_ranges(starts: Array, counts: Array, step: int = 1) -> Array:
    """Concatenate ranges of `counts` integers that begin at `starts`."""
    bounds = compute_offsets(counts)
    values: Array = np.repeat(starts - step * bounds[:-1], counts) + step * np.arange(bounds[-1])
    return values


def upload_indices(device: torch.device, *arrays: Any) -> tuple[Tensor, ...]:
    """Copy sequences of integers to `device` in one asynchronous transfer."""
    joined = np.concatenate(arrays, dtype=np.int64, casting="unsafe")
    return to_device(joined, device).split_with_sizes([len(array) for array in arrays])
