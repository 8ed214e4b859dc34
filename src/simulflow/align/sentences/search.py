"""Restricts the alignment lattice to a band, from coarse to fine (Salvador and Chan 2007)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from simulflow.align.sentences.documents import Documents, Sentences
from simulflow.align.sentences.lattice import Band, find_best_path
from simulflow.align.sentences.lexicon import TranslationTable, build_translation_tables
from simulflow.align.sentences.scoring import add_embedding_scores, score_groups
from simulflow.base.ragged import Array

MAX_EXHAUSTIVE_CELLS = 10_000  # A larger document is searched around a coarser alignment.
BAND_RADIUS = 8  # Sentences.


def build_lattice(
    source: Documents, target: Documents, lexicon: pa.Table, embeddings: Sequence[Array] = ()
) -> tuple[Band, Array]:
    """Return a band that keeps each document apart, and the scores of its edges.

    `embeddings` is empty, or has the sentence embeddings of `source` and of `target`.
    """
    tables = build_translation_tables(source, target, lexicon)
    band, scores = _build_level(source.sentences, target.sentences, tables)
    if embeddings:
        add_embedding_scores(band, (source.sentences, target.sentences), embeddings, scores)
    return band, scores


def _build_level(
    source: Sentences, target: Sentences, tables: Sequence[TranslationTable]
) -> tuple[Band, Array]:
    sides = source, target
    document_ids = np.arange(max(side.document_ids[-1] for side in sides) + 2)
    bounds = np.stack([np.searchsorted(side.document_ids, document_ids) for side in sides], 1)
    rows = np.arange(bounds[-1, 0] + 1)
    first_columns, stop_columns = _get_enclosing_columns(bounds, rows, 0)
    is_large = np.diff(bounds, axis=0).prod(1) > MAX_EXHAUSTIVE_CELLS
    if is_large.any():
        starts = [_pair_sentences(side, is_large) for side in sides]
        coarse_sides = source.merge_sentences(starts[0]), target.merge_sentences(starts[1])
        coarse_cells = find_best_path(*_build_level(*coarse_sides, tables)).cells
        cells = np.stack([starts[0][coarse_cells[:, 0]], starts[1][coarse_cells[:, 1]]], 1)
        near_first, near_stop = _get_enclosing_columns(cells, rows, BAND_RADIUS)
        first_columns = np.maximum(first_columns, near_first)
        stop_columns = np.minimum(stop_columns, near_stop)
    band = Band.from_columns(first_columns, stop_columns)
    length_ratio = target.character_offsets[-1] / source.character_offsets[-1]
    return band, score_groups(band, source, target, tables, length_ratio)


def _pair_sentences(sentences: Sentences, is_large: Array) -> Array:
    """Return the starts of runs of two sentences in large documents, and of one in the others."""
    ids = sentences.document_ids
    indices = np.arange(len(ids))
    is_start = ((indices - np.searchsorted(ids, ids)) % 2 == 0) | ~is_large[ids]
    return np.append(indices[is_start], len(ids))


def _get_enclosing_columns(cells: Array, rows: Array, radius: int) -> tuple[Array, Array]:
    """Return per row the first and stop column of the rectangles between successive `cells`,
    widened by `radius` rows and columns."""
    before = (np.searchsorted(cells[:, 0], rows - radius, "left") - 1).clip(0)
    after = np.searchsorted(cells[:, 0], rows + radius, "right").clip(max=len(cells) - 1)
    return cells[before, 1] - radius, cells[after, 1] + radius + 1
