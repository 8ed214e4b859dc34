"""Resegments a long output into the lines of its reference.

This is OmniSTEval's SoftSegmenter (Polák et al. 2025). It finds the monotonic token alignment with
the highest total similarity, and attaches each unaligned token to the more similar neighbour.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain

import numpy as np

from simulflow.base.ragged import Array
from simulflow.errors import require
from simulflow.text.languages import get_base_language

MAX_TALK_TOKENS = 60_000  # The alignment's time and memory are quadratic in the token count.
_PUNCTUATION = frozenset(".!?,;:-()。！？，；：—ー（）")


def find_segment_boundaries(
    words: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> list[int]:
    """Return the index in `words` at which each reference line starts, followed by `len(words)`.

    As in OmniSTEval, a word that starts with punctuation and precedes every aligned token belongs
    to no line. At the start of a talk, that is usually "(Applause)".
    """
    tokenise = _build_word_tokeniser(get_base_language(language))
    reference = [token for word in chain(*references) for token in tokenise(word)]
    output = [token for word in words for token in tokenise(word)]
    require(
        max(len(reference), len(output)) <= MAX_TALK_TOKENS,
        f"cannot score a talk or a stream of more than {MAX_TALK_TOKENS:,} tokens",
    )
    if not (reference and output):
        return [0] + [len(words)] * len(references)
    compute_similarities = _build_similarity_function(output)
    reference_indices, attached_index = [], -1
    alignment = _align_tokens(reference, len(output), compute_similarities)
    for j, (i, is_aligned) in enumerate(alignment):
        if not is_aligned and i != attached_index:
            left_similarity = compute_similarities(reference[i - 1])[j] if i else -np.inf
            if i < len(reference) and compute_similarities(reference[i])[j] > left_similarity:
                attached_index = i  # The other unaligned tokens up to token i attach to it too.
        reference_indices.append(i if is_aligned or i == attached_index else i - 1)
    word_starts = [0, *accumulate(len(tokenise(word)) for word in words[:-1])]
    line_ends = accumulate(sum(len(tokenise(word)) for word in line) for line in references)
    return list(np.searchsorted(np.array(reference_indices)[word_starts], [0, *line_ends]).tolist())


@cache
def _build_word_tokeniser(language: str) -> Callable[[str], list[str]]:
    from sacremoses import MosesTokenizer

    moses = MosesTokenizer(language)

    @cache
    def tokenise(word: str) -> list[str]:
        word = unicodedata.normalize("NFKC", word).lower()
        if word.isalnum() or len(word) == 1:
            return [word]
        return moses.tokenize(word, aggressive_dash_splits=True, escape=False) or [word]

    return tokenise


def _build_similarity_function(output: list[str]) -> Callable[[str], Array]:
    """Return a function that gives a token's similarity to each token of `output`.

    The similarity is the Jaccard index of the two character sets, or -inf if exactly one of the
    tokens is punctuation.
    """
    vocabulary, token_ids = np.unique(np.array(output, object), return_inverse=True)
    ids_by_character: dict[str, list[int]] = {}
    for token_id, token in enumerate(vocabulary):
        for character in set(token):
            ids_by_character.setdefault(character, []).append(token_id)
    inverted_index = {character: np.array(ids) for character, ids in ids_by_character.items()}
    set_sizes = np.array([len(set(token)) for token in vocabulary])
    is_punctuation = np.array([token in _PUNCTUATION for token in vocabulary])

    @lru_cache(256)
    def compute_similarities(token: str) -> Array:
        intersections = np.zeros(len(vocabulary))
        for character in inverted_index.keys() & set(token):
            intersections[inverted_index[character]] += 1
        similarities: Array = intersections / (set_sizes + len(set(token)) - intersections)
        similarities[is_punctuation != (token in _PUNCTUATION)] = -np.inf
        return similarities.take(token_ids)

    return compute_similarities


def _align_tokens(
    reference: list[str], output_length: int, compute_similarities: Callable[[str], Array]
) -> list[tuple[int, bool]]:
    """Align by dynamic programming, with backpointers packed as bits.

    Returns:
        For each output token, (i, True) if it is aligned to reference token i. Otherwise
        (i, False), where i is the next reference token.
    """
    scores, match_bits, skip_bits = np.zeros(output_length + 1), [], []
    for token in reference:
        match_scores, skip_scores = scores[:-1] + compute_similarities(token), scores[1:]
        row = np.maximum.accumulate(np.maximum(match_scores, skip_scores))
        match_bits.append(np.packbits(match_scores == row))
        skip_bits.append(np.packbits(skip_scores == row))
        scores[1:] = row
    i, alignment = len(reference), []
    for j in range(output_length - 1, -1, -1):
        byte, bit = j >> 3, 128 >> (j & 7)
        while i and not match_bits[i - 1][byte] & bit and skip_bits[i - 1][byte] & bit:
            i -= 1
        is_aligned = bool(i and match_bits[i - 1][byte] & bit)
        i -= is_aligned
        alignment.append((i, is_aligned))
    return alignment[::-1]
