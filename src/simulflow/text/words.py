"""Splits text into words and alignment tokens.

*Words* are the unit of streaming, latency and flicker: space-separated strings, single characters
in Chinese and Japanese, and ICU dictionary words in Thai, Lao, Khmer and Burmese. *Tokens* are the
unit of word alignment: lower-cased, with punctuation split off. A token never spans two words.

Next to a script without spaces, words are joined with no separator. If the text does have a space
or zero-width space there, the following word starts with that *separator*, so joining restores it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import regex

from simulflow.text.normalise import ZERO_WIDTH_SPACE

# Han, kana, and their punctuation and full-width forms.
HAN_AND_KANA = (
    "\u2e80-\u2fdf\u3001-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\uff01-\uff9f\U00020000-\U000323af"
)
# Thai, Lao, Burmese and Khmer, without their digits.
DICTIONARY_SCRIPTS = (
    "\u0e01-\u0e3a\u0e40-\u0e4f\u0e5a\u0e5b\u0e81-\u0ecf\u0edc-\u0edf"
    "\u1000-\u103f\u104a-\u108f\u109a-\u109f\u1780-\u17dd"
)
UNSPACED_SCRIPTS = HAN_AND_KANA + DICTIONARY_SCRIPTS
WORD_SEPARATORS = " " + ZERO_WIDTH_SPACE

has_unspaced_script = re.compile(f"[{UNSPACED_SCRIPTS}]").search
has_dictionary_script = re.compile(f"[{DICTIONARY_SCRIPTS}]").search
_has_han_or_kana = re.compile(f"[{HAN_AND_KANA}]").search
_JOINERS = "\u200c\u200d"  # They continue a run of a dictionary script.
_SCRIPT_RUN = f"[{DICTIONARY_SCRIPTS}][{DICTIONARY_SCRIPTS}{_JOINERS}]*"
_WORD_OR_RUN = re.compile(
    f"([\\s\u200b]*)(?:({_SCRIPT_RUN})|([{HAN_AND_KANA}]|[^\\s\u200b{UNSPACED_SCRIPTS}]+))"
)
_LEGACY_WORD = re.compile(f"[{HAN_AND_KANA}]|[^\\s{HAN_AND_KANA}]+")
_UNSPACED_END = f"[{HAN_AND_KANA}]|[{DICTIONARY_SCRIPTS}][{_JOINERS}]*"
_REDUNDANT_SPACE = regex.compile(
    f"(?<={_UNSPACED_END}) (?! )|(?<! ) (?=[\u200b{UNSPACED_SCRIPTS}])"
)
_ends_unspaced = regex.compile(f"(?r)(?:{_UNSPACED_END})$").search
_ANY_TEXT = regex.compile(".+")
_LETTERS = f"[^\\W{UNSPACED_SCRIPTS}]+"
# A run of `DICTIONARY_SCRIPTS` is one match, which `find_tokens` segments further.
TOKEN_PATTERN = regex.compile(
    f"{_LETTERS}(?:(?:['’-]|(?<=\\d)[.,](?=\\d)){_LETTERS})*|{_SCRIPT_RUN}|[^\\s\u200b]"
)


def split_words(text: str, previous_word: str = "") -> list[str]:
    """Split `text` into words, with their separators. `previous_word` is the word before `text`."""
    if not has_unspaced_script(previous_word.rstrip(_JOINERS)[-1:] + text):
        return text.split()
    words = []
    for separator, run, word in _WORD_OR_RUN.findall(text):
        first_word, *other_words = _segment_run(run) if run else (word,)
        if separator and previous_word and _is_unspaced_boundary(previous_word, first_word):
            first_word = (
                " " if separator.strip(ZERO_WIDTH_SPACE) else ZERO_WIDTH_SPACE
            ) + first_word
        words += [first_word, *other_words]
        previous_word = words[-1]
    return words


def _is_unspaced_boundary(left_word: str, right_word: str) -> bool:
    return bool(_ends_unspaced(left_word) or has_unspaced_script(right_word[0]))


def split_bare_words(text: str) -> list[str]:
    """Split `text` into words without separators, for comparing and counting."""
    if not has_unspaced_script(text):
        return text.split()
    return [word.lstrip(WORD_SEPARATORS) for word in split_words(text)]


def split_legacy_words(text: str, previous_word: str = "") -> list[str]:
    """Split as models and traces up to release 0.2.0 do, and as pre-tokenised text requires.

    `DICTIONARY_SCRIPTS` are split at spaces only, and spaces next to Han or kana are dropped.
    """
    words = []
    for word in _LEGACY_WORD.findall(text.replace(ZERO_WIDTH_SPACE, "")):
        boundary = previous_word[-1:] + word[0]
        words.append(
            " " + word
            if previous_word and has_dictionary_script(boundary) and _needs_space(boundary)
            else word
        )
        previous_word = word
    return words


def recover_source_words(source: str, word_count: int) -> list[str] | None:
    """Split a trace's `source` by the first method that yields `word_count` words, else None."""
    for split in (split_words, split_legacy_words, str.split):
        if len(words := split(source)) == word_count:
            return words
    return None


def join_words(words: Iterable[str]) -> str:
    """Join words into text. This is the inverse of `split_words` on normalised text."""
    text = " ".join(words)
    if has_unspaced_script(text):
        text = str(_REDUNDANT_SPACE.sub("", text))
    return text.replace("  ", " ").lstrip(WORD_SEPARATORS)


def join_words_reversibly(words: list[str]) -> str:
    """Join `words` so that `split_words` returns the same words.

    ICU may segment part of a run differently from the whole run. In that case, zero-width spaces
    are inserted at the word boundaries.
    """
    text = join_words(words)
    if not has_dictionary_script(text) or split_bare_words(text) == [
        word.lstrip(WORD_SEPARATORS) for word in words
    ]:
        return text
    marked_words = words[:1]
    for word in words[1:]:
        previous_letter = marked_words[-1].rstrip(_JOINERS)[-1:]
        needs_marker = has_dictionary_script(previous_letter) and has_dictionary_script(word[0])
        marked_words.append(ZERO_WIDTH_SPACE + word if needs_marker else word)
    return join_words(marked_words)


def join_sentences(sentences: Iterable[str]) -> str:
    """Join sentences with a space, except next to Chinese or Japanese."""
    parts: list[str] = []
    for sentence in filter(None, sentences):
        if parts and _needs_space(parts[-1][-1] + sentence[0]):
            parts.append(" ")
        parts.append(sentence)
    return "".join(parts)


def resegment_words(old_words: list[str], new_words: list[str]) -> list[str]:
    """Resegment `old_words` so that the text shared with `new_words` has the same boundaries.

    Appending text can move ICU's earlier boundaries, which must not count as flicker. A final word
    that `new_words` only completes is omitted. Both lists hold words without separators.
    """
    text = "".join(old_words)
    if not has_dictionary_script(text):
        return old_words
    from rapidfuzz.distance import Prefix

    prefix_length = Prefix.similarity(text, "".join(new_words))
    ends = [end for end in accumulate(map(len, new_words), initial=0) if end <= prefix_length]
    common_words = new_words[: len(ends) - 1]
    if prefix_length == len(text) and has_dictionary_script(text[-1]):
        return common_words
    old_ends = accumulate(map(len, old_words))
    return common_words + [
        word for word, end in zip(old_words, old_ends, strict=True) if end > ends[-1]
    ]


def tokenise_text(text: str) -> list[str]:
    if has_dictionary_script(text):
        return [token[0] for token in find_tokens(text.lower())]
    tokens: list[str] = TOKEN_PATTERN.findall(text.lower())
    return tokens


def find_tokens(text: str) -> list[regex.Match[str]]:
    """Return a match per token, which preserves its offsets and letter case."""
    if not has_dictionary_script(text):
        return list(TOKEN_PATTERN.finditer(text))
    tokens = []
    for match in TOKEN_PATTERN.finditer(text):
        parts = _segment_run(match[0]) if has_dictionary_script(match[0]) else [match[0]]
        boundaries = accumulate(map(len, parts), initial=match.start())
        tokens += [_ANY_TEXT.match(text, start, stop) for start, stop in pairwise(boundaries)]
    return tokens


def map_tokens_to_words(words: list[str]) -> list[int]:
    """Return, for each token of the joined `words`, the index of the word that contains it."""
    return [index for index, word in enumerate(words) for _ in range(_count_tokens(word))]


def _count_tokens(word: str) -> int:
    return 1 if word.isascii() and word.isalnum() else len(tokenise_text(word))


def _needs_space(boundary: str) -> bool:
    return not _has_han_or_kana(boundary)


def mark_dictionary_word_starts(tokens: Sequence[str]) -> list[bool]:
    """Return, per token, whether it starts an ICU word. Only Han and kana tokens can be false."""
    text = "".join(tokens)
    if not _has_han_or_kana(text):
        return [True] * len(tokens)
    from icu4py.breakers import WordBreaker

    word_offsets = set(accumulate(map(len, WordBreaker(text, "root")), initial=0))
    token_offsets = accumulate(map(len, tokens), initial=0)
    return [
        offset in word_offsets or not _has_han_or_kana(token)
        for token, offset in zip(tokens, token_offsets, strict=False)
    ]


@lru_cache(1 << 16)
def _segment_run(run: str) -> tuple[str, ...]:
    """Segment recursively, so that each resulting word is also one word in isolation."""
    from icu4py.breakers import WordBreaker

    words = tuple(WordBreaker(run, "root"))
    if len(words) == 1:
        return words
    return tuple(part for word in words for part in _segment_run(word))
