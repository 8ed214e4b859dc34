"""Preparation of dev and test sets, and detection of their sentences in training data."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from simulflow.base.ragged import Array
from simulflow.base.tables import read_table, write_row_groups
from simulflow.corpus.formats.columns import Column
from simulflow.corpus.keys import compute_sentence_keys
from simulflow.corpus.language_id import check_language_order
from simulflow.corpus.reader import build_pair_columns, read_rows, read_sentences
from simulflow.corpus.settings import Layout
from simulflow.errors import require
from simulflow.text.asr_format import format_as_asr_output
from simulflow.text.languages import get_base_language
from simulflow.text.normalise import UnicodeForm, build_corpus_normaliser

KEY_SCHEMA = pa.schema({"key": pa.uint64()})


def prepare_test_set(
    files: Sequence[Path],
    reference_names: Sequence[str],
    languages: Sequence[str],
    layout: Layout,
    form: UnicodeForm,
    output_path: Path,
    as_asr_output: bool = False,
) -> None:
    """Normalise a dev or test set, without filtering, and write it as Parquet.

    The columns are `source` and `reference_names`. With `as_asr_output`, the source is lower-cased
    and stripped of punctuation.
    """
    columns = build_pair_columns(languages)
    if len(reference_names) > 1:
        columns[1:] = [Column(name, languages[1]) for name in reference_names]
    sides = zip(*(cells for _, cells in read_rows(files, columns, layout)), strict=True)
    column_languages = [languages[0], *[languages[1]] * len(reference_names)]
    normalisers = [
        build_corpus_normaliser(get_base_language(code), layout.tokenised, form)
        for code in column_languages
    ]
    texts = [list(map(normalise, side)) for normalise, side in zip(normalisers, sides, strict=True)]
    location = " and ".join(map(str, files))
    for reference in texts[1:]:
        check_language_order([texts[0], reference], languages, location)
    texts[0] = list(map(format_as_asr_output, texts[0])) if as_asr_output else texts[0]
    table = pa.table(texts, names=["source", *reference_names])
    for name, side in zip(table.column_names, texts, strict=True):
        require(any(side), f"every {name} in {location} is blank")
    write_row_groups(output_path, table.schema, [table])


def prepare_references(
    files: Sequence[Path],
    reference_names: Sequence[str],
    language: str,
    layout: Layout,
    form: UnicodeForm,
    output_path: Path,
) -> None:
    """Write a test set with an empty `source` column, for speech that has no transcript."""
    normalise = build_corpus_normaliser(get_base_language(language), layout.tokenised, form)
    texts = [[normalise(cells[0]) for _, cells in read_sentences(file, layout)] for file in files]
    for file, side in zip(files, texts, strict=True):
        require(any(side), f"every line of {file} is blank")
        require(
            len(side) == len(texts[0]),
            f"{file} has {len(side)} lines, but {files[0]} has {len(texts[0])}",
        )
    table = pa.table([[""] * len(texts[0]), *texts], names=["source", *reference_names])
    write_row_groups(output_path, table.schema, [table])


def collect_unique_keys(tables: Iterable[pa.Table]) -> Array:
    """Return the sorted, distinct, non-zero sentence keys of all columns."""
    keys = [compute_sentence_keys(column) for table in tables for column in table.columns]
    unique_keys = np.unique(np.concatenate([np.zeros(1, np.uint64), *keys]))
    return unique_keys[1:]


def write_keys(test_sets: Sequence[Path], output_path: Path) -> None:
    write_row_groups(
        output_path,
        KEY_SCHEMA,
        [pa.table([collect_unique_keys(map(read_table, test_sets))], schema=KEY_SCHEMA)],
    )


def read_keys(path: Path) -> Array:
    keys: Array = read_table(path)["key"].to_numpy()
    return keys


def compute_overlap_mask(pairs: pa.Table, keys: Array) -> Array:
    """Return, per pair, whether the key of its source or target is in `keys`."""
    return np.isin(compute_sentence_keys(pairs["source"]), keys) | np.isin(
        compute_sentence_keys(pairs["target"]), keys
    )
