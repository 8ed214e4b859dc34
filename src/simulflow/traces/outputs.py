"""The successive outputs of a line, stored as edits, so that their size is linear in its length."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from rapidfuzz.distance import Prefix

from simulflow.errors import require
from simulflow.text.words import resegment_words, split_bare_words

# The words before an edit that are split again, since the edit may move their boundaries.
RESPLIT_WORD_COUNT = 8


class OutputHistory(Sequence[str]):
    """A sequence of texts. Iteration and `[-1]` are fast; any other index replays the edits."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.edits: list[tuple[int, str]] = []  # Characters erased from the end, and text added.
        self.last = ""
        for text in texts:
            self.append(text)

    def append(self, text: str) -> None:
        self.edits.append(self.compute_edit(text))
        self.last = text

    def compute_edit(self, text: str) -> tuple[int, str]:
        """Return the count of characters to erase from the last text, and the suffix to add."""
        kept_count = (
            len(self.last) if text.startswith(self.last) else Prefix.similarity(self.last, text)
        )
        return len(self.last) - kept_count, text[kept_count:]

    def apply_edit(self, erased_count: int, added: str) -> None:
        require(
            0 <= erased_count <= len(self.last),
            "an edit erases more characters than the output has",
        )
        self.edits.append((erased_count, added))
        self.last = self.last[: len(self.last) - erased_count] + added

    def __len__(self) -> int:
        return len(self.edits)

    def __iter__(self) -> Iterator[str]:
        text = ""
        for erased_count, added in self.edits:
            text = text[: len(text) - erased_count] + added
            yield text

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        position = range(len(self))[index]
        return self.last if position == len(self) - 1 else next(islice(self, position, None))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))


class WordEdit(NamedTuple):
    kept_count: int  # The number of leading words that stay.
    erased: list[str]
    added: list[str]


def compute_word_edits(outputs: Sequence[str]) -> Iterator[WordEdit]:
    """Yield the words that each output erases from the previous one, and those that it adds."""
    for offset, old_words, new_words in _iter_changed_words(outputs):
        common_count = len(old_words)
        if new_words[:common_count] != old_words:
            old_words = resegment_words(old_words, new_words)
            common_count = Prefix.similarity(old_words, new_words)
        yield WordEdit(offset + common_count, old_words[common_count:], new_words[common_count:])


def _iter_changed_words(outputs: Sequence[str]) -> Iterator[tuple[int, list[str], list[str]]]:
    """For each edit, yield a count of unchanged words, and the old and new words after them."""
    words: list[str] = []
    if not isinstance(outputs, OutputHistory):
        for text in outputs:
            old_words, words = words, split_bare_words(text)
            yield 0, old_words, words
        return
    starts: list[int] = []
    for text, (_, added) in zip(outputs, outputs.edits, strict=True):
        offset = max(0, bisect_left(starts, len(text) - len(added)) - RESPLIT_WORD_COUNT)
        position = starts[offset] if offset else 0
        old_words, new_words = words[offset:], split_bare_words(text[position:])
        del starts[offset:]
        for word in new_words:
            starts.append(text.index(word, position))
            position = starts[-1] + len(word)
        words[offset:] = new_words
        yield offset, old_words, new_words
