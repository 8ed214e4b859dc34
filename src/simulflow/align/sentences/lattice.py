"""The search over monotonic sentence alignments (Gale and Church 1993), within a band.

The cell (i, j) means that i source and j target sentences are aligned. An edge into it is a group
of the last m source and n target sentences, with the log-score `scores[cell, m, n]`. An edge with
m = 0 or n = 0 omits one sentence.
"""

import math
from typing import NamedTuple

import numpy as np

from simulflow.base.jit import kernel
from simulflow.base.ragged import Array, compute_offsets

MAX_GROUP_SIZE = 5  # Sentences on either side.
LOG_ZERO = -1e30
OMISSION_RUN_BONUS = 3.0  # Added to the log-score of an omission that follows another.
GROUP_COST = 0.3  # Subtracted from each group's posterior, in the expected gain of a path.


class Band(NamedTuple):
    """Row i has the columns from `first_columns[i]` up to `stop_columns[i]`, exclusive."""

    first_columns: Array
    stop_columns: Array
    row_offsets: Array  # The index of each row's first cell, followed by the cell count.

    @staticmethod
    def from_columns(first_columns: Array, stop_columns: Array) -> "Band":
        return Band(first_columns, stop_columns, compute_offsets(stop_columns - first_columns))


class AlignmentPath(NamedTuple):
    """Group k has the sentences from `cells[k]` up to `cells[k + 1]`, exclusive."""

    cells: Array  # [groups + 1, 2]
    posteriors: Array  # [groups]

    @property
    def sizes(self) -> Array:
        return np.diff(self.cells, axis=0)


@kernel
def find_cell(band: Band, row: int, column: int) -> int:
    """Return the index of a cell, or -1 if it is outside the band."""
    if row < 0 or not band.first_columns[row] <= column < band.stop_columns[row]:
        return -1
    return int(band.row_offsets[row] + column - band.first_columns[row])


def find_best_path(band: Band, scores: Array) -> AlignmentPath:
    """Return the path with the most correct groups in expectation (minimum Bayes risk decoding)."""
    edges = _list_edges(band, scores)
    ends, _, source_sizes, target_sizes = edges.T
    posteriors = _compute_posteriors(edges, scores[ends, source_sizes, target_sizes], len(scores))
    rows = np.repeat(np.arange(len(band.first_columns)), np.diff(band.row_offsets))
    columns = np.arange(len(scores)) - (band.row_offsets[:-1] - band.first_columns)[rows]
    # Several edges omit the same sentence, so the omission has the sum of their posteriors.
    for is_omission, indices in ((target_sizes == 0, rows), (source_sizes == 0, columns)):
        sentences = indices[ends[is_omission]]
        posteriors[is_omission] = np.bincount(sentences, posteriors[is_omission])[sentences]
    best_edges = _find_best_edges(edges, posteriors - GROUP_COST, len(scores))
    cells = np.append(0, ends[best_edges])
    return AlignmentPath(np.stack([rows[cells], columns[cells]], 1), posteriors[best_edges])


@kernel
def _list_edges(band: Band, scores: Array) -> Array:
    """Return (end cell, start cell, m, n) for each possible edge, in the order of the end cells."""
    edges, edge_count = np.empty((np.count_nonzero(scores > LOG_ZERO / 2), 4), np.int32), 0
    for row in range(len(band.first_columns)):
        for column in range(band.first_columns[row], band.stop_columns[row]):
            end = find_cell(band, row, column)
            for m, n in np.ndindex(scores.shape[1:]):
                start = find_cell(band, row - m, column - n)
                if start >= 0 and scores[end, m, n] > LOG_ZERO / 2:
                    edges[edge_count, 0], edges[edge_count, 1] = end, start
                    edges[edge_count, 2], edges[edge_count, 3] = m, n
                    edge_count += 1
    return edges[:edge_count]


@kernel
def _add_logs(a: float, b: float) -> float:
    return max(a, b) + (math.log1p(math.exp(-abs(a - b))) if abs(a - b) < 30 else 0.0)


@kernel
def _compute_posteriors(edges: Array, edge_scores: Array, cell_count: int) -> Array:
    """The forward-backward algorithm. A cell has two states: whether its last edge omits."""
    forward, backward = np.full((cell_count, 2), LOG_ZERO), np.full((cell_count, 2), LOG_ZERO)
    forward[0, 0], backward[-1, 0], backward[-1, 1] = 0, 0, 0
    prefix_scores, posteriors = np.empty(len(edges)), np.empty(len(edges))
    for index in range(len(edges)):
        end, start, omits = edges[index, 0], edges[index, 1], int(not edges[index, 2:].all())
        incoming = _add_logs(forward[start, 0], forward[start, 1] + omits * OMISSION_RUN_BONUS)
        prefix_scores[index] = incoming + edge_scores[index]
        forward[end, omits] = _add_logs(forward[end, omits], prefix_scores[index])
    total = _add_logs(forward[-1, 0], forward[-1, 1])
    for index in range(len(edges) - 1, -1, -1):
        end, start, omits = edges[index, 0], edges[index, 1], int(not edges[index, 2:].all())
        posteriors[index] = math.exp(prefix_scores[index] + backward[end, omits] - total)
        outgoing = edge_scores[index] + backward[end, omits]
        backward[start, 0] = _add_logs(backward[start, 0], outgoing)
        backward[start, 1] = _add_logs(backward[start, 1], outgoing + omits * OMISSION_RUN_BONUS)
    return posteriors


@kernel
def _find_best_edges(edges: Array, gains: Array, cell_count: int) -> Array:
    """The Viterbi algorithm. Return the indices of the edges of the path with the highest gain."""
    totals, last_edges = np.full(cell_count, LOG_ZERO), np.zeros(cell_count, np.int64)
    totals[0] = 0
    for index in range(len(edges)):
        end, start = edges[index, 0], edges[index, 1]
        if totals[start] + gains[index] > totals[end]:
            totals[end], last_edges[end] = totals[start] + gains[index], index
    path, length, cell = np.empty(cell_count, np.int64), 0, cell_count - 1
    while cell:
        path[length] = last_edges[cell]
        cell, length = edges[last_edges[cell], 1], length + 1
    return path[:length][::-1].copy()
