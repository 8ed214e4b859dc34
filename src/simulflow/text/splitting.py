"""Splits a text or a stream of words into sentences."""

from collections.abc import Sequence
from copy import copy
from typing import Protocol

import regex

from simulflow.text.abbreviations import is_abbreviation, is_sentence_starter
from simulflow.text.literals import EMOJI, MARKUP
from simulflow.text.sentences import FINAL_MARKS
from simulflow.text.words import HAN_AND_KANA, split_words

MAX_SENTENCE_WORDS = 60  # In unsegmented text, a boundary is forced after this many words.
# Thresholds on the segmenter's boundary probability.
LOOKAHEAD_THRESHOLD = 0.08  # To wait for a second word after the possible boundary.
BOUNDARY_THRESHOLD = 0.3  # For a boundary after that wait, or after an abbreviation.
CAPITAL_THRESHOLD = 0.6  # For a boundary without punctuation in a line, before a capital letter.
UNMARKED_THRESHOLD = 0.9  # The same before any other character.
MAX_TAIL_LENGTH = 40  # Characters.
_CLOSING = r"[\p{Pe}\p{Pf}\p{Pi}\"']"
_MARKED_WORD = regex.compile(rf"\p{{P}}*(.*?)([{FINAL_MARKS}។]+)({_CLOSING}*)")
_TRAILING_PUNCTUATION = regex.compile(rf"\s*[{FINAL_MARKS}\p{{Pe}}\p{{Pf}},;:]+")
_DECORATION = regex.compile(f"{MARKUP}|{EMOJI}")
_UNCLOSED_TAG = regex.compile(r"<[A-Za-z][^<>]*$")
# Final marks with any closing punctuation, before a space or a word of an unspaced script.
_BOUNDARY_CANDIDATE = regex.compile(
    rf"[{FINAL_MARKS}។]++(?:{_CLOSING}| [»›)\]](?!\S))*+(?: |(?<=[{HAN_AND_KANA}]\p{{P}}*))(?=\S)"
)


class BoundaryModel(Protocol):
    def predict_boundary(self, before: Sequence[str], after: Sequence[str], length: int) -> float:
        """Return the probability of a sentence boundary.

        Args:
            before: Up to two words before the position.
            after: One or two words after it.
            length: The number of words since the last boundary.
        """


def split_sentences(text: str) -> list[str]:
    """Split normalised `text` where a `SentenceSplitter` without a model would.

    For speed, the splitter reads only a sentence's first word, and the words around each mark.
    """
    sentences, start = [], 0
    for candidate in _BOUNDARY_CANDIDATE.finditer(text):
        end, splitter = candidate.end(), SentenceSplitter(None)
        words = split_words(text[max(start, end - 2 * MAX_TAIL_LENGTH) : end])[-3:]
        for word in (*split_words(text[start : min(end, start + MAX_TAIL_LENGTH)])[:1], *words):
            splitter.emit_word(word, starts_sentence=False)
        if splitter.has_boundary_before(split_words(text[end : end + MAX_TAIL_LENGTH])[0]):
            sentences.append(text[start:end].rstrip())
            start = end
    return [*sentences, text[start:]] if text else []


class SentenceSplitter:
    """Splits written text, mostly by its punctuation. It delays no word.

    All attributes are immutable values, so that a shallow copy is independent.
    """

    def __init__(self, segmenter: BoundaryModel | None) -> None:
        self.segmenter = segmenter
        self.pending_words: tuple[str, ...] = ()  # Pushed, but not yet emitted.
        self.word_count = 0  # Emitted in the current sentence.
        self.context: tuple[str, ...] = ()  # The last two emitted words.
        self.tail = ""  # The last emitted word, with any separate punctuation that followed it.
        self.is_capitalised = False  # Whether the current sentence starts with a capital letter.

    def push_word(self, word: str) -> list[str | None]:
        """Return the words that can now be emitted, with None at each sentence boundary."""
        return self.emit_word(word, bool(self.word_count) and self.has_boundary_before(word))

    def peek_words(self, words: list[str]) -> list[str | None]:
        """Return what pushing `words` would emit or leave pending, without pushing them."""
        splitter = copy(self)
        emitted = [item for word in words for item in splitter.push_word(word)]
        return [*emitted, *splitter.pending_words]

    def has_boundary_before(self, word: str) -> bool:
        text = _strip_decorations(word)
        # An emoji or a closing tag belongs to the preceding sentence.
        is_decoration = not text and not regex.match("<[^/]", word)
        if not self.tail or is_decoration or _TRAILING_PUNCTUATION.fullmatch(text):
            return False
        initial = _find_initial(text)
        if not self.tail[-1].isalnum() and (match := _MARKED_WORD.fullmatch(self.tail)):
            stem, mark, closing = match.groups()
            if mark == "." and is_abbreviation(stem):
                return is_sentence_starter(text) or (
                    initial.isupper()
                    and self._predict_boundary((stem.lower(),), word) > BOUNDARY_THRESHOLD
                )
            if initial.islower() and self.is_capitalised:
                return mark != "..." and not closing and (mark != "." or len(stem) > 3)
            return True
        if self.word_count < 3 or (self.is_capitalised and not initial.isupper()):
            return False
        threshold = CAPITAL_THRESHOLD if initial.isupper() else UNMARKED_THRESHOLD
        return self.tail[-1].isalnum() and self._predict_boundary(self.context, word) > threshold

    def _predict_boundary(self, before: tuple[str, ...], *after: str) -> float:
        if not self.segmenter:
            return 0.0
        return self.segmenter.predict_boundary(before, after, self.word_count)

    def emit_word(self, word: str, starts_sentence: bool) -> list[str | None]:
        text = _strip_decorations(word)
        if starts_sentence or not self.word_count:
            self.word_count, self.tail = 0, ""
        if not self.tail:
            self.is_capitalised = _find_initial(text).isupper()
        if _TRAILING_PUNCTUATION.fullmatch(text):
            self.tail = self.tail[-MAX_TAIL_LENGTH:] + text.strip()
        elif text:
            self.tail = text[-MAX_TAIL_LENGTH:]
        self.context, self.word_count = (*self.context[-1:], word), self.word_count + 1
        return [None, word] if starts_sentence else [word]


class LookaheadSplitter(SentenceSplitter):
    """Splits unsegmented text by the segmenter. It delays one word after a plausible boundary."""

    def push_word(self, word: str) -> list[str | None]:
        emitted: list[str | None] = []
        if self.pending_words:
            (pending_word,), self.pending_words = self.pending_words, ()
            prob = self._predict_boundary(self.context, pending_word, word)
            emitted = self.emit_word(pending_word, prob > BOUNDARY_THRESHOLD)
        if not self.word_count or self.word_count >= MAX_SENTENCE_WORDS:
            return emitted + self.emit_word(word, bool(self.word_count))
        if not self.segmenter:
            return super().push_word(word)
        if self._predict_boundary(self.context, word) > LOOKAHEAD_THRESHOLD:
            self.pending_words = (word,)
            return emitted
        return emitted + self.emit_word(word, False)


class NullSplitter(SentenceSplitter):
    """Finds no boundary, for a system that translates whole lines."""

    def push_word(self, word: str) -> list[str | None]:
        return [word]


def _strip_decorations(word: str) -> str:
    """Remove the tags and emoji of `word`. Nothing remains of a word that has no other text."""
    if word.isalpha():
        return word
    text = str(_UNCLOSED_TAG.sub("", _DECORATION.sub("", word)))
    return text if text.strip() else ""


def _find_initial(word: str) -> str:
    """Return the first letter or digit of `word`, or an empty string."""
    return next(filter(str.isalnum, word), "")
