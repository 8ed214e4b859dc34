"""Detection of anchors: the tokens that a rewrite must not change, remove or add.

An anchor is a number, symbol, label, name, address, negation or qualifier.
"""

import fnmatch
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import regex

from simulflow.corpus.token_edits import TokenisedText
from simulflow.style.qualifiers import list_implicit_negations, list_qualifiers
from simulflow.style.wordlists import list_number_patterns
from simulflow.text.words import tokenise_text

# The anchor kinds. Their values are stored as keys of `outcomes` in style.json.
NUMBER, SIGN, LABEL, NAME, ADDRESS = "number", "sign", "label", "name", "address"
NEGATION, QUALIFIER = "negation", "qualifier"
_TERMINATORS, _UNSPACED_TERMINATORS = frozenset(".?!"), frozenset("。？！")
_ONE_LETTER_WORDS = frozenset("aeiouyàèéåøkszvwавжзийіксоуяєηο")
_SIGN_PATTERN = regex.compile(r"[\p{S}%‰‱§¶#&*/\\@_°′″％／]")
_ADDRESS_PATTERN = re.compile(
    r"(?<![!-~])[!-~]*?(?:://|\w[.@\\]\w)(?:[!-~]*[\w/])?|&\w+;", re.ASCII
)
# Japanese has no letter case, so any kanji or katakana may be part of a name.
_JAPANESE_NAME_PATTERN = regex.compile(r"[\p{Han}\p{Katakana}ー・]+")


@dataclass(frozen=True)
class AnchorFinder:
    """Finds the anchors of sentences in one language. The field names are keys of style.json."""

    language: str
    negations: list[str]  # Glob patterns for negation words.
    common: list[str]  # Words that are not names when capitalised at the start of a sentence.

    def find_anchors(self, sentence: TokenisedText, tokens: list[str]) -> dict[int, str]:
        """Map the token index of each anchor to its kind.

        `tokens` are the tokens of `sentence`, with ASCII apostrophes.
        """
        anchors = {}
        for index, kind in enumerate(map(self.classify_token, tokens)):
            token = tokens[index]
            if kind and kind != QUALIFIER:
                anchors[index] = kind
            elif len(token) == 1:
                if token != token.upper() and _is_label(sentence, index):
                    anchors[index] = LABEL
            elif sentence.token_matches[index][0] != sentence.tokens[index] and self._is_name(
                sentence, index
            ):
                anchors[index] = NAME
            if kind:  # NAME and LABEL take precedence over QUALIFIER, as for the month "May".
                anchors.setdefault(index, kind)
        for index in _find_matched_tokens(sentence, _ADDRESS_PATTERN):
            if anchors.get(index) not in (NUMBER, NEGATION):
                anchors[index] = ADDRESS
        if self.language == "ja":
            name_indices = _find_matched_tokens(sentence, _JAPANESE_NAME_PATTERN)
            anchors = dict.fromkeys(name_indices, NAME) | anchors
        for kind, phrase in self._multi_token_entries:
            for index in range(len(tokens)) if phrase[0] in tokens else ():
                if tokens[index : index + len(phrase)] == phrase:
                    span = dict.fromkeys(range(index, index + len(phrase)), kind)
                    anchors = span | anchors if kind == QUALIFIER else anchors | span
        return anchors

    def _is_name(self, sentence: TokenisedText, index: int) -> bool:
        """Whether the token at `index`, which contains an upper-case letter, is a name."""
        word, token = sentence.token_matches[index][0], sentence.tokens[index]
        if word[:2] in ("I'", "I’"):
            return False
        is_common_word = word[1:] == token[1:] and token in self._common_words
        return not (is_common_word and _is_sentence_start(sentence, index))

    def is_sentence_end(self, sentence: TokenisedText, index: int) -> bool:
        """Whether the token at `index` ends a sentence and another sentence follows it."""
        tokens = sentence.tokens
        if index + 1 >= len(tokens):
            return False
        return tokens[index] in _UNSPACED_TERMINATORS or (
            tokens[index] in _TERMINATORS
            and sentence.token_matches[index + 1][0].istitle()
            and not self._is_name(sentence, index + 1)
        )

    @cached_property
    def classify_token(self) -> Callable[[str], str | None]:
        """A memoised function from a token to its context-independent anchor kind, or None."""
        negation_pattern, number_pattern, qualifier_pattern = (
            re.compile("|".join(map(fnmatch.translate, entries)) or "(?!)")
            for entries in self._entries_by_kind.values()
        )

        @lru_cache(1 << 17)
        def classify_token(token: str) -> str | None:
            if negation_pattern.match(token):
                return NEGATION
            if any(map(str.isnumeric, token)) or any(map(number_pattern.match, token.split("-"))):
                return NUMBER
            if _SIGN_PATTERN.search(token):
                return SIGN
            return QUALIFIER if qualifier_pattern.match(token) else None

        return classify_token

    @cached_property
    def _entries_by_kind(self) -> dict[str, list[str]]:
        return {
            NEGATION: [*self.negations, *list_implicit_negations(self.language)],
            NUMBER: list_number_patterns(self.language),
            QUALIFIER: list_qualifiers(self.language),
        }

    @cached_property
    def _multi_token_entries(self) -> list[tuple[str, list[str]]]:
        """(kind, tokens) of each word-list entry that has several tokens and no wildcard."""
        return [
            (kind, tokens)
            for kind, entries in self._entries_by_kind.items()
            for entry in entries
            if not {"*", "?"} & set(entry) and len(tokens := tokenise_text(entry)) > 1
        ]

    @cached_property
    def _common_words(self) -> frozenset[str]:
        return frozenset(self.common)


def _find_matched_tokens(
    sentence: TokenisedText, pattern: "re.Pattern[str] | regex.Pattern[str]"
) -> list[int]:
    """Return the indices of the tokens that overlap a match of `pattern`."""
    indices = list[int]()
    for match in pattern.finditer(sentence.text):
        start = bisect_right(sentence.token_matches, match.start(), key=lambda token: token.end())
        stop = bisect_left(sentence.token_matches, match.end(), key=lambda token: token.start())
        indices += range(start, stop)
    return indices


def _is_sentence_start(sentence: TokenisedText, index: int) -> bool:
    """Whether the word at `index` starts a sentence. A word after a title ("Dr. Now") does not."""
    previous = [match[0] for match in sentence.token_matches[max(0, index - 2) : index]]
    if not any(token[0].isalnum() for token in previous):
        return index < 2 or not _TERMINATORS.isdisjoint(previous)
    follows_title = previous[0].istitle() and len(previous[0]) <= 4 and previous[-1] == "."
    return previous[-1] in _TERMINATORS | {":"} and not follows_title


def _is_label(sentence: TokenisedText, index: int) -> bool:
    """Whether the letter at `index` is a label ("plan B", "point (a)"), not a word ("a plan")."""
    tokens, letter = sentence.tokens, sentence.token_matches[index][0]
    precedes_word = "".join(tokens[index + 1 : index + 2])[:1].isalnum()
    if tokens[index] not in _ONE_LETTER_WORDS or not precedes_word:
        return True
    if letter == "I":
        return index > 1 and sentence.token_matches[index - 1][0].istitle()
    return letter.isupper() and not _is_sentence_start(sentence, index)
