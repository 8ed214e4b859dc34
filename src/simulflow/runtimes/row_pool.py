"""A preallocated tensor that holds the encoder outputs or caches of all streams.

A stream holds only the indices of its rows. One operation thus gathers a whole batch, and a cache
that extends another, as in beam search, shares its rows.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from simulflow.base.device import to_device
from simulflow.base.ragged import Array, compute_offsets, pad_rows

NO_ROWS = np.empty(0, np.int64)


class RowAllocation:
    """Rows of a pool, which are released when this object is deleted. Its `indices` are the first
    `shared_count` of its `parent`, followed by `owned_indices`."""

    __slots__ = ("indices", "owned_indices", "parent", "released_indices")

    def __init__(
        self,
        owned_indices: Array,
        released_indices: list[Array],
        parent: "RowAllocation | None" = None,
        shared_count: int = 0,
    ) -> None:
        self.owned_indices, self.released_indices, self.parent = (
            owned_indices,
            released_indices,
            parent if shared_count else None,
        )
        self.indices: Array = owned_indices
        if self.parent:
            self.indices = np.concatenate([self.parent.indices[:shared_count], owned_indices])

    def __del__(self) -> None:
        self.released_indices.append(self.owned_indices)


class RowPool:
    def __init__(self, like: Tensor) -> None:
        """`like` is [layer, any number of rows, ...]. Row 0 stays zero, and serves as padding."""
        self.data = like.new_zeros(len(like), 1, *like.shape[2:])
        self.free_indices = np.empty(0, np.int64)
        self.released_indices: list[Array] = []

    def store_rows(self, rows: Tensor, lengths: Array) -> list[Array]:
        """Store `rows` [layer, N, ...], and return their indices in runs of the given `lengths`."""
        starts = compute_offsets(lengths).tolist()
        indices = self.allocate_rows(starts[-1])
        self.write_rows(to_device(indices, rows.device), rows)
        return [indices[start:stop] for start, stop in pairwise(starts)]

    def gather_rows(self, rows: Sequence[Array], pad_left: bool = False) -> tuple[Tensor, ...]:
        """Return per layer [B, maximum length, ...], padded on the right unless `pad_left`."""
        return self.read_rows(to_device(pad_rows(rows, pad_left)[0], self.data.device))

    def write_rows(self, indices: Tensor, rows: Tensor) -> None:
        """Copy `rows` [layer, N, ...] to the allocated `indices` [N]."""
        self.data.index_copy_(1, indices, rows.to(self.data.dtype))

    def read_rows(self, indices: Tensor) -> tuple[Tensor, ...]:
        """Per layer, the rows [B, T, ...] at `indices` [B, T]."""
        rows = self.data.index_select(1, indices.flatten())
        return torch.unflatten(rows, 1, indices.shape).unbind()

    def allocate_rows(self, count: int) -> Array:
        """The indices of `count` free rows. If there are too few, `data` is reallocated."""
        if len(self.free_indices) < count:
            released = [self.released_indices.pop() for _ in range(len(self.released_indices))]
            self.free_indices = np.concatenate([self.free_indices, *released])
        if len(self.free_indices) < count:
            old_data, size = self.data, self.data.shape[1]
            self.data = old_data.new_empty(
                len(old_data), size + max(count, size // 2), *old_data.shape[2:]
            )
            self.data[:, :size] = old_data
            self.free_indices = np.concatenate(
                [self.free_indices, np.arange(size, self.data.shape[1])]
            )
        indices, self.free_indices = self.free_indices[:count].copy(), self.free_indices[count:]
        return indices
