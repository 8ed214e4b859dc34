"""Sentence-final punctuation. `simulflow.text.splitting` splits word streams by it."""

import regex

# The content of a character class: Unicode's sentence terminals, and the ellipsis.
FINAL_MARKS = r"\p{Sentence_Terminal}…"
# Matches at the end of any text, with an empty match if it has no such marks.
FINAL_PUNCTUATION = regex.compile(rf"(?r)\s?[{FINAL_MARKS}]*$")
_FINAL_MARK_RUN = regex.compile(f"[{FINAL_MARKS}]+")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\p{P}*$")
_UNAMBIGUOUS_END = regex.compile(r"(?:\p{L}{3}\.|[\p{Sentence_Terminal}--.])\p{P}*$", regex.V1)


def is_final_punctuation(text: str) -> bool:
    """Return whether `text` consists of one or more of `FINAL_MARKS`."""
    return bool(_FINAL_MARK_RUN.fullmatch(text))


def ends_sentence(text: str) -> bool:
    """Return whether `text` ends in a sentence terminal, which more punctuation may follow."""
    return bool(_SENTENCE_END.search(text))


def ends_sentence_unambiguously(text: str) -> bool:
    """Like `ends_sentence`, but a full stop must follow three letters, to exclude most
    abbreviations and ordinals."""
    return bool(_UNAMBIGUOUS_END.search(text))
