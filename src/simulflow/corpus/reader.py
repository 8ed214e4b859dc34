"""Reads parallel text in any supported format, for training, dev, test and style data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from simulflow.corpus.formats.archive import read_zip, read_zip_texts
from simulflow.corpus.formats.columns import Column, Row
from simulflow.corpus.formats.delimited import read_delimited, read_delimited_texts
from simulflow.corpus.formats.detection import detect_format
from simulflow.corpus.formats.plain import zip_parallel_lines
from simulflow.corpus.formats.po import read_po_units
from simulflow.corpus.formats.records import (
    convert_records_to_rows,
    extract_record_texts,
    read_json_records,
    read_jsonl_records,
    read_parquet_records,
)
from simulflow.corpus.formats.sgml import read_sgml, read_sgml_segments
from simulflow.corpus.formats.subtitles import read_subtitle_texts, read_subtitles
from simulflow.corpus.formats.tmx import read_tmx_units
from simulflow.corpus.formats.units import convert_units_to_rows
from simulflow.corpus.formats.wmt import read_wmt_units
from simulflow.corpus.formats.workbook import read_workbook, read_workbook_texts
from simulflow.corpus.formats.xliff import read_xliff_units
from simulflow.corpus.formats.xml import find_declared_languages
from simulflow.corpus.settings import Format, Layout
from simulflow.errors import require
from simulflow.text.lines import read_lines

_RECORD_READERS = {
    "json": read_json_records,
    "jsonl": read_jsonl_records,
    "parquet": read_parquet_records,
}
_UNIT_READERS = {
    "tmx": read_tmx_units,
    "xliff": read_xliff_units,
    "wmt": read_wmt_units,
    "po": read_po_units,
}
_DELIMITED_FORMATS = ("text", "tsv", "csv", "bars")
_SUBTITLE_FORMATS = ("srt", "vtt")
_MONOLINGUAL_FORMATS = ("sgml", *_SUBTITLE_FORMATS)


def build_pair_columns(languages: Sequence[str]) -> list[Column]:
    return [Column("source", languages[0]), Column("target", languages[1])]


def read_rows(files: Sequence[Path], columns: Sequence[Column], layout: Layout) -> Iterator[Row]:
    """Read parallel text from one table, or from one file per column.

    Args:
        files: One file with all columns, or one file per entry of `columns`.
        columns: The columns to extract, in output order.
        layout: The format, encoding, column names and row range.

    Returns:
        An iterator of (line number, cells), with one cell per column, not yet normalised.
    """
    if len(files) > 1:
        rows = _read_sides(files, columns, layout)
    else:
        rows = _read_table(files[0], apply_column_names(columns, layout), layout)
    return _select_row_range(rows, layout, files[0])


def read_sentences(path: Path, layout: Layout) -> Iterator[Row]:
    """Read a monolingual file as rows with one cell each."""
    return _select_row_range(_read_sides([path], [Column("source")], layout), layout, path)


def read_parallel(files: Sequence[Path], encoding: str) -> Iterator[Row]:
    """Read line-parallel text files as rows, including trailing blank lines."""
    return zip_parallel_lines([read_lines(file, encoding) for file in files], files, trim=False)


def is_table(path: Path) -> bool:
    """Whether the format of `path` holds several columns or languages."""
    return detect_format(path, Layout()) not in ("text", *_MONOLINGUAL_FORMATS)


def read_all_texts(path: Path, columns: Sequence[Column], encoding: str) -> Iterator[str]:
    """Yield the text of every column, language and reference in a file.

    `columns` is used only to recognise a header, and to select the members of a zip archive.
    """
    file_format = detect_format(path, Layout(encoding=encoding))
    if file_format in _RECORD_READERS:
        return extract_record_texts(_RECORD_READERS[file_format](path, encoding))
    if file_format in _UNIT_READERS:
        return (
            text
            for _, texts in _UNIT_READERS[file_format](path, encoding)
            for text in texts.values()
        )
    if file_format in _SUBTITLE_FORMATS:
        return read_subtitle_texts(path, encoding)
    if file_format == "sgml":
        segments = read_sgml_segments(path, encoding).values()
        return (text for _, texts in segments for text in texts.values())
    if file_format == "xlsx":
        return read_workbook_texts(path, columns)
    if file_format == "zip":
        return read_zip_texts(path, columns, encoding)
    return read_delimited_texts(path, file_format, columns, encoding)


def apply_column_names(columns: Sequence[Column], layout: Layout) -> Sequence[Column]:
    """Return `columns` with the names or numbers given in `layout.columns`, if any."""
    if not layout.columns:
        return columns
    required = [str(column.name) for column in columns if not column.optional]
    require(
        len(required) <= len(layout.columns) <= len(columns),
        f"`columns` needs one entry each for {', '.join(required)}",
    )
    renamed_columns = [
        replace(column, name=name, language=None, optional=False)
        for column, name in zip(columns, layout.columns, strict=False)
    ]
    return [*renamed_columns, *columns[len(renamed_columns) :]]


def _select_row_range(rows: Iterator[Row], layout: Layout, path: Path) -> Iterator[Row]:
    first, last = layout.lines or (1, None)
    row_count = 0
    for row_count, row in enumerate(rows, 1):
        if first <= row_count <= (last or row_count):
            yield row
    require(row_count, f"{path} is empty")
    require(
        row_count >= (last or 0), f"{path} has {row_count} rows, but `lines` asks for up to {last}"
    )


def _read_table(path: Path, columns: Sequence[Column], layout: Layout) -> Iterator[Row]:
    file_format = detect_format(path, layout)
    encoding = layout.encoding
    explicit_columns = bool(layout.columns)
    require(
        file_format not in _MONOLINGUAL_FORMATS,
        f"{path} is {file_format.upper()}, which holds one language. Pass one file per language",
    )
    if file_format in _RECORD_READERS:
        location = f"{path}, {'line' if file_format == 'jsonl' else 'row'}"
        return convert_records_to_rows(
            _RECORD_READERS[file_format](path, encoding), columns, explicit_columns, location
        )
    if file_format in _UNIT_READERS:
        languages = (
            find_declared_languages(path, encoding)
            if file_format != "po" and path.is_file()
            else ()
        )
        return convert_units_to_rows(
            _UNIT_READERS[file_format](path, encoding), languages, columns, path
        )
    if file_format == "xlsx":
        return read_workbook(path, columns, explicit_columns)
    if file_format == "zip":
        return read_zip(path, columns, encoding)
    return read_delimited(path, file_format, columns, layout)


def _read_sides(files: Sequence[Path], columns: Sequence[Column], layout: Layout) -> Iterator[Row]:
    file_formats = [detect_format(file, layout) for file in files]
    if all(file_format in _SUBTITLE_FORMATS for file_format in file_formats):
        return read_subtitles(files, layout.encoding)
    if all(file_format == "sgml" for file_format in file_formats):
        return read_sgml(files, columns, layout.encoding)
    sides = [
        _read_side(*arguments, layout)
        for arguments in zip(files, file_formats, columns, strict=False)
    ]
    return zip_parallel_lines(sides, files)


def _read_side(path: Path, file_format: Format, column: Column, layout: Layout) -> Iterator[str]:
    if file_format in _DELIMITED_FORMATS:
        return read_lines(path, layout.encoding)
    require(
        file_format in ("wmt", *_MONOLINGUAL_FORMATS),
        f"{path} is {file_format.upper()}, which holds both languages. "
        "Pass it as the only file, or set `format` to text if it is plain text",
    )
    if file_format == "wmt":
        rows = _read_table(path, [column], layout)
    else:
        rows = _read_sides([path], [column], layout)
    return (cells[0] for _, cells in rows)
