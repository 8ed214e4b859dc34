"""Settings for reading corpus files and filtering their pairs."""

import codecs
from dataclasses import dataclass
from typing import Literal

from simulflow.base.settings import Settings
from simulflow.errors import SimulflowError, require

Format = Literal[
    "text", "tsv", "csv", "bars", "xlsx", "json", "jsonl", "parquet",
    "tmx", "xliff", "po", "wmt", "sgml", "srt", "vtt", "zip",
]  # fmt: skip


@dataclass(frozen=True)
class Layout(Settings):
    format: Format | None = None  # The file format. By default, detected from content and name.
    # The columns to read, as header names or as numbers counted from 1.
    columns: tuple[str | int, ...] | None = None
    encoding: str = "utf-8"  # The text encoding, by any name that Python accepts.
    tokenised: bool = False  # Whether the text is tokenised, and must be detokenised.
    lines: tuple[int, int] | None = None  # The first and last row to read, counted from 1.

    def __post_init__(self) -> None:
        try:
            codecs.decode(b"", self.encoding).strip("")
        except (LookupError, TypeError):
            raise SimulflowError(f"unknown encoding '{self.encoding}'") from None
        require(
            not self.lines or 1 <= self.lines[0] <= self.lines[1],
            "lines must be [first, last], with 1 <= first <= last",
        )
        numbers = [column for column in self.columns or () if isinstance(column, int)]
        require(min(numbers, default=1) >= 1, "columns are numbered from 1")


@dataclass(frozen=True)
class Filters(Settings):
    min_words: int = 1  # The minimum number of words on each side of a pair.
    max_words: int = 150  # The maximum number of words on each side of a pair.
    # The maximum ratio of the two sides' lengths in characters, with 12 added to each length.
    max_ratio: float = 2.5
    max_word_length: int = 60  # The maximum length of a word, in characters.
    # The minimum fraction of a side's letters that are in its language's script.
    min_script_share: float = 0.3
    markup: bool = True  # Whether to reject pairs that contain an HTML or XML tag.
    # Identical sides with at least this many words are rejected. `null` disables the filter.
    copy_min_words: int | None = 3
    # The minimum fraction of numbers that match, if both sides contain numbers.
    min_shared_numbers: float = 0.3
    # Language identification checks sides with at least this many characters. `null` disables it.
    language_min_characters: int | None = 25
    # Which repeated pairs to reject. `near` ignores case, accents, spaces and punctuation.
    duplicates: Literal["near", "exact", "keep"] = "near"
    # Whether to reject pairs that word alignment finds not to be translations.
    mismatch: bool = True
    # The run stops if more than this fraction of a corpus is rejected, not counting duplicates.
    max_rejected: float = 0.5

    def __post_init__(self) -> None:
        self.require_at_least(1, "min_words", "max_ratio", "max_word_length", "copy_min_words")
        self.require_at_least(self.min_words, "max_words")
        self.require_at_least(0, "language_min_characters")
        self.require_fractions("min_script_share", "min_shared_numbers", "max_rejected")
