"""Header detection and column selection for delimited text and worksheets."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from simulflow.corpus.formats.columns import Column, Row, format_missing_columns, locate_columns
from simulflow.errors import SimulflowError

SAMPLE_ROWS = 50  # The number of rows used to detect the separator and the header.
MAX_TITLE_ROWS = 5  # A row below more multi-cell rows than this is never a header.


def find_header(rows: Sequence[Row], columns: Sequence[Column]) -> int | None:
    """Return the index of the first row whose cells name `columns`, or None."""
    if any(isinstance(column.name, str) for column in columns):
        multi_cell_row_count = 0
        for index, (_, cells) in enumerate(rows):
            if multi_cell_row_count <= MAX_TITLE_ROWS and locate_columns(columns, cells):
                return index
            multi_cell_row_count += sum(bool(cell.strip()) for cell in cells) > 1
    return None


def read_grid(
    rows: Iterator[Row], columns: Sequence[Column], explicit_columns: bool, location: str
) -> Iterator[Row]:
    """Yield the cells of `columns` for each row below the header, or all rows if there is none.

    Args:
        rows: The file's non-empty rows.
        columns: The columns to extract.
        explicit_columns: Whether the user set `columns` in the layout.
        location: The prefix of a row number in error messages, such as "a.tsv, line".
    """
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        return
    header_index = find_header(sample, columns)
    row_number, cells = sample[header_index or 0]
    if header_index is None and not explicit_columns:
        indices = _locate_by_position(columns, cells)
    else:
        indices = locate_columns(columns, cells)
    if indices is None:
        hint = "a row with one field: a title, or another separator? " if len(cells) == 1 else ""
        raise SimulflowError(
            f"{location} {row_number}: {hint}{format_missing_columns(columns, cells)}"
        )
    if (
        header_index
        and not explicit_columns
        and any(_has_all_cells(row, indices) for _, row in sample[:header_index])
    ):
        raise SimulflowError(
            f"{location} {row_number}: {cells[:6]} may be a header below title rows, or data. "
            "Set `columns` to names if it is a header, or else to numbers, such as 1,2"
        )
    width = len(cells)
    min_width = max(column_index or 0 for column_index in indices) + 1
    selected_by_number = all(isinstance(column.name, int) for column in columns)
    for row_number, cells in chain(
        sample if header_index is None else sample[header_index + 1 :], rows
    ):
        if len(cells) < min_width or (not selected_by_number and "".join(cells[width:]).strip()):
            raise SimulflowError(
                f"{location} {row_number}: {len(cells)} field(s), but the first row has {width}"
            )
        yield row_number, [cells[index] if index is not None else "" for index in indices]


def _has_all_cells(cells: list[str], indices: list[int | None]) -> bool:
    return all(
        index < len(cells) and cells[index].strip() for index in indices if index is not None
    )


def _locate_by_position(columns: Sequence[Column], cells: list[str]) -> list[int | None] | None:
    required_count = sum(not column.optional for column in columns)
    if len(cells) < required_count or "".join(cells[required_count:]).strip():
        return None
    # A row that names only some columns is an incomplete header. Cells with a dot are exempt, since
    # a domain such as firma.de would match as a nested field name.
    if any(column.score_heading(cell) for column in columns for cell in cells if "." not in cell):
        return None
    return [None if column.optional else index for index, column in enumerate(columns)]
