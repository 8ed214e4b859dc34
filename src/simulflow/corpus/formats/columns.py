"""Matches the requested columns to a file's headings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from simulflow.text.languages import score_language_match

Row = tuple[int, list[str]]  # A line number and its cells.
_SYNONYMS = {"source": ("src",), "target": ("tgt", "trg", "reference", "translation")}
# Matches a path such as translation.de
_NESTED_FIELD = re.compile(r"(?!www\.)(?:[\w-]+\.)+([\w-]+)")


@dataclass(frozen=True)
class Column:
    """A column that the caller requests from a table."""

    name: str | int  # A heading, or a column number counted from 1.
    language: str | None = None  # A heading that names this language also matches.
    optional: bool = False

    def score_heading(self, heading: str) -> int:
        """Score how well `heading` matches this column. 0 means no match, and higher is better."""
        heading, name = heading.strip().casefold(), str(self.name).casefold()
        nested = _NESTED_FIELD.fullmatch(heading)
        leaf = nested[1] if nested else heading
        if self.language and (language_score := score_language_match(leaf, self.language)):
            return 2 + language_score
        return 2 if heading == name else int(leaf in (name, *_SYNONYMS.get(name, ())))

    def __str__(self) -> str:
        return f"{self.name} (or {self.language})" if self.language else str(self.name)


def locate_columns(columns: Sequence[Column], headings: Sequence[str]) -> list[int | None] | None:
    """Return each column's index in `headings`, or None if a required column is missing.

    A missing optional column has the index None.
    """
    indices: list[int | None] = []
    for column in columns:
        if isinstance(column.name, int):
            scores = [int(index + 1 == column.name) for index in range(len(headings))]
        else:
            scores = [
                0 if index in indices else column.score_heading(text)
                for index, text in enumerate(headings)
            ]
        if not any(scores) and not column.optional:
            return None
        indices.append(scores.index(max(scores)) if any(scores) else None)
    return indices


def format_missing_columns(columns: Sequence[Column], headings: Sequence[str]) -> str:
    expected = " and ".join(str(column) for column in columns if not column.optional)
    actual = ", ".join(repr(heading[:30]) for heading in headings[:12])
    return (
        f"cannot find the columns {expected} among {actual}. Name them with the `columns` setting"
    )
