"""Matching phrases, and patterns with one slot, in a tokenised sentence."""

from collections.abc import Iterator

from simulflow.paraphrase.settings import SLOT
from simulflow.text.words import tokenise_text

MAX_FILLER_TOKENS = 4
MAX_PHRASE_TOKENS = 5  # A slot counts as one token.
PhraseMatch = tuple[int, int, list[str]]  # (start, stop, the tokens that fill the slot)


def tokenise_for_phrase(sentence: str, phrase: str) -> list[str]:
    """Tokenise `sentence`. If `phrase` is then not found, split it at whitespace instead, since
    the table may come from another tokeniser."""
    tokens = tokenise_text(sentence)
    return tokens if any(find_matches(tokens, phrase.split())) else sentence.split()


def find_matches(tokens: list[str], phrase: list[str]) -> Iterator[PhraseMatch]:
    slot_index = phrase.index(SLOT) if SLOT in phrase else len(phrase)
    prefix, suffix = phrase[:slot_index], phrase[slot_index + 1 :]
    for start in range(len(tokens)):
        for filler_length in range(1, MAX_FILLER_TOKENS + 1) if SLOT in phrase else (0,):
            filler = tokens[start + slot_index : start + slot_index + filler_length]
            expected = [*prefix, *filler, *suffix]
            if (
                len(filler) == filler_length
                and tokens[start : start + len(expected)] == expected
                and _can_fill_slot(filler)
            ):
                yield start, start + len(expected), filler


def find_all_matches(tokens: list[str]) -> dict[str, list[PhraseMatch]]:
    """Map every phrase and pattern that occurs in `tokens` to its matches."""
    matches: dict[str, list[PhraseMatch]] = {}
    for start in range(len(tokens)):
        max_stop = min(len(tokens), start + MAX_PHRASE_TOKENS + MAX_FILLER_TOKENS)
        for stop in range(start + 1, max_stop + 1):
            if stop - start <= MAX_PHRASE_TOKENS:
                matches.setdefault(" ".join(tokens[start:stop]), []).append((start, stop, []))
            for slot_start in range(start, stop):
                for slot_stop in range(
                    slot_start + 1, min(stop, slot_start + MAX_FILLER_TOKENS) + 1
                ):
                    pattern = [*tokens[start:slot_start], SLOT, *tokens[slot_stop:stop]]
                    filler = tokens[slot_start:slot_stop]
                    if 1 < len(pattern) <= MAX_PHRASE_TOKENS and _can_fill_slot(filler):
                        matches.setdefault(" ".join(pattern), []).append((start, stop, filler))
    return matches


def _can_fill_slot(tokens: list[str]) -> bool:
    return all(any(map(str.isalnum, token)) for token in tokens)
