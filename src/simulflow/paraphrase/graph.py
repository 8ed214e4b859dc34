"""Phrase tables as one bipartite graph between phrases and their translations, the pivots."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.bitext import encode_tokens, split_at_spaces
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import log
from simulflow.base.ragged import Array, compute_offsets
from simulflow.base.tables import view_utf8_bytes
from simulflow.paraphrase.phrases import PHRASE_TABLE_SCHEMA
from simulflow.paraphrase.settings import SLOT
from simulflow.paraphrase.spans import hash_rows

PUNCTUATION, FUNCTION, CONTENT = range(3)  # The token classes.
MIN_FUNCTION_WORD_FREQUENCY = 0.0015  # As a fraction of all tokens.
MAX_FUNCTION_WORDS = 80
ColumnReader = Callable[[Sequence[str]], Iterable[pa.Table]]  # Reads columns of one phrase table.
_OTHER_SIDE = {"source": "target", "target": "source"}
_COUNT_COLUMNS = ("count", "source_count", "target_count")
_GRAPH_COLUMNS = [name for name in PHRASE_TABLE_SCHEMA.names if name != "links"]
EDGE_SCHEMA = pa.schema(
    {
        "phrase": pa.string(),
        "pivot": pa.string(),
        "p_pivot": pa.float64(),  # p(pivot | phrase), divided by the number of tables.
        "p_phrase": pa.float64(),  # p(phrase | pivot)
        "lex_pivot": pa.float32(),  # The lexical weights, as geometric means per token.
        "lex_phrase": pa.float32(),
        "count": pa.int32(),
        "phrase_count": pa.int32(),
        "table": pa.int16(),  # The index of the phrase table.
    }
)


class GraphArrays(NamedTuple):
    """The graph as flat arrays for the kernels, with adjacency lists in both directions."""

    phrase_offsets: Array  # [phrase + 1] into the edge arrays, sorted by phrase and then pivot.
    phrase_ids: Array  # [edge]
    pivot_ids: Array  # [edge]
    p_pivot: Array  # [edge]. This and the next three are as in EDGE_SCHEMA.
    p_phrase: Array
    lex_pivot: Array
    lex_phrase: Array
    edge_counts: Array  # [edge]
    pivot_offsets: Array  # [pivot + 1] into the next two, sorted by pivot and descending p_phrase.
    phrase_ids_by_pivot: Array
    p_phrase_by_pivot: Array
    phrase_counts: Array  # [phrase]
    token_offsets: Array  # [phrase + 1] into token_ids.
    token_ids: Array
    token_classes: Array  # [token id]
    byte_offsets: Array  # [token id + 1] into token_bytes.
    token_bytes: Array


@dataclass(frozen=True)
class PivotGraph:
    phrases: pa.Array  # The text of each phrase id, in byte order.
    pivots: pa.Table  # The columns "pivot" and "table" of each edge.
    arrays: GraphArrays


def build_graph(
    readers: Sequence[ColumnReader], side: str, max_edges: int, threads: int = 1
) -> PivotGraph:
    """Build the graph whose phrases are the `side` ("source" or "target") of the phrase tables."""
    unigram_counts: Counter[str] = Counter()
    batches = [EDGE_SCHEMA.empty_table()]
    phrase_hashes, pivot_hashes = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]
    min_count = _find_min_phrase_count(readers, side, max_edges)
    for table_index, read_columns in enumerate(readers):
        table_unigram_counts: dict[str, int] = {}
        extract_edges = partial(_extract_edges, side, min_count, table_index, len(readers))
        for edges, counts in map_in_order(extract_edges, read_columns(_GRAPH_COLUMNS), threads):
            table_unigram_counts.update(counts)
            batches.append(edges)
            phrase_hashes.append(hash_rows(*view_utf8_bytes(edges["phrase"])))
            pivot_hashes.append(
                hash_rows(*view_utf8_bytes(edges["pivot"])) + np.uint64(table_index)
            )
        for text, count in table_unigram_counts.items():
            unigram_counts[text.replace(SLOT, "").strip()] += count
    edges = pa.concat_tables(batches)
    del batches
    _, first_edges, hash_ranks = np.unique(
        np.concatenate(phrase_hashes), return_index=True, return_inverse=True
    )
    phrases = edges["phrase"].cast(pa.large_string()).take(first_edges).combine_chunks()
    edges = edges.drop_columns("phrase")
    byte_order = pc.sort_indices(phrases).to_numpy()
    phrases = phrases.take(byte_order)
    phrase_ids = np.argsort(byte_order).astype(np.int32)[hash_ranks]
    pivot_ids = np.unique(np.concatenate(pivot_hashes), return_inverse=True)[1].astype(np.int32)
    order = np.argsort(phrase_ids.astype(np.int64) << 32 | pivot_ids)
    phrase_ids, pivot_ids = phrase_ids[order], pivot_ids[order]
    columns = {name: edges[name].to_numpy()[order] for name in EDGE_SCHEMA.names[2:]}
    pivots = pa.table(
        {"pivot": edges["pivot"].cast(pa.large_string()).take(order), "table": columns.pop("table")}
    )
    del edges
    phrase_counts = np.zeros(len(phrases), np.int32)
    np.maximum.at(phrase_counts, phrase_ids, columns.pop("phrase_count"))
    (token_ids, token_offsets), vocabulary = encode_tokens(
        pa.chunked_array([split_at_spaces(phrases)])
    )
    token_bytes, byte_offsets = view_utf8_bytes(vocabulary)
    pivot_order = np.lexsort((-columns["p_phrase"], pivot_ids))
    arrays = GraphArrays(
        phrase_offsets=compute_offsets(np.bincount(phrase_ids)),
        phrase_ids=phrase_ids,
        pivot_ids=pivot_ids,
        pivot_offsets=compute_offsets(np.bincount(pivot_ids)),
        phrase_ids_by_pivot=phrase_ids[pivot_order],
        p_phrase_by_pivot=columns["p_phrase"][pivot_order].astype(np.float32),
        phrase_counts=phrase_counts,
        token_offsets=token_offsets,
        token_ids=token_ids,
        token_classes=_classify_tokens(vocabulary, unigram_counts),
        byte_offsets=byte_offsets,
        token_bytes=token_bytes,
        edge_counts=columns.pop("count"),
        **columns,
    )
    return PivotGraph(phrases, pivots, arrays)


def _has_shared_pivot(rows: pa.Table, side: str) -> Array:
    """Whether each row's pivot has another phrase. If not, the row yields no paraphrase."""
    mask: Array = rows["count"].to_numpy() < rows[f"{_OTHER_SIDE[side]}_count"].to_numpy()
    return mask


def _find_min_phrase_count(readers: Sequence[ColumnReader], side: str, max_edges: int) -> int:
    """Return the lowest threshold on phrase counts that leaves at most `max_edges` edges."""
    histogram = np.zeros(1000, np.int64)
    for rows in (rows for read_columns in readers for rows in read_columns(_COUNT_COLUMNS)):
        counts = rows[f"{side}_count"].to_numpy()[_has_shared_pivot(rows, side)]
        histogram += np.bincount(counts.clip(0, len(histogram) - 1), minlength=len(histogram))
    min_count = int((histogram[::-1].cumsum() > max_edges).sum())
    if min_count > 1:
        log.info(f"leaving out phrases with a count under {min_count}, to stay within max_edges")
    return min_count


def _extract_edges(
    side: str, min_count: int, table_index: int, table_count: int, rows: pa.Table
) -> tuple[pa.Table, dict[str, int]]:
    """Return the edges for some phrase table rows, and the counts of their one-word phrases."""
    pivot_side, phrase_counts = _OTHER_SIDE[side], rows[f"{side}_count"].to_numpy()
    repeated = rows.select([side, f"{side}_count"]).filter(phrase_counts >= 2)
    is_unigram = pc.equal(
        pc.count_substring(repeated[side], " "), pc.count_substring(repeated[side], SLOT)
    )
    unigram_counts = dict(zip(*repeated.filter(is_unigram).to_pydict().values(), strict=True))
    rows = rows.filter(_has_shared_pivot(rows, side) & (phrase_counts >= min_count))
    lexical_weights = (
        rows[f"lex_{predicted}_given_{given}"].to_numpy()
        ** (1 / (pc.count_substring(rows[predicted], " ").to_numpy() + 1))
        for predicted, given in ((pivot_side, side), (side, pivot_side))
    )
    columns = [
        rows[side],
        rows[pivot_side],
        rows[f"p_{pivot_side}_given_{side}"].to_numpy() / table_count,
        rows[f"p_{side}_given_{pivot_side}"],
        *lexical_weights,
        rows["count"],
        rows[f"{side}_count"],
        np.full(len(rows), table_index),
    ]
    return pa.table(columns, EDGE_SCHEMA.names).cast(EDGE_SCHEMA), unigram_counts


def _classify_tokens(vocabulary: pa.Array, unigram_counts: Counter[str]) -> Array:
    """Return each token's class. Function words are found by frequency, in any language."""
    min_count = max(10, MIN_FUNCTION_WORD_FREQUENCY * unigram_counts.total())
    frequent_words = pa.array(
        [
            word
            for word, count in unigram_counts.most_common(MAX_FUNCTION_WORDS)
            if count >= min_count
        ],
        vocabulary.type,
    )
    is_word = pc.match_substring_regex(vocabulary, r"[\pL\pN]").to_numpy(zero_copy_only=False)
    is_frequent = pc.is_in(vocabulary, frequent_words).to_numpy(zero_copy_only=False)
    classes: Array = np.where(is_word, np.where(is_frequent, FUNCTION, CONTENT), PUNCTUATION)
    return classes.astype(np.int8)
