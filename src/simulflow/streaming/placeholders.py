"""Hides literals from the model, and restores them in its translation.

| Literal | The model reads |
|---|---|
| An address, a format field, a symbol, text in a foreign script | A placeholder, such as `QX` |
| An emoji | A placeholder in parentheses |
| A tag | An asterisk |
| Tags and emoji around the whole sentence | Nothing |
| A name with foreign letters | Its transliteration if the model is pretrained, else a placeholder |
| A word of the source language | The word |
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count, pairwise, product

import regex

from simulflow.runtimes.backend import Backend
from simulflow.streaming.processors import IncrementalProcessor
from simulflow.text.languages import get_scripts
from simulflow.text.literals import (
    Literal,
    LiteralKind,
    find_edge_literals,
    find_literals,
    strip_unclosed_syntax,
    transliterate,
)
from simulflow.text.markup import TAG
from simulflow.text.sentences import FINAL_PUNCTUATION
from simulflow.text.words import join_words

# A placeholder has no digit, so that it cannot be read as a quantity.
_PLACEHOLDER_LETTERS = "XZYVWKJH"
# A small model copies only words that were frequent in training. These have one spelling in most
# languages of the Latin script, and are preferred if the vocabulary has them in at most two tokens.
_INTERNATIONAL_WORDS = ("Europol", "Eurostat", "Google", "Obama", "Pizza", "Jeep", "DJ", "Graffiti")
PLACEHOLDER = regex.compile("|".join([f"Q[{_PLACEHOLDER_LETTERS}]+", *_INTERNATIONAL_WORDS]))
TAG_MARKER = "*"
MIN_TRUNCATED_NAME_LENGTH = 3
_TAG_POSITION = "\0"  # Replaces the marker in a translation. Normalised text never has it.
_WORD_KINDS = (LiteralKind.NATIVE_WORD, LiteralKind.FOREIGN_WORD)


class PlaceholderProcessor(IncrementalProcessor):
    """Replaces the literals of one sentence, and restores each of them once."""

    def __init__(self, backend: Backend, append_only: bool) -> None:
        super().__init__(append_only)
        assert backend.is_in_vocabulary
        self.backend, self.is_in_vocabulary = backend, backend.is_in_vocabulary
        self.source, self.tag_marker = "", ""
        self.leading: list[Literal] = []  # The literals before the text that the model reads.
        self.trailing: list[Literal] = []
        self.substitutes: dict[Literal, str] = {}  # The others, with their form in the translation.
        self.restored: set[int] = set()  # The `start` of each literal in the displayed text.

    def preprocess(self, words: list[str], complete: bool) -> list[str]:
        text = join_words(words)
        self.source = text if complete else strip_unclosed_syntax(text)
        literals = find_literals(self.source, self.is_in_vocabulary, self.backend.source_language)
        self.leading, self.trailing, self.substitutes = [], [], {}
        if not literals and self.source == text:
            return words
        if not complete and literals and literals[-1].kind is LiteralKind.FOREIGN_SCRIPT:
            is_extensible = literals[-1].end == len(text)
            self.source = text[: literals.pop().start] if is_extensible else self.source
        self.leading, self.trailing = find_edge_literals(self.source, literals)
        has_marker = self.is_in_vocabulary(TAG_MARKER) and TAG_MARKER not in text
        has_tag = any(literal.kind is LiteralKind.TAG for literal in literals)
        self.tag_marker = TAG_MARKER if has_marker and has_tag else ""
        model_input, position, placeholders = "", 0, self._generate_placeholders(text)
        for literal in literals:
            model_input += self.source[position : literal.start]
            position = literal.end
            if literal in self.trailing:
                model_input = model_input.rstrip()
            elif literal not in self.leading:
                model_input += self._replace_literal(literal, placeholders)
        model_input = " ".join((model_input + self.source[position:]).split())
        has_text = any(map(str.isalnum, model_input)) or self.substitutes
        return self.backend.tokeniser.split_words(model_input) if has_text else []

    def process_suffix(self, text: str, offset: int, complete: bool) -> str:
        suffix = text[offset:]
        if not offset:
            self.restored = set()
        if not (self.leading or self.trailing or self.substitutes) or not (text or complete):
            return suffix
        if not (text or self.substitutes):
            return self.source
        if self.tag_marker:
            suffix = suffix.replace(self.tag_marker, _TAG_POSITION)
        if complete:
            suffix = self._insert_tag_positions(suffix, offset)
        suffix = self._restore_substitutes(suffix)
        if self.leading and not offset:
            self.restored.update(literal.start for literal in self.leading)
            end = self.leading[-1].end
            suffix = self.source[:end] + self._get_space(end) + suffix
        return self._append_missing(suffix) if complete else suffix

    def _replace_literal(self, literal: Literal, placeholders: Iterator[str]) -> str:
        """Return the model's input for `literal`, and record its form in the translation."""
        word = literal.text
        is_name = word != word.lower() and not any(map(str.isdecimal, word))
        match literal.kind:
            case LiteralKind.TAG:
                self.substitutes[literal] = _TAG_POSITION
                return " " * _is_block_tag(word) + self.tag_marker
            case LiteralKind.NATIVE_WORD:
                # A model that copies the word omits the letters that it cannot write.
                truncated = "".join(filter(self.is_in_vocabulary, word))
                if is_name and len(truncated) >= MIN_TRUNCATED_NAME_LENGTH:
                    self.substitutes[literal] = truncated
                return word
            case LiteralKind.FOREIGN_WORD if not is_name or self.backend.copies_rare_words:
                transliterated = transliterate(word, self.is_in_vocabulary)
                if is_name:
                    self.substitutes[literal] = transliterated
                return transliterated
        self.substitutes[literal] = placeholder = next(placeholders)
        if literal.kind is LiteralKind.EMOJI:
            return f" ({placeholder})" if self.is_in_vocabulary("(") else f" {placeholder}"
        return placeholder

    def _insert_tag_positions(self, suffix: str, offset: int) -> str:
        """Unless the model has copied every marker, use the tags' relative source positions."""
        tags = [literal for literal in self.substitutes if literal.kind is LiteralKind.TAG]
        missing_tags = [tag for tag in tags if tag.start not in self.restored]
        if suffix.count(_TAG_POSITION) == len(missing_tags):
            return suffix
        suffix, indices = suffix.replace(_TAG_POSITION, ""), [0]
        source_length = max(1, len(self.source) - sum(len(tag.text) for tag in tags))
        for tag in missing_tags:
            start = tag.start - sum(len(other.text) for other in tags if other.start < tag.start)
            target = (offset + len(suffix)) * start / source_length - offset
            pattern = r"(?<=\w)(?=\p{P}*(?: |$))" if tag.text[1] == "/" else r"(?<!\S)(?=\S)"
            boundaries = [match.start() for match in regex.finditer(pattern, suffix)]
            allowed = [index for index in boundaries if index >= indices[-1]] or [len(suffix)]
            indices.append(min(allowed, key=lambda index: abs(index - target)))
        parts = pairwise([*indices, len(suffix)])
        return _TAG_POSITION.join(suffix[start:end] for start, end in parts)

    def _restore_substitutes(self, suffix: str) -> str:
        patterns = {_TAG_POSITION}
        for literal, substitute in self.substitutes.items():
            if self._is_name(literal):
                name = regex.escape(substitute)
                patterns.add(rf"(?<!\p{{Latin}})(?i:{name})(?=s?(?!\p{{Latin}}))")
            elif literal.kind is not LiteralKind.TAG:
                patterns.add(rf"(?i:{substitute})(?![{_PLACEHOLDER_LETTERS}])")
            if literal.kind is LiteralKind.EMOJI:
                patterns.add(rf"\((?i:{substitute})\)")

        def restore_match(match: regex.Match[str]) -> str:
            found = match[2].strip("()").lower()
            literals = [key for key, value in self.substitutes.items() if value.lower() == found]
            literal = next((key for key in literals if key.start not in self.restored), None)
            if literal:
                self.restored.add(literal.start)
            elif literals and self._is_name(literals[0]):
                literal = literals[0]  # A name may be repeated, unlike a placeholder.
            if not literal:
                return ""
            # The model's input has a space before these, which the source may lack.
            if literal.kind is LiteralKind.EMOJI or _is_block_tag(literal.text):
                return self._get_space(literal.start - 1) + literal.text
            return str(match[1] + literal.text)

        return str(regex.sub(rf"( ?)({'|'.join(sorted(patterns))})", restore_match, suffix))

    def _append_missing(self, suffix: str) -> str:
        """Append the trailing literals, and those whose placeholder the model has dropped."""
        end = FINAL_PUNCTUATION.search(suffix).start()
        body, punctuation = suffix[:end], suffix[end:]
        # A name may have been translated, and a number is never inserted at a guessed position.
        dropped = [
            literal
            for literal, substitute in self.substitutes.items()
            if PLACEHOLDER.fullmatch(substitute)
            and not (literal.kind is LiteralKind.SYMBOL and any(map(str.isdecimal, literal.text)))
        ]
        for literal in self.leading + dropped:
            if literal.start not in self.restored:
                body += " " + literal.text
        for literal in self.trailing:
            text = self._get_space(literal.start - 1) + literal.text
            if FINAL_PUNCTUATION.search(self.source)[0]:
                body += text
            else:
                punctuation += text
        return body + punctuation

    def _is_name(self, literal: Literal) -> bool:
        """Whether the model reads `literal` as a word, and not as a placeholder or marker."""
        return literal.kind in _WORD_KINDS and not PLACEHOLDER.fullmatch(self.substitutes[literal])

    def _get_space(self, index: int) -> str:
        return " " if self.source[index : index + 1] == " " else ""

    def _generate_placeholders(self, source: str) -> Iterator[str]:
        backend = self.backend
        candidates: Iterable[str] = (
            "Q" + "".join(letters)
            for length in count(1)
            for letters in product(_PLACEHOLDER_LETTERS, repeat=length)
        )
        if not backend.copies_rare_words and get_scripts(backend.target_language or "en") == (
            "Latn",
        ):
            lengths = {word: len(backend.tokeniser.encode([word])) for word in _INTERNATIONAL_WORDS}
            frequent_words = [word for word in _INTERNATIONAL_WORDS if lengths[word] <= 2]
            candidates = chain(sorted(frequent_words, key=lengths.__getitem__), candidates)
        yield from (word for word in candidates if word.lower() not in source.lower())


def _is_block_tag(text: str) -> bool:
    """Whether `text` is a tag that separates words, such as `<br>`."""
    return bool((match := TAG.fullmatch(text)) and not match[1])
