"""Sentence keys of the files given with `--exclude`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from simulflow.base.parallel import iter_batches
from simulflow.base.ragged import Array
from simulflow.base.tables import ROW_GROUP_SIZE
from simulflow.corpus.held_out import collect_unique_keys
from simulflow.corpus.reader import build_pair_columns, read_all_texts
from simulflow.corpus.settings import Layout
from simulflow.errors import SimulflowError, require


def read_excluded_keys(files: Sequence[Path], languages: Sequence[str], layout: Layout) -> Array:
    """Return the sorted keys of the text in every column, whatever each file's layout."""
    keys = [np.zeros(0, np.uint64)]
    for file in files:
        try:
            file_keys = _read_file_keys(file, languages, "utf-8")
        except SimulflowError:
            # UTF-8 is tried first, because most other encodings accept any bytes.
            if layout.encoding == "utf-8" or not file.is_file():
                raise
            file_keys = _read_file_keys(file, languages, layout.encoding)
        require(len(file_keys), f"{file} has no sentences to exclude")
        keys.append(file_keys)
    return np.unique(np.concatenate(keys))


def _read_file_keys(file: Path, languages: Sequence[str], encoding: str) -> Array:
    texts = read_all_texts(file, build_pair_columns(languages), encoding)
    return collect_unique_keys(
        pa.table({"text": group}) for group in iter_batches(texts, ROW_GROUP_SIZE)
    )
