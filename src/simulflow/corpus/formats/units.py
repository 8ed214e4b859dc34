"""Converts translation units, whose texts are labelled by language, to rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simulflow.base.progress import log
from simulflow.corpus.formats.columns import Column, Row
from simulflow.errors import SimulflowError, require
from simulflow.text.languages import get_base_language, select_language_labels


class VariantLabel(NamedTuple):
    name: str  # "source", "target", a translator's name, or "".
    language: str | None  # None if the file declares no language.


TranslationUnit = tuple[
    int, dict[VariantLabel, str]
]  # A line number, and one segment in its languages.


def convert_units_to_rows(
    units: Iterable[TranslationUnit],
    languages: Collection[str],
    columns: Sequence[Column],
    path: Path,
) -> Iterator[Row]:
    """Yield a row for each unit that has every required column.

    `languages` lists the codes of the whole file, so that all units are read in the same script.
    """
    assignment_cache: dict[tuple[VariantLabel, ...], list[VariantLabel | None]] = {}
    read_count = skipped_count = 0
    for line_number, texts in units:
        labels = tuple(texts)
        if labels not in assignment_cache:
            assignment_cache[labels] = _assign_labels(columns, labels, languages)
        assigned = assignment_cache[labels]
        if all(label or column.optional for label, column in zip(assigned, columns, strict=True)):
            read_count += 1
            yield line_number, [texts[label] if label else "" for label in assigned]
        else:
            skipped_count += 1
    if skipped_count and not read_count:
        available = sorted(
            {_format_label(label) for labels in assignment_cache for label in labels}
        )
        for index, column in enumerate(columns):
            require(
                column.optional or any(assigned[index] for assigned in assignment_cache.values()),
                f"{path} has no text in {column.language or column.name}; its languages are: "
                + ", ".join(available),
            )
        raise SimulflowError(f"{path} has no segment in all of {', '.join(map(str, columns))}")
    if skipped_count:
        log.info(f"{path.name}: skipped {skipped_count:,} segment(s) with no finished translation")


def _assign_labels(
    columns: Sequence[Column], labels: Sequence[VariantLabel], languages: Collection[str]
) -> list[VariantLabel | None]:
    languages = {*languages, *(label.language for label in labels if label.language)}
    assigned: list[VariantLabel | None] = []
    for column in columns:
        unassigned = [label for label in labels if label not in assigned]
        assigned.append(_find_best_label(column, unassigned, languages))
    # A text with no declared language is used for a column whose language has no match.
    undeclared = (label for label in labels if not label.language and label not in assigned)
    return [
        next(undeclared, None) if column.language and not label else label
        for column, label in zip(columns, assigned, strict=True)
    ]


def _find_best_label(
    column: Column, labels: list[VariantLabel], languages: Collection[str]
) -> VariantLabel | None:
    name = str(column.name).casefold()
    name_matches = [label for label in labels if label.name.casefold() == name]
    if not column.language and (name_matches or not _is_language_code(name)):
        return name_matches[0] if name_matches else None
    for language in select_language_labels(languages, column.language or name):
        for label in (*name_matches, *labels):
            if label.language == language:
                return label
    return None


def _is_language_code(name: str) -> bool:
    try:
        return bool(get_base_language(name))
    except SimulflowError:
        return False


def _format_label(label: VariantLabel) -> str:
    language = label.language or "not stated"
    return f"{language} ({label.name})" if label.name else language
