"""Word error counts, and the resegmentation that minimises the word error rate (WER)."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import regex
from rapidfuzz.distance import Levenshtein

from simulflow.text.normalise import normalise_text
from simulflow.text.words import split_bare_words

_NON_WORD_CHARACTERS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def split_spoken_words(text: str) -> list[str]:
    """Split `text` into words without case and punctuation, which speech does not determine."""
    return split_bare_words(_NON_WORD_CHARACTERS.sub(" ", normalise_text(text).lower()))


def count_word_errors(text: str, transcript: Sequence[str]) -> list[tuple[int, int]]:
    """Return (error count, word count) for each line of `transcript`, after aligning `text`."""
    words, lines = split_spoken_words(text), list(map(split_spoken_words, transcript))
    spans = pairwise(find_min_wer_boundaries(words, lines))
    pairs = zip((words[start:stop] for start, stop in spans), lines, strict=True)
    return [(Levenshtein.distance(segment, line), len(line)) for segment, line in pairs]


def find_min_wer_boundaries(words: Sequence[str], lines: Sequence[Sequence[str]]) -> list[int]:
    """Return the index in `words` at which each of `lines` starts, followed by `len(words)`.

    The boundaries minimise word errors, as in mwerSegmenter (Matusov et al. 2005). Words inserted
    between two lines belong to the first.
    """
    sides = ([word.lower() for word in side] for side in (chain(*lines), words))
    offsets: list[int] = []  # For each word of `lines`, the number of `words` aligned before it.
    for tag, start, stop, word_index, _ in Levenshtein.opcodes(*sides).as_list():
        offsets += [word_index if tag == "delete" else word_index + n for n in range(stop - start)]
    offsets.append(len(words))
    return [0, *(offsets[end] for end in accumulate(map(len, lines)))]
