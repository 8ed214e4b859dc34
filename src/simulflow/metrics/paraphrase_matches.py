"""Selects the entries of a paraphrase table that `meteor_para` may match."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.tables import read_row_groups, write_row_groups
from simulflow.metrics.meteor import MAX_PHRASE_LENGTH, ParaphraseSets
from simulflow.text.words import tokenise_text

MIN_SCORE, MIN_PROBABILITY = 3.0, 0.01
_COLUMNS = pa.schema(
    {
        "phrase": pa.string(),
        "paraphrase": pa.string(),
        "probability": pa.float64(),
        "score": pa.float64(),
    }
)


def read_meteor_paraphrases(table_path: Path, references: Iterable[str]) -> ParaphraseSets:
    """Return the eligible paraphrases of the phrases that occur in `references`."""
    phrases = {
        " ".join(tokens[start : start + length])
        for tokens in map(tokenise_text, references)
        for length in range(1, MAX_PHRASE_LENGTH + 1)
        for start in range(len(tokens))
    }
    phrase_array, paraphrases = pa.array(phrases, pa.string()), dict[str, set[str]]()
    rows = _read_eligible_rows(table_path).filter(pc.field("phrase").isin(phrase_array))
    for phrase, paraphrase in zip(*rows.select([0, 1]).to_pydict().values(), strict=True):
        paraphrases.setdefault(phrase, set()).add(paraphrase)
    return paraphrases


def write_meteor_paraphrases(table_path: Path, output_path: Path) -> None:
    """Copy the eligible rows to `output_path`, so that scoring need not read the full table."""
    write_row_groups(output_path, _COLUMNS, [_read_eligible_rows(table_path)])


def _read_eligible_rows(table_path: Path) -> pa.Table:
    is_eligible = (pc.field("score") >= MIN_SCORE) & (pc.field("probability") >= MIN_PROBABILITY)
    is_eligible &= pc.count_substring(pc.field("phrase"), " ") < MAX_PHRASE_LENGTH
    groups = read_row_groups([table_path], _COLUMNS.names)
    groups = (group.filter(is_eligible).cast(_COLUMNS) for group in groups)
    return pa.concat_tables([_COLUMNS.empty_table(), *groups])
