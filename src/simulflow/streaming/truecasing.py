"""Truecasing of all-capital source text, which models tokenise into meaningless fragments."""

import regex

from simulflow.runtimes.backend import Tokeniser
from simulflow.streaming.placeholders import PLACEHOLDER
from simulflow.streaming.processors import IncrementalProcessor

_UPPERCASE_WORD = regex.compile(r"\b\p{Lu}[\p{Lu}\p{M}ß]*(?:['’]\p{Lu}+)?\b")
_OTHER_LETTER = regex.compile(r"[[\p{Ll}\p{Lo}]--ß]", regex.V1)
_TWO_CAPITALS = regex.compile(r"\p{Lu}{2}")
# One word of up to three letters is taken for an acronym.
_FOUR_CAPITALS = regex.compile(r"\p{Lu}{4}")
# Inside mixed-case text, shorter runs are mostly names and acronyms.
_UPPERCASE_RUN = regex.compile(
    rf"{_UPPERCASE_WORD.pattern}(?: {_UPPERCASE_WORD.pattern}){{3,}}",
)


class TruecasingProcessor(IncrementalProcessor):
    """Truecases all-capital text. The translation of an all-capital sentence is upper-cased."""

    def __init__(self, tokeniser: Tokeniser, append_only: bool) -> None:
        super().__init__(append_only)
        self.tokeniser = tokeniser
        self.is_uppercase = False

    def preprocess(self, words: list[str], complete: bool) -> list[str]:
        text, self.is_uppercase = "\n".join(words), False
        if not _TWO_CAPITALS.search(text):
            return words
        prose = PLACEHOLDER.sub("", text)
        self.is_uppercase = not _OTHER_LETTER.search(prose) and (
            sum(bool(_TWO_CAPITALS.search(word)) for word in prose.split()) > 1
            or (complete and bool(_FOUR_CAPITALS.search(prose)))
        )
        runs = _UPPERCASE_RUN.finditer(" ".join(words))
        spans = [(0, len(text))] if self.is_uppercase else [run.span() for run in runs]

        def truecase_match(match: regex.Match[str]) -> str:
            word: str = match[0]
            is_in_span = any(start <= match.start() < end for start, end in spans)
            is_initial = len(word) == 1 and text.startswith(".", match.end())
            if not is_in_span or is_initial or PLACEHOLDER.fullmatch(word):
                return word
            forms = [word.lower(), word.capitalize(), word]
            if not any(map(str.isalnum, text[: match.start()])):
                del forms[0]
            # The vocabulary has the fewest tokens for the form that was frequent in training.
            return min(forms, key=lambda form: len(self.tokeniser.encode([form])))

        return str(_UPPERCASE_WORD.sub(truecase_match, text)).split("\n")

    def process_suffix(self, text: str, offset: int, complete: bool) -> str:
        return text[offset:].upper() if self.is_uppercase else text[offset:]
