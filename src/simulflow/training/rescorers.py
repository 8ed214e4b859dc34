"""Fits the re-scorers' language model, bilingual autoencoder and dictionary to a corpus."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from simulflow.align.bitext import TOKEN_COLUMNS, encode_tokens
from simulflow.base.arrays import write_arrays
from simulflow.base.ragged import Array, Ragged
from simulflow.base.tables import convert_lists_to_ragged, open_table, read_row_groups
from simulflow.models.lexicon import combine_hashes, hash_tokens
from simulflow.models.vocabulary import Vocabulary
from simulflow.text.ngrams import TrigramModel

MAX_PAIRS = 300_000  # A larger corpus is subsampled with a constant stride.
LATENT_SIZE = 128
MIN_TRANSLATION_PROB, MIN_LINK_COUNT = 0.1, 2  # For an entry of the dictionary.


def fit_rescorers(corpus: Path, vocabulary_path: Path, threads: int, output_path: Path) -> None:
    torch.set_num_threads(threads)
    stride = 1 + open_table(corpus).metadata.num_rows // MAX_PAIRS
    pairs = pa.concat_tables(
        group.take(np.arange(0, len(group), stride)) for group in read_row_groups([corpus])
    )
    vocabulary = Vocabulary(vocabulary_path.read_bytes())
    sides = [
        Ragged.from_rows([vocabulary.encode(vocabulary.split_words(text)) for text in texts])
        for texts in (pairs["source"].to_pylist(), pairs["target"].to_pylist())
    ]
    arrays = {
        "ngrams": TrigramModel.from_sentences(pairs[TOKEN_COLUMNS[1]].to_pylist()).table,
        "encoders": _fit_autoencoder(sides, vocabulary.size),
        "dictionary": _extract_dictionary(pairs),
    }
    write_arrays(output_path, arrays)


def _fit_autoencoder(sides: list[Ragged], vocabulary_size: int) -> Array:
    """Return the source and target encoders, [2, vocabulary_size, LATENT_SIZE].

    The autoencoder is linear, and reconstructs a pair's two IDF-weighted bags of tokens from one
    latent vector. So its optimal weights are the leading right singular vectors of those bags.
    """
    pair_count, column_count = sides[0].row_count, 2 * vocabulary_size
    rows = np.concatenate([np.repeat(np.arange(pair_count), side.lengths) for side in sides])
    columns = np.concatenate([sides[0].values, sides[1].values + vocabulary_size])
    idf = np.log((pair_count + 1) / (np.bincount(columns, minlength=column_count) + 1)).clip(0.1)
    bags = torch.sparse_coo_tensor(
        torch.from_numpy(np.stack([rows, columns])),
        idf[columns],
        (pair_count, column_count),
        dtype=torch.float32,
        check_invariants=True,
    )
    torch.manual_seed(0)
    vectors = torch.svd_lowrank(bags.coalesce(), min(LATENT_SIZE, *bags.shape), niter=4)[2].numpy()
    return np.ascontiguousarray(vectors * idf[:, None], np.float32).reshape(2, vocabulary_size, -1)


def _extract_dictionary(pairs: pa.Table) -> Array:
    """Return the sorted `lexicon` keys of frequently aligned tokens, after a sentinel of 0."""
    links, linked_hashes = convert_lists_to_ragged(pairs["links"]), []
    for side, column_name in enumerate(TOKEN_COLUMNS):
        sentences, token_texts = encode_tokens(pairs[column_name])
        indices = links.values[side::2] + np.repeat(sentences.starts[:-1], links.lengths // 2)
        linked_hashes.append(hash_tokens(token_texts.to_pylist())[sentences.values[indices]])
    keys, counts = np.unique(combine_hashes(*linked_hashes), return_counts=True)
    source_indices = np.unique(keys >> np.uint64(32), return_inverse=True)[1]
    source_counts = np.bincount(source_indices, counts)[source_indices]
    is_frequent = counts >= np.maximum(MIN_LINK_COUNT, MIN_TRANSLATION_PROB * source_counts)
    return np.append(np.uint64(0), keys[is_frequent])
