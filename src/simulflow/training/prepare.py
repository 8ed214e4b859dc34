"""Builds the vocabulary, the segmenter and the training examples from a cleaned, aligned corpus."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from simulflow.align.bitext import unflatten_links
from simulflow.base.arrays import read_arrays
from simulflow.base.files import write_atomically
from simulflow.base.tables import open_table, read_row_groups
from simulflow.models.model import read_vocabulary
from simulflow.models.segmenter import Segmenter
from simulflow.models.vocabulary import Vocabulary
from simulflow.text.asr_format import format_as_asr_output, map_asr_token_indices
from simulflow.text.words import split_words
from simulflow.training.examples import AlignmentLinks, Examples

# A larger corpus is subsampled with a constant stride.
MAX_VOCABULARY_PAIRS, MAX_SEGMENTER_SENTENCES = 1_000_000, 200_000


def _sample_lines(corpus: Path, column_names: list[str], max_rows: int) -> Iterator[str]:
    stride = 1 + open_table(corpus).metadata.num_rows // max_rows
    for group in read_row_groups([corpus], column_names):
        for column in group.columns:
            yield from column.to_pylist()[::stride]


def train_vocabulary(corpus: Path, size: int, output_path: Path) -> None:
    lines = _sample_lines(corpus, ["source", "target"], MAX_VOCABULARY_PAIRS)
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(Vocabulary.train(lines, size).sentencepiece_bytes)


def train_segmenter(corpus: Path, output_path: Path) -> None:
    """Train on the source sentences as written, and without case or punctuation."""
    sources = list(_sample_lines(corpus, ["source"], MAX_SEGMENTER_SENTENCES))
    variants = sources, map(format_as_asr_output, sources)
    Segmenter.train([list(map(split_words, lines)) for lines in variants]).save(output_path)


def create_examples(
    corpus: Path,
    vocabulary_path: Path,
    output_path: Path,
    reverse: bool = False,
    noise: float = 0,
    images: Path | None = None,
) -> None:
    """Encode an aligned corpus, and save it as `Examples`.

    Args:
        corpus: A Parquet file of sentence pairs with their alignment links.
        vocabulary_path: The file for `read_vocabulary`.
        output_path: The safetensors file to write.
        reverse: Whether to swap the source and the target.
        noise: The share of sources to convert to unpunctuated, lower-case ASR style.
        images: A file with the image feature index of each line of each input corpus.
    """
    image_tables = read_arrays(images) if images else {}
    vocabulary = read_vocabulary(vocabulary_path)
    parts, rng = [Examples.from_pairs([], vocabulary)], random.Random(0)

    def prepare_pair(
        source: str, target: str, flat_links: list[int]
    ) -> tuple[str, str, AlignmentLinks]:
        links = unflatten_links(flat_links)
        if reverse:
            return target, source, [(j, i) for i, j in links]
        if rng.random() < noise and (new_indices := map_asr_token_indices(source)):
            new_links = [(new_indices[i], j) for i, j in links if i in new_indices]
            return format_as_asr_output(source), target, new_links
        return source, target, links

    column_names = ["source", "target", "links", "corpus", "line"]
    for group in read_row_groups([corpus], column_names, label="making examples"):
        *pair_columns, corpus_names, line_numbers = group.to_pydict().values()
        image_indices = [
            table[line - 1] if (table := image_tables.get(f"corpus/{name}")) is not None else 0
            for name, line in zip(corpus_names, line_numbers, strict=True)
        ]
        pairs = map(prepare_pair, *pair_columns)
        parts.append(Examples.from_pairs(pairs, vocabulary, np.array(image_indices)))
    Examples.concatenate(parts).save(output_path)
