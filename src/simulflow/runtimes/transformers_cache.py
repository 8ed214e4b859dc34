"""The key-value caches of a network from transformers, as rows of preallocated tensors.

A row holds one position's keys and values for all layers, whose shapes may differ. A pass gathers
its batch with one operation, the layers write into views of that buffer, and one more operation
stores the new positions. Shapes: B sequences, H heads, T positions, D head size, W row width.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from simulflow.base.device import to_device
from simulflow.base.ragged import Array
from simulflow.runtimes.row_pool import RowAllocation, RowPool

# Elements. A row stride that is a multiple of 4 KiB maps all keys of a head to one CPU cache set.
ROW_PADDING = 32


class SequencePool:
    """A thread-safe pool of vectors, one per position."""

    def __init__(self, like: Tensor, width: int) -> None:
        """`like` gives the dtype and the device, and `width` is W."""
        self.pool, self.lock = RowPool(like.new_empty(1, 0, width)), threading.Lock()

    def gather_rows(self, indices: Sequence[Array], pad_left: bool = False) -> Tensor:
        """Return [B, T, W] for each sequence's row `indices`. Index 0 is a row of zeros."""
        with self.lock:
            return self.pool.gather_rows(indices, pad_left)[0]

    def store_rows(
        self,
        buffer: Tensor,
        spans: Sequence[range],
        prefixes: Sequence[tuple[RowAllocation | None, int]] | None = None,
    ) -> list[RowAllocation]:
        """Store the positions `spans` of each sequence in `buffer` [B, T, W].

        `prefixes` gives, per sequence, stored rows and how many of them precede its span.
        """
        if len(spans) == 1:
            selected = buffer[:, spans[0].start : spans[0].stop]
        else:
            bounds, positions = np.array([(s.start, s.stop) for s in spans]), buffer.shape[1]
            columns = np.arange(positions)
            indices = np.flatnonzero((bounds[:, :1] <= columns) & (columns < bounds[:, 1:]))
            selected = buffer.flatten(0, 1).index_select(0, to_device(indices, buffer.device))[None]
        with self.lock:
            stored = self.pool.store_rows(selected, np.fromiter(map(len, spans), np.int64))
        return [
            RowAllocation(indices, self.pool.released_indices, *prefix)
            for indices, prefix in zip(stored, prefixes or [(None, 0)] * len(spans), strict=True)
        ]


class TransformersCachePool(SequencePool):
    def __init__(self, example: Any) -> None:
        """`example` is a `DynamicCache` that the network has filled, and gives the row layout."""
        # Per layer, (offset, H, D) of its keys and of its values. Empty if it caches nothing.
        self.layout: list[list[tuple[int, int, int]]] = []
        width = 0
        for layer in example.layers:
            self.layout.append([])
            for states in (layer.keys, layer.values) if layer.is_initialized else ():
                self.layout[-1].append((width, states.shape[1], states.shape[3]))
                width += states.shape[1] * states.shape[3]
        like = next(layer.keys for layer in example.layers if layer.is_initialized)
        super().__init__(like, width + ROW_PADDING)

    def gather_cache(
        self, indices: Sequence[Array], new_count: int, pad_left: bool
    ) -> tuple[Any, Tensor]:
        """Return a cache of the rows `indices` with capacity for `new_count` more positions, and
        the buffer [B, T, W] that its layers write into."""
        capacity = np.zeros(new_count, np.int64)
        buffer = self.gather_rows([np.concatenate([row, capacity]) for row in indices], pad_left)
        batch_size, length, width = buffer.shape
        cache = DynamicCache()
        for parts in self.layout:
            views = [
                buffer.as_strided(
                    (batch_size, head_count, length, head_size),
                    (length * width, head_size, width, 1),
                    offset,
                )
                for offset, head_count, head_size in parts
            ]
            cache.layers.append(_ViewLayer(views, length - new_count) if views else DynamicLayer())
        return cache, buffer


class _ViewLayer(DynamicLayer):
    """Writes in place, where its base class concatenates."""

    def __init__(self, views: Sequence[Tensor], filled_count: int) -> None:
        self.keys, self.values = views  # [B, H, T, D]
        self.filled_count, self.is_initialized = filled_count, True

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = self.keys, self.values
        assert keys is not None and values is not None
        start, count = self.filled_count, key_states.shape[2]
        torch.narrow(keys, 2, start, count).copy_(key_states)
        torch.narrow(values, 2, start, count).copy_(value_states)
        self.filled_count += count
        return keys, values

    def get_seq_length(self) -> int:
        return self.filled_count
