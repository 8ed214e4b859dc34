"""Delimited text: CSV, and TSV and `|||` files, in which quotes are literal by default."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from simulflow.corpus.formats.columns import Column, Row
from simulflow.corpus.formats.grid import SAMPLE_ROWS, find_header, read_grid
from simulflow.corpus.settings import Layout
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import MAX_LINE_LENGTH, read_lines

BAR_SEPARATOR = re.compile(r"(?:^|\s)\|\|\|(?:\s|$)")
Dialect = tuple[str, bool]  # The separator, and whether quotes enclose cells.
_TABS, _BARS, _EXCEL_TABS = ("\t", False), ("|||", False), ("\t", True)
_CSV = [(separator, True) for separator in ",;\t|"]
_DIALECTS = {"tsv": [_TABS], "bars": [_BARS], "csv": _CSV, "text": [_TABS, _BARS]}
# A quoted cell, or the part of one that stands on one line.
_QUOTED_CELL = re.compile(r'"?((?:[^"]|"")*+)"?')
csv.field_size_limit(MAX_LINE_LENGTH)


def read_delimited(
    path: Path, file_format: str, columns: Sequence[Column], layout: Layout
) -> Iterator[Row]:
    """Read `columns`, skipping empty rows and any rows above the header."""
    lines = read_lines(path, layout.encoding)
    sample, dialects = _read_sample(lines, file_format)
    dialect = _detect_dialect(dialects, sample, columns, path)
    if dialect == _TABS and not layout.format and _has_excel_quoting(path, layout.encoding):
        dialect = _EXCEL_TABS
    rows = _split_rows(chain(sample, lines), dialect, path)
    return read_grid(rows, columns, bool(layout.columns), f"{path}, line")


def read_delimited_texts(
    path: Path, file_format: str, columns: Sequence[Column], encoding: str
) -> Iterator[str]:
    """Yield every line, and every cell under each plausible dialect."""
    lines = list(read_lines(path, encoding))
    lines[:SAMPLE_ROWS], dialects = _read_sample(iter(lines), file_format)
    dialect_scores = {
        dialect: _score_dialect(lines[:SAMPLE_ROWS], dialect, columns)
        for dialect in [*dialects, *_CSV]
    }
    best_dialect = max(dialect_scores, key=dialect_scores.__getitem__)
    if dialect_scores[best_dialect][0] and sum(map(bool, lines)) == 1:
        return  # The file contains only a header.
    yield from (part for line in lines for part in {line, *line.split("\r")})
    min_consistency = 0 if file_format == "csv" else 0.9  # Plain sentences also contain commas.
    plausible_dialects = {
        dialect for dialect in dialect_scores if dialect_scores[dialect] > (False, min_consistency)
    }
    for dialect in {_TABS, _BARS, _EXCEL_TABS, *plausible_dialects}:
        try:
            yield from (cell for _, cells in _split_rows(lines, dialect, path) for cell in cells)
        except SimulflowError:
            if dialect == best_dialect:
                raise


def _read_sample(lines: Iterator[str], file_format: str) -> tuple[list[str], list[Dialect]]:
    """Return the first lines and the candidate dialects, honouring Excel's `sep=` line."""
    sample = list(islice(lines, SAMPLE_ROWS))
    if sample and re.fullmatch("sep=.", sample[0]):
        return ["", *sample[1:]], [(sample[0][-1], True)]
    return sample, _DIALECTS[file_format]


def _detect_dialect(
    dialects: list[Dialect], sample: list[str], columns: Sequence[Column], path: Path
) -> Dialect:
    """Choose the first dialect that reveals a header, else the most consistent of `dialects`.

    A header also identifies CSV in a file that has another suffix.
    """
    dialect_scores = {
        dialect: _score_dialect(sample, dialect, columns) for dialect in [*dialects, *_CSV]
    }
    if header_dialects := [
        dialect for dialect, (has_header, _) in dialect_scores.items() if has_header
    ]:
        return header_dialects[0]
    best_dialect = max(dialects, key=dialect_scores.__getitem__)
    tied_separators = [
        repr(dialect[0])
        for dialect in dialects
        if dialect_scores[dialect] == dialect_scores[best_dialect] > (False, 0.99)
    ]
    require(
        len(tied_separators) < 2,
        f"{path}, line 1: the separator could be {' or '.join(tied_separators)}. Add a header row",
    )
    cells = [cell for line in sample for cell in line.split("\t") if cell.strip()]
    require(
        best_dialect[1] or len(cells) < 6 or not all(cell[0] == cell[-1] == '"' for cell in cells),
        f"{path}, line 1: every field is in quotes, which in TSV are text. If they only enclose "
        "the fields, set `format` to csv",
    )
    return best_dialect


def _has_excel_quoting(path: Path, encoding: str) -> bool:
    """Whether some cell has doubled quotes, and all other quotes are at cell boundaries."""
    if not path.is_file():
        return False  # A pipe cannot be read twice.
    has_doubled_quote = False
    for line in read_lines(path, encoding):
        for cell in line.split("\t") if '"' in line else ():
            match = _QUOTED_CELL.fullmatch(cell)
            if not match:
                return False
            has_doubled_quote = has_doubled_quote or (cell.startswith('"') and '""' in match[1])
    return has_doubled_quote


def _split_rows(lines: Iterable[str], dialect: Dialect, path: Path) -> Iterator[Row]:
    separator, quoted = dialect
    if not quoted:
        for line_number, line in enumerate(lines, 1):
            cells = BAR_SEPARATOR.split(line) if dialect == _BARS else line.split(separator)
            if any(map(str.strip, cells)):
                yield line_number, cells
        return
    texts = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    start_line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start_line, cells
            start_line = reader.line_num + 1
    except csv.Error as error:
        raise SimulflowError(f"{path}, line {start_line}: a misplaced quote ({error})") from None


def _score_dialect(
    sample: list[str], dialect: Dialect, columns: Sequence[Column]
) -> tuple[bool, float]:
    """Return whether `dialect` reveals a header, and the fraction of rows of the modal width."""
    rows: list[Row] = []
    try:
        rows.extend(_split_rows(sample, dialect, Path()))
    except SimulflowError:  # The wrong separator, or the sample ends inside a quoted cell.
        rows += [(0, [])] * (len(sample) - (rows[-1][0] if rows else 0))
    widths = [len(cells) for _, cells in rows if len(cells) > 1]
    consistency = max(map(widths.count, widths), default=0) / max(1, len(rows))
    return find_header(rows, columns) is not None, consistency
