"""Variable-length rows as two flat arrays, the form in which Numba kernels take sentences."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Ragged(NamedTuple):
    """Row n is `values[starts[n] : starts[n + 1]]`."""

    values: Array
    starts: Array  # int64, [row_count + 1]

    @staticmethod
    def from_rows(rows: Sequence[Sequence[int]]) -> "Ragged":
        values = np.fromiter(chain.from_iterable(rows), np.int32)
        return Ragged(values, compute_offsets(np.fromiter(map(len, rows), np.int64)))

    @staticmethod
    def concatenate(parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.values for part in parts]), compute_offsets(lengths))

    @property
    def row_count(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def get_row(self, index: int) -> Array:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def slice_rows(self, start: int, stop: int) -> "Ragged":
        starts = self.starts[start : stop + 1]
        return Ragged(self.values[starts[0] : starts[-1]], starts - starts[0])

    def take_rows(self, rows: Array) -> "Ragged":
        starts = compute_offsets(lengths := self.lengths[rows])
        indices = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return Ragged(self.values[indices], starts)

    def mask_rows(self, is_kept: Array) -> "Ragged":
        """Return as many rows, of which those where `is_kept` is false are empty."""
        lengths = self.lengths
        return Ragged(self.values[np.repeat(is_kept, lengths)], compute_offsets(lengths * is_kept))


def pad_rows(rows: Sequence[Sequence[int] | Array], pad_left: bool = False) -> tuple[Array, Array]:
    """Return the rows as a zero-padded int64 matrix, and their lengths."""
    lengths = np.fromiter(map(len, rows), np.int64)
    is_value = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(is_value.shape, np.int64)
    matrix[is_value[:, ::-1] if pad_left else is_value] = np.concatenate(rows)
    return matrix, lengths


def compute_offsets(lengths: Array) -> Array:
    """Return 0 followed by the cumulative sums of `lengths`."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts
