"""Splits text that arrives in chunks into words, as soon as each word is complete."""

import codecs
import os
from collections.abc import Callable, Iterator

from simulflow.errors import SimulflowError
from simulflow.text.normalise import ZERO_WIDTH_SPACE, normalise_text
from simulflow.text.words import has_dictionary_script, split_words

WordSplitter = Callable[[str, str], list[str]]  # Takes a text and the word before it.
MAX_PENDING_LENGTH = 4096  # Characters that are kept of an incomplete word.
# Characters at the end of an incomplete run of Thai, whose segmentation further text may change.
LOOKAHEAD_LENGTH = 20


class WordBuffer:
    """Normalises and splits chunks of text, and preserves the spaces between the chunks."""

    def __init__(self, split: WordSplitter = split_words) -> None:
        self.split = split
        self.pending_text = ""  # The text after `previous_word`.
        self.previous_word = ""  # The last word that `push_text` returned.

    def peek_words(self, text: str) -> list[str]:
        """Return the words of the pending text followed by `text`, without consuming either."""
        text = self.pending_text + text
        return self.split(_get_separator(text[:1]) + normalise_text(text), self.previous_word)

    def push_text(self, text: str, complete: bool = True) -> list[str]:
        """Return the new words. Unless `complete` is set, an unterminated word stays pending."""
        words = self.peek_words(text)
        self.pending_text = _get_separator((self.pending_text + text)[-1:])
        if words and not complete and not self.pending_text:
            pending = words.pop()
            while words and len(pending) < LOOKAHEAD_LENGTH and has_dictionary_script(pending[0]):
                pending = words.pop() + pending
            self.pending_text = pending[:MAX_PENDING_LENGTH]
        if words:
            self.previous_word = words[-1]
        return words


def _get_separator(character: str) -> str:
    """Return the normal form of a word separator, or an empty string for any other character."""
    if character.isspace():
        return " "
    return character if character == ZERO_WIDTH_SPACE else ""


def read_words(descriptor: int, encoding: str, split: WordSplitter = split_words) -> Iterator[str]:
    """Yield the words from a file descriptor as they arrive, without waiting for line ends."""
    decoder, buffer, word_count = codecs.getincrementaldecoder(encoding)(), WordBuffer(split), 0
    while True:
        block = os.read(descriptor, 1 << 14)
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError:
            raise SimulflowError(
                f"standard input, after word {word_count}: not {encoding.upper()} text"
            ) from None
        words = buffer.push_text(text, complete=not block)
        yield from words
        word_count += len(words)
        if not block:
            return
