"""The file-level jobs that build phrase tables and paraphrase tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.bitext import LINKED_SCHEMA, TOKEN_COLUMNS, encode_tokens, split_at_spaces
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import log
from simulflow.base.tables import (
    Shard,
    build_list_array,
    combine_chunks,
    read_row_groups,
    spool_tables,
    write_row_groups,
)
from simulflow.errors import require
from simulflow.paraphrase import formats, phrases, pivot, ranking
from simulflow.paraphrase.aligned_corpus import build_aligned_corpus
from simulflow.paraphrase.graph import build_graph
from simulflow.paraphrase.settings import SLOT, PivotSettings
from simulflow.paraphrase.sidecars import (
    NGRAMS_FILENAME,
    PIVOTS_FILENAME,
    SENTENCES_FILENAME,
    get_context_directory,
    get_sentences_path,
)
from simulflow.text.lines import get_format_suffix
from simulflow.text.ngrams import write_ngrams

RowGroupReader = Callable[[], Iterable[pa.Table]]  # Each call reads from the first row group.
SENTENCE_SCHEMA = pa.schema(
    {"text": pa.string(), "other": pa.string(), "links": pa.list_(pa.int32())}
)
_TEXT_FORMATTERS = {".moses": formats.format_moses_lines, ".ppdb": formats.format_ppdb_lines}


def extract_phrase_shard(
    corpus_path: Path,
    max_length: int,
    with_slots: bool,
    shard: Shard,
    threads: int,
    output_path: Path,
) -> None:
    """Write one shard of a phrase table, without its target counts."""
    corpus = build_aligned_corpus(read_row_groups([corpus_path], LINKED_SCHEMA.names))
    groups = phrases.extract_phrase_pairs(corpus, max_length, with_slots, shard, threads)
    write_row_groups(output_path, phrases.PARTIAL_TABLE_SCHEMA, groups)


def merge_phrase_shards(
    read_shards: RowGroupReader, corpus: Iterable[pa.Table], output_path: Path, threads: int = 1
) -> None:
    """Write the complete phrase table, and `corpus` as its sidecar file."""
    groups = phrases.add_target_counts(read_shards)
    _write_table(output_path, phrases.PHRASE_TABLE_SCHEMA, groups, threads)
    write_row_groups(get_sentences_path(output_path), LINKED_SCHEMA, corpus)


def build_phrase_table(
    corpus: Iterable[pa.Table], max_length: int, with_slots: bool, threads: int, output_path: Path
) -> None:
    """Extract and merge a phrase table in one process."""
    check_suffix(output_path, ".moses")
    with (
        spool_tables(corpus) as read_corpus,
        spool_tables(
            phrases.extract_phrase_pairs(
                build_aligned_corpus(read_corpus()), max_length, with_slots, threads=threads
            )
        ) as read_shards,
    ):
        merge_phrase_shards(read_shards, read_corpus(), output_path, threads)


def build_paraphrase_table(
    table_paths: Sequence[Path],
    settings: PivotSettings,
    output_path: Path,
    side: str = "target",
    ratings: dict[tuple[str, str], float] | None = None,
    threads: int = 1,
) -> None:
    """Write the paraphrases of one `side` of some phrase tables, ranked to fit `ratings` if given.

    Pattern tables are ranked by the log-linear model. A Parquet output also gets its sidecars.
    """
    check_suffix(output_path, ".ppdb")
    readers = [partial(_read_phrase_table, path) for path in table_paths]
    graph = build_graph(readers, side, settings.max_edges, threads)
    has_patterns = len(graph.phrases) and pc.all(pc.match_substring(graph.phrases, SLOT)).as_py()
    weights = ranking.LOG_LINEAR_WEIGHTS if has_patterns else ranking.DEFAULT_WEIGHTS
    metadata: dict[str, object] = {}
    if ratings:
        weights, statistics = pivot.fit_ranking(graph, settings, ratings, weights)
        metadata["fit"] = statistics
        log.info(", ".join(f"{name} {value:.4g}" for name, value in statistics.items()))
    metadata["weights"] = weights
    groups = pivot.generate_paraphrases(graph, settings, weights, threads)
    _write_table(output_path, pivot.PARAPHRASE_SCHEMA, groups, threads, metadata, "phrase")
    if get_format_suffix(output_path) == ".parquet":
        directory, groups = get_context_directory(output_path), pivot.generate_pivot_rows(graph)
        write_row_groups(directory / PIVOTS_FILENAME, pivot.PIVOT_SCHEMA, groups, None, "phrase")
        del graph, groups
        _write_corpus_sidecars(list(map(get_sentences_path, table_paths)), side, directory)


def export_table(table_path: Path, output_path: Path) -> None:
    """Convert a Parquet table to the text format that the suffix of `output_path` names."""
    is_moses = get_format_suffix(output_path) == ".moses"
    schema = phrases.PHRASE_TABLE_SCHEMA if is_moses else pivot.PARAPHRASE_SCHEMA
    _write_table(output_path, schema, read_row_groups([table_path], schema.names), 1)


def check_suffix(output_path: Path, text_suffix: str) -> None:
    require(
        output_path.suffix.lower() == ".parquet" or get_format_suffix(output_path) == text_suffix,
        f"the name {output_path} must end in .parquet or {text_suffix}",
    )


def _write_table(
    output_path: Path,
    schema: pa.Schema,
    groups: Iterable[pa.Table],
    threads: int,
    metadata: dict[str, object] | None = None,
    sorted_column: str | None = None,
) -> None:
    if format_lines := _TEXT_FORMATTERS.get(get_format_suffix(output_path)):
        formats.write_lines(output_path, map_in_order(format_lines, groups, threads))
    else:
        write_row_groups(output_path, schema, groups, metadata, sorted_column)


def _read_phrase_table(path: Path, columns: Sequence[str]) -> Iterator[pa.Table]:
    if path.suffix.lower() == ".parquet":
        return read_row_groups([path], columns)
    return formats.read_moses(path)


def _write_corpus_sidecars(corpus_paths: Sequence[Path], side: str, directory: Path) -> None:
    """Write the example sentences and their trigram model.

    Missing `corpus_paths` are skipped, since a table that Moses made has no corpus.
    """
    sentences_path = directory / SENTENCES_FILENAME
    groups = read_row_groups([path for path in corpus_paths if path.exists()])
    write_row_groups(sentences_path, SENTENCE_SCHEMA, map(partial(_format_sentences, side), groups))
    texts = (combine_chunks(group["text"]) for group in read_row_groups([sentences_path], ["text"]))
    tokens = pa.chunked_array(map(split_at_spaces, texts), pa.list_(pa.string()))
    sentences, vocabulary = encode_tokens(tokens)
    del tokens
    write_ngrams(sentences, vocabulary.to_pylist(), directory / NGRAMS_FILENAME)


def _format_sentences(side: str, group: pa.Table) -> pa.Table:
    """Convert aligned pairs to SENTENCE_SCHEMA, with `side` as "text" and first in each link.

    "text" has a space at both ends, so that a substring search can match whole tokens.
    """
    other, text = (pc.binary_join(group[name], " ") for name in TOKEN_COLUMNS)
    links = combine_chunks(group["links"])
    if side == "source":
        text, other = other, text
    else:
        link_pairs = links.flatten().to_numpy().reshape(-1, 2)
        links = build_list_array(np.ravel(link_pairs[:, ::-1]), links.offsets)
    padded_text = pc.binary_join_element_wise("", text, "", " ")
    return pa.table([padded_text, other, links], SENTENCE_SCHEMA.names)
