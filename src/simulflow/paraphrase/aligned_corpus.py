"""A word-aligned corpus as flat arrays, with the lexical weight of every token."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simulflow.align.bitext import LINKED_SCHEMA, TOKEN_COLUMNS, encode_tokens
from simulflow.base.ragged import Array, Ragged, compute_offsets
from simulflow.base.tables import convert_lists_to_ragged
from simulflow.paraphrase.settings import SLOT


class AlignedSide(NamedTuple):
    """One language of the corpus. A position is an index into its concatenated sentences."""

    token_ids: Array  # [position]
    sentence_offsets: Array  # [sentence + 1]
    link_offsets: Array  # [position + 1] into links.
    links: Array  # Positions on the other side, ascending for each token.
    lexical_weights: Array  # [position]: the mean of w(token | aligned token), or w(token | NULL).


class FlatAlignedCorpus(NamedTuple):
    source: AlignedSide
    target: AlignedSide
    vocabularies: tuple[pa.Array, pa.Array]  # The tokens of each side in byte order, then SLOT.


def build_aligned_corpus(groups: Iterable[pa.Table]) -> FlatAlignedCorpus:
    """Concatenate row groups that have the columns of LINKED_SCHEMA."""
    tables = (group.select(LINKED_SCHEMA.names).cast(LINKED_SCHEMA) for group in groups)
    table = pa.concat_tables([LINKED_SCHEMA.empty_table(), *tables])
    (source, target), vocabularies = zip(
        *(_encode_in_byte_order(table[name]) for name in TOKEN_COLUMNS), strict=True
    )
    links = convert_lists_to_ragged(table["links"])
    del table
    source_positions, target_positions = (
        links.values[side::2] + np.repeat(sentences.starts[:-1], links.lengths // 2)
        for side, sentences in enumerate((source, target))
    )
    return FlatAlignedCorpus(
        _build_side(source, target, source_positions, target_positions),
        _build_side(target, source, target_positions, source_positions),
        vocabularies,
    )


def _encode_in_byte_order(tokens: pa.ChunkedArray) -> tuple[Ragged, pa.Array]:
    """Return token ids that sort as the lines of a Moses table do, and their vocabulary."""
    sentences, vocabulary = encode_tokens(tokens)
    order = pc.sort_indices(pc.binary_join_element_wise(vocabulary, "", " ")).to_numpy()
    ranks = np.argsort(order).astype(np.int32)
    sorted_vocabulary = pa.concat_arrays([vocabulary.take(order), pa.array([SLOT])])
    return Ragged(ranks[sentences.values], sentences.starts), sorted_vocabulary


def _build_side(
    sentences: Ragged, other_sentences: Ragged, positions: Array, other_positions: Array
) -> AlignedSide:
    """Index the links (`positions`, `other_positions`), and compute lexical weights as Moses does:
    as relative frequencies of links, with each unaligned token linked to NULL."""
    token_ids, other_token_ids = sentences.values, other_sentences.values
    keys = np.sort(positions << 32 | other_positions)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    positions, other_positions = (keys >> 32).astype(np.int32), keys.astype(np.int32)
    del keys
    link_counts = np.bincount(positions, minlength=len(token_ids))
    given_ids = other_token_ids[other_positions]
    pairs = pa.array(given_ids.astype(np.int64) << 32 | token_ids[positions]).dictionary_encode()
    pair_ids = pairs.indices.to_numpy()
    # An occurrence of a token counts once per link, or once for its link to NULL.
    given_counts = np.bincount(
        other_token_ids, np.bincount(other_positions, minlength=len(other_token_ids)).clip(1)
    )
    weights = np.bincount(
        positions, np.bincount(pair_ids)[pair_ids] / given_counts[given_ids], len(link_counts)
    )
    weights = weights / link_counts.clip(1)
    unaligned_ids = token_ids[link_counts == 0]
    weights[link_counts == 0] = np.bincount(unaligned_ids)[unaligned_ids] / max(
        1, len(unaligned_ids)
    )
    link_offsets = compute_offsets(link_counts)
    return AlignedSide(
        token_ids, sentences.starts, link_offsets, other_positions, weights.astype(np.float32)
    )
