"""Extracting and scoring phrase pairs, and pattern pairs with one slot.

Source tokens are partitioned into buckets, and the pairs that start with the tokens of one bucket
are extracted together. This bounds memory and makes their source counts final. A shard is a range
of buckets. The target counts are added in a second step, over all shards.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.bitext import format_links
from simulflow.align.cooccurrence import build_inverted_index
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import track_progress
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.base.tables import SINGLE_SHARD, Shard, build_list_array
from simulflow.paraphrase import spans as kernels
from simulflow.paraphrase.aligned_corpus import FlatAlignedCorpus

BUCKET_TOKENS = 40_000
PARTITION_COUNT = 16
MIN_PATTERN_COUNT = 2
_COMMON_FIELDS = {
    "source": pa.string(),
    "target": pa.string(),
    "links": pa.string(),
    "count": pa.int32(),
    "source_count": pa.int32(),
    "lex_source_given_target": pa.float32(),
    "lex_target_given_source": pa.float32(),
}
PARTIAL_TABLE_SCHEMA = pa.schema({**_COMMON_FIELDS, "target_hash": pa.uint64()})
PHRASE_TABLE_SCHEMA = pa.schema(
    {
        **_COMMON_FIELDS,
        "target_count": pa.int32(),
        "p_source_given_target": pa.float64(),
        "p_target_given_source": pa.float64(),
    }
)


def extract_phrase_pairs(
    corpus: FlatAlignedCorpus,
    max_length: int,
    with_slots: bool = False,
    shard: Shard = SINGLE_SHARD,
    threads: int = 1,
) -> Iterator[pa.Table]:
    """Yield a table with PARTIAL_TABLE_SCHEMA per bucket. Without slots, rows sort as in Moses."""
    source = Ragged(corpus.source.token_ids, corpus.source.sentence_offsets)
    (positions, offsets), sentence_indices = build_inverted_index(
        source, len(corpus.vocabularies[0])
    )
    first_token_ids = np.searchsorted(offsets, np.arange(0, len(positions), BUCKET_TOKENS))
    bounds = list(pairwise(np.unique([*offsets[first_token_ids], len(positions)])))
    buckets = [positions[slice(*bounds[index])] for index in shard.select_range(len(bounds))]
    extract_bucket = partial(_extract_bucket, corpus, sentence_indices, max_length, with_slots)
    label = f"extracting {'patterns' if with_slots else 'phrases'}"
    return track_progress(map_in_order(extract_bucket, buckets, threads), label, len(buckets))


def add_target_counts(read_partial_tables: Callable[[], Iterable[pa.Table]]) -> Iterator[pa.Table]:
    """Yield each partial table with PHRASE_TABLE_SCHEMA. The tables are read twice."""
    # Rows are partitioned by target hash, so that only one partition is sorted at a time.
    partitions: list[list[tuple[Array, Array, Array]]] = [[] for _ in range(PARTITION_COUNT)]
    row_count = 0
    for table in read_partial_tables():
        hashes, counts = (table[name].to_numpy() for name in ("target_hash", "count"))
        partition_ids = (hashes % PARTITION_COUNT).astype(np.uint8)
        for partition_id, partition in enumerate(partitions):
            rows = np.flatnonzero(partition_ids == partition_id)
            partition.append((hashes[rows], counts[rows], (row_count + rows).astype(np.uint32)))
        row_count += len(table)
    all_target_counts = np.empty(row_count, np.int32)
    while row_count and partitions:
        hashes, counts, rows = map(np.concatenate, zip(*partitions.pop(), strict=True))
        all_target_counts[rows] = _sum_by_key(hashes, counts)
    start = 0
    for table in read_partial_tables():
        target_counts = all_target_counts[start : (start := start + len(table))]
        counts = table["count"].to_numpy()
        probs = counts / target_counts, counts / table["source_count"].to_numpy()
        yield pa.table([*table.columns[:-1], target_counts, *probs], schema=PHRASE_TABLE_SCHEMA)


def _group_keys(keys: Array) -> tuple[Array, Array]:
    """Return the permutation that sorts `keys`, and the offsets of the groups of equal keys."""
    order = np.argsort(keys)
    keys = keys[order]
    return order, np.flatnonzero(np.concatenate([[len(keys) > 0], keys[1:] != keys[:-1], [True]]))


def _sum_by_key(keys: Array, counts: Array) -> Array:
    """Return, per row, the sum of `counts` over all rows with the same key."""
    totals = np.empty(len(keys), np.int32)
    if len(keys):
        order, offsets = _group_keys(keys)
        sums = np.add.reduceat(counts[order], offsets[:-1], dtype=np.int32)
        totals[order] = sums.repeat(np.diff(offsets))
    return totals


def _extract_bucket(
    corpus: FlatAlignedCorpus,
    sentence_indices: Array,
    max_length: int,
    with_slots: bool,
    positions: Array,
) -> pa.Table:
    """Extract and count the pairs whose first source token outside a slot is at `positions`."""
    kernel = kernels.find_pattern_spans if with_slots else kernels.find_phrase_spans
    find_spans = partial(
        kernel, corpus.source, corpus.target, positions, sentence_indices, max_length
    )
    spans = np.empty((6 * len(positions), 2, 4), np.int32)
    while (span_count := find_spans(spans)) > len(spans):
        spans = np.empty((span_count, 2, 4), np.int32)
    if not span_count:
        return PARTIAL_TABLE_SCHEMA.empty_table()
    spans = spans[:span_count]
    source_hashes, target_hashes = (
        kernels.hash_rows(*_gather_phrases(corpus, spans, side)[0]) for side in (0, 1)
    )
    order, offsets = _group_keys(source_hashes * np.uint64(0x100000001B3) + target_hashes)
    counts = np.diff(offsets).astype(np.int32)
    is_kept = counts >= (MIN_PATTERN_COUNT if with_slots else 1)
    counts, buffer_size = counts[is_kept], max_length * (max_length + 2)
    # As in Moses, each direction breaks ties between equally frequent alignments separately.
    source_rows, target_rows = (
        kernels.select_most_frequent_alignments(side, index, spans, order, offsets, buffer_size)[
            is_kept
        ]
        for index, side in enumerate((corpus.source, corpus.target))
    )
    sources, source_weights = _gather_phrases(corpus, spans[source_rows], 0)
    targets, target_weights = _gather_phrases(corpus, spans[target_rows], 1)
    texts = [
        pc.binary_join(build_list_array(vocabulary.take(token_ids), token_offsets), " ")
        for vocabulary, (token_ids, token_offsets) in zip(
            corpus.vocabularies, (sources, targets), strict=True
        )
    ]
    columns = [
        *texts,
        _format_span_links(corpus, spans[target_rows], buffer_size),
        counts,
        _sum_by_key(source_hashes[source_rows], counts),
        source_weights,
        target_weights,
        target_hashes[target_rows],
    ]
    table = pa.table(columns, schema=PARTIAL_TABLE_SCHEMA)
    return table.take(pc.sort_indices(pc.binary_join_element_wise(*texts, "", " ||| ")))


def _gather_phrases(
    corpus: FlatAlignedCorpus, spans: Array, side_index: int
) -> tuple[Ragged, Array]:
    """Return the token ids and the lexical weight of one side of each span pair."""
    side_spans = np.ascontiguousarray(spans[:, side_index])
    starts, stops, slot_starts, slot_stops = side_spans.T
    offsets = compute_offsets(stops - starts - (slot_stops - slot_starts - 1).clip(0))
    token_ids, weights = np.empty(offsets[-1], np.int32), np.empty(len(spans), np.float32)
    side = (corpus.source, corpus.target)[side_index]
    slot_id = len(corpus.vocabularies[side_index]) - 1
    kernels.gather_token_ids(side, side_spans, slot_id, token_ids, weights)
    return Ragged(token_ids, offsets), weights


def _format_span_links(corpus: FlatAlignedCorpus, spans: Array, buffer_size: int) -> pa.Array:
    link_starts, link_stops = (corpus.target.link_offsets[spans[:, 1, end]] for end in (0, 1))
    links = np.empty(2 * (link_stops - link_starts).sum(), np.int32)
    offsets = np.zeros(len(spans) + 1, np.int64)
    kernels.gather_links(corpus.target, spans, buffer_size, links, offsets)
    return format_links(Ragged(links[: offsets[-1]], offsets))
