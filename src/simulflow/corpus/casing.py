"""Truecasing of a lower-cased corpus, using the spellings found in the other corpora."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import regex

from simulflow.base.files import write_json
from simulflow.base.tables import read_row_groups
from simulflow.text.words import TOKEN_PATTERN

SUFFIX_LENGTH = 4  # An unknown word is capitalised if most known words with its suffix are.
MAX_ROW_GROUPS = 64  # Spellings are counted in this many row groups of each corpus.
_SENTENCE_START = regex.compile(r"(?:^\W*|[.!?] )\p{Ll}")


def find_most_frequent_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Map each lower-cased token to its most frequent spelling, ignoring text-initial tokens."""
    counts = Counter(token for text in texts for token in TOKEN_PATTERN.findall(text)[1:])
    return {token.lower(): token for token, _ in reversed(counts.most_common())}


def write_spellings(corpus_paths: Sequence[Path], output_path: Path) -> None:
    def read_texts(side: str) -> Iterable[str]:
        for path in corpus_paths:
            for _, group in zip(
                range(MAX_ROW_GROUPS), read_row_groups([path], [side]), strict=False
            ):
                yield from group[side].to_pylist()

    write_json(
        output_path,
        {side: find_most_frequent_spellings(read_texts(side)) for side in ("source", "target")},
    )


def build_recaser(spellings: Mapping[str, str]) -> Callable[[str], str]:
    """Return a function that applies `spellings` and capitalises the start of each sentence."""
    suffix_votes: Counter[str] = Counter()
    for token, spelling in spellings.items():
        suffix_votes[token[-SUFFIX_LENGTH:]] += 1 if spelling[0].isupper() else -1

    def recase_token(match: regex.Match[str]) -> str:
        token: str = match[0]
        return spellings.get(token) or (
            token.title() if suffix_votes[token[-SUFFIX_LENGTH:]] > 0 else token
        )

    return lambda text: _SENTENCE_START.sub(
        lambda match: match[0].upper(), TOKEN_PATTERN.sub(recase_token, text)
    )
