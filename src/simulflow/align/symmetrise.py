"""Symmetrisation of the two directions' links, with the heuristics of Koehn et al. (2003)."""

import numpy as np

from simulflow.align.settings import Heuristic
from simulflow.base.jit import kernel
from simulflow.base.ragged import Array, Ragged

# A cell's flags: the most probable link in either direction, or a high mean posterior.
FORWARD, REVERSE, POSTERIOR = 1, 2, 4
_SELECTED, _BOTH = 8, FORWARD | REVERSE
_NEIGHBOURS = ((0, -1), (-1, 0), (0, 1), (1, 0), (-1, -1), (1, -1), (-1, 1), (1, 1))
_FLAG_MASKS = {"posterior": POSTERIOR, "forward": FORWARD, "reverse": REVERSE, "union": _BOTH}
_GROWTH_LEVELS = {"intersection": 0, "grow-diag": 1, "grow-diag-final": 2, "grow-diag-final-and": 3}


def symmetrise_links(cells: Ragged, target_lengths: Array, heuristic: Heuristic) -> Ragged:
    """Convert source-major grids of flags to rows of flat links. May modify `cells`."""
    if heuristic not in _FLAG_MASKS:
        _grow_links(cells, target_lengths, _GROWTH_LEVELS[heuristic])
    selected_cells = np.flatnonzero(cells.values & _FLAG_MASKS.get(heuristic, _SELECTED))
    starts = np.searchsorted(selected_cells, cells.starts)
    row_of_link = np.repeat(np.arange(cells.row_count), np.diff(starts))
    links = np.stack(
        np.divmod(selected_cells - cells.starts[row_of_link], target_lengths[row_of_link]), 1
    )
    return Ragged(links.ravel().astype(np.int32), 2 * starts)


@kernel
def _grow_links(cells: Ragged, target_lengths: Array, level: int) -> None:
    """Select the intersection, and grow it as far as `level`, a value of `_GROWTH_LEVELS`."""
    for row, target_length in enumerate(target_lengths):
        flags = cells.values[cells.starts[row] : cells.starts[row + 1]]
        if not len(flags):
            continue
        source_length = len(flags) // target_length
        source_unaligned = np.ones(source_length, np.int64)
        target_unaligned = np.ones(target_length, np.int64)
        for cell in range(source_length * target_length):
            if flags[cell] & _BOTH == _BOTH:
                flags[cell] |= _SELECTED
                source_unaligned[cell // target_length] = target_unaligned[cell % target_length] = 0
        has_grown = level >= 1
        while has_grown:
            has_grown = False
            for j in range(target_length):
                for i in range(source_length):
                    if not flags[i * target_length + j] & _SELECTED:
                        continue
                    for di, dj in _NEIGHBOURS:
                        next_i, next_j = i + di, j + dj
                        in_bounds = 0 <= next_i < source_length and 0 <= next_j < target_length
                        if (
                            in_bounds
                            and flags[next_i * target_length + next_j] & _BOTH
                            and source_unaligned[next_i] + target_unaligned[next_j]
                        ):
                            flags[next_i * target_length + next_j] |= _SELECTED
                            source_unaligned[next_i] = target_unaligned[next_j] = 0
                            has_grown = True
        # The final step needs one unaligned word at level 2, and both words unaligned at level 3.
        for direction in range(FORWARD, REVERSE + 1 if level >= 2 else 0):
            for j in range(target_length):
                for i in range(source_length):
                    if (
                        flags[i * target_length + j] & direction
                        and source_unaligned[i] + target_unaligned[j] >= level - 1
                    ):
                        flags[i * target_length + j] |= _SELECTED
                        source_unaligned[i] = target_unaligned[j] = 0
