"""Record formats: JSON, JSON Lines and Parquet. A nested field has a path, as translation.de."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from simulflow.base.tables import ROW_GROUP_SIZE, open_table, report_read_errors
from simulflow.corpus.formats.columns import Column, Row, format_missing_columns, locate_columns
from simulflow.corpus.formats.grid import read_grid
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import COMPRESSION_SUFFIXES, open_bytes, read_all_lines, read_lines

Record = tuple[int, Any]  # A line or row number, and the decoded value.
MAX_NESTING_DEPTH = 100
_locate_columns_cached = lru_cache(64)(locate_columns)
_decode_json = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).raw_decode


def read_jsonl_records(path: Path, encoding: str) -> Iterator[Record]:
    for line_number, line in enumerate(read_lines(path, encoding), 1):
        for value in _parse_json_values(line, path, line_number):
            yield line_number, value


def read_json_records(path: Path, encoding: str) -> Iterator[Record]:
    """Read an array of rows, an object with one such array, or an object of column arrays."""
    rows = list(_parse_json_values("\n".join(read_all_lines(path, encoding)), path, 1))
    if len(rows) == 1 and isinstance(rows[0], list):
        rows = rows[0]
    elif len(rows) == 1 and isinstance(rows[0], dict):
        arrays = {key: value for key, value in rows[0].items() if isinstance(value, list) and value}
        table_keys = [key for key, array in arrays.items() if isinstance(array[0], dict | list)]
        require(
            len(table_keys) < 2,
            f"{path} has several tables: {', '.join(table_keys)}. Keep only one",
        )
        if table_keys:
            rows = arrays[table_keys[0]]
        elif len(arrays) > 1:
            lengths = {key: len(array) for key, array in arrays.items()}
            require(
                len(set(lengths.values())) == 1, f"{path}: the arrays' lengths differ: {lengths}"
            )
            rows = [
                dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)
            ]
    return enumerate(rows, 1)


def read_parquet_records(path: Path, _encoding: str) -> Iterator[Record]:
    with open_bytes(path) as stream, report_read_errors(path):
        compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
        file = open_table(pa.BufferReader(stream.read()) if compressed else path)
        batches = file.iter_batches(ROW_GROUP_SIZE)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def convert_records_to_rows(
    records: Iterator[Record], columns: Sequence[Column], explicit_columns: bool, location: str
) -> Iterator[Row]:
    """Select `columns` from each record. For list records and the parameters, see `read_grid`."""
    first_records = list(islice(records, 1))
    records = chain(first_records, records)
    if first_records and isinstance(first_records[0][1], list):
        rows = (
            (row_number, _convert_list_row(row, f"{location} {row_number}"))
            for row_number, row in records
        )
        yield from read_grid(rows, columns, explicit_columns, location)
        return
    for row_number, record in records:
        row_location = f"{location} {row_number}"
        yield (
            row_number,
            _select_cells(dict(_flatten_fields(record, row_location)), columns, row_location),
        )


def extract_record_texts(records: Iterable[Record]) -> Iterator[str]:
    """Yield every string value, at any depth."""
    for _, record in records:
        stack = [record]
        while stack:
            value = stack.pop()
            if isinstance(value, str):
                yield _convert_to_text(value)
            elif isinstance(value, dict | list | tuple):
                stack.extend(value.values() if isinstance(value, dict) else value)


def _parse_json_values(text: str, path: Path, first_line: int) -> Iterator[Any]:
    """Yield the consecutive top-level JSON values in `text`."""
    offset = 0
    try:
        while (offset := _skip_whitespace(text, offset)) < len(text):
            value, offset = _decode_json(text, offset)
            yield value
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise SimulflowError(f"{path}, line {line}: not JSON ({error.msg})") from None
    except RecursionError:
        raise SimulflowError(f"{path}, line {first_line}: not JSON (nested too deeply)") from None


def _skip_whitespace(text: str, offset: int) -> int:
    while offset < len(text) and text[offset].isspace():
        offset += 1
    return offset


def _flatten_fields(
    value: Any, location: str, name: str = "", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
    elif depth == MAX_NESTING_DEPTH:
        raise SimulflowError(f"{location}: nested more than {MAX_NESTING_DEPTH} levels deep")
    else:
        for key, item in value.items():
            yield from _flatten_fields(
                item, location, f"{name}.{key}" if name else str(key), depth + 1
            )


def _select_cells(fields: dict[str, Any], columns: Sequence[Column], location: str) -> list[str]:
    names = tuple(fields)
    indices = _locate_columns_cached(tuple(columns), names)
    if indices is None:
        raise SimulflowError(f"{location}: {format_missing_columns(columns, names)}")
    cells = []
    for name in (None if index is None else names[index] for index in indices):
        value = None if name is None else fields[name]
        if isinstance(value, list | bytes):
            raise SimulflowError(f"{location}: '{name}' is not text")
        cells.append(_convert_to_text(value))
    return cells


def _convert_list_row(row: Any, location: str) -> list[str]:
    is_flat = isinstance(row, list) and not any(isinstance(cell, list | dict) for cell in row)
    require(is_flat, f"{location}: not a list of texts")
    return list(map(_convert_to_text, row))


def _convert_to_text(value: object) -> str:
    """Convert to a string, dropping the lone surrogates that JSON escapes can produce."""
    return "" if value is None else str(value).encode(errors="ignore").decode()
