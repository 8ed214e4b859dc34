"""The text formats of Moses phrase tables and of the Paraphrase Database (PPDB)."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from simulflow.base.files import write_atomically
from simulflow.base.parallel import iter_batches
from simulflow.base.tables import view_utf8_bytes
from simulflow.errors import SimulflowError
from simulflow.paraphrase.phrases import PHRASE_TABLE_SCHEMA
from simulflow.paraphrase.settings import SLOT
from simulflow.text.lines import read_lines
from simulflow.text.markup import unescape_entities

# In the order of a Moses line.
_SCORE_COLUMNS = (
    "p_source_given_target",
    "lex_source_given_target",
    "p_target_given_source",
    "lex_target_given_source",
)
_COUNT_COLUMNS = ("target_count", "source_count", "count")


def format_moses_lines(rows: pa.Table) -> pa.ChunkedArray:
    scores, counts = (
        _join_columns(" ", *(_format_numbers(rows[name]) for name in names))
        for names in (_SCORE_COLUMNS, _COUNT_COLUMNS)
    )
    source, target = _escape_pipes(rows["source"]), _escape_pipes(rows["target"])
    return _join_columns(" ||| ", source, target, scores, rows["links"], counts, "|||\n")


def format_ppdb_lines(rows: pa.Table) -> pa.ChunkedArray:
    """No parser or entailment model is used, so the label is [X] and the entailment is NA."""
    features = {
        "PPDB2.0Score=": rows["score"],
        "p(e2|e1)=": rows["probability"],
        "-logp(e2|e1)=": pc.abs(pc.ln(rows["probability"])),
        "-logp(e1|e2)=": pc.abs(pc.ln(rows["reverse_probability"])),
    }
    entries = (_join_columns("", key, _format_numbers(values)) for key, values in features.items())
    phrases = (
        pc.replace_substring(_escape_pipes(rows[name]), SLOT, "[X,1]")
        for name in ("phrase", "paraphrase")
    )
    return _join_columns(" ||| ", "[X]", *phrases, _join_columns(" ", *entries), "", "NA\n")


def write_lines(path: Path, groups: Iterable[pa.ChunkedArray]) -> None:
    """Write newline-terminated strings. The suffix of `path` selects the compression."""
    with write_atomically(path) as temporary_path, pa.output_stream(str(temporary_path)) as file:
        for lines in groups:
            data, offsets = view_utf8_bytes(lines)
            file.write(data[offsets[0] : offsets[-1]])


def read_moses(path: Path) -> Iterator[pa.Table]:
    """Yield a Moses phrase table in batches with PHRASE_TABLE_SCHEMA."""
    names = ("source", "target", "links", *_SCORE_COLUMNS, *_COUNT_COLUMNS)
    rows = (
        _parse_moses_line(line, path, line_number)
        for line_number, line in enumerate(read_lines(path), 1)
        if line.strip()
    )
    for batch in iter_batches(rows, 1 << 16):
        table = pa.table(dict(zip(names, zip(*batch, strict=True), strict=True)))
        yield table.select(PHRASE_TABLE_SCHEMA.names).cast(PHRASE_TABLE_SCHEMA)


def _parse_moses_line(line: str, path: Path, line_number: int) -> tuple[str | float, ...]:
    with suppress(ValueError, OverflowError):
        source, target, score_field, links, count_field = map(str.strip, line.split("|||")[:5])
        scores = list(map(float, score_field.split()[:4]))
        counts = [max(1, round(float(count))) for count in count_field.split()[:3]]
        if len(scores) == 4 and len(counts) == 3:
            return unescape_entities(source), unescape_entities(target), links, *scores, *counts
    raise SimulflowError(
        f"{path}, line {line_number}: expected a line of a Moses phrase table, as "
        "'source ||| target ||| 4 scores ||| links ||| 3 counts'"
    )


def _escape_pipes(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(texts, "|", "&#124;")


def _format_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return (values.cast(pa.float32()) if values.type == pa.float64() else values).cast(pa.string())


def _join_columns(separator: str, *columns: pa.ChunkedArray | str) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*columns, separator)
