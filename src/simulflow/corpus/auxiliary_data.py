"""Auxiliary training data: style pairs, transcripts and adaptation pairs.

These sets skip the cleaning filters, except that rows overlapping a test set are removed.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from simulflow.base.progress import log
from simulflow.base.tables import read_table, write_row_groups
from simulflow.corpus.held_out import collect_unique_keys, compute_overlap_mask, read_keys
from simulflow.corpus.scoring import RAW_SCHEMA, SIDES, read_raw_groups
from simulflow.corpus.selection import PAIR_SCHEMA
from simulflow.corpus.settings import Layout
from simulflow.errors import require
from simulflow.text.languages import get_base_language
from simulflow.text.normalise import UnicodeForm, build_corpus_normaliser


def write_without_test_overlap(
    table: pa.Table, test_keys_path: Path, input_path: Path, output_path: Path
) -> pa.Table:
    """Write the rows of `table` whose `source` and `target` are in no test set.

    Returns:
        The unfiltered table, against which a test set added later can be checked.
    """
    kept = table.filter(~compute_overlap_mask(table, read_keys(test_keys_path)))
    require(len(kept), f"every row of {input_path} shares a sentence with a test set")
    log.info(f"kept {len(kept):,} rows; removed {len(table) - len(kept):,} found in a test set")
    write_row_groups(output_path, kept.schema, [kept])
    return table


def write_style_rows(
    rows: list[list[str]], test_keys_path: Path, input_path: Path, output_path: Path
) -> pa.Table:
    """Write each row's first cell as `source`, and its last two as `target` and `speech`."""
    columns = [[row[index] for row in rows] for index in (0, -2, -1)]
    return write_without_test_overlap(
        pa.table(columns, names=[*SIDES, "speech"]), test_keys_path, input_path, output_path
    )


def read_table_rows(path: Path) -> list[list[str]]:
    return list(map(list, zip(*read_table(path).to_pydict().values(), strict=True)))


def prepare_adaptation_data(
    files: Sequence[Path],
    languages: Sequence[str],
    layout: Layout,
    form: UnicodeForm,
    test_keys_path: Path,
    output_path: Path,
) -> pa.Table:
    """Normalise adaptation pairs, and write those that are non-empty and in no test set."""
    raw_table = pa.concat_tables(
        [RAW_SCHEMA.empty_table(), *read_raw_groups(files, languages, layout)]
    )
    columns = {
        "id": np.arange(len(raw_table)),
        "corpus": [files[0].name] * len(raw_table),
        "line": raw_table["line"],
    }
    for side, code in zip(SIDES, languages, strict=True):
        normalise = build_corpus_normaliser(get_base_language(code), layout.tokenised, form)
        columns[side] = list(map(normalise, raw_table[side].to_pylist()))
    is_nonempty = [all(pair) for pair in zip(columns["source"], columns["target"], strict=True)]
    return write_without_test_overlap(
        pa.table(columns, PAIR_SCHEMA).filter(is_nonempty), test_keys_path, files[0], output_path
    )


def write_dev_without_overlap(
    dev_path: Path, adaptation_paths: Sequence[Path], output_path: Path
) -> None:
    """Write the dev set without the sentences that occur in the adaptation data."""
    table = read_table(dev_path)
    keys = collect_unique_keys(read_table(path, SIDES) for path in adaptation_paths)
    kept = table.filter(~compute_overlap_mask(table.select([0, 1]).rename_columns(SIDES), keys))
    require(len(kept), "`adapt` contains the whole dev set. Leave some lines for tuning")
    write_row_groups(output_path, kept.schema, [kept])
