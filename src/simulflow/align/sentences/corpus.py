"""Aligns the sentences of a corpus of parallel documents, with a lexicon learned from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simulflow.align.bitext import TOKEN_COLUMNS
from simulflow.align.sentences.documents import Documents
from simulflow.align.sentences.lattice import AlignmentPath, find_best_path
from simulflow.align.sentences.lexicon import LEXICON_SCHEMA, learn_lexicon
from simulflow.align.sentences.search import build_lattice
from simulflow.align.settings import Alignment
from simulflow.base.parallel import map_in_order
from simulflow.base.ragged import Array

BATCH_SENTENCES = 10_000  # A batch ends with the document that takes a side past this count.
MAX_DOCUMENT_SENTENCES = 30_000  # A document needs about 25 kB of memory per sentence.
TRAINING_BATCH_COUNT = 12  # The lexicon is learned from the first batches.
MIN_TRAINING_POSTERIOR = 0.7

type Embedder = Callable[[list[str]], Array]


class DocumentPair(NamedTuple):
    """Normalised, non-empty sentences. Each side has at least one."""

    source: Sequence[str]
    target: Sequence[str]


class SentenceGroup(NamedTuple):
    """Sentences that translate each other, by their indices. An empty side is an omission."""

    source: range
    target: range


def align_corpus(
    documents: Iterable[DocumentPair], threads: int = 1, embed: Embedder | None = None
) -> Iterator[tuple[DocumentPair, list[SentenceGroup]]]:
    """Align the sentences within each document pair.

    Args:
        documents: The corpus. It is read once, and only a bounded part is held in memory.
        threads: The number of batches that are aligned at a time. It does not affect the result.
        embed: Returns multilingual embeddings [sentences, width] as further evidence.

    Returns:
        An iterator of each document pair with its groups, which cover all its sentences in order.
    """
    batches = _generate_batches(documents)
    sample = [batch for _, batch in zip(range(TRAINING_BATCH_COUNT), batches, strict=False)]
    tables = [table for table in map_in_order(_select_training_pairs, sample, threads) if table]
    lexicon = learn_lexicon(tables, threads) if tables else LEXICON_SCHEMA.empty_table()

    def align_batch(batch: list[DocumentPair]) -> list[tuple[DocumentPair, list[SentenceGroup]]]:
        sides = _encode_sides(batch)
        embeddings = [embed(side.texts.to_pylist()) for side in sides] if embed else []
        path = find_best_path(*build_lattice(*sides, lexicon, embeddings))
        return list(zip(batch, _split_path(path, batch), strict=True))

    for part in (sample, batches):
        for results in map_in_order(align_batch, part, 1 if embed else threads):
            yield from results


def _generate_batches(documents: Iterable[DocumentPair]) -> Iterator[list[DocumentPair]]:
    batch, sentence_count = [], 0
    for document in documents:
        batch.append(document)
        sentence_count += max(map(len, document))
        if sentence_count >= BATCH_SENTENCES:
            yield batch
            batch, sentence_count = [], 0
    if batch:
        yield batch


def _encode_sides(batch: Sequence[DocumentPair]) -> tuple[Documents, Documents]:
    source, target = map(Documents.from_sentences, zip(*batch, strict=True))
    return source, target


def _select_training_pairs(batch: Sequence[DocumentPair]) -> pa.Table:
    """Align without a lexicon, and return the token columns of the probable groups."""
    sides = _encode_sides(batch)
    path = find_best_path(*build_lattice(*sides, LEXICON_SCHEMA.empty_table()))
    columns = [side.join_tokens(starts) for side, starts in zip(sides, path.cells.T, strict=True)]
    lengths = np.stack([column.value_lengths().to_numpy() for column in columns])
    is_alignable = (lengths.min(0) > 0) & (lengths.max(0) <= Alignment.max_tokens)
    is_selected = is_alignable & (path.posteriors >= MIN_TRAINING_POSTERIOR)
    return pa.table(columns, TOKEN_COLUMNS).filter(is_selected)


def _split_path(path: AlignmentPath, batch: Sequence[DocumentPair]) -> list[list[SentenceGroup]]:
    """Return each document's groups, with indices relative to that document."""
    groups: list[list[SentenceGroup]] = [[] for _ in batch]
    bounds = np.cumsum([(0, 0), *((len(source), len(target)) for source, target in batch)], 0)
    # Omissions of two adjacent documents can interleave, so the side with a sentence decides.
    indices = np.where(
        path.sizes[:, 0] > 0,
        np.searchsorted(bounds[:, 0], path.cells[:-1, 0], "right"),
        np.searchsorted(bounds[:, 1], path.cells[:-1, 1], "right"),
    )
    offsets = bounds.tolist()
    for index, (start, stop) in zip(indices.tolist(), pairwise(path.cells.tolist()), strict=True):
        i, j = offsets[index - 1]
        group = SentenceGroup(range(start[0] - i, stop[0] - i), range(start[1] - j, stop[1] - j))
        groups[index - 1].append(group)
    return groups
