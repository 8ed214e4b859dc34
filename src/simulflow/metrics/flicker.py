"""Counts of revisions to the displayed output, and of stalls in it."""

from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from simulflow.traces.outputs import WordEdit

FROZEN_STALL_WORDS = 5  # A stall of this many source words makes a sentence frozen.


class FlickerCounts(NamedTuple):
    """Word counts summed over updates, each of which changes an old output into a new one.

    Attributes:
        erased: For normalised erasure, NE (Arivazhagan et al. 2020): the old words after the
            common prefix.
        edits: For NCNE (our reading of Han et al. 2020): the Levenshtein distance from the old
            words to the new ones, in which appended words count.
        revisions: For `ncne_rev`: the minimum distance to any prefix of the new words.
    """

    erased: int
    edits: int
    revisions: int


def count_flicker(updates: Iterable[WordEdit]) -> FlickerCounts:
    erased = edits = revisions = 0
    for _, old, new in updates:
        if old:
            distance = Levenshtein.distance(old, new)
            erased, edits = erased + len(old), edits + distance
            revisions += _compute_prefix_distance(old, new, distance)
        else:
            edits += len(new)
    return FlickerCounts(erased, edits, revisions)


def _compute_prefix_distance(old: list[str], new: list[str], minimum: int) -> int:
    """Return the minimum distance from `old` to a prefix of `new`, given that to all of `new`."""
    # Each added word lowers the distance by at most 1, so skip prefixes that cannot beat `minimum`.
    length = 0
    while length < len(new) and length - len(old) < minimum:
        distance = Levenshtein.distance(old, new[:length])
        minimum = min(minimum, distance)
        length += distance - minimum + 1
    return minimum


def find_longest_stall(changed: Iterable[object]) -> int:
    """Return the longest run of false values in `changed`, which has one per source word."""
    max_stall = stall = 0
    for has_changed in changed:
        stall = 0 if has_changed else stall + 1
        max_stall = max(max_stall, stall)
    return max_stall
