"""Parquet tables, written and read one row group at a time.

A shard is a range of whole row groups, so no result depends on the number of shards.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simulflow.base.files import (
    FORMAT_VERSION,
    check_version,
    report_write_errors,
    write_atomically,
)
from simulflow.base.progress import track_progress
from simulflow.base.ragged import Ragged
from simulflow.errors import SimulflowError, require

ROW_GROUP_SIZE = 4096
_METADATA_KEY = b"simulflow"


class Shard(NamedTuple):
    shard_index: int = 0
    shard_count: int = 1

    def select_range(self, item_count: int) -> range:
        return range(
            item_count * self.shard_index // self.shard_count,
            item_count * (self.shard_index + 1) // self.shard_count,
        )


SINGLE_SHARD = Shard()


@contextmanager
def open_table_writer(
    path: Path,
    schema: pa.Schema,
    metadata: dict[str, Any] | None = None,
    sorted_column: str | None = None,
) -> Iterator[pq.ParquetWriter]:
    schema_metadata = {
        _METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **(metadata or {})})
    }
    options = {
        "use_dictionary": False,
        "write_statistics": [sorted_column] if sorted_column else False,
        "write_page_checksum": True,
    }
    with (
        write_atomically(path) as temporary_path,
        pq.ParquetWriter(
            temporary_path, schema.with_metadata(schema_metadata), **options
        ) as writer,
    ):
        yield writer


def write_row_groups(
    path: Path,
    schema: pa.Schema,
    groups: Iterable[pa.Table],
    metadata: dict[str, Any] | None = None,
    sorted_column: str | None = None,
) -> None:
    """Write each non-empty table of `groups` as one row group.

    The minimum and maximum of `sorted_column` are recorded for each row group.
    """
    with open_table_writer(path, schema, metadata, sorted_column) as writer:
        for group in groups:
            if len(group):
                writer.write_table(group.select(schema.names).cast(schema), len(group))


@contextmanager
def report_read_errors(path: Path) -> Iterator[None]:
    """Report Arrow's errors as damage to `path`.

    Wrap every read from an open table in this, since a corrupt page fails only when it is read.
    """
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, json.JSONDecodeError) as error:
        cause = " ".join(str(error).split())
        raise SimulflowError(f"cannot read {path} as Parquet: {cause}") from None


def open_table(path: Path, columns: Sequence[str] = ()) -> pq.ParquetFile:
    """Open a Parquet file that must have `columns`. One without a format version is accepted."""
    with report_read_errors(path):
        file = pq.ParquetFile(path, page_checksum_verification=True)
        version, names = (
            read_table_metadata(file).get("format_version"),
            file.schema_arrow.names,
        )
    check_version(path, version or FORMAT_VERSION)
    for column in columns:
        require(column in names, f"{path} has no column '{column}'; it has {', '.join(names)}")
    return file


def read_table_metadata(file: pq.ParquetFile) -> dict[str, Any]:
    return dict(json.loads((file.schema_arrow.metadata or {}).get(_METADATA_KEY, "{}")))


def read_row_groups(
    paths: Iterable[Path], columns: Sequence[str] = (), shard: Shard = SINGLE_SHARD, label: str = ""
) -> Iterator[pa.Table]:
    """Yield the non-empty row groups of `paths` in `shard`. With a `label`, log progress."""
    files = [(path, open_table(path, columns)) for path in paths]
    groups = [
        (path, file, group_index)
        for path, file in files
        for group_index in range(file.num_row_groups)
        if file.metadata.row_group(group_index).num_rows
    ]
    indices = shard.select_range(len(groups))
    for index in track_progress(indices, label, len(indices)) if label else indices:
        path, file, group_index = groups[index]
        with report_read_errors(path):
            group = file.read_row_group(group_index, list(columns) or None, use_threads=False)
        yield group


def read_table(path: Path, columns: Sequence[str] = ()) -> pa.Table:
    with report_read_errors(path):
        return open_table(path, columns).read(list(columns) or None)


@contextmanager
def spool_tables(groups: Iterable[pa.Table]) -> Iterator[Callable[[], Iterator[pa.Table]]]:
    """Write `groups` to a temporary file, and yield a function that iterates over them again."""
    description = f"a temporary file in {tempfile.gettempdir()} (TMPDIR)"
    with report_write_errors(description), tempfile.TemporaryFile() as file:
        offsets = [0]
        for group in groups:
            with pa.ipc.new_stream(file, group.schema) as writer:
                writer.write_table(group)
            offsets.append(file.tell())

        def read_tables() -> Iterator[pa.Table]:
            for start, stop in pairwise(offsets):
                file.seek(start)
                yield pa.ipc.open_stream(file.read(stop - start)).read_all()

        yield read_tables


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def convert_lists_to_ragged(
    lists: pa.Array | pa.ChunkedArray, values: pa.Array | None = None
) -> Ragged:
    """Convert a list column to int32 rows. `values`, if given, replaces its flattened items."""
    lists = combine_chunks(lists)
    starts = lists.offsets.to_numpy().astype(np.int64)
    flat_values = lists.flatten() if values is None else values
    return Ragged(flat_values.to_numpy(zero_copy_only=False).astype(np.int32), starts - starts[0])


def build_list_array(values: Any, offsets: Any) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def view_utf8_bytes(strings: pa.Array | pa.ChunkedArray) -> Ragged:
    """Return the UTF-8 bytes of each string as a row, without copying them."""
    strings = combine_chunks(strings).cast(pa.large_string())
    _, starts, data = strings.buffers()
    starts = np.frombuffer(starts, np.int64)[strings.offset : strings.offset + len(strings) + 1]
    values = np.frombuffer(data or b"", np.uint8)
    values.flags.writeable = False  # Numba would compile a second version for writable arrays.
    return Ragged(values, starts.copy())


def build_string_array(rows: Ragged) -> pa.Array:
    return pa.LargeStringArray.from_buffers(
        rows.row_count, *map(pa.py_buffer, (rows.starts, rows.values))
    )
