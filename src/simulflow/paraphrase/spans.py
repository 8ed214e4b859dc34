"""Kernels that extract the span pairs that are consistent with an alignment (Koehn et al. 2003).

A span pair has shape [2, 4]: (start, stop, slot start, slot stop) for the source and the target, as
corpus positions. A span without a slot has an empty one at its stop. A span is tight if its first
and last tokens are aligned.
"""

import numpy as np

from simulflow.base.jit import inline_kernel, int64, kernel
from simulflow.base.ragged import Array
from simulflow.paraphrase.aligned_corpus import AlignedSide

MAX_SLOT_TOKENS = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inline_kernel
def _is_aligned(side: AlignedSide, position: int) -> bool:
    return bool(side.link_offsets[position + 1] > side.link_offsets[position])


@inline_kernel
def _project_span(
    source: AlignedSide, target: AlignedSide, start: int, stop: int, max_length: int
) -> tuple[int, int]:
    """Return the tight target span of a source span, or (0, 0) if none is consistent."""
    low, high = len(target.token_ids), 0
    for link in range(source.link_offsets[start], source.link_offsets[stop]):
        low, high = min(low, source.links[link]), max(high, source.links[link] + 1)
    if not 0 < high - low <= max_length:
        return 0, 0
    # The spans are consistent if and only if they have the same number of links.
    link_count = source.link_offsets[stop] - source.link_offsets[start]
    is_consistent = target.link_offsets[high] - target.link_offsets[low] == link_count
    return (low, high) if is_consistent else (0, 0)


@inline_kernel
def _store_span(spans: Array, row: int, side: int, span: tuple[int, int, int, int]) -> None:
    if row < len(spans):
        spans[row, side, 0], spans[row, side, 1], spans[row, side, 2], spans[row, side, 3] = span


@kernel
def find_phrase_spans(
    source: AlignedSide,
    target: AlignedSide,
    positions: Array,
    sentence_indices: Array,
    max_length: int,
    spans: Array,
) -> int:
    """Write to `spans` the pairs whose source starts at one of `positions`, and return their count.

    The count may exceed `len(spans)`. `sentence_indices` gives the sentence of a source position.
    """
    count = 0
    for start in positions:
        sentence = sentence_indices[start]
        min_start, max_stop = (
            target.sentence_offsets[sentence],
            target.sentence_offsets[sentence + 1],
        )
        for stop in range(
            start + 1, min(start + max_length, source.sentence_offsets[sentence + 1]) + 1
        ):
            low, high = _project_span(source, target, start, stop, max_length)
            if low == high:
                continue
            # Extend the tight target span over unaligned tokens on both sides.
            for target_start in range(low, max(high - max_length, min_start) - 1, -1):
                if target_start < low and _is_aligned(target, target_start):
                    break
                for target_stop in range(high, min(target_start + max_length, max_stop) + 1):
                    if target_stop > high and _is_aligned(target, target_stop - 1):
                        break
                    _store_span(spans, count, 0, (int64(start), stop, stop, stop))
                    _store_span(
                        spans, count, 1, (target_start, target_stop, target_stop, target_stop)
                    )
                    count += 1
    return count


@kernel
def find_pattern_spans(
    source: AlignedSide,
    target: AlignedSide,
    positions: Array,
    sentence_indices: Array,
    max_length: int,
    spans: Array,
) -> int:
    """Like `find_phrase_spans`, for tight pairs in which a smaller tight pair becomes the slot.

    Each of `positions` is the first source token outside the slot.
    """
    count, max_width = 0, max_length + MAX_SLOT_TOKENS - 1
    for position in positions:
        sentence = sentence_indices[position]
        min_start, max_stop = (
            source.sentence_offsets[sentence],
            source.sentence_offsets[sentence + 1],
        )
        for start in range(max(position - MAX_SLOT_TOKENS, min_start), position + 1):
            for stop in range(position + 1, min(start + max_width, max_stop) + 1):
                if not (_is_aligned(source, start) and _is_aligned(source, stop - 1)):
                    continue
                low, high = _project_span(source, target, start, stop, max_width)
                if low == high:
                    continue
                # If the span starts before `position`, its slot must be `start:position`.
                for slot_start in (
                    range(start, start + 1) if start < position else range(start + 1, stop)
                ):
                    for slot_stop in range(
                        slot_start + 1, min(slot_start + MAX_SLOT_TOKENS, stop) + 1
                    ):
                        if start < position != slot_stop or not (
                            _is_aligned(source, slot_start) and _is_aligned(source, slot_stop - 1)
                        ):
                            continue
                        slot_low, slot_high = _project_span(
                            source, target, slot_start, slot_stop, MAX_SLOT_TOKENS
                        )
                        source_length = stop - start - slot_stop + slot_start
                        target_length = high - low - slot_high + slot_low
                        if slot_low < slot_high and max(source_length, target_length) < max_length:
                            _store_span(spans, count, 0, (start, stop, slot_start, slot_stop))
                            _store_span(spans, count, 1, (low, high, slot_low, slot_high))
                            count += 1
    return count


@kernel
def gather_token_ids(
    side: AlignedSide, spans: Array, slot_id: int, token_ids: Array, weights: Array
) -> None:
    """For `spans` [span, 4], write the concatenated `token_ids` and the lexical `weights`."""
    index = 0
    for row in range(len(spans)):
        weights[row] = 1
        for position in range(spans[row, 0], spans[row, 1]):
            if not spans[row, 2] <= position < spans[row, 3]:
                token_ids[index], index = side.token_ids[position], index + 1
                weights[row] *= side.lexical_weights[position]
            elif position == spans[row, 2]:
                token_ids[index], index = slot_id, index + 1


@kernel
def hash_rows(values: Array, offsets: Array) -> Array:
    """Return a 64-bit hash of each row of a ragged integer array."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(1)
        for index in range(offsets[row], offsets[row + 1]):
            state = (state + np.uint64(values[index])) * _HASH_MULTIPLIER
            state ^= state >> np.uint64(29)
        hashes[row] = state
    return hashes


@inline_kernel
def _encode_alignment(
    side: AlignedSide, spans: Array, row: int, side_index: int, codes: Array, index: int
) -> int:
    """Write a span pair's alignment to `codes` from `index` on, and return the stop index.

    Each token of `side` gives its 1-based aligned positions in the other phrase, then a 0. These
    sequences sort in the same order as the alignments of Moses.
    """
    other_start, _, slot_start, slot_stop = spans[row, 1 - side_index]
    for position in range(spans[row, side_index, 0], spans[row, side_index, 1]):
        if not spans[row, side_index, 2] <= position < spans[row, side_index, 3]:
            for link in range(side.link_offsets[position], side.link_offsets[position + 1]):
                other_position = side.links[link]
                slot_shift = (slot_stop - slot_start - 1) * (other_position > slot_start)
                codes[index], index = other_position - other_start + 1 - slot_shift, index + 1
            codes[index], index = 0, index + 1
        elif position == spans[row, side_index, 2]:
            codes[index], codes[index + 1], index = slot_start - other_start + 1, 0, index + 2
    return index


@kernel
def select_most_frequent_alignments(
    side: AlignedSide, side_index: int, spans: Array, order: Array, offsets: Array, buffer_size: int
) -> Array:
    """Return, per phrase pair, a row of `spans` that has the pair's most frequent alignment.

    `order[offsets[n] : offsets[n + 1]]` are the rows of pair n. `buffer_size` bounds the length of
    an encoded alignment.
    """
    selected_rows = order[offsets[:-1]]
    variants = np.zeros((8, buffer_size), np.int8)
    for group in range(len(selected_rows)):
        if offsets[group + 1] - offsets[group] == 1:
            continue
        counts, best = [0], 0
        for row in order[offsets[group] : offsets[group + 1]]:
            if len(counts) == len(variants):
                variants = np.concatenate((variants, variants))
            newest = len(counts) - 1
            length = _encode_alignment(side, spans, row, side_index, variants[newest], int64(0))
            variant = 0
            while _compare_rows(variants, variant, newest, length):
                variant += 1
            if variant == newest:
                counts.append(0)
            counts[variant] += 1
            if counts[variant] > counts[best] or (
                counts[variant] == counts[best]
                and _compare_rows(variants, variant, best, length) > 0
            ):
                best, selected_rows[group] = variant, row
    return selected_rows


@inline_kernel
def _compare_rows(rows: Array, left: int, right: int, length: int) -> int:
    """Compare the first `length` entries of two rows lexicographically."""
    for index in range(length):
        if rows[left, index] != rows[right, index]:
            return int(rows[left, index] - rows[right, index])
    return 0


@kernel
def gather_links(
    target: AlignedSide, spans: Array, buffer_size: int, links: Array, offsets: Array
) -> None:
    """Write each pair's (source index, target index) links, flattened and in target order."""
    codes, count = np.empty(buffer_size, np.int8), 0
    for row in range(len(spans)):
        target_index = 0
        for index in range(_encode_alignment(target, spans, row, int64(1), codes, int64(0))):
            if codes[index]:
                links[count], links[count + 1], count = codes[index] - 1, target_index, count + 2
            else:
                target_index += 1
        offsets[row + 1] = count
