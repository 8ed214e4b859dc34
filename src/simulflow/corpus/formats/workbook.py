"""Excel workbooks (xlsx). A formula cell yields its cached value."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from simulflow.base.progress import log
from simulflow.corpus.formats.archive import open_zip
from simulflow.corpus.formats.columns import Column, Row
from simulflow.corpus.formats.grid import SAMPLE_ROWS, find_header, read_grid
from simulflow.errors import SimulflowError, require

MAX_WORKBOOK_BYTES = 1 << 30  # Bytes, unpacked.
MAX_CELLS = 30_000_000
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d{1,20})["'][^<>]*(?<!/)>"""
)


def read_workbook(path: Path, columns: Sequence[Column], explicit_columns: bool) -> Iterator[Row]:
    """Read the sheet that has a matching header, or else the only sheet with several columns."""
    sheets = {name: rows for name, rows in _read_sheets(path) if rows}
    sheets_with_header = [
        name
        for name, rows in sheets.items()
        if find_header(rows[:SAMPLE_ROWS], columns) is not None
    ]
    multi_column_sheets = [name for name, rows in sheets.items() if len(rows[0][1]) > 1]
    names = sheets_with_header or multi_column_sheets or list(sheets)
    require(
        len(names) < 2,
        f"{path} has several sheets of text: {', '.join(names)}. Save one as a separate file",
    )
    for name in names:
        if len(sheets) > 1:
            log.info(f"{path.name}: reading only the sheet '{name}'")
        yield from read_grid(
            iter(sheets[name]), columns, explicit_columns, f"{path}, sheet '{name}', row"
        )


def read_workbook_texts(path: Path, columns: Sequence[Column]) -> Iterator[str]:
    for _, rows in _read_sheets(path):
        if len(rows) > 1 or find_header(rows, columns) is None:
            yield from (cell for _, cells in rows for cell in cells)


def _read_sheets(path: Path) -> Iterator[tuple[str, list[Row]]]:
    _check_size(path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                values = sheet.to_python(skip_empty_area=False)
                rows = enumerate(([_format_cell(value) for value in row] for row in values), 1)
                yield name, [row for row in rows if any(map(str.strip, row[1]))]
    except CalamineError as error:
        raise SimulflowError(f"cannot read {path} as a workbook: {error}") from None


def _check_size(path: Path) -> None:
    """Limit the size. Sheets load as dense grids, so one distant cell could exhaust memory."""
    with open_zip(path) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        require(
            uncompressed_bytes <= MAX_WORKBOOK_BYTES, f"{path} unpacks to over 1 GB. Save it as CSV"
        )
        for member in archive.infolist():
            width = height = 0
            for cell in _FILLED_CELL.finditer(archive.read(member)):
                width, height = max(width, _parse_column_number(cell[1])), max(height, int(cell[2]))
            require(
                width * height <= MAX_CELLS,
                f"{path} has a sheet of {height:,} rows and {width:,} columns, over the limit of "
                f"{MAX_CELLS:,} cells. Clear outlying cells, or save it as CSV",
            )


def _parse_column_number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper()[:8]:
        number = 26 * number + letter - ord("A") + 1
    return number


def _format_cell(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
