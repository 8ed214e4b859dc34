"""Repair of numbers and currencies that the model has miscopied."""

from collections.abc import Callable

from simulflow.runtimes.backend import Backend
from simulflow.streaming.processors import IncrementalProcessor
from simulflow.text.currencies import find_currency_repairs, substitute_unknown_signs
from simulflow.text.numbers import NUMBER, find_number_repairs
from simulflow.text.words import join_words


class NumberRepairProcessor(IncrementalProcessor):
    """Replaces a number or currency only in its own position, and never deletes a number."""

    def __init__(self, backend: Backend, append_only: bool) -> None:
        super().__init__(append_only)
        assert backend.is_in_vocabulary
        self.is_in_vocabulary: Callable[[str], bool] = backend.is_in_vocabulary
        self.languages = backend.source_language or "en", backend.target_language or "en"
        self.words: list[str] = []

    def preprocess(self, words: list[str], complete: bool) -> list[str]:
        self.words = words
        return substitute_unknown_signs(words, self.is_in_vocabulary)

    def process_suffix(self, text: str, offset: int, complete: bool) -> str:
        if NUMBER.search(text):
            source = join_words(self.words)
            repairs = find_number_repairs(source, text, *self.languages, self.is_in_vocabulary)
            text = _apply_repairs(text, offset, repairs)
            repairs = find_currency_repairs(source, text, self.is_in_vocabulary, complete)
            text = _apply_repairs(text, offset, repairs)
        return text[offset:]


def _apply_repairs(text: str, offset: int, repairs: list[tuple[int, int, str]]) -> str:
    for start, end, replacement in reversed(repairs):
        if start >= offset:
            text = text[:start] + replacement + text[end:]
    return text
