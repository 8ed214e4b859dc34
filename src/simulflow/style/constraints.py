"""The constraints that stop a rewrite from changing the facts of a sentence.

Each anchor (see `anchors`) protects the tokens that determine its meaning, such as "at least" and
"million" around a number, or the scope of a negation. A rewrite must keep the protected tokens in
order, and must not add an anchor.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from rapidfuzz.distance import Indel

from simulflow.corpus.token_edits import COMMAS, TokenisedText
from simulflow.errors import require
from simulflow.style.anchors import (
    ADDRESS,
    LABEL,
    NAME,
    NEGATION,
    NUMBER,
    QUALIFIER,
    SIGN,
    AnchorFinder,
)
from simulflow.style.wordlists import NEGATING_PREFIXES, NEGATIONS

# The number of words that an anchor protects on each side. A comma ends the window early.
WINDOW_WORDS = {NUMBER: 3, SIGN: 1, LABEL: 1, NAME: 0, ADDRESS: 1, NEGATION: 3, QUALIFIER: 0}
_FINAL_NEGATION_LANGUAGES = ("fa", "hi", "ja", "ko", "tr")  # A negation follows its scope.
_COMMAS = frozenset(COMMAS)
_OPENING_BY_CLOSING_BRACKET = dict(zip(")]}）」』】", "([{（「『【", strict=True))


@dataclass(frozen=True)
class SentenceFacts:
    tokens: list[str]
    anchors: dict[int, str]  # Token index to anchor kind.
    protected: dict[int, str]  # Token index to the kind of the anchor that protects the token.

    def find_violated_constraint(
        self, start: int, stop: int, replacement: Sequence[str]
    ) -> str | None:
        """Return the anchor kind that forbids replacing the tokens `start:stop`, or None."""
        protected = self.protected
        if not protected or protected.keys().isdisjoint(range(start - 1, stop)):
            return None
        # Punctuation and addresses cannot even replace themselves, as their spacing could change.
        for index in range(start, stop):
            is_punctuation = not self.tokens[index][0].isalnum()
            if index in protected and (is_punctuation or self.anchors.get(index) == ADDRESS):
                return protected[index]
        for hunk_start, hunk_stop, new_slice in _diff_tokens(self.tokens[start:stop], replacement):
            indices = range(start + hunk_start, start + hunk_stop)
            removed, added = self.tokens[indices.start : indices.stop], replacement[new_slice]
            if is_contraction(removed, added) and NAME not in map(self.anchors.get, indices):
                continue
            if kind := next(filter(None, map(protected.get, indices)), None):
                return kind
            if added and indices.start - 1 in protected and indices.stop in protected:
                return protected[indices.stop]
        return None


@dataclass(frozen=True)
class MeaningGuard(AnchorFinder):
    """Checks rules and rewritten sentences against the constraints."""

    @staticmethod
    def from_language(
        language: str, negations: str | None, common_words: Iterable[str]
    ) -> "MeaningGuard":
        """`negations`, separated by spaces or commas, replace the built-in list of `language`."""
        negations = negations or NEGATIONS.get(language)
        require(
            negations,
            f"the negations of '{language}' are not built in. List them in the `negations` setting",
        )
        patterns = str(negations).lower().replace(",", " ").split()
        return MeaningGuard(language, patterns, sorted(common_words))

    def extract_facts(self, sentence: TokenisedText) -> SentenceFacts:
        tokens = _normalise_apostrophes(sentence)
        anchors = self.find_anchors(sentence, tokens)
        protected: dict[int, str] = {}
        for index, kind in anchors.items():
            for step in (-1, 1) if WINDOW_WORDS[kind] else ():
                protected |= dict.fromkeys(
                    _scan_window(tokens, index, step, WINDOW_WORDS[kind]), kind
                )
        if negation_indices := {index for index, kind in anchors.items() if kind == NEGATION}:
            protected |= dict.fromkeys(
                self._find_negation_scope(sentence, negation_indices), NEGATION
            )
        protected |= anchors
        if protected:
            linkable = {index: kind for index, kind in anchors.items() if kind != QUALIFIER}
            _protect_connectors(tokens, linkable, protected)
            _protect_brackets(tokens, protected)
        return SentenceFacts(tokens, anchors, protected)

    def find_violated_constraint(
        self, old: TokenisedText, new: TokenisedText, facts: SentenceFacts | None = None
    ) -> str | None:
        """Return why `new` may not replace `old`: "empty" or an anchor kind. None if it may.

        `facts` are those of `old`, if the caller has already extracted them.
        """
        if not any(map(str.isalnum, new.text)):
            return "empty"
        facts, tokens = facts or self.extract_facts(old), _normalise_apostrophes(new)
        anchors = self.find_anchors(new, tokens)
        if list(facts.anchors.values()).count(NEGATION) != list(anchors.values()).count(NEGATION):
            return NEGATION
        for start, stop, new_slice in _diff_tokens(facts.tokens, tokens):
            removed, added = facts.tokens[start:stop], tokens[new_slice]
            if violation := facts.find_violated_constraint(start, stop, added):
                return violation
            if not is_contraction(removed, added):
                for index in range(new_slice.start, new_slice.stop):
                    # A word that moves to the start of the sentence is capitalised like a name.
                    is_moved_word = anchors.get(index) == NAME and tokens[index] in facts.tokens
                    if index in anchors and not is_moved_word:
                        return anchors[index]
                if _differs_by_negating_prefix(removed, added):
                    return NEGATION
        cased_tokens = {match[0] for match in new.token_matches} if facts.anchors else set()
        for index, kind in facts.anchors.items():
            if kind in (NAME, LABEL, ADDRESS) and old.token_matches[index][0] not in cased_tokens:
                return kind
        return None

    def is_rule_allowed(self, old: Sequence[str], new: Sequence[str]) -> bool:
        """Whether replacing the tokens `old` by `new` keeps all context-independent anchors."""
        # A contraction may absorb a qualifier, as "we'll" does.
        ignored_kinds = (None, QUALIFIER) if any("'" in token for token in new) else (None,)
        old_anchors, new_anchors = (
            [
                kind if kind == NEGATION else token
                for token in tokens
                if (kind := self.classify_token(token)) not in ignored_kinds
            ]
            for tokens in (old, new)
        )
        return old_anchors == new_anchors and not _differs_by_negating_prefix(old, new)

    def _find_negation_scope(
        self, sentence: TokenisedText, negation_indices: set[int]
    ) -> Iterator[int]:
        """Yield the token indices from each negation to the end of its sentence.

        In `_FINAL_NEGATION_LANGUAGES` the scope also extends back to the start of the sentence.
        Commas outside the negation's window are excluded.
        """
        tokens = sentence.tokens
        forward = range(len(tokens))
        is_negation_final = self.language in _FINAL_NEGATION_LANGUAGES
        for indices in [forward, forward[::-1]] if is_negation_final else [forward]:
            negation_index = None
            for index in indices:
                if index in negation_indices:
                    negation_index = index
                elif negation_index is not None:
                    is_in_window = abs(index - negation_index) <= WINDOW_WORDS[NEGATION] + 1
                    if tokens[index] not in _COMMAS or is_in_window:
                        yield index
                    if self.is_sentence_end(sentence, index):
                        negation_index = None
            if negation_index is not None:
                yield indices.stop  # This index forbids insertions at the text boundary.


def _normalise_apostrophes(sentence: TokenisedText) -> list[str]:
    if "’" not in sentence.text:
        return sentence.tokens
    return [token.replace("’", "'") for token in sentence.tokens]


def _scan_window(tokens: list[str], anchor_index: int, step: int, word_count: int) -> Iterator[int]:
    """Yield the indices of `word_count` words in direction `step`, and of punctuation among them.

    A comma ends the window. It is included if no word lies between it and the anchor, since
    "aged 65, women" differs from "aged 65 women".
    """
    remaining_count, index = word_count, anchor_index + step
    while remaining_count and 0 <= index < len(tokens):
        if tokens[index] in _COMMAS and remaining_count < word_count:
            return
        yield index
        if tokens[index] in _COMMAS:
            return
        remaining_count -= tokens[index][0].isalnum()
        index += step


def _protect_connectors(
    tokens: list[str], anchors: dict[int, str], protected: dict[int, str]
) -> None:
    """Add to `protected` the tokens between close anchors: "Bank of England", "5 km, 6 km"."""
    for left, right in pairwise(sorted(anchors)):
        between = tokens[left + 1 : right]
        word_count = sum(token[0].isalnum() for token in between)
        if anchors[left] == anchors[right] == NUMBER:
            is_connected = word_count < 2 * WINDOW_WORDS[NUMBER]
        else:
            is_connected = not word_count or (word_count <= 2 and _COMMAS.isdisjoint(between))
        if is_connected:
            protected |= dict.fromkeys(range(left + 1, right), anchors[right])


def _protect_brackets(tokens: list[str], protected: dict[int, str]) -> None:
    """Add to `protected` each pair of brackets that encloses a protected token."""
    if _OPENING_BY_CLOSING_BRACKET.keys().isdisjoint(tokens):
        return
    open_indices = []
    for index, token in enumerate(tokens):
        if token in _OPENING_BY_CLOSING_BRACKET.values():
            open_indices.append(index)
        elif token in _OPENING_BY_CLOSING_BRACKET and open_indices:
            start = open_indices.pop()
            if kind := next(filter(None, map(protected.get, range(start, index + 1))), None):
                protected[start] = protected[index] = kind


def _diff_tokens(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, slice]]:
    """Yield (start in `old`, stop in `old`, slice of `new`) for each hunk of the diff."""
    old_index = new_index = 0
    for block in Indel.opcodes(list(old), list(new)).as_matching_blocks():
        if (old_index, new_index) != (block.a, block.b):
            yield old_index, block.a, slice(new_index, block.b)
        old_index, new_index = block.a + block.size, block.b + block.size


def is_contraction(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether `new` is `old` with an apostrophe instead of some letters: "don't" for "do not"."""
    if len(new) != 1 or len(old) not in (1, 2) or not all(map(str.isalpha, old)):
        return False
    head, _, tail = new[0].partition("'")
    letters = "".join(old)
    keeps_first_word = len(old) == 1 or head.startswith(old[0])
    return bool(tail) and keeps_first_word and letters.startswith(head) and letters.endswith(tail)


def _differs_by_negating_prefix(old: Sequence[str], new: Sequence[str]) -> bool:
    """Whether a word gains or loses a negating prefix: "democratic" and "undemocratic".

    Such antonyms often share pivots, and so occur in paraphrase tables.
    """
    word_pairs = product(set(old) - set(new), set(new) - set(old))
    return any(
        len(stem) > 3 and longer.removesuffix(stem) in NEGATING_PREFIXES
        for stem, longer in (sorted(pair, key=len) for pair in word_pairs)
    )
